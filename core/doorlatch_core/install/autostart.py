"""Starting Doorlatch at login: a launch agent on macOS, the Run key on Windows, an autostart entry elsewhere."""

import contextlib
import os
import plistlib
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path
from xml.parsers.expat import ExpatError

from doorlatch_core.base import directories
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import write_atomically
from doorlatch_core.base.i18n import _
from doorlatch_core.install import locations

NAME = "Doorlatch"
AGENT_LABEL = "app.doorlatch.Doorlatch"
RUN_KEY = r"Software\Microsoft\Windows\CurrentVersion\Run"
# Task Manager records here that the user disabled a start-up program.
APPROVED_KEY = r"Software\Microsoft\Windows\CurrentVersion\Explorer\StartupApproved\Run"
DISABLED_ENTRY = re.compile(rb"^\s*(Hidden\s*=\s*true|X-GNOME-Autostart-enabled\s*=\s*false)", re.MULTILINE)
EXEC_LINE = re.compile(r"^Exec *= *([^\r\n]*)", re.MULTILINE)
ASSIGNMENT = re.compile(r"\w+=")


def list_autostart_paths() -> list[Path]:
    """The files that start Doorlatch at login, whether or not they exist."""
    if sys.platform == "win32":
        return []
    if sys.platform == "darwin":
        return [Path.home() / "Library" / "LaunchAgents" / f"{AGENT_LABEL}.plist"]
    return [Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "autostart", "doorlatch.desktop")]


def is_enabled() -> bool:
    if sys.platform == "win32":
        approval = _get_registry_value(APPROVED_KEY)
        return _get_registry_value(RUN_KEY) is not None and not (approval and approval[0] & 1)
    return any(path.is_file() and not DISABLED_ENTRY.search(path.read_bytes()) for path in list_autostart_paths())


def set_enabled(enabled: bool) -> None:
    if enabled:
        locations.require_permanent_location()
    try:
        if sys.platform == "win32":
            _set_registry_value(RUN_KEY, _build_windows_command() if enabled else None)
            _set_registry_value(APPROVED_KEY, None)
        elif enabled:
            write_atomically(
                list_autostart_paths()[0],
                build_launch_agent() if sys.platform == "darwin" else build_desktop_entry(),
                mode=0o644,
            )
        else:
            list_autostart_paths()[0].unlink(missing_ok=True)
    except OSError as error:
        raise DoorlatchError(
            _(
                "Doorlatch could not change whether it starts at login: {error}. Check that you may change that place."
            ).format(error=error)
        ) from error


def repair_login_item() -> None:
    """Point an enabled login item at this installation, which may have moved.

    An item for another DOORLATCH_HOME, or whose command the user has replaced, is not changed.
    """
    try:
        if locations.is_temporary_location() or not is_enabled():
            return
        if sys.platform == "win32":
            # The Run key cannot set DOORLATCH_HOME. The user's own variables can, but they may differ from ours.
            command = (_get_registry_value(RUN_KEY) or b"").decode(errors="replace")
            is_stale = command != _build_windows_command()
            arguments = [argument.strip('"') for argument in shlex.split(command, posix=False)]
            if is_stale and _is_background_command(arguments) and not directories.get_home_override():
                _set_registry_value(RUN_KEY, _build_windows_command())
        else:
            path = list_autostart_paths()[0]
            content = path.read_bytes()
            repaired = _repair_launch_agent(content) if sys.platform == "darwin" else _repair_desktop_entry(content)
            if repaired != content:
                write_atomically(path, repaired, mode=0o644)
    except (OSError, ValueError, ExpatError) as error:
        message = _(
            "Doorlatch could not update its login item ({error}). Under Settings, switch start at login off and on."
        )
        raise DoorlatchError(message.format(error=error)) from error


def _repair_launch_agent(content: bytes) -> bytes:
    agent = plistlib.loads(content)
    command, current_command = agent.get("ProgramArguments", []), locations.build_command("background")
    is_for_this_home = (
        agent.get("EnvironmentVariables", {}).get(directories.HOME_VARIABLE) == directories.get_home_override()
    )
    if (
        agent.get("Disabled")
        or command == current_command
        or not (is_for_this_home and _is_background_command(command))
    ):
        return content
    return plistlib.dumps(agent | {"ProgramArguments": current_command})


