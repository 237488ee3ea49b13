"""Reports the protection state of each app and entry, from the current content of the apps' files."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

from doorlatch_core.app_names import format_app_name
from doorlatch_core.app_registry import AppDefinition
from doorlatch_core.app_setup.discovery import (
    DiscoveryResult,
    ServerEntry,
    list_project_config_files,
    scan_config_files,
)
from doorlatch_core.app_setup.journal import SetupJournal, SetupRecord, lock_journal, read_journal
from doorlatch_core.app_setup.launch import CannotProtectError
from doorlatch_core.app_setup.planner import probe_entries, validate_entry
from doorlatch_core.app_setup.restrictions import AppRestrictions
from doorlatch_core.app_setup.shim_entry import MERGED_SERVER_NAME, get_proxied_server_name
from doorlatch_core.app_setup.sign_in_check import ProbeResult, ProbeTarget, SignInProbe, report_unchecked
from doorlatch_core.base.i18n import _

# waiting: the app has not connected since set-up. reverted: protected earlier, then changed back externally.
# out of reach: it cannot be protected. broken: its server is not in the settings, or an app setting prevents it.
EntryState = Literal["protected", "waiting", "unprotected", "reverted", "out of reach", "broken"]
AppState = Literal["protected", "waiting", "partly protected", "unprotected", "no servers"]
FIXABLE_STATES = ("unprotected", "reverted")


class EntryStatus(NamedTuple):
    """The protection state of one entry in an app's config file."""

    app: str
    name: str
    file: Path
    keys: tuple[str, ...]
    state: EntryState
    server: str | None = None  # its name in Doorlatch's settings
    reason: str = ""
    keeps_tokens: bool = False


class AppStatus(NamedTuple):
    """The protection state of all entries of one app."""

    name: str
    servers: list[EntryStatus]
    error_messages: list[str]
    coverage_notes: list[str]  # messages about the app's extensions and connectors, which bypass its file

    @property
    def state(self) -> AppState:
        states = {server.state for server in self.servers}
        if not states and not self.error_messages:
            return "no servers"
        if not states & {"protected", "waiting"}:
            return "unprotected"
        if "waiting" in states:
            return "waiting"
        return "protected" if states == {"protected"} and not self.error_messages else "partly protected"


def get_app_statuses(servers: Collection[str], probe: SignInProbe = report_unchecked) -> list[AppStatus]:
    """Return the status of each app that has a config file. `servers` are the names in the accepted settings.

    An unprotected server is "out of reach" if `probe` reports an error that is not transient.
    """
    journal = read_journal()
    restrictions = AppRestrictions(journal.list_config_files())
    by_app: dict[AppDefinition, list[DiscoveryResult]] = {}
    for scan in scan_config_files(journal.list_config_files()):
        by_app.setdefault(scan.config_file.app, []).append(scan)
    entries = [entry for scans in by_app.values() for scan in scans for entry in scan.entries]
    probe_results = probe_entries(entries, restrictions, probe)
    return [
        AppStatus(
            app.name,
            [
                _get_entry_status(entry, journal, servers, restrictions, probe_results)
                for scan in app_scans
                for entry in scan.entries
            ],
            [scan.error_message for scan in app_scans if scan.error_message],
            _list_coverage_notes(app, app_scans),
        )
        for app, app_scans in by_app.items()
    ]


def list_unprotected_project_files(directory: Path) -> list[Path]:
    """Return the project-level files in `directory` that start a server directly."""
    scans = scan_config_files(list_project_config_files(directory))
    return [
        scan.config_file.path
        for scan in scans
        if any(get_proxied_server_name(entry.value) is None for entry in scan.entries)
    ]


def record_connection(app: str, server: str) -> bool:
    """Record that a shim of `app` connected to `server`. Return True if that confirms that it loaded new entries."""

    def list_unconnected_records(journal: SetupJournal) -> list[SetupRecord]:
        return [
            record
            for record in journal.records
            if not record.connected and format_app_name(record.app) == format_app_name(app)
        ]

    if all(record.server != server for record in list_unconnected_records(read_journal())):
        return False
    with lock_journal() as journal:
        for record in list_unconnected_records(journal):
            record.connected = True
        journal.save()
    return True


def take_unreported_servers() -> list[EntryStatus]:
    """Return the unprotected servers not yet reported to the user, and mark them as reported."""
    with lock_journal() as journal:
        return update_reported_entries(journal)


def update_reported_entries(journal: SetupJournal) -> list[EntryStatus]:
    reported, current, unreported = journal.reported_entries or {}, {}, []
    restrictions = AppRestrictions(journal.list_config_files())
    for scan in scan_config_files(journal.list_config_files()):
        file = str(scan.config_file.path)
        unprotected = [
            _get_entry_status(entry, journal, (), restrictions, {})
            for entry in scan.entries
            if get_proxied_server_name(entry.value) is None
        ]
        unreported += [status for status in unprotected if status.keys not in reported.get(file, ())]
        # A file may be empty or invalid while its app saves it. Keep its reported entries, or they would seem new.
        if unprotected or scan.entries:
            current[file] = [status.keys for status in unprotected]
    is_first_scan = journal.reported_entries is None
    if (updated := {**reported, **current}) != journal.reported_entries:
        journal.reported_entries = updated
        journal.save()
    return [] if is_first_scan else unreported


def _get_entry_status(
    entry: ServerEntry,
    journal: SetupJournal,
    servers: Collection[str],
    restrictions: AppRestrictions,
    probe_results: dict[ProbeTarget, ProbeResult],
) -> EntryStatus:
    record, server = journal.find_record(entry), get_proxied_server_name(entry.value)
    status = EntryStatus(
        entry.config_file.app.name, entry.name, entry.config_file.path, entry.keys, "unprotected", server
    )
    if server is None:
        try:
            _launch, target = validate_entry(entry, restrictions)
        except CannotProtectError as refusal:
            return status._replace(state="out of reach", reason=str(refusal))
        if target and (result := probe_results.get(target)) and result.error_message and not result.is_transient:
            return status._replace(state="out of reach", reason=result.error_message)
        return status._replace(state="reverted") if record and not record.undone else status
    if server != MERGED_SERVER_NAME and server not in servers:
        reason = _(
            "Doorlatch has no server of that name. Open Doorlatch and answer any question about its settings, or add"
            " the server there."
        )
        return status._replace(state="broken", reason=reason)
    if record and (breakage := restrictions.get_breakage(entry)):
        return status._replace(state="broken", reason=breakage)
    state: EntryState = "waiting" if record and not record.connected else "protected"
    return status._replace(state=state, keeps_tokens=bool(record and record.keeps_tokens))


def _list_coverage_notes(app: AppDefinition, app_scans: list[DiscoveryResult]) -> list[str]:
    notes = []
    directories = [
        scan.config_file.path.parent / app.extensions_directory for scan in app_scans if app.extensions_directory
    ]
    if names := sorted({child.name for directory in directories for child in directory.glob("*") if child.is_dir()}):
        notes.append(
            _("{app} starts its extensions by itself, so they are not protected: {names}.").format(
                app=app.name, names=", ".join(names)
            )
        )
    elif app.extensions_directory:
        notes.append(_("Extensions installed in {app} cannot be protected.").format(app=app.name))
    if app.has_connectors:
        notes.append(_("Connectors that {app} takes from your account cannot be protected.").format(app=app.name))
    return notes
