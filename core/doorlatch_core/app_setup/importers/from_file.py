"""`doorlatch init --from FILE`: an app's or a project's file, a Cordon config, or CookieGuard's settings."""

import os
from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from doorlatch_core.app_setup import documents
from doorlatch_core.app_setup.discovery import identify_config_file, list_entries
from doorlatch_core.app_setup.documents import ConfigFileError
from doorlatch_core.app_setup.importers import cordon
from doorlatch_core.app_setup.naming import SecretNameAllocator, generate_name_candidates, is_same_launch, sanitize_name
from doorlatch_core.app_setup.plan import SetupPlan
from doorlatch_core.app_setup.planner import plan_protection
from doorlatch_core.app_setup.sign_in_check import SignInProbe, report_unchecked
from doorlatch_core.app_setup.stores import SetupSecretStore, SetupSettingsStore
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.install import locations
from doorlatch_core.settings.model import ServerSettings, Settings
from doorlatch_core.settings.parse import parse_settings


class ImportSource(Struct):
    """A file as the command read it in the user's environment, from which the daemon builds a plan."""

    path: str
    cordon_config: cordon.CordonConfig | None = None
    cookie_options: documents.Table | None = None


def read_source(path: Path) -> ImportSource:
    path = Path(os.path.abspath(path.expanduser()))
    try:
        content = documents.read_file(path)
        if content is None:
            raise SettingsError(_("There is no file {path}. Check its name.").format(path=path))
        if not content.removeprefix(BOM_UTF8).strip():
            raise SettingsError(_("{path} is empty. Save the settings in it, or name another file.").format(path=path))
        if path.suffix.lower() in cordon.SUFFIXES:
            return ImportSource(str(path), cordon_config=cordon.evaluate_config(path))
        data = documents.parse_document(path, content)
        if "allowedOrigins" in data:
            return ImportSource(str(path), cookie_options=data)
        config_file = identify_config_file(path)
        if not list_entries(config_file, data):
            raise SettingsError(
                _("{path} lists no server. Give an app's MCP settings, a Cordon or a CookieGuard file.").format(
                    path=path
                )
            )
    except ConfigFileError as error:
        raise SettingsError(str(error)) from None
    return ImportSource(str(path))


def plan_from_source(
    source: ImportSource, secrets: SetupSecretStore, settings: SetupSettingsStore, probe: SignInProbe = report_unchecked
) -> SetupPlan:
    path, accepted = Path(source.path), parse_settings(settings.get_text())
    if source.cordon_config:
        return _plan_cordon(source.cordon_config, path.parent, secrets, accepted)
    if source.cookie_options:
        return _plan_cookie_audit(source.cookie_options, accepted)
    return plan_protection(secrets, settings, [identify_config_file(path)], probe=probe)


def _plan_cordon(
    config: cordon.CordonConfig, directory: Path, secrets: SetupSecretStore, accepted: Settings
) -> SetupPlan:
    names = SecretNameAllocator(secrets, accepted)
    imported = cordon.translate_config(config, directory, None if secrets.error_message else names.allocate_name)
    plan = SetupPlan(secrets=names.values, notes=imported.notes)
    plan.error_messages = [
        _("{name} has a token, so it was left out. {problem}").format(name=name, problem=secrets.error_message)
        for name in imported.skipped_servers
    ]
    current = msgspec.to_builtins(accepted)
    plan.other_settings = {
        keys: value
        for keys, value in imported.other_settings.items()
        if documents.get_nested_value(current, keys) != value
    }
    return _add_servers(plan, imported.servers, accepted)


def _plan_cookie_audit(data: documents.Table, accepted: Settings) -> SetupPlan:
    from doorlatch_core.cookies.settings import validate_options

    validate_options(data)
    options = {key: value for key, value in data.items() if value is not None}
    return _add_servers(SetupPlan(), {"cookies": ServerSettings(builtin="cookies", options=options)}, accepted)


def _add_servers(plan: SetupPlan, servers: Mapping[str, ServerSettings], accepted: Settings) -> SetupPlan:
    """Add `servers` to `plan`. A server that is already in `accepted` keeps its settings and rules."""
    for requested_name, server in servers.items():
        known_servers = {**accepted.servers, **plan.servers}
        name = next(
            name
            for name in generate_name_candidates(sanitize_name(requested_name))
            if is_same_launch(known_servers.get(name, server), server)
        )
        if name not in known_servers:
            plan.servers[name], plan.previous_servers[name] = server, None
        elif known_servers[name] != server:
            plan.notes.append(
                _("{name} is in Doorlatch already, and keeps the rules that it has there.").format(name=name)
            )
    if plan.servers:
        plan.notes.append(
            _(
                "To use a server from an AI app, add it to the app in Doorlatch's window, or give the app the"
                " command {file} with the server's name as its argument."
            ).format(file=locations.get_shim_path())
        )
    return plan
