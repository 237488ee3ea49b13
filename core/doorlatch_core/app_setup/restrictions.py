"""Detects app settings, outside an entry's launch keys, under which the shim cannot replace the server."""

import os
import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from doorlatch_core.app_registry import list_user_files
from doorlatch_core.app_setup import documents
from doorlatch_core.app_setup.config_layers import ConfigLayers
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry
from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.file_sync import get_sync_reason
from doorlatch_core.app_setup.launch import (
    AUTH_KEYS,
    CannotProtectError,
    build_server_settings,
    get_launch,
    parse_launch,
)
from doorlatch_core.app_setup.shim_entry import get_proxied_server_name
from doorlatch_core.base.i18n import _
from doorlatch_core.install import locations
from doorlatch_core.settings.model import ServerSettings

CLAUDE_POLICY_DIRECTORY = {
    "darwin": Path("/Library/Application Support/ClaudeCode"),
    "win32": Path("C:/Program Files/ClaudeCode"),
}.get(sys.platform, Path("/etc/claude-code"))
CODEX_REQUIREMENTS_FILE = Path("/etc/codex/requirements.toml")
SANDBOXED = _("The app runs it in a sandbox, and Doorlatch would run it outside that sandbox.")


class AppRestrictions:
    """Checks the entries of one scan of `config_files`, and reads each related file once."""

    def __init__(self, config_files: Iterable[AppConfigFile]) -> None:
        config_files = list(config_files)
        self._get_layers = cache(lambda app: ConfigLayers(app, config_files))
        self._get_file_reason = cache(_get_file_reason)

    def check_entry(self, entry: ServerEntry) -> None:
        """Raise CannotProtectError if `entry`, which must be a table, has to stay unchanged."""
        if reason := _get_entry_reason(entry.value) or self._get_file_reason(entry.config_file):
            raise CannotProtectError(reason)
        if denylist_path := _find_matching_denylist(entry):
            message = _("The app blocks this server, as {path} tells it to, and would not block it behind Doorlatch.")
            raise CannotProtectError(message.format(path=denylist_path))
        for path in self._find_conflicts(entry):
            message = _("The app combines it with the entry of the same name in {path}. Rename one of the two.")
            raise CannotProtectError(message.format(path=path))

    def get_breakage(self, entry: ServerEntry) -> str | None:
        """Return why the protected `entry` fails, or None. A setting may be new, or missed by an older release."""
        reason = _get_entry_reason(entry.value) or self._get_file_reason(entry.config_file)
        if entry.config_file.app.rejects_remote_keys and (keys := entry.value.keys() & AUTH_KEYS - {"scopes"}):
            reason = _('The app refuses its setting "{key}".').format(key=min(keys))
        for path, other in self._find_conflicts(entry).items():
            if not entry.project and get_proxied_server_name(other) is None:
                reason = _("The app combines it with the entry of the same name in {path}.").format(path=path)
        remediation = _("To put the entry back, run `doorlatch undo`, then `doorlatch init` for the others.")
        return reason and f"{reason} {remediation}"

    def _find_conflicts(self, entry: ServerEntry) -> dict[Path, Table]:
        app = entry.config_file.app
        return self._get_layers(app).find_conflicts(entry) if app.merges_entries else {}


def _get_entry_reason(entry: Table) -> str | None:
    if entry.get("sandboxEnabled"):
        return SANDBOXED
    variables = get_launch(entry).get("env_vars")
    if (
        entry.get("remote") is True
        or any(entry.get(key) not in (None, "local") for key in ("environment_id", "experimental_environment"))
        or any(documents.get_nested_value(variable, ("source",)) == "remote" for variable in _as_list(variables))
    ):
        return _("The app can run it on another computer, where Doorlatch is not installed.")
    if documents.get_nested_value(entry, ("dev", "debug")):
        return _('The app attaches a debugger to it. Remove "debug" from its entry when you no longer need that.')
    if entry.get("remoteConfigured"):
        return _("Your organization manages this entry. Ask your administrator.")
    return None


