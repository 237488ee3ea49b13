"""Build a server's command line, working directory and environment from its settings."""

import json
import os
import shutil
import sys
from typing import NamedTuple

from doorlatch_bridge.ipc.messages import BridgeConfig
from doorlatch_bridge.system.environment import get_basic_environment
from doorlatch_bridge.upstream.app_search_path import SYSTEM_PATH, find_program_directories
from doorlatch_bridge.upstream.home_expansion import expand_arguments
from doorlatch_bridge.upstream.login_environment import build_secret_environment
from doorlatch_core.base.directories import HOME_VARIABLE, get_home_directory
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.install.locations import build_command
from doorlatch_core.origin import ClientContext
from doorlatch_core.settings.launch import expand_without_secrets, get_app_variables, get_working_directory
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import expand_placeholders, list_placeholder_names


class LaunchSpec(NamedTuple):
    """The argv, environment and working directory of a server process."""

    argv: list[str]
    env: dict[str, str]
    cwd: str


def expand_settings(server: ServerSettings, client_context: ClientContext, config: BridgeConfig) -> ServerSettings:
    """Expand every placeholder in `server`, including its secrets. Raises DoorlatchError if one has no value."""
    secret_names = list_placeholder_names(server, "secret")
    if secret_names and config.secrets_error:
        raise DoorlatchError(f"It needs a stored token. {config.secrets_error}")
    if missing := sorted(secret_names - config.secrets.keys()):
        raise DoorlatchError(
            f"Its token, {missing[0]}, is not stored. The person can enter it in Doorlatch's window, under Servers, "
            f"or run: doorlatch secret set {missing[0]}"
        )
    return expand_placeholders(server, config.secrets, get_app_variables(client_context))


def find_app_directories(server: ServerSettings, client_context: ClientContext) -> list[str]:
    """The directories of the app's PATH that a server with a stored secret gets, once `authorize_launch` passes."""
    expanded = expand_without_secrets(server, client_context)
    cwd = get_working_directory(server, expanded, client_context).replace("\0", "")
    return find_program_directories(expanded, client_context.env.get("PATH", "").replace("\0", ""), cwd)


def build_launch_spec(server: ServerSettings, expanded: ServerSettings, client_context: ClientContext) -> LaunchSpec:
    has_secret = bool(list_placeholder_names(server, "secret"))
    env = build_secret_environment(client_context.env, server.pass_env) if has_secret else dict(client_context.env)
    if has_secret and (directories := find_app_directories(server, client_context)):
        env["PATH"] = os.pathsep.join(filter(None, (*directories, env.get("PATH"))))
    if sys.platform == "win32":  # names are the same in any letter case, and little runs without SYSTEMROOT
        env = get_basic_environment() | {name.upper(): value for name, value in (env | expanded.env).items()}
    else:
        env |= expanded.env
    cwd = get_working_directory(server, expanded, client_context)
    if not os.path.isdir(cwd):
        raise DoorlatchError(f"Its folder, {cwd}, does not exist. Create it, or change the server's folder.")
    arguments = expand_arguments(expanded)
    if expanded.builtin:
        env |= {HOME_VARIABLE: get_home_directory(), "DOORLATCH_BUILTIN_OPTIONS": json.dumps(expanded.options)}
        return LaunchSpec(build_command(expanded.builtin, "mcp", *arguments), env, cwd)
    return LaunchSpec([_find_executable(os.path.expanduser(expanded.command or ""), env, cwd), *arguments], env, cwd)


def _find_executable(command: str, env: dict[str, str], cwd: str) -> str:
    """Return the path of `command`.

    Append the daemon's PATH, which is the login PATH, to `env` if the app's is insufficient.
    """
    target = os.path.join(cwd, command) if os.path.dirname(command) else command
    directories = [directory for directory in env.get("PATH", "").split(os.pathsep) if directory]
    if SYSTEM_PATH.issuperset(directories) or not shutil.which(target, path=env["PATH"]):
        env["PATH"] = os.pathsep.join(dict.fromkeys([*directories, *filter(os.path.isabs, os.get_exec_path())]))
    if path := shutil.which(target, path=env["PATH"]):
        return path
    raise DoorlatchError(
        f"The program {command} was not found. Install it, or give its full path in the server's settings."
    )
