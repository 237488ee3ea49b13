"""Where the key to the workspace's secrets is stored: in the keyring, or in `secrets.key` if there is no keyring.

The key has a keyring entry of its own, so a process that scans web pages never holds the gateway's keys.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from doorlatch_consent.operator_settings import get_workspace_directory
from doorlatch_core.base import codec
from doorlatch_core.base.directories import get_home_directory
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.files import save_file, sync_directory
from doorlatch_core.base.threads import submit_to_daemon_thread
from doorlatch_core.secrets.keys import SERVICE, get_system_keyring, load_keys

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

FORMAT_VERSION = 1
KEY_VARIABLE = "DOORLATCH_CONSENT_KEY"
KEYRING_TIMEOUT_SECONDS = 20


class KeyUnavailableError(SettingsError):
    """The key cannot be obtained now. Whatever needs it can be repeated later."""


class ConsentKeyringLockedError(KeyUnavailableError):
    """The keyring that holds the workspace's key is locked or unreachable."""

    def __init__(self) -> None:
        super().__init__(
            "The keyring is locked or cannot be reached, and the key to this workspace's secrets belongs there. "
            "Nothing is lost. Unlock the keyring (signing in to the desktop does that), then try again. "
            f"A process outside the desktop session takes the key from {KEY_VARIABLE}."
        )


class _KeyringReference(Struct):
    version: int
    account: str
    home: str  # a copy of the directory shares the entry, and must not delete it


def get_key_path() -> Path:
    return get_workspace_directory() / "secrets.key"


def read_key_file() -> str | None:
    try:
        return get_key_path().read_text(encoding="utf-8-sig").strip()
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise KeyUnavailableError(
            f"{get_key_path()} cannot be read ({error}). Check its permissions, and that it is saved as UTF-8."
        ) from error


def has_keyring_reference() -> bool:
    return _get_reference_path().exists()


def read_keyring_key() -> str | None:
    """None if the key was never stored in the keyring, or its entry is gone."""
    if (reference := _read_reference()) is None:
        return None
    if (keyring := _open_keyring()) is None:
        raise ConsentKeyringLockedError
    return _call_with_timeout(lambda: keyring.get_password(SERVICE, reference.account))


def store_key(key: str) -> None:
    if keyring := _open_keyring():
        _write_entry(keyring, key)
    elif _call_with_timeout(lambda: load_keys(create=False)).backend == "locked":  # the gateway has used a keyring
        raise ConsentKeyringLockedError
    else:
        save_file(get_key_path(), key.encode())


def move_key_to_keyring(key: str) -> None:
    """Delete `secrets.key`, whose content is `key`, once the keyring has returned the same key."""
    if keyring := _open_keyring():
        _write_entry(keyring, key)
        get_key_path().unlink(missing_ok=True)
        sync_directory(get_workspace_directory())


def delete_keyring_key() -> None:
    """For erasing. An entry that cannot be reached stays, with nothing that refers to it."""
    with suppress(KeyUnavailableError):
        reference = _read_reference()
        if reference and reference.home == _get_home() and (keyring := _open_keyring()):
            _call_with_timeout(lambda: keyring.delete_password(SERVICE, reference.account))
    _get_reference_path().unlink(missing_ok=True)


def _write_entry(keyring: KeyringBackend, key: str) -> None:
    # The account depends on `key`, so a restored older workspace never overwrites the entry of a newer key.
    account = f"consent:{hashlib.sha256(_get_home().encode(errors='replace') + key.encode()).hexdigest()[:16]}"
    _call_with_timeout(lambda: keyring.set_password(SERVICE, account, key))
    if _call_with_timeout(lambda: keyring.get_password(SERVICE, account)) != key:
        raise ConsentKeyringLockedError
    save_file(_get_reference_path(), codec.encode(_KeyringReference(FORMAT_VERSION, account, _get_home())))


def _get_home() -> str:
    return os.path.realpath(get_home_directory())


def _get_reference_path() -> Path:
    return get_workspace_directory() / "keyring-entry.json"


def _read_reference() -> _KeyringReference | None:
    path = _get_reference_path()
    try:
        reference = codec.decode(path.read_bytes(), _KeyringReference)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise KeyUnavailableError(
            f"{path} cannot be read ({error}). Restore it from a backup, or copy the key from the keyring's "
            f"“consent” entry of {SERVICE} into {get_key_path()}."
        ) from error
    if reference.version > FORMAT_VERSION:
        raise KeyUnavailableError(f"{path} was written by a newer Doorlatch. Install the newest version.")
    return reference


def _open_keyring() -> KeyringBackend | None:
    """None if there is no keyring. Raises KeyringLocked instead of prompting, since jobs run unattended."""

    def open_keyring() -> KeyringBackend | None:
        keyring = get_system_keyring()
        if keyring and sys.platform == "linux":
            import secretstorage

            with closing(secretstorage.dbus_init()) as connection:
                try:
                    if secretstorage.Collection(connection).is_locked():
                        raise ConsentKeyringLockedError
                except secretstorage.ItemNotFoundException:  # the service runs, but has no default collection
                    return None
        return keyring

    return _call_with_timeout(open_keyring)


def _call_with_timeout[T](operation: Callable[[], T]) -> T:
    """A keyring call can block for ever, and the caller may hold the database's write lock."""
    result = submit_to_daemon_thread(operation)
    try:
        return result.result(KEYRING_TIMEOUT_SECONDS)
    except DoorlatchError:
        raise
    except Exception as error:  # each backend has its own exception types
        raise ConsentKeyringLockedError from error
