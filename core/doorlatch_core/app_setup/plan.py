"""The set-up plan, and plans that add or remove a server. Building a plan changes nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from doorlatch_core.app_registry import APPS
from doorlatch_core.app_setup.config_layers import ConfigLayers
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry, list_user_config_files, scan_config_files
from doorlatch_core.app_setup.documents import KeyPath, Table
from doorlatch_core.app_setup.file_sync import get_sync_reason
from doorlatch_core.app_setup.journal import SetupRecord, read_journal
from doorlatch_core.app_setup.naming import generate_name_candidates
from doorlatch_core.app_setup.shim_entry import build_shim_launch, get_proxied_server_name
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings


class EntryChange(NamedTuple):
    """A planned replacement, addition or removal of one entry in an app's config file."""

    entry: ServerEntry  # `entry.value` is None if the entry is added
    new_value: Table | None  # None if the entry is removed
    record: SetupRecord
    secrets: tuple[str, ...] = ()
    note: str = ""


class SkippedEntry(NamedTuple):
    """An entry that a plan leaves unchanged, with the reason."""

    entry: ServerEntry
    reason: str


@dataclass
class SetupPlan:
    """The changes that set-up would make to the apps' files, the settings and the stored secrets."""

    changes: list[EntryChange] = field(default_factory=list)
    servers: dict[str, ServerSettings] = field(default_factory=dict)
    # The accepted settings of `servers` when the plan was built, to detect concurrent changes.
    previous_servers: dict[str, ServerSettings | None] = field(default_factory=dict)
    other_settings: dict[KeyPath, Any] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    skipped_entries: list[SkippedEntry] = field(default_factory=list)
    error_messages: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.servers or self.other_settings)

    def __repr__(self) -> str:
        return f"SetupPlan({len(self.changes)} changes)"  # entries hold tokens


def create_record(entry: ServerEntry, server: str, original: Table) -> SetupRecord:
    app, path, project = entry.config_file
    return SetupRecord(app.name, str(path), str(project) if project else None, entry.keys, server, original)


def list_installed_apps() -> list[str]:
    """The apps to which a server can be added."""
    return list(dict.fromkeys(config_file.app.name for config_file in _list_target_files()))


def plan_addition(server: str, apps: Iterable[str]) -> SetupPlan:
    """Plan an entry in each of `apps` for `server`, which is in Doorlatch's settings."""
    plan, selected_apps = SetupPlan(), set(apps)
    for config_file in _list_target_files():
        if config_file.app.name not in selected_apps:
            continue
        scan = next(iter(scan_config_files([config_file])), None)
        if scan and scan.error_message:
            plan.error_messages.append(scan.error_message)
            continue
        entries = [entry for entry in scan.entries if not entry.project] if scan else []
        if all(get_proxied_server_name(entry.value) != server for entry in entries):
            used_names = {entry.name for entry in entries}
            if config_file.app.merges_entries:
                used_names |= ConfigLayers(config_file.app, read_journal().list_config_files()).server_names
            name = next(name for name in generate_name_candidates(server) if name not in used_names)
            entry = ServerEntry(config_file, (config_file.app.servers_key, name), None)
            new_value = build_shim_launch(config_file.app.name, server, {}, {})
            plan.changes.append(EntryChange(entry, new_value, create_record(entry, server, {})))
    return plan


def plan_removal(server: str) -> SetupPlan:
    """Plan the removal of the entries that set-up made for `server`."""
    plan, journal = SetupPlan(), read_journal()
    for entry in (entry for scan in scan_config_files(journal.list_config_files()) for entry in scan.entries):
        if get_proxied_server_name(entry.value) == server and (record := journal.find_record(entry)):
            if record.keeps_tokens:
                reason = _(
                    "It holds the only copy of a token. Copy the token somewhere safe before you remove the entry in"
                    " the app."
                )
                plan.skipped_entries.append(SkippedEntry(entry, reason))
                continue
            record.removed = True
            plan.changes.append(EntryChange(entry, None, record))
    return plan


def _list_target_files() -> list[AppConfigFile]:
    """Return each app's existing files, or else the first whose directory exists. Synchronized files are excluded."""
    config_files = []
    for app in APPS:
        app_files = [config_file for config_file in list_user_config_files() if config_file.app is app]
        creatable_files = [
            config_file
            for config_file in app_files
            if config_file.path.parent.is_dir() and config_file.path.parent != config_file.path.home()
        ]
        config_files += [config_file for config_file in app_files if config_file.path.exists()] or creatable_files[:1]
    return [config_file for config_file in config_files if not get_sync_reason(config_file)]
