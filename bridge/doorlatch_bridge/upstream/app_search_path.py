"""Finds the directories of an app's PATH, such as a virtual environment's, that supply a server's program."""

import os
import re
import shutil
from contextlib import suppress

from doorlatch_bridge.upstream.command_line import get_program_name
from doorlatch_bridge.upstream.home_expansion import WRAPPERS
from doorlatch_bridge.upstream.login_environment import get_login_environment, normalize_name
from doorlatch_core.settings.model import ServerSettings

# All that an app has when it was started from the Finder or a desktop menu.
SYSTEM_PATH = frozenset(("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin"))
SHELL_NAME = re.compile(r"(ba|da|z|k|fi|pw)?sh|powershell")
TOKEN_PATTERN = re.compile(r"[\w./+-]+")
MAX_SCRIPT_BYTES = 4096


def find_program_directories(server: ServerSettings, app_path: str, cwd: str) -> list[str]:
    """The real paths of the directories in `app_path` that resolve a program differently from the login PATH."""
    login_path = get_login_environment().get("PATH", "")
    if app_path == login_path or "PATH" in map(normalize_name, (*server.env, *server.pass_env)):
        return []
    app_directories = [os.path.realpath(os.path.join(cwd, entry)) for entry in app_path.split(os.pathsep) if entry]
    login_directories = [os.path.realpath(entry) for entry in login_path.split(os.pathsep) if os.path.isabs(entry)]
    system_directories = set(map(os.path.realpath, SYSTEM_PATH))
    selected = {
        directory
        for name in _list_program_names(server, app_directories, cwd)
        if (directory := _find_directory(name, app_directories)) != _find_directory(name, login_directories)
    }
    return [entry for entry in dict.fromkeys(app_directories) if entry in selected and entry not in system_directories]


def _find_directory(name: str, directories: list[str]) -> str | None:
    return next((entry for entry in directories if shutil.which(os.path.join(entry, name))), None)


def _list_program_names(server: ServerSettings, app_directories: list[str], cwd: str) -> set[str]:
    """The names that the command, its wrapper or its script may look up in PATH."""
    if not (command := os.path.expanduser(server.command or "")):
        return set()
    tokens, name = [command], get_program_name(command)
    directory = cwd if os.path.dirname(command) else _find_directory(command, app_directories)
    script_paths = [os.path.join(directory, command)] if directory else []
    if name in WRAPPERS or SHELL_NAME.fullmatch(name):
        tokens += TOKEN_PATTERN.findall(" ".join(server.args))
        script_paths += [os.path.join(cwd, os.path.expanduser(argument)) for argument in server.args]
    tokens += [token for path in script_paths for token in _read_script_tokens(path)]
    return {token for token in tokens if not os.path.dirname(token)}


def _read_script_tokens(path: str) -> list[str]:
    """The tokens of a shell script's start, or of another script's shebang line."""
    text = ""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                text = file.read(MAX_SCRIPT_BYTES).decode(errors="replace")
    shebang_tokens = TOKEN_PATTERN.findall(text.partition("\n")[0]) if text.startswith("#!") else []
    is_shell_script = path.endswith(".sh") or any(
        SHELL_NAME.fullmatch(get_program_name(entry)) for entry in shebang_tokens
    )
    return TOKEN_PATTERN.findall(text) if is_shell_script else shebang_tokens
