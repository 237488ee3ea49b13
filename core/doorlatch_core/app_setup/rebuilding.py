"""Rebuilds a lost or outdated journal record of a protected entry from the accepted settings."""

import re
from collections.abc import Iterable, Mapping

from doorlatch_core.app_registry import AppDefinition
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry, scan_config_files
from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.journal import SetupJournal, SetupRecord, find_placeholder_names
from doorlatch_core.app_setup.launch import TYPE_KEYS, get_launch
from doorlatch_core.app_setup.oauth_settings import AppOAuthClient, build_oauth_keys
from doorlatch_core.app_setup.plan import create_record
from doorlatch_core.app_setup.shim_entry import APP_VARIABLE, get_proxied_server_name
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER, list_placeholder_names

Servers = Mapping[str, ServerSettings]
# The value of "type" for Streamable HTTP, in the apps that need that key on a remote entry.
HTTP_TYPES = {"Claude Code": "http", "VS Code": "http", "GitHub Copilot": "http", "Cline": "streamableHttp"}


def get_environment(entry: ServerEntry) -> Table:
    environment = get_launch(entry.value).get("env")
    return environment if isinstance(environment, dict) else {}


def is_generated(entry: ServerEntry) -> bool:
    """Whether set-up wrote `entry`, as opposed to the user pointing it at the shim."""
    return bool(get_proxied_server_name(entry.value)) and APP_VARIABLE in get_environment(entry)


def find_record(journal: SetupJournal, entry: ServerEntry) -> SetupRecord | None:
    """The record of `entry` or, for an entry that the user has renamed or copied, that of its source."""
    server_name = get_proxied_server_name(entry.value)
    records = [record for record in journal.records if record.server == server_name]
    matches = [record for record in records if record.is_for(entry)]
    if not matches and is_generated(entry):
        matches = [record for record in records if record.app == entry.config_file.app.name]
        matches += [record for record in records if record.original.get("command")]
    return next(iter(matches), None)


def rebuild_records(
    journal: SetupJournal, servers: Servers, config_files: Iterable[AppConfigFile]
) -> list[SetupRecord]:
    """Add a record for each generated entry in `config_files` that lacks a usable one and whose server is in `servers`.

    Return the rebuilt records.
    """
    rebuilt_records = []
    for entry in (entry for scan in scan_config_files(config_files) for entry in scan.entries if is_generated(entry)):
        server_name = get_proxied_server_name(entry.value) or ""
        if (server := servers.get(server_name)) is None:
            continue
        record = find_record(journal, entry)
        if record is None or _is_outdated(record, entry, server):
            record = create_record(entry, server_name, _build_launch(entry, server))
            record.connected, record.keeps_tokens = True, _has_inline_tokens(entry, server)
            rebuilt_records.append(record)
    for record in rebuilt_records:
        journal.add_record(record)
    return rebuilt_records


def _is_outdated(record: SetupRecord, entry: ServerEntry, server: ServerSettings) -> bool:
    """Whether `server` uses a stored secret for a value that `record` takes from an obsolete placeholder."""
    secret_names = list_placeholder_names(server, "secret")
    unset_variables = find_placeholder_names(record.original, "app") - get_environment(entry).keys()
    return bool(secret_names - record.secret_names and (unset_variables or record.secret_names - secret_names))


def _has_inline_tokens(entry: ServerEntry, server: ServerSettings) -> bool:
    values = [get_environment(entry).get(name) for name in list_placeholder_names(server, "app")]
    return any(value and not re.fullmatch(entry.config_file.app.placeholder or "", str(value)) for value in values)


def _build_launch(entry: ServerEntry, server: ServerSettings) -> Table:
    """Return launch keys, with placeholders, that reach `server` directly. Empty if only Doorlatch can run it."""
    shim_launch = get_launch(entry.value)
    if server.command:
        launch = {key: shim_launch[key] for key in (*TYPE_KEYS, "env_vars") if key in shim_launch}
        launch |= {
            "command": _normalize_placeholders(server.command),
            "args": list(map(_normalize_placeholders, server.args)),
        }
        environment = {name: _normalize_placeholders(value) for name, value in server.env.items()}
        return launch | ({"env": environment} if environment else {})
    if server.url and entry.config_file.app.supports_urls:
        headers = {name: _normalize_placeholders(value) for name, value in server.headers.items()}
        launch = _build_url_keys(entry.config_file.app, _normalize_placeholders(server.url), server.transport == "sse")
        launch |= build_oauth_keys(AppOAuthClient(server.client_id, server.redirect_uri), entry.config_file.app)
        if entry.config_file.app.name == "Codex":
            return launch | _build_codex_headers(headers, get_environment(entry))
        return launch | ({"headers": headers} if headers else {})
    return {}


def _build_url_keys(app: AppDefinition, url: str, is_sse: bool) -> Table:
    if app.name in HTTP_TYPES:
        return {"type": "sse" if is_sse else HTTP_TYPES[app.name], "url": url}
    if app.name == "Gemini CLI" and not is_sse:
        return {"httpUrl": url}
    return {"serverUrl" if app.name == "Windsurf" else "url": url}


def _build_codex_headers(headers: dict[str, str], environment: Table) -> Table:
    """Codex has no placeholders: separate keys name the headers that it fills from its own environment."""
    launch: Table = {}
    for name, value in headers.items():
        match = re.fullmatch(r"(Bearer )?\$\{app:([^{}]+)\}", value)
        if not match or match[2] in environment:
            launch.setdefault("http_headers", {})[name] = value
        elif match[1]:
            launch["bearer_token_env_var"] = match[2]
        else:
            launch.setdefault("env_http_headers", {})[name] = match[2]
    return launch


def _normalize_placeholders(text: str) -> str:
    return PLACEHOLDER.sub(lambda match: f"${{{match[1].lower()}:{match[2]}}}", text)
