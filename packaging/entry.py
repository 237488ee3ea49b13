"""The frozen `doorlatch`, and on Windows its windowed twin."""

import os
import sys

from doorlatch_bridge.system.environment import get_process_environment
from doorlatch_desktop import cli


def reset_library_search_path() -> None:
    """Done once here, so that it holds for every child: servers, the browser, Node."""
    for name in os.environ.keys() - (cleaned := get_process_environment()).keys():
        del os.environ[name]
    os.environ.update(cleaned)
    if sys.platform == "win32":
        import ctypes

        os.add_dll_directory(sys._MEIPASS)  # unlike the bootloader's setting, this one is not inherited
        ctypes.windll.kernel32.SetDllDirectoryW(None)
    if original := cleaned.get("LD_LIBRARY_PATH"):  # get_process_environment() looks for it there
        os.environ["LD_LIBRARY_PATH_ORIG"] = original


reset_library_search_path()
sys.exit(cli.main())
