"""The variables that Windows gives this user's programs, whatever an AI app has set. Standard library only."""

import sys

assert sys.platform == "win32"

import ctypes
from ctypes import wintypes

from doorlatch_bridge.system.windows_pipes import open_process_token, require_success


def read_login_environment() -> dict[str, str]:
    profiles, block = ctypes.WinDLL("userenv", use_last_error=True), wintypes.LPVOID()
    with open_process_token() as token:
        require_success(profiles.CreateEnvironmentBlock(ctypes.byref(block), token, False))
    environment, address = {}, block.value or 0
    while entry := ctypes.wstring_at(address):  # an empty one ends the block
        name, _, value = entry.partition("=")
        environment[name.upper()] = value
        address += len(entry.encode("utf-16-le", "surrogatepass")) + 2
    profiles.DestroyEnvironmentBlock(block)
    return {name: value for name, value in environment.items() if name}
