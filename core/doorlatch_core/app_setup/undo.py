"""Restores the apps' files: byte for byte if only Doorlatch has changed them, and otherwise entry by entry."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from doorlatch_core.app_setup import backups, documents
from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.dependents import describe_entry, has_possible_shim_reference, has_setup_changes
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry, list_entries, list_project_config_files
from doorlatch_core.app_setup.documents import MAX_WRITE_ATTEMPTS, ConfigFileBusyError, ConfigFileError, KeyPath, Table
from doorlatch_core.app_setup.journal import SetupJournal, SetupRecord, lock_journal, read_journal
from doorlatch_core.app_setup.launch import get_launch, replace_launch
from doorlatch_core.app_setup.missing_tokens import MISSING_TOKEN, fill_missing_tokens, has_missing_token
from doorlatch_core.app_setup.rebuilding import Servers, find_record, is_generated, rebuild_records
from doorlatch_core.app_setup.shim_entry import get_proxied_server_name, restore_original_launch
from doorlatch_core.app_setup.status import update_reported_entries
from doorlatch_core.app_setup.stores import SetupSecretStore
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.placeholders import list_placeholder_names

TOKEN_NOT_STORED = _(
    "The token {name} is not among Doorlatch's stored tokens. Restore {file} from a backup, or enter the token "
    "again in Doorlatch, then try again."
)


class _TokenUnavailableError(Exception):
    """A stored token cannot be read. The message gives the cause and the remediation."""


@dataclass(frozen=True)
class UndoContext:
    """The daemon's state and the extra files that an undo takes into account."""

    servers: Servers = field(default_factory=dict)  # the accepted settings, from which lost records are rebuilt
    extra_config_files: Sequence[AppConfigFile] = ()  # files to search besides those in the journal
    # If True, one unavailable token cancels the whole undo. If False, the entries that need no token are restored.
    is_keyring_open: bool = False


@dataclass(repr=False)
class _Restoration:
    """One file's content before and after an undo, and what the undo could not restore."""

    before: bytes | None
    after: bytes | None
    entry_names: list[str] = field(default_factory=list)
    pending_records: list[SetupRecord] = field(default_factory=list)  # their tokens are unavailable
    returned_secrets: set[str] = field(default_factory=set)
    error_messages: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def preview_undo(
    secrets: SetupSecretStore, without_tokens: bool = False, context: UndoContext | None = None
) -> SetupOutcome:
    """Return the outcome that `undo_setup` would have, without writing anything."""
    return _Undoer(read_journal(), secrets, without_tokens, context or UndoContext()).run_undo(write=False)


def undo_setup(
    secrets: SetupSecretStore, without_tokens: bool = False, context: UndoContext | None = None
) -> SetupOutcome:
    """Restore every protected entry.

    One whose token cannot be read stays protected or, if `without_tokens`, gets MISSING_TOKEN.

    Doorlatch keeps its copy of each server and token, so that protecting again preserves the user's rules.
    """
    context = context or UndoContext()
    if not has_setup_changes(context.extra_config_files):
        return SetupOutcome()
    with lock_journal() as journal:
        outcome = _Undoer(journal, secrets, without_tokens, context).run_undo(write=True)
        update_reported_entries(journal)
        journal.save()
    return outcome


