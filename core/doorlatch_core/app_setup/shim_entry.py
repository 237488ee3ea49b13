"""Builds, recognizes and reverts the entry that starts Doorlatch's shim instead of a server."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.launch import TYPE_KEYS, CannotProtectError, get_launch, list_forwarded_variables
from doorlatch_core.base import directories
from doorlatch_core.base.i18n import _
from doorlatch_core.install import locations
from doorlatch_core.settings.placeholders import PLACEHOLDER

APP_VARIABLE = "DOORLATCH_APP"
MERGED_SERVER_NAME = ""  # a shim without a server name connects to the merged server


def build_shim_launch(app: str, server: str, original: Table, variables: Mapping[str, str]) -> Table:
    unset = {name: None for name, value in (original.get("env") or {}).items() if value is None}
    env = {**unset, **variables, APP_VARIABLE: app}
    if home := directories.get_home_override():
        env[directories.HOME_VARIABLE] = home
    launch: Table = {key: original[key] if original.get("command") else "stdio" for key in TYPE_KEYS if key in original}
    launch |= {"command": locations.get_shim_path(), "args": [server], "env": env}
    if original.get("command") and "env_vars" in original:
        launch["env_vars"] = original["env_vars"]
    elif forwarded := list_forwarded_variables(original):
        launch["env_vars"] = forwarded
    return launch


def get_proxied_server_name(entry: Any) -> str | None:
    """Return the name of the server that `entry` reaches through this installation's shim, or None."""
    if not isinstance(entry, dict):
        return None
    launch = get_launch(entry)
    command, args, env = launch.get("command"), launch.get("args"), launch.get("env")
    if not isinstance(command, str) or not _is_installed_shim(command):
        return None
    home = env.get(directories.HOME_VARIABLE) if isinstance(env, dict) else None
    if home and not _is_same_file(str(home), directories.get_home_directory()):
        return None
    return str(args[0]) if isinstance(args, list) and args else MERGED_SERVER_NAME


def refuse_other_shim(launch: Table) -> None:
    if re.search(rf"(?:^|[/\\]){locations.SHIM_NAME}(?:\.exe)?$", launch.get("command") or "", re.IGNORECASE):
        raise CannotProtectError(_("It starts another copy of Doorlatch. Undo the set-up in that copy first."))


def restore_original_launch(template: Table, current: Table, get_secret: Callable[[str], str]) -> Table:
    """Return `template` with its placeholders expanded, plus any variable that the user added to `current`."""
    env = dict(current["env"]) if isinstance(current.get("env"), dict) else {}
    used_names = {APP_VARIABLE, directories.HOME_VARIABLE}

    def resolve_placeholder(match: re.Match[str]) -> str:
        if match[1] == "secret":
            return get_secret(match[2])
        used_names.add(match[2])
        return str(env.get(match[2], ""))

    def fill_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: fill_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [fill_value(item) for item in value]
        return PLACEHOLDER.sub(resolve_placeholder, value) if isinstance(value, str) else value

    launch: Table = fill_value(template)
    if added := {name: value for name, value in env.items() if name not in used_names}:
        launch["env"] = {**(launch.get("env") or {}), **added}
    return launch


def _is_installed_shim(command: str) -> bool:
    name = os.path.basename(locations.get_shim_path())
    sibling_path = os.path.join(os.path.dirname(sys.executable), name)
    return command in (locations.SHIM_NAME, name) or any(
        _is_same_file(command, path) for path in (locations.get_shim_path(), sibling_path)
    )


def _is_same_file(first: str, second: str) -> bool:
    return "\0" not in first and os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))
