"""Applies a plan. Each step adds data before the next one removes any, so a crash loses no token and no server."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

from doorlatch_core.app_setup import backups, documents
from doorlatch_core.app_setup.discovery import AppConfigFile
from doorlatch_core.app_setup.documents import MAX_WRITE_ATTEMPTS, ConfigFileBusyError, ConfigFileError, KeyPath
from doorlatch_core.app_setup.journal import SetupJournal, SetupRecord, lock_journal
from doorlatch_core.app_setup.plan import EntryChange, SetupPlan
from doorlatch_core.app_setup.status import update_reported_entries
from doorlatch_core.app_setup.stores import SetupSecretStore, SetupSettingsStore
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import SaveError
from doorlatch_core.base.i18n import _
from doorlatch_core.install import locations
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.parse import parse_settings

OUT_OF_DATE = _("Doorlatch's settings changed while you were reading. Nothing was done; try again.")


@dataclass
class SetupOutcome:
    """The entries that a set-up or an undo changed, with its errors and notes."""

    # The names of the entries that were changed, for each app. Those apps need a restart.
    changed: dict[str, list[str]] = field(default_factory=dict)
    error_messages: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def apply_plan(plan: SetupPlan, secrets: SetupSecretStore, settings: SetupSettingsStore) -> SetupOutcome:
    outcome = SetupOutcome()
    if plan.is_empty:
        return outcome
    locations.require_permanent_location()
    with lock_journal() as journal:
        text = _edit_settings(plan, settings.get_text())
        if any(secrets.get(name) not in (None, value) for name, value in plan.secrets.items()):
            raise DoorlatchError(OUT_OF_DATE)
        try:
            locations.install_shim()
        except OSError as error:
            raise SaveError(locations.get_shim_path(), error) from error
        for name, value in plan.secrets.items():
            if secrets.get(name) is None:
                secrets.set(name, value)
        if text != settings.get_text():
            settings.replace_text(text)
        by_config_file: dict[AppConfigFile, list[EntryChange]] = defaultdict(list)
        for change in plan.changes:
            by_config_file[change.entry.config_file].append(change)
        for config_file, changes in by_config_file.items():
            try:
                _change_file(journal, config_file, changes, plan.secrets)
                outcome.changed.setdefault(config_file.app.name, []).extend(change.entry.name for change in changes)
            except ConfigFileError as file_error:
                outcome.error_messages.append(str(file_error))
        update_reported_entries(journal)
    return outcome


def _edit_settings(plan: SetupPlan, text: str) -> str:
    from doorlatch_core.settings.edit import set_values  # lazy: tomlkit is slow to import

    accepted = parse_settings(text).servers
    if any(accepted.get(name) != server for name, server in plan.previous_servers.items()):
        raise DoorlatchError(OUT_OF_DATE)
    changes: dict[KeyPath, Any] = dict(plan.other_settings)
    for name, server in plan.servers.items():
        if name in accepted:
            old, new = _get_nonempty_fields(accepted[name]), _get_nonempty_fields(server)
            changes |= {("servers", name, key): new.get(key) for key in {**new, **old} if old.get(key) != new.get(key)}
        else:
            changes["servers", name] = server
    edited = set_values(text, changes) if changes else text
    parse_settings(edited, _("The new settings file"))
    return edited


def _get_nonempty_fields(server: ServerSettings) -> dict[str, Any]:
    return {key: value for key, value in msgspec.to_builtins(server).items() if value not in ((), [], {})}


def _change_file(
    journal: SetupJournal, config_file: AppConfigFile, changes: list[EntryChange], secrets: dict[str, str]
) -> None:
    """Apply `changes` to the file's current content, and retry if its app writes the file at the same time."""
    previous_records: list[SetupRecord] = list(journal.records)
    try:
        for _attempt in range(MAX_WRITE_ATTEMPTS):
            before = documents.read_file(config_file.path)
            data = documents.parse_document(config_file.path, before)
            if any(documents.get_nested_value(data, change.entry.keys) != change.entry.value for change in changes):
                raise ConfigFileError(
                    _("{path} changed while you were reading, so it was left alone. Try again.").format(
                        path=config_file.path
                    )
                )
            after = documents.edit_document(
                config_file.path, before, {change.entry.keys: change.new_value for change in changes}
            )
            moved_secrets = {name: secrets[name] for change in changes for name in change.secrets}
            backups.create_backup(journal, config_file.path, before, after, moved_secrets)
            for change in changes:
                journal.add_record(change.record)
            journal.save()
            if documents.replace_file(config_file.path, before, after):
                return
        raise ConfigFileBusyError(config_file.path)
    except ConfigFileError:
        journal.records = previous_records
        journal.save()
        raise
