"""Refuse to remove a server, a secret or all stored data while an app's entry depends on it."""

from collections.abc import Iterable
from contextlib import suppress

from doorlatch_core.app_setup import backups, documents
from doorlatch_core.app_setup.discovery import AppConfigFile, DiscoveryResult, ServerEntry, scan_config_files
from doorlatch_core.app_setup.documents import ConfigFileError
from doorlatch_core.app_setup.journal import SetupJournal, lock_journal, read_journal
from doorlatch_core.app_setup.missing_tokens import has_missing_token
from doorlatch_core.app_setup.rebuilding import Servers, find_record, rebuild_records
from doorlatch_core.app_setup.shim_entry import get_proxied_server_name
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.install import locations
from doorlatch_core.settings.placeholders import list_placeholder_names


def describe_entry(entry: ServerEntry) -> str:
    return _("{name} in {app}").format(name=entry.name, app=entry.config_file.app.name)


def has_setup_changes(extra_config_files: Iterable[AppConfigFile] = ()) -> bool:
    """Whether the journal or an app's file shows that set-up has changed anything."""
    journal = read_journal()
    if journal.records or journal.is_incomplete:
        return True
    return any(map(_has_shim_entry, scan_config_files([*journal.list_config_files(), *extra_config_files])))


def has_possible_shim_reference(config_file: AppConfigFile) -> bool:
    """Whether a file that cannot be parsed names the shim, or cannot be read at all."""
    with suppress(ConfigFileError):
        content = (documents.read_file(config_file.path) or b"").replace(
            b"\0", b""
        )  # UTF-16 has a NUL in each ASCII letter
        return locations.SHIM_NAME.encode() in content
    return not config_file.path.is_dir()


def _has_shim_entry(scan: DiscoveryResult) -> bool:
    if scan.error_message:
        return has_possible_shim_reference(scan.config_file)
    return any(get_proxied_server_name(entry.value) is not None for entry in scan.entries)


def list_erase_blockers(extra_config_files: Iterable[AppConfigFile], without_tokens: bool) -> list[str]:
    """Return one message for each server or token that an app would lose if the stored data were erased now."""
    journal, messages = read_journal(), []
    for scan in scan_config_files([*journal.list_config_files(include_undone=True), *extra_config_files]):
        if scan.error_message and has_possible_shim_reference(scan.config_file):
            messages.append(scan.error_message)
        for entry in scan.entries:
            if get_proxied_server_name(entry.value) is not None:
                text = _("{where} still starts Doorlatch. In {path}, change it to start its server directly.")
            elif not without_tokens and has_missing_token(journal, entry):
                text = _("{where} still lacks its token. Enter it in {path}.")
            else:
                continue
            messages.append(text.format(where=describe_entry(entry), path=entry.config_file.path))
    if journal.unreturned_secrets and not without_tokens:
        text = _(
            "A project's file that Doorlatch cannot find may need these stored tokens: {names}. "
            "Run `doorlatch undo` in that project's folder. Only if the project is gone for good, "
            "remove those tokens."
        )
        messages.append(text.format(names=format_list(journal.unreturned_secrets)))
    return list(map(sanitize_line, messages))


def restore_records(servers: Servers) -> None:
    """Save a record for each entry that lacks one, while `servers` can still supply it."""
    with lock_journal() as journal:
        if rebuild_records(journal, servers, journal.list_config_files(include_undone=True)):
            journal.save()


def _get_secret_names(entry: ServerEntry, journal: SetupJournal, servers: Servers) -> set[str]:
    if not (server_name := get_proxied_server_name(entry.value)):
        return set()
    if server_name in servers:
        return list_placeholder_names(servers[server_name], "secret")
    record = find_record(journal, entry)
    return record.secret_names if record else set()


def release_secret(name: str, servers: Servers) -> None:
    """Prepare for removing the secret `name`. Raise DoorlatchError if an app's entry needs it."""
    with lock_journal() as journal:
        dependents = []
        for scan in scan_config_files(journal.list_config_files(include_undone=True)):
            records = [
                record for record in journal.records if record.config_file == scan.config_file and not record.undone
            ]
            if scan.error_message and any(name in record.secret_names and not record.removed for record in records):
                raise DoorlatchError(scan.error_message)
            for entry in scan.entries:
                if name in _get_secret_names(entry, journal, servers):
                    dependents.append(describe_entry(entry))
        if dependents:
            text = _(
                "The token {name} was not removed, because it is needed by {entries}, and this may be its only copy. "
                "To change it, store a new token under the same name. If you no longer use that server, remove the "
                "server first."
            )
            raise DoorlatchError(sanitize_line(text.format(name=name, entries=format_list(dependents))))
        for record in journal.records:
            if record.removed and not record.undone and name in record.secret_names:
                record.undone = True  # the user has removed both the server and its token, so `undo` leaves it out
                backups.discard_backups(journal, record.config_file.path)
        journal.save()
