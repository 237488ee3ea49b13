"""The journal of set-up's changes to the apps' files, from which they are undone. It holds no token.

It is stored twice, because it is the only list of the project files whose entries need stored tokens.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from doorlatch_core.app_registry import get_app
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry, list_user_config_files
from doorlatch_core.base import codec
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import SaveError, make_private_directory, remove_stale_temporary_files, save_file
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.placeholders import PLACEHOLDER

FORMAT_VERSION = 1
LOCK_TIMEOUT_SECONDS = 30
FILE_NAMES = ("setup.json", "setup-copy.json")


def find_placeholder_names(value: object, kind: str) -> set[str]:
    """Return the names in the `${kind:NAME}` placeholders anywhere in the JSON `value`."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return {name for item in value for name in find_placeholder_names(item, kind)}
    return (
        {name for placeholder_kind, name in PLACEHOLDER.findall(value) if placeholder_kind == kind}
        if isinstance(value, str)
        else set()
    )


class SetupRecord(Struct):
    """The journal's record of one entry that set-up changed or added."""

    app: str
    file: str
    project: str | None
    keys: tuple[str, ...]
    server: str
    # The entry's original launch keys, with placeholders for its tokens. Empty if Doorlatch added the entry.
    original: dict[str, Any]
    keeps_tokens: bool = False  # the tokens are still in the app's file
    connected: bool = False
    removed: bool = False  # the user removed the server, and with it this entry
    # Kept after an undo, since a running app may write the protected entry back.
    undone: bool = False

    @property
    def secret_names(self) -> set[str]:
        return find_placeholder_names(self.original, "secret")

    @property
    def config_file(self) -> AppConfigFile:
        return AppConfigFile(get_app(self.app), Path(self.file), Path(self.project) if self.project else None)

    def is_for(self, entry: ServerEntry) -> bool:
        return self.keys == entry.keys and self.file == str(entry.config_file.path)


class ConfigBackup(Struct):
    """The metadata of an encrypted copy of an app's config file."""

    file: str
    name: str
    protected_size: int
    secrets: list[str]


class _Version(Struct):
    version: int


class SetupJournal(Struct):
    """The persisted records, backups and pending notifications of app set-up."""

    version: int = FORMAT_VERSION
    records: list[SetupRecord] = field(default_factory=list)
    backups: list[ConfigBackup] = field(default_factory=list)
    # The unprotected entries already reported to the user, by file. None until the first scan.
    reported_entries: dict[str, list[tuple[str, ...]]] | None = msgspec.field(default=None, name="noticed")
    # Notifications about what commands did while no front end was running.
    pending_notifications: list[str] = field(default_factory=list, name="unannounced")
    generation: int = 0  # incremented on each save, to identify the newer of two copies
    # Every copy was lost once, so there may be protected project files that no record names.
    is_incomplete: bool = False
    # Stored secrets that `undo` could not return, because it did not find the file whose entry uses them.
    unreturned_secrets: list[str] = field(default_factory=list)

    def find_record(self, entry: ServerEntry) -> SetupRecord | None:
        return next((record for record in self.records if record.is_for(entry)), None)

    def add_record(self, record: SetupRecord) -> None:
        self.records = [old for old in self.records if (old.keys, old.file) != (record.keys, record.file)]
        self.records.append(record)

    def list_config_files(self, include_undone: bool = False) -> list[AppConfigFile]:
        """Return the user-level config files and the other files that have a record."""
        recorded_files = [record.config_file for record in self.records if include_undone or not record.undone]
        return list(dict.fromkeys([*list_user_config_files(), *recorded_files]))

    def save(self) -> None:
        self.generation += 1
        for path in _get_paths():
            save_file(path, codec.encode(self))


def read_journal() -> SetupJournal:
    return _merge_copies({path: _read_copy(path) for path in _get_paths()})


def _read_copy(path: Path) -> SetupJournal | Exception:
    try:
        content = path.read_bytes()
        if codec.decode(content, _Version).version > FORMAT_VERSION:
            raise DoorlatchError(
                _("{file} was written by a newer Doorlatch. Install the newest version.").format(file=path)
            )
        return codec.decode(content, SetupJournal)
    except (OSError, ValueError, RecursionError) as error:
        return error


def _merge_copies(copies: dict[Path, SetupJournal | Exception]) -> SetupJournal:
    """The newest readable copy, plus any record that only an older one has."""
    journals = sorted(
        (copy for copy in copies.values() if isinstance(copy, SetupJournal)), key=lambda copy: -copy.generation
    )
    if journals:
        records = {(record.file, record.keys): record for record in journals[0].records}
        for record in journals[-1].records:
            records.setdefault((record.file, record.keys), record)
        return structs.replace(journals[0], records=list(records.values()))
    for path, error in copies.items():
        if isinstance(error, OSError) and _is_damaged(error):
            raise DoorlatchError(
                _(
                    "{file}, the record of what set-up changed, cannot be read ({cause}). Your servers keep working. "
                    "Give your account access to that file, then try again."
                ).format(file=path, cause=error.strerror)
            ) from error
    has_backups = any(Path(get_state_path("backups")).glob("*.encrypted"))
    return SetupJournal(is_incomplete=has_backups)


def _is_damaged(copy: SetupJournal | Exception) -> bool:
    return not isinstance(copy, SetupJournal | FileNotFoundError | NotADirectoryError)


def _read_and_repair() -> SetupJournal:
    """Rewrite a missing, corrupt or outdated copy. A corrupt one is archived, and a notification is queued."""
    copies = {path: _read_copy(path) for path in _get_paths()}
    journal = _merge_copies(copies)
    for path, copy in copies.items():
        if _is_damaged(copy):
            archive = path.with_name(f"setup-damaged-{os.urandom(4).hex()}.json")
            try:
                path.rename(archive)
            except OSError as error:
                raise SaveError(archive, error) from error
            text = _("The record of what set-up changed could not be read, and was rebuilt. The old file is {file}.")
            journal.pending_notifications = [*journal.pending_notifications, text.format(file=archive)]
    if any(copy != journal for copy in copies.values()):
        journal.save()
    return journal


@contextmanager
def lock_journal() -> Iterator[SetupJournal]:
    """Yield the journal under a lock that excludes other threads and processes. The caller saves its changes."""
    from filelock import FileLock, Timeout

    lock = FileLock(make_private_directory(Path(get_state_path())) / "setup.lock", mode=0o600)
    try:
        lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise DoorlatchError(_("Another set-up is running. Let it finish, then try again.")) from None
    except OSError as error:
        raise SaveError(lock.lock_file, error) from error
    try:
        yield _read_and_repair()
    finally:
        lock.release()


def queue_notification(text: str) -> None:
    with lock_journal() as journal:
        journal.pending_notifications = list(dict.fromkeys([*journal.pending_notifications, text]))
        journal.save()


def take_pending_notifications() -> list[str]:
    with lock_journal() as journal:
        texts, journal.pending_notifications = journal.pending_notifications, []
        if texts:
            journal.save()
    return texts


def remove_interrupted_writes() -> None:
    """Delete the temporary files, which may hold tokens, that a killed `init` or `undo` left beside an app's file."""
    with suppress(DoorlatchError):  # the caller's next use of the journal reports it
        for directory in {
            Path(os.path.realpath(config_file.path)).parent
            for config_file in read_journal().list_config_files(include_undone=True)
        }:
            remove_stale_temporary_files(directory)


def _get_paths() -> list[Path]:
    return [Path(get_state_path(name)) for name in FILE_NAMES]
