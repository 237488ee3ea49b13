"""The locations of settings and state. The shim imports this module, so it imports only os and sys."""

import os
import sys

HOME_VARIABLE = "DOORLATCH_HOME"


def get_home_override() -> str | None:
    home = os.environ.get(HOME_VARIABLE)
    return os.path.realpath(os.path.expanduser(home)) if home else None


def get_home_directory() -> str:
    """Return the directory for settings and state.

    AI apps give the shim a reduced environment, so it must not depend on XDG_* variables. On Windows it is outside
    AppData, of which a packaged app's child processes see a private, stale copy.
    """
    if home := get_home_override():
        return home
    parts = {"darwin": ("Library", "Application Support", "Doorlatch"), "win32": (".doorlatch",)}
    return os.path.join(os.path.expanduser("~"), *parts.get(sys.platform, (".config", "doorlatch")))


def get_settings_path() -> str:
    return os.path.join(get_home_directory(), "config.toml")


def get_state_path(*names: str) -> str:
    return os.path.join(get_home_directory(), "state", *names)
