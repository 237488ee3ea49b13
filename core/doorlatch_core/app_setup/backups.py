"""Encrypted copies of the apps' files, made before each change.

A copy holds tokens, and there may be no keyring. Its key is therefore derived from the changed file and the tokens that
were moved out of it. It can be decrypted only by someone who already has its secrets, and only while the file is
otherwise unchanged, which is when a whole-file restore is safe.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from doorlatch_core.app_setup.documents import ConfigFileError
from doorlatch_core.app_setup.journal import ConfigBackup, SetupJournal
from doorlatch_core.app_setup.stores import SetupSecretStore
from doorlatch_core.base import codec
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.secrets.signed_files import EncryptedFile

MAX_BACKUPS_PER_FILE = 20


def create_backup(
    journal: SetupJournal, path: Path, before: bytes | None, after: bytes, secrets: dict[str, str]
) -> None:
    """`before` is None for a file that did not exist."""
    backup = ConfigBackup(
        str(path), f"backups/{path.name.lstrip('.')}-{os.urandom(8).hex()}", len(after), list(secrets)
    )
    _get_backup_file(backup).write(
        _derive_key(backup, after, list(secrets.values())), [] if before is None else [before]
    )
    journal.backups.append(backup)
    discard_backups(journal, path, keep_count=MAX_BACKUPS_PER_FILE)


def read_original_content(
    journal: SetupJournal, path: Path, content: bytes | None, secrets: SetupSecretStore
) -> bytes | None:
    """Return `content` with every applicable backup restored, newest first; None if the file did not exist.

    A missing, corrupt or outdated backup is skipped, and the caller then restores the entries one by one.
    """
    for backup in reversed(journal.backups):
        if backup.file == str(path) and content is not None and len(content) == backup.protected_size:
            key = _derive_key(backup, content, [secrets.get(name) for name in backup.secrets])
            try:
                _, copy = _get_backup_file(backup).read(key)
            except DoorlatchError as error:
                raise ConfigFileError(str(error)) from error
            if copy is not None:
                content = copy[0] if copy else None
    return content


def discard_backups(journal: SetupJournal, path: Path, keep_count: int = 0) -> None:
    for backup in [backup for backup in reversed(journal.backups) if backup.file == str(path)][keep_count:]:
        if (file := _get_backup_file(backup).path).parent == Path(get_state_path("backups")):
            with suppress(OSError):  # a leftover backup is encrypted and unreferenced
                file.unlink()
        journal.backups.remove(backup)


def _get_backup_file(backup: ConfigBackup) -> EncryptedFile[list[bytes]]:
    return EncryptedFile(backup.name, list[bytes])


def _derive_key(backup: ConfigBackup, protected: bytes, tokens: list[str | None]) -> bytes:
    # scrypt is deliberately slow: the only secret input may be a weak password.
    material = hashlib.sha256(protected).digest() + codec.encode(tokens)
    return hashlib.scrypt(material, salt=backup.name.encode(), n=1 << 14, r=8, p=1, dklen=32)
