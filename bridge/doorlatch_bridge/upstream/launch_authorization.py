"""Gives a stored secret only to a launch identity that the daemon accepts."""

import os
import re
from collections.abc import Iterator

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.launch_messages import CheckLaunch, InputKind, LaunchInput
from doorlatch_bridge.ipc.messages import APP_VARIABLE, ServerState
from doorlatch_bridge.upstream.launch import expand_settings, find_app_directories
from doorlatch_bridge.upstream.login_environment import (
    find_account_selectors,
    get_login_environment,
    is_safe_variable,
    normalize_name,
)
from doorlatch_bridge.upstream.program_selection import depends_on_directory, find_data_directory_indexes
from doorlatch_core.app_names import format_app_name
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.engine import ServerHandle
from doorlatch_core.settings.launch import expand_without_secrets, get_working_directory
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import get_launch_identity, has_placeholder, list_placeholder_names

# Such as CLAUDE_PROJECT_DIR: it tells a server where to work, and no loader reads it.
PROJECT_VARIABLE = re.compile(r"(\w+_)?(PROJECT|WORKSPACE|REPO)_(DIR|ROOT|PATH|FOLDER)")


async def authorize_launch(context: BridgeContext, name: str, client_context: ClientContext) -> None:
    """Raises DoorlatchError. The result holds for the current settings, so read them before the next await."""
    server_handle, checked_identity = ServerHandle(name, client_context), None
    while True:
        server = context.get_server_settings(name)
        if not list_placeholder_names(server, "secret") or context.engine.is_server_forbidden(server_handle):
            return
        try:
            expand_settings(server, client_context, context.config)
        except DoorlatchError:
            return  # the caller gets the same error, and reports it
        inputs = collect_inputs(server, client_context)  # depends on files, which may change meanwhile
        if (identity := (get_launch_identity(server), inputs)) == checked_identity:
            return
        client_name = client_context.handshake.client_name
        app = format_app_name(client_context.env.get(APP_VARIABLE) or client_name)
        message = CheckLaunch(name, inputs, app, is_inspection=client_name == "Doorlatch")
        try:
            await context.daemon.call(message, type(None))
        except DoorlatchError as error:
            reason = context.get_redactor(name).redact_text(f"The server {name} was not started. {error}")
            context.daemon.send_notification(ServerState(name, "failed", reason))
            raise DoorlatchError(reason) from error
        checked_identity = identity


def collect_inputs(server: ServerSettings, client_context: ClientContext) -> tuple[LaunchInput, ...]:
    """The launch identity: each value in `client_context` that can select the program or URL that gets a secret."""
    expanded = expand_without_secrets(server, client_context)
    if server.url:
        return (_build_input("url", "", expanded.url or ""),) if has_placeholder(server.url, "app") else ()
    return (
        *_collect_program_inputs(server, expanded, client_context),
        *_collect_variable_inputs(server, expanded, client_context),
    )


def _collect_program_inputs(
    server: ServerSettings, expanded: ServerSettings, client_context: ClientContext
) -> Iterator[LaunchInput]:
    cwd = os.path.realpath(get_working_directory(server, expanded, client_context).replace("\0", ""))
    if has_placeholder(server.command, "app"):
        yield _build_input("command", "", expanded.command or "")
    for directory in find_app_directories(server, client_context):
        yield _build_input("search_path", "", directory)
    data_indexes = find_data_directory_indexes(expanded, cwd)
    for index, argument in enumerate(server.args):
        if has_placeholder(argument, "app") and index not in data_indexes:
            yield _build_input("argument", str(index), expanded.args[index])
    if has_placeholder(server.cwd, "app") and cwd != os.path.realpath(os.path.expanduser("~")):
        secret_variables = [name for name, value in server.env.items() if has_placeholder(value, "secret")]
        if depends_on_directory(expanded, cwd, secret_variables):
            yield _build_input("directory", "", cwd)


def _collect_variable_inputs(
    server: ServerSettings, expanded: ServerSettings, client_context: ClientContext
) -> Iterator[LaunchInput]:
    login, command_line = get_login_environment(), " ".join(server.args)
    configured = {normalize_name(name): value for name, value in server.env.items()}
    requested = {
        name: client_context.env[name] for name in map(normalize_name, server.pass_env) if name in client_context.env
    }
    requested = {name: value for name, value in requested.items() if name not in configured}
    requested |= {
        normalize_name(name): expanded.env[name] for name, text in server.env.items() if has_placeholder(text, "app")
    }
    for name, value in sorted(requested.items()):
        is_project = PROJECT_VARIABLE.fullmatch(name) and os.path.isdir(value) and name not in command_line
        has_secret = has_placeholder(configured.get(name), "secret")
        if value != login.get(name) and (has_secret or not (is_project or is_safe_variable(name, value))):
            yield _build_input("variable", name, value)
    for name, value in sorted(find_account_selectors(client_context.env).items()):
        if value != login.get(name) and name not in configured and name not in requested:
            yield _build_input("account", name, value)


def _build_input(kind: InputKind, name: str, value: str) -> LaunchInput:
    """Escapes the lone surrogates that stand for a path's undecodable bytes, since a typed message cannot hold them."""
    return LaunchInput(kind, name, value.encode(errors="backslashreplace").decode())
