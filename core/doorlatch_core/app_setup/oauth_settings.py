"""Converts between a remote entry's authentication keys and Doorlatch's OAuth client settings."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from doorlatch_core.app_registry import AppDefinition
from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.launch import AUTH_KEYS, LAUNCH_KEYS, CannotProtectError
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _

# An unknown key with such a name configures the connection, so ignoring it could break or weaken that.
CONNECTION_KEY = re.compile(
    r"auth(?!or$)|token(?!s|_?limit)|header|credential|secret|api_?key|cert|tls|ssl|proxy|oidc|scope", re.IGNORECASE
)
# Key and value pairs that only select the standard MCP authorization flow.
DEFAULT_VALUES = (("auth", "oauth"), ("authProviderType", "dynamic_discovery"), ("oauthPublicClient", True))
# Keys of an `oauth` or `auth` table, in lower case and without underscores.
SUPPORTED_OPTIONS = frozenset(("enabled", "clientid", "callbackport", "callbackurl", "redirecturi"))
DEFAULT_CALLBACK_PORT = 7778  # for an app that listens on any free port, so that its client accepts every port


class AppOAuthClient(NamedTuple):
    """The OAuth client that an app's entry names. Both fields are None for dynamic client registration."""

    client_id: str | None = None
    redirect_uri: str | None = None


def read_oauth_client(entry: Table, app: AppDefinition) -> AppOAuthClient:
    """Raise CannotProtectError if `entry`, a remote entry of `app`, has an option that Doorlatch cannot reproduce."""
    options = _read_options(entry)
    client_id = options.get("clientid")
    if client_id is None:
        return AppOAuthClient()
    redirect_uri = options.get("redirecturi") or options.get("callbackurl")
    if not redirect_uri and app.redirect_uri:
        redirect_uri = app.redirect_uri.format(port=options.get("callbackport", DEFAULT_CALLBACK_PORT))
    if not isinstance(client_id, str) or "$" in client_id or not isinstance(redirect_uri, str):
        raise CannotProtectError(_("Its way of signing in is registered for this app alone."))
    return AppOAuthClient(client_id, redirect_uri)


def build_oauth_keys(client: AppOAuthClient, app: AppDefinition) -> Table:
    """The inverse of `read_oauth_client`: the keys by which an entry of `app` names `client`."""
    if client.client_id is None:
        return {}
    options: Table = {"client_id" if app.name in ("Codex", "Zed") else "clientId": client.client_id}
    if client.redirect_uri in (None, (app.redirect_uri or "").format(port=DEFAULT_CALLBACK_PORT)):
        return {"oauth": options}
    if app.name == "Claude Code":
        return {"oauth": options | {"callbackPort": urlsplit(client.redirect_uri or "").port}}
    return {"oauth": options | {"callback_url" if app.name == "Codex" else "redirectUri": client.redirect_uri}}


def _read_options(entry: Table) -> dict[str, Any]:
    options = {}
    for key, value in entry.items():
        if key in ("oauth", "auth") and isinstance(value, dict):
            for name, option in value.items():
                if option in (None, "", []):
                    continue
                if (normalized_name := name.lower().replace("_", "")) not in SUPPORTED_OPTIONS:
                    raise _build_refusal(f"{key}.{name}")
                options[normalized_name] = option
        elif key in AUTH_KEYS:
            if value and (key, value) not in DEFAULT_VALUES:
                raise _build_refusal(key)
        elif key not in LAUNCH_KEYS and value is not None and CONNECTION_KEY.search(key):
            raise _build_refusal(key)
    return options


def _build_refusal(key: str) -> CannotProtectError:
    message = _('It has a setting for signing in or connecting, "{key}", that only the app can apply.')
    return CannotProtectError(message.format(key=sanitize_line(key, 60)))
