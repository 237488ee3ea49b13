"""A server's launch settings as they apply to one client, without any secret's value."""

import os

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.origin import ClientContext
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import (
    CWD_VARIABLE,
    expand_placeholders,
    get_launch_identity,
    list_placeholder_names,
)


def get_app_variables(client_context: ClientContext) -> dict[str, str]:
    """Return the values of the ${app:NAME} placeholders."""
    return {CWD_VARIABLE: client_context.cwd} | client_context.env


def expand_without_secrets(server: ServerSettings, client_context: ClientContext) -> ServerSettings:
    """Expand the ${app:NAME} placeholders, and replace each ${secret:NAME} with its NAME."""
    secret_names = {name: name for name in list_placeholder_names(server, "secret")}
    try:
        return expand_placeholders(server, secret_names, get_app_variables(client_context))
    except DoorlatchError:  # a variable is missing, so the server does not start either
        return server


def get_working_directory(server: ServerSettings, expanded: ServerSettings, client_context: ClientContext) -> str:
    """A server with a stored secret uses the app's directory only if its `cwd` has an ${app:NAME} placeholder."""
    base = os.path.expanduser("~") if list_placeholder_names(server, "secret") else client_context.cwd
    return os.path.join(base, os.path.expanduser(expanded.cwd)) if expanded.cwd else base


def compute_launch_digest(server: ServerSettings, client_context: ClientContext) -> str:
    """Return the value of `ApprovalRequest.launch_digest`."""
    return compute_digest(get_launch_identity(expand_without_secrets(server, client_context)))