def _repair_desktop_entry(content: bytes) -> bytes:
    text, current_command = os.fsdecode(content), locations.build_command("background")
    if not (exec_line := EXEC_LINE.search(text)):
        return content
    arguments = _parse_exec_value(exec_line[1])
    prefix = [arguments[0], *takewhile(ASSIGNMENT.match, arguments[1:])] if arguments[:1] == ["env"] else []
    command, variables = arguments[len(prefix) :], dict(argument.split("=", 1) for argument in prefix[1:])
    is_for_this_home = variables.get(directories.HOME_VARIABLE) == directories.get_home_override()
    if command == current_command or not (is_for_this_home and _is_background_command(command)):
        return content
    exec_value = " ".join(map(_quote_exec_argument, [*prefix, *current_command]))
    return os.fsencode(text[: exec_line.start(1)] + exec_value + text[exec_line.end(1) :])


def _is_background_command(command: list[str]) -> bool:
    if command[1:] == ["background"]:
        return Path(command[0]).stem.lower() in ("doorlatch", "doorlatchw")
    return command[1:] == ["-P", "-m", "doorlatch_desktop", "background"]


def _build_windows_command() -> str:
    executable, *arguments = locations.build_command("background")
    return subprocess.list2cmdline([locations.get_windowed_executable(executable), *arguments])


def _parse_exec_value(value: str) -> list[str]:
    """The inverse of `_quote_exec_argument`, for a whole command."""
    unescaped = re.sub(r"\\([\\ns])", lambda match: {"n": "\n", "s": " "}.get(match[1], "\\"), value).replace("%%", "%")
    arguments = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', unescaped)
    return [bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in arguments]


def build_launch_agent() -> bytes:
    agent = {
        "Label": AGENT_LABEL,
        "AssociatedBundleIdentifiers": [AGENT_LABEL],  # or Login Items lists it under the signer's name
        "ProgramArguments": locations.build_command("background"),
        "EnvironmentVariables": _build_environment(),
        "RunAtLoad": True,
        "ProcessType": "Interactive",
        "LimitLoadToSessionType": "Aqua",
    }
    return plistlib.dumps(agent)


def build_desktop_entry() -> bytes:
    assignments = [f"{name}={value}" for name, value in _build_environment().items()]
    command = [*(["env", *assignments] if assignments else []), *locations.build_command("background")]
    lines = [
        "[Desktop Entry]",
        "Type=Application",
        f"Name={NAME}",
        "Comment=" + _("Asks you before an AI app changes anything"),
        "Icon=doorlatch",
        f"Exec={' '.join(map(_quote_exec_argument, command))}",
        "Terminal=false\n",
    ]
    return os.fsencode("\n".join(lines))


def _quote_exec_argument(argument: str) -> str:
    """The Desktop Entry Specification escapes twice: inside the quotes, and then the line as a whole."""
    quoted = re.sub(r'["`$\\]', r"\\\g<0>", argument)
    return '"' + quoted.replace("\\", "\\\\").replace("\n", "\\n").replace("%", "%%") + '"'


def _build_environment() -> dict[str, str]:
    home = directories.get_home_override()
    return {directories.HOME_VARIABLE: home} if home else {}


if sys.platform == "win32":
    import winreg

    def _get_registry_value(key: str) -> bytes | None:
        try:
            with winreg.OpenKey(winreg.HKEY_CURRENT_USER, key) as key_handle:
                value = winreg.QueryValueEx(key_handle, NAME)[0]
        except FileNotFoundError:
            return None
        return value if isinstance(value, bytes) else str(value).encode()

    def _set_registry_value(key: str, value: str | None) -> None:
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, key) as key_handle, contextlib.suppress(FileNotFoundError):
            if value is None:
                winreg.DeleteValue(key_handle, NAME)
            else:
                winreg.SetValueEx(key_handle, NAME, 0, winreg.REG_SZ, value)
