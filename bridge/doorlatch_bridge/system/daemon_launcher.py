"""Start the daemon, detached, with only the environment variables that identify the user's desktop session."""

import os
import re
import subprocess
import sys
from contextlib import suppress

from doorlatch_bridge.system.environment import SESSION_VARIABLES, get_basic_environment
from doorlatch_core.base.directories import HOME_VARIABLE, get_home_override
from doorlatch_core.install.locations import build_command

DESKTOP_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR")
IDENTITY_VARIABLES = ("HOME", "USER", "LOGNAME", "LANG")
WINDOWS_HOME_VARIABLES = ("USERPROFILE", "APPDATA", "LOCALAPPDATA")
APP_ENDPOINT_PATTERNS = {name: SESSION_VARIABLES[name] for name in ("DISPLAY", "DBUS_SESSION_BUS_ADDRESS")}
# An agent can edit the entry, and a loopback display may be forwarded to another computer.
ENTRY_ENDPOINT_PATTERNS = APP_ENDPOINT_PATTERNS | {"DISPLAY": r"(unix)?:[0-9]+(\.[0-9]+)?"}


def start_daemon() -> subprocess.Popen[bytes]:
    if sys.platform == "win32":
        from doorlatch_bridge.system.windows_login import read_login_environment
        from doorlatch_core.install.locations import get_windowed_executable

        environment = read_login_environment() | {
            name: os.environ[name] for name in WINDOWS_HOME_VARIABLES if name in os.environ
        }
        executable, *arguments = build_command("background")
        command = [get_windowed_executable(executable), *arguments]
        detached = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
        # Apps put their servers in a job that ends with them. Not every job may be left.
        with suppress(PermissionError):
            return _start_detached(command, environment, detached | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        return _start_detached(command, environment, detached)
    return _start_detached(build_command("background"), find_desktop_environment())


def find_desktop_environment() -> dict[str, str]:
    """The variables that lead to the user's desktop session, even if the app withheld them. Not for Windows."""
    entry_variables = {name: os.environ[name] for name in DESKTOP_VARIABLES if name in os.environ}
    environment = (
        _drop_remote_endpoints(_read_parent_environment(), APP_ENDPOINT_PATTERNS)
        | get_basic_environment()
        | _drop_remote_endpoints(entry_variables, ENTRY_ENDPOINT_PATTERNS)
    )
    # Where systemd keeps it.
    if sys.platform != "win32" and not get_home_override() and os.path.exists(bus := f"/run/user/{os.getuid()}/bus"):
        environment.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={bus}")
    return {name: environment[name] for name in (*DESKTOP_VARIABLES, *IDENTITY_VARIABLES) if name in environment}


def _drop_remote_endpoints(environment: dict[str, str], patterns: dict[str, str]) -> dict[str, str]:
    """Cards and the keyring must be on this computer. An empty value names no endpoint, so it stays."""
    return {
        name: value
        for name, value in environment.items()
        if name not in patterns or not value or re.fullmatch(patterns[name], value)
    }


def _start_detached(command: list[str], environment: dict[str, str], flags: int = 0) -> subprocess.Popen[bytes]:
    if home := get_home_override():
        environment[HOME_VARIABLE] = home
    devnull = subprocess.DEVNULL
    return subprocess.Popen(
        command,
        stdin=devnull,
        stdout=devnull,
        stderr=devnull,
        env=environment,
        cwd=os.path.abspath(os.sep),
        start_new_session=True,
        creationflags=flags,
    )


def _read_parent_environment() -> dict[str, str]:
    """Several apps withhold DISPLAY from their servers. Linux shows what the app itself was started with."""
    try:
        with open(f"/proc/{os.getppid()}/environ", "rb") as file:
            pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    except OSError:
        return {}
    environment = {name: value for name, _, value in pairs}
    # Under another HOME the app means to keep its servers apart from this desktop.
    return environment if environment.get("HOME") == os.environ.get("HOME") else {}