class _Undoer:
    def __init__(
        self, journal: SetupJournal, secrets: SetupSecretStore, without_tokens: bool, context: UndoContext
    ) -> None:
        self._journal = journal
        self._secrets = secrets
        self._without_tokens = without_tokens
        self._context = context
        # A project server's `cwd` is its project directory, which locates a file that the journal has lost.
        directories = [Path(server.cwd) for server in context.servers.values() if server.cwd and journal.is_incomplete]
        config_files = [
            *journal.list_config_files(include_undone=True),
            *context.extra_config_files,
            *(
                config_file
                for directory in directories
                if directory.is_absolute()
                for config_file in list_project_config_files(directory)
            ),
        ]
        self._config_files = list(dict.fromkeys(config_files))
        self._rebuilt_records = rebuild_records(journal, context.servers, self._config_files)

    def run_undo(self, write: bool) -> SetupOutcome:
        outcome, results = self._process_files(write=False)
        if self._context.is_keyring_open and any(result.pending_records for result in results.values()):
            return SetupOutcome(error_messages=[*outcome.error_messages, _("Nothing was changed.")])
        if not write:
            return outcome
        if self._rebuilt_records:  # saved first, so that a retry after a crash finds these files
            self._journal.save()
        outcome, results = self._process_files(write=True)
        self._track_unreturned_secrets(results)
        if self._context.servers and not outcome.error_messages:
            self._journal.is_incomplete = False
        for config_file, result in results.items():
            for record in self._get_active_records(config_file):
                record.undone = record not in result.pending_records
            if not result.pending_records:
                backups.discard_backups(self._journal, config_file.path)
        return outcome

    def _get_active_records(self, config_file: AppConfigFile) -> list[SetupRecord]:
        return [
            record for record in self._journal.records if record.file == str(config_file.path) and not record.undone
        ]

    def _process_files(self, write: bool) -> tuple[SetupOutcome, dict[AppConfigFile, _Restoration]]:
        outcome, results = SetupOutcome(), {}
        for config_file in self._config_files:
            try:
                result = results[config_file] = (
                    self.restore_file(config_file) if write else self.plan_restoration(config_file)
                )
            except ConfigFileError as error:
                if self._get_active_records(config_file) or (
                    self._journal.is_incomplete and has_possible_shim_reference(config_file)
                ):
                    outcome.error_messages.append(str(error))
                continue
            outcome.error_messages += result.error_messages
            outcome.notes += result.notes
            if result.entry_names:
                outcome.changed.setdefault(config_file.app.name, []).extend(result.entry_names)
        return outcome, results

    def _track_unreturned_secrets(self, results: dict[AppConfigFile, _Restoration]) -> None:
        """A project may have been moved, or be on a drive that is not mounted, and its file still needs its tokens."""
        journal, names = self._journal, set(self._journal.unreturned_secrets)
        for config_file, result in results.items():
            if config_file.project and result.before is None:
                names.update(
                    *(record.secret_names for record in self._get_active_records(config_file) if not record.removed)
                )
        if journal.is_incomplete:
            used_names = set[str]().union(
                *(list_placeholder_names(server, "secret") for server in self._context.servers.values())
            )
            names |= used_names.difference(*(record.secret_names for record in journal.records))
        names = names.difference(*(result.returned_secrets for result in results.values()))
        journal.unreturned_secrets = sorted(
            name for name in names if self._secrets.error_message or self._secrets.get(name)
        )

    def restore_file(self, config_file: AppConfigFile) -> _Restoration:
        for _attempt in range(MAX_WRITE_ATTEMPTS):
            result = self.plan_restoration(config_file)
            if result.after == result.before or documents.replace_file(config_file.path, result.before, result.after):
                return result
        raise ConfigFileBusyError(config_file.path)

    def plan_restoration(self, config_file: AppConfigFile) -> _Restoration:
        before = documents.read_file(config_file.path)
        result = _Restoration(
            before, backups.read_original_content(self._journal, config_file.path, before, self._secrets)
        )
        if result.after is not None and (entries := self._build_restored_entries(config_file, result)):
            result.after = documents.edit_document(config_file.path, result.after, entries)
        if result.after != before:
            old, new = self._parse_entries(config_file, before), self._parse_entries(config_file, result.after)
            result.entry_names = [keys[-1] for keys in {**old, **new} if old.get(keys) != new.get(keys)]
        return result

    def _parse_entries(self, config_file: AppConfigFile, content: bytes | None) -> dict[KeyPath, Any]:
        return {
            entry.keys: entry.value
            for entry in list_entries(config_file, documents.parse_document(config_file.path, content))
        }

    def _build_restored_entries(self, config_file: AppConfigFile, result: _Restoration) -> dict[KeyPath, Table | None]:
        present = self._parse_entries(config_file, result.after)
        entries = [ServerEntry(config_file, keys, value) for keys, value in present.items()]
        shim_entries = [(entry, None) for entry in entries if get_proxied_server_name(entry.value) is not None]
        removed = [
            (ServerEntry(config_file, record.keys, {}), record)
            for record in self._journal.records
            if record.removed and record.original and not record.undone and record.config_file == config_file
            if record.keys not in present
        ]
        restored = self._fill_missing_tokens(entries)
        for entry, known_record in (*shim_entries, *removed):
            entry_label = describe_entry(entry)
            record = known_record or find_record(self._journal, entry)
            if record is None:
                self._report_unknown_entry(entry, result)
                continue
            try:
                restored[entry.keys] = self._build_original_entry(entry, record)
            except _TokenUnavailableError as error:
                result.pending_records.append(record)
                result.error_messages.append(
                    _("{where} stays protected, since its token is needed. {problem}").format(
                        where=entry_label, problem=error
                    )
                )
                continue
            result.returned_secrets |= record.secret_names
            if record in self._rebuilt_records:
                text = _("The record of {where} was lost, so its entry comes from Doorlatch's settings.")
                result.notes.append(text.format(where=entry_label))
            if MISSING_TOKEN in repr(restored[entry.keys]):
                result.notes.append(
                    _("{where} needs its token again. In {path}, replace {missing_token} with it.").format(
                        where=entry_label, path=config_file.path, missing_token=MISSING_TOKEN
                    )
                )
        return restored

    def _fill_missing_tokens(self, entries: Iterable[ServerEntry]) -> dict[KeyPath, Table | None]:
        """Complete the entries that an earlier `undo` restored without their tokens."""
        filled_entries: dict[KeyPath, Table | None] = {}
        for entry in entries:
            if has_missing_token(self._journal, entry) and (record := self._journal.find_record(entry)):
                launch = get_launch(entry.value)
                if (filled := fill_missing_tokens(launch, record.original, self._secrets.get)) != launch:
                    filled_entries[entry.keys] = replace_launch(entry.value, filled)
        return filled_entries

    def _report_unknown_entry(self, entry: ServerEntry, result: _Restoration) -> None:
        values = {"where": describe_entry(entry), "path": entry.config_file.path}
        if is_generated(entry):
            text = _(
                "{where} cannot be put back: Doorlatch has no record of it, and no accepted settings for its server. "
                "Open Doorlatch and answer any question about its settings, then try again. Or, in {path}, change "
                "the entry to start its server directly."
            )
            result.error_messages.append(text.format(**values))
        else:
            text = _("{where} was pointed at Doorlatch by hand, so it stays. Change it in {path}.")
            result.notes.append(text.format(**values))

    def _build_original_entry(self, entry: ServerEntry, record: SetupRecord) -> Table | None:
        if not record.original:
            return None
        return replace_launch(
            entry.value, restore_original_launch(record.original, get_launch(entry.value), self._get_token)
        )

    def _get_token(self, name: str) -> str:
        if (token := self._secrets.get(name)) is not None:
            return token
        if self._without_tokens:
            return MISSING_TOKEN
        missing = TOKEN_NOT_STORED.format(name=name, file=get_state_path("secrets.encrypted"))
        raise _TokenUnavailableError(self._secrets.error_message or missing)
