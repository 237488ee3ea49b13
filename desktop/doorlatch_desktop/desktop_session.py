"""Recovers the user's session environment for a process started by a launcher or an AI app instead of a shell."""

import os
import subprocess
import sys
from contextlib import suppress

from doorlatch_bridge.system.environment import get_process_environment

SHELL_TIMEOUT_SECONDS = 10  # a profile that loads nvm or conda can take half of that just after login
OUTPUT_MARKER = "--doorlatch-environment--"
# A shell profile must not change the data directory or desktop session that the parent process chose.
PRESERVED_VARIABLES = (
    "HOME",
    "DOORLATCH_HOME",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "DBUS_SESSION_BUS_ADDRESS",
    "LD_LIBRARY_PATH",
)


def has_display() -> bool:
    return sys.platform in ("win32", "darwin") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def adopt_login_environment() -> None:
    """Copy the login shell's variables into `os.environ`, chiefly the PATH that contains npx and uvx."""
    if sys.platform == "win32":
        return
    import pwd
    from tempfile import TemporaryFile

    # A file, not a pipe: a profile may start a program that keeps a pipe open for ever.
    with suppress(OSError, KeyError, subprocess.TimeoutExpired), TemporaryFile() as output:
        shell = os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell
        options = ["-i"] if shell.endswith("csh") else ["-i", "-l"]  # csh and tcsh take -l only by itself
        subprocess.run(
            [shell, *options, "-c", f"echo {OUTPUT_MARKER}; env -0"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            env=get_process_environment(),
            timeout=SHELL_TIMEOUT_SECONDS,
            start_new_session=True,
        )
        output.seek(0)
        entries = os.fsdecode(output.read()).partition(f"{OUTPUT_MARKER}\n")[2].split("\0")[:-1]
        login_environment = {
            name: value
            for name, _, value in (entry.partition("=") for entry in entries)
            if name not in PRESERVED_VARIABLES
        }
        login_environment["PATH"] = os.pathsep.join(
            dict.fromkeys([*os.get_exec_path(login_environment), *os.get_exec_path()])
        )
        os.environ.update(login_environment)