def _get_file_reason(config_file: AppConfigFile) -> str | None:
    if config_file.app.name == "Gemini CLI" and _has_gemini_sandbox(config_file):
        return SANDBOXED
    if path := _find_blocking_allowlist(config_file):
        message = _("The app starts only the servers that {path} lists. Have {shim} added there.")
        return message.format(path=path, shim=locations.get_shim_path())
    return get_sync_reason(config_file)


def _has_gemini_sandbox(config_file: AppConfigFile) -> bool:
    """Gemini CLI then restarts itself in a container or under Seatbelt, and its servers with it."""
    paths = [config_file.path, *(list_user_files(config_file.app) if config_file.project else ())]
    values = (documents.get_nested_value(documents.read_table_or_empty(path), ("tools", "sandbox")) for path in paths)
    configured = next((value for value in values if value is not None), None)
    sandbox = os.environ.get("GEMINI_SANDBOX", "").strip().lower() or configured
    return bool(sandbox.get("enabled") if isinstance(sandbox, dict) else sandbox not in (None, False, "", "0", "false"))


def _find_blocking_allowlist(config_file: AppConfigFile) -> Path | None:
    """The file, if any, that admits servers by command or URL and does not admit the shim."""
    allowlists: dict[Path, list[Any]] = {}  # the `command` values of each file's rules
    if config_file.app.name == "Claude Code":
        for path in _list_claude_settings(config_file.project):
            rules = _as_list(documents.read_table_or_empty(path).get("allowedMcpServers"))
            if rules := [rule for rule in rules if isinstance(rule, dict) and "serverName" not in rule]:
                allowlists[path] = [argument for rule in rules for argument in _as_list(rule.get("serverCommand"))]
    elif config_file.app.name == "Codex":
        servers = documents.read_table_or_empty(CODEX_REQUIREMENTS_FILE).get("mcp_servers")
        if isinstance(servers, dict):
            commands = [documents.get_nested_value(rule, ("identity", "command")) for rule in servers.values()]
            allowlists[CODEX_REQUIREMENTS_FILE] = commands
    is_admitted = any(locations.get_shim_path() in commands for commands in allowlists.values())
    return None if is_admitted else next(iter(allowlists), None)


def _list_claude_settings(project: Path | None) -> list[Path]:
    user_directory = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    return [
        CLAUDE_POLICY_DIRECTORY / "managed-settings.json",
        *sorted(CLAUDE_POLICY_DIRECTORY.glob("managed-settings.d/*.json")),
        user_directory / "settings.json",
        *(project / ".claude" / name for name in ("settings.json", "settings.local.json") if project),
    ]


def _find_matching_denylist(entry: ServerEntry) -> Path | None:
    """The file, if any, that denies the server by its command or URL. Such a rule would not match the shim."""
    if entry.config_file.app.name != "Claude Code":
        return None
    for path in _list_claude_settings(entry.project):
        rules = _as_list(documents.read_table_or_empty(path).get("deniedMcpServers"))
        if any(_matches_rule(build_server_settings(parse_launch(entry.value)), rule) for rule in rules):
            return path
    return None


def _matches_rule(server: ServerSettings, rule: Any) -> bool:
    if server.command:
        argv = [server.command, *server.args]
        return documents.get_nested_value(rule, ("serverCommand",)) in (argv, list(map(os.path.expandvars, argv)))
    if not isinstance(pattern := documents.get_nested_value(rule, ("serverUrl",)), str):
        return False
    expression = ".*".join(map(re.escape, pattern.split("*")))
    if "/" not in pattern.rpartition("://")[2]:  # a pattern with no path covers every path
        expression += "([/?].*)?"
    return bool(re.fullmatch(expression, os.path.expandvars(server.url or ""), re.IGNORECASE))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
