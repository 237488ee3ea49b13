"""Placeholders in a server's settings that are expanded when it starts: ${secret:NAME} and ${app:VARIABLE}."""

import re
import sys
from collections.abc import Mapping

from msgspec import structs

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings, Settings

PLACEHOLDER = re.compile(r"\$\{\s*(secret|app)\s*:\s*([^{}]+?)\s*\}", re.IGNORECASE)
CWD_VARIABLE = "cwd"  # not an environment variable: the directory in which the app starts the shim
APP_CWD = f"${{app:{CWD_VARIABLE}}}"


def list_placeholder_names(server: ServerSettings, kind: str) -> set[str]:
    texts = (server.command, *server.args, *server.env.values(), server.cwd, server.url, *server.headers.values())
    return {
        name
        for text in texts
        for placeholder_kind, name in PLACEHOLDER.findall(text or "")
        if placeholder_kind.lower() == kind
    }


def has_placeholder(text: str | None, kind: str) -> bool:
    return any(placeholder_kind.lower() == kind for placeholder_kind, _name in PLACEHOLDER.findall(text or ""))


def has_secret_references(settings: Settings) -> bool:
    audit = (settings.audit.otlp_endpoint or "", *settings.audit.otlp_headers.values())
    in_servers = any(list_placeholder_names(server, "secret") for server in settings.servers.values())
    return in_servers or settings.slack is not None or any(map(PLACEHOLDER.search, audit))


def expand_placeholders(
    server: ServerSettings, secrets: Mapping[str, str], variables: Mapping[str, str]
) -> ServerSettings:
    """Expand in one pass, so that a value from the app cannot itself reference a secret."""

    def get_value(placeholder: re.Match[str]) -> str:
        name = placeholder[2]
        if placeholder[1].lower() == "secret":
            return secrets[name]
        if name not in variables and sys.platform == "win32":  # os.environ has upper-case names there
            name = name.upper()
        if name not in variables:
            raise DoorlatchError(
                _(
                    "The AI app did not pass {name}, which this server needs. Add it to the server's entry in the"
                    " app, or protect the app again in Doorlatch."
                ).format(name=placeholder[2])
            )
        return variables[name]

    def expand_text(text: str) -> str:
        return PLACEHOLDER.sub(get_value, text)

    return structs.replace(
        server,
        command=server.command and expand_text(server.command),
        args=tuple(map(expand_text, server.args)),
        env={name: expand_text(value) for name, value in server.env.items()},
        cwd=server.cwd and expand_text(server.cwd),
        url=server.url and expand_text(server.url),
        headers={name: expand_text(value) for name, value in server.headers.items()},
    )


def get_launch_identity(server: ServerSettings) -> tuple[object, ...]:
    """Return the settings that determine which program or URL is reached, without the policy settings."""
    local = (server.command, server.args, server.env, server.cwd, server.pass_env, server.builtin, server.options)
    identity = (*local, server.url, server.headers, server.transport)
    # Inbox records store a digest of this tuple, so it stays the same for settings without literal_args.
    return (*identity, "literal_args") if server.literal_args else identity
