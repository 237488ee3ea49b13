"""A server with a stored token inherits no directory or environment from the app, so its settings must name them."""

import os
import re
from itertools import pairwise
from pathlib import Path

from doorlatch_core.app_setup.discovery import ServerEntry
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import APP_CWD

WORKSPACE = "${workspaceFolder}"


class ProjectDependentError(Exception):
    """The server's directory or environment depends on which project is open in the app."""


def get_fixed_directory(entry: ServerEntry) -> str | None:
    """Return the `cwd` of `entry` if it does not depend on where the app runs."""
    directory = entry.value.get("cwd") if entry.config_file.app.reads_cwd else None
    return directory if isinstance(directory, str) and os.path.isabs(directory) and "$" not in directory else None


def get_working_directory(entry: ServerEntry) -> str | None:
    """The server's `cwd` setting: APP_CWD if it varies with the open project, or None for the home directory."""
    directory = entry.value.get("cwd") if entry.config_file.app.reads_cwd else None
    if directory and isinstance(directory, str):
        try:
            return _resolve_path(entry, directory)
        except ProjectDependentError:  # the entry keeps its cwd, so the app starts the shim there
            return APP_CWD
    if entry.project:
        return str(entry.project)
    return APP_CWD if entry.config_file.app.starts_in_project else None


def list_required_variables(entry: ServerEntry, server: ServerSettings) -> list[str]:
    # `docker run -e NAME` forwards a variable that the entry need not set.
    names = [name for option, name in pairwise(server.args) if option in ("-e", "--env") and name.isidentifier()]
    names += [name for argument in server.args for name in re.findall(r"\$\{?([A-Z_][A-Z0-9_]*)", argument)]
    if isinstance(file := entry.value.get("envFile"), str) and file:
        try:
            text = Path(_resolve_path(entry, file)).read_text(encoding="utf-8-sig")
        except OSError, ValueError:
            raise ProjectDependentError from None
        names += re.findall(r"^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=", text, re.MULTILINE)
    return [name for name in (*entry.config_file.app.injected_variables, *names) if name not in server.env]


def _resolve_path(entry: ServerEntry, path: str) -> str:
    path = os.path.expanduser(path.replace("${userHome}", "~"))
    if entry.project:
        path = os.path.join(entry.project, path.replace(WORKSPACE, str(entry.project)))
    if "$" in path or not os.path.isabs(path):
        raise ProjectDependentError
    return os.path.normpath(path)
