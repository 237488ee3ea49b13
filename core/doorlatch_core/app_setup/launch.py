"""Reads and writes an entry's launch keys (command, URL, environment, headers) in each app's format."""

import json
import os
import re
import shlex
from typing import Any
from urllib.parse import urlsplit

from doorlatch_core.app_setup.documents import Table
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings

URL_KEYS = ("httpUrl", "serverUrl", "url")
HEADER_KEYS = ("headers", "http_headers")
TYPE_KEYS = ("type", "transport", "transportType")
# Codex names the variables that a server or a header takes from its own environment.
VARIABLE_KEYS = ("env_vars", "env_http_headers", "bearer_token_env_var")
LAUNCH_KEYS = ("command", "args", "env", "bearer_token", *URL_KEYS, *HEADER_KEYS, *TYPE_KEYS, *VARIABLE_KEYS)
LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # valid in JSON, but not in TOML
# Top-level keys that configure how the app authenticates to a remote server. None stays in the shim's entry.
AUTH_KEYS = frozenset(
    """auth oauth oauth_resource scopes headersHelper http_headers_helper authProviderType targetAudience
    targetServiceAccount oauthClientId oauthPublicClient oauthGrantType oauthScopes oidc""".split()
)


class CannotProtectError(DoorlatchError):
    """An entry cannot be routed through Doorlatch; the message gives the reason as a sentence about the server."""


def get_launch(entry: Any) -> Table:
    """Return the launch keys of `entry` as a flat table, whether or not the app nests them."""
    if not isinstance(entry, dict):
        raise CannotProtectError(_("Its entry does not describe a server. Correct or remove it in the app."))
    launch_key = _find_launch_key(entry)
    flat = entry[launch_key] if launch_key else entry
    if launch_key == "command":
        flat = {"command" if key == "path" else key: value for key, value in flat.items()}
    return {key: value for key, value in flat.items() if key in LAUNCH_KEYS}


def replace_launch(entry: Table, launch: Table) -> Table:
    """Return `entry` with its launch keys replaced by `launch`, nested as before."""
    launch_key = _find_launch_key(entry)
    if launch_key is None:
        return {**{key: value for key, value in entry.items() if key not in LAUNCH_KEYS}, **launch}
    if launch_key == "command":
        launch = {"path" if key == "command" else key: value for key, value in launch.items()}
    auth_values, launch = split_auth_keys(launch)
    return {**entry, **auth_values, launch_key: replace_launch(entry[launch_key], launch)}


def split_auth_keys(table: Table) -> tuple[Table, Table]:
    """The AUTH_KEYS of `table`, and its other keys."""
    auth_values = {key: value for key, value in table.items() if key in AUTH_KEYS}
    return auth_values, {key: value for key, value in table.items() if key not in auth_values}


def _find_launch_key(entry: Table) -> str | None:
    """Older Zed entries keep the launch inside "command", and some of Cline's inside "transport"."""
    return next((key for key in ("command", "transport") if isinstance(entry.get(key), dict)), None)


def parse_launch(entry: Any) -> Table:
    """Return the validated launch keys of `entry`, with a command line split into command and arguments.

    Raise CannotProtectError if Doorlatch cannot proxy it.
    """
    launch = get_launch(entry)
    for key, value in launch.items():
        if value is not None and not _has_expected_type(key, value):
            raise CannotProtectError(
                _('Its "{key}" is not written as the app expects. Correct it in the app.').format(key=key)
            )
    if LONE_SURROGATE.search(json.dumps(launch, ensure_ascii=False)):
        raise CannotProtectError(_("Its entry has a damaged character in it. Type the entry again in the app."))
    if launch.get("command") and _get_url(launch):  # apps disagree on which of the two they use
        raise CannotProtectError(_("Its entry names both a program and an address. Remove one of them in the app."))
    if launch.get("command"):
        command, *args = _split_command(launch["command"])
        return {**launch, "command": command, "args": [*args, *(launch.get("args") or [])]} if args else launch
    url = _get_url(launch)
    if not url:
        raise CannotProtectError(
            _("Its entry names no program or address: it comes from an extension, or is incomplete.")
        )
    if _get_transport_type(launch) in ("ws", "websocket") or url.lower().startswith(("ws:", "wss:")):
        raise CannotProtectError(_("It uses a WebSocket, which Doorlatch does not carry."))
    return launch


def build_server_settings(launch: Table) -> ServerSettings:
    if launch.get("command"):
        return ServerSettings(
            command=launch["command"].strip(),
            args=tuple(map(_stringify_value, launch.get("args") or ())),
            env=_stringify_values(launch.get("env")),
        )
    headers = {name: value for key in HEADER_KEYS for name, value in _stringify_values(launch.get(key)).items()}
    if token := launch.get("bearer_token"):
        headers["Authorization"] = f"Bearer {token}"
    headers |= {name: f"${{app:{variable}}}" for name, variable in (launch.get("env_http_headers") or {}).items()}
    if variable := launch.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{app:{variable}}}"
    url, transport_type = _get_url(launch).strip(), _get_transport_type(launch)
    if "http" in transport_type or launch.get("httpUrl"):
        return ServerSettings(url=url, headers=headers, transport="http")
    return ServerSettings(url=url, headers=headers, transport="sse" if transport_type == "sse" else None)


def list_forwarded_variables(launch: Table) -> list[str]:
    listed = [item["name"] if isinstance(item, dict) else item for item in launch.get("env_vars") or ()]
    header_variables = [*(launch.get("env_http_headers") or {}).values(), launch.get("bearer_token_env_var")]
    return list(dict.fromkeys(name for name in (*listed, *header_variables) if name))


def is_remote_plain_http(url: str) -> bool:
    from doorlatch_core.net.addresses import is_loopback_host

    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme == "http" and not is_loopback_host(parts.hostname or "")


def _has_expected_type(key: str, value: Any) -> bool:
    if key == "args":
        return isinstance(value, list) and all(isinstance(item, str | int | float) for item in value)
    if key == "env_vars":
        return isinstance(value, list) and all(
            isinstance(item.get("name") if isinstance(item, dict) else item, str) for item in value
        )
    if key == "env_http_headers":
        return isinstance(value, dict) and all(map(_is_variable_name, value.values()))
    if key == "bearer_token_env_var":
        return _is_variable_name(value)
    if key in ("env", *HEADER_KEYS):
        return isinstance(value, dict) and not any(isinstance(item, dict | list) for item in value.values())
    return isinstance(value, str)


def _is_variable_name(value: object) -> bool:
    """`value` is embedded in a `${app:NAME}` placeholder, so it must not contain a brace."""
    return isinstance(value, str) and bool(re.fullmatch(r"[\w.-]+", value))


def _split_command(command: str) -> list[str]:
    """Split `command` as Cursor does for "npx -y server". A path that contains a space is not split."""
    first, _space, rest = command.strip().partition(" ")
    if not rest or os.path.exists(command) or (re.search(r"[/\\$]", first) and not os.path.isfile(first)):
        return [command]
    try:
        return shlex.split(command.replace("\\", "\\\\"))
    except ValueError:
        return [command]


def _get_url(launch: Table) -> str:
    return next((launch[key] for key in URL_KEYS if launch.get(key)), "")


def _get_transport_type(launch: Table) -> str:
    return next((launch[key].lower() for key in TYPE_KEYS if launch.get(key)), "")


def _stringify_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _stringify_values(values: Table | None) -> dict[str, str]:
    return {name: _stringify_value(value) for name, value in (values or {}).items() if value is not None}
