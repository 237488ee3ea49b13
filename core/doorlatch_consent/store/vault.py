"""Secrets in the database, encrypted with a key that is stored elsewhere, so that a dump or a backup discloses none."""

import base64
import hmac
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from doorlatch_consent.store import key_storage
from doorlatch_consent.store.key_storage import KEY_VARIABLE, KeyUnavailableError, get_key_path
from doorlatch_consent.store.models import WorkspaceProperty
from doorlatch_consent.store.operations import NotificationEndpoint
from doorlatch_core.base.errors import DoorlatchError, SettingsError

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

MIN_KEY_LENGTH = 32
_FINGERPRINT_PROPERTY = "key-fingerprint"
_PASSWORD_PREFIX = "password:"
_ERASED_RESULT = "turned off, as the operator erased its secrets; give its address again to turn it on"


def encrypt_secret(session: Session, secret: str) -> str:
    """Needs a write session."""
    if session.get(WorkspaceProperty, _FINGERPRINT_PROPERTY) is None:
        if _is_local_database(session) and next(_iterate_keys(), None) is None:
            key_storage.store_key(secrets.token_urlsafe(32))
        register_key(session)
        migrate_key_file(session)
    return _create_cipher(session).encrypt(secret.encode()).decode()


def decrypt_secret(session: Session, encrypted: str) -> str:
    return _create_cipher(session).decrypt(encrypted).decode()


def register_key(session: Session) -> None:
    """The first key that is used becomes the database's, and any other is refused. Needs a write session."""
    if session.get(WorkspaceProperty, _FINGERPRINT_PROPERTY):
        _get_verified_key(session)
    elif key := next(_iterate_keys(), None):
        session.add(WorkspaceProperty(name=_FINGERPRINT_PROPERTY, value=_compute_fingerprint(key)))
        session.flush()


def migrate_key_file(session: Session) -> None:
    """Move the key of a SQLite database from `secrets.key` to the keyring. After a failure the file stays in use."""
    # A symbolic link leads to a key that the operator keeps outside Doorlatch's directory.
    if not _is_local_database(session) or get_key_path().is_symlink():
        return
    with suppress(DoorlatchError, OSError):
        key = key_storage.read_key_file()
        if (
            key
            and (fingerprint_row := session.get(WorkspaceProperty, _FINGERPRINT_PROPERTY))
            and fingerprint_row.value == _compute_fingerprint(key.encode())
        ):
            key_storage.move_key_to_keyring(key)


def delete_unused_key(session: Session) -> None:
    """Call after `erase_secrets` is committed, so that the next secret gets a new key. Needs a write session."""
    if _is_local_database(session) and session.get(WorkspaceProperty, _FINGERPRINT_PROPERTY) is None:
        key_storage.delete_keyring_key()


def store_password(session: Session, variable: str, password: str) -> None:
    session.merge(WorkspaceProperty(name=_PASSWORD_PREFIX + variable, value=encrypt_secret(session, password)))


def get_password(session: Session, variable: str) -> str:
    """Read `variable` from the environment, or else the stored password: desktop processes are not started from a
    shell.
    """
    if environment_value := os.environ.get(variable):
        return environment_value
    if stored := session.get(WorkspaceProperty, _PASSWORD_PREFIX + variable):
        return decrypt_secret(session, stored.value)
    raise SettingsError(f"{variable} is not set. Ask the operator to run `doorlatch consent secret set {variable}`.")


def erase_secrets(session: Session) -> list[str]:
    """For a key that is lost or has leaked. Returns the names of the webhooks and channels that this turns off."""
    session.execute(
        delete(WorkspaceProperty).where(
            (WorkspaceProperty.name == _FINGERPRINT_PROPERTY) | WorkspaceProperty.name.startswith(_PASSWORD_PREFIX)
        )
    )
    endpoints = session.scalars(
        select(NotificationEndpoint).where(NotificationEndpoint.encrypted_url.is_not(None))
    ).all()
    for endpoint in endpoints:
        endpoint.encrypted_url = endpoint.encrypted_secret = None
        endpoint.enabled, endpoint.last_result = False, _ERASED_RESULT
    return sorted(endpoint.name for endpoint in endpoints)


def _is_local_database(session: Session) -> bool:
    """A PostgreSQL database may be shared and outlive this computer, so a key is generated only for SQLite."""
    return session.connection().dialect.name == "sqlite"


def _iterate_keys() -> Iterator[bytes]:
    """The key in KEY_VARIABLE alone, or else the file's and then the keyring's, which is read only if needed."""
    variable_key = os.environ.get(KEY_VARIABLE)
    if (key := variable_key or key_storage.read_key_file()) is not None:
        if len(key.strip()) >= MIN_KEY_LENGTH:
            yield key.strip().encode(errors="surrogateescape")
        elif variable_key:
            raise KeyUnavailableError(
                f"The key in {KEY_VARIABLE} has under {MIN_KEY_LENGTH} characters. "
                "Put the workspace's whole key there. "
                "For a workspace with no secrets yet, make one with `openssl rand -hex 32`."
            )
        elif not key_storage.has_keyring_reference():
            raise KeyUnavailableError(
                f"The key in {get_key_path()} has under {MIN_KEY_LENGTH} characters. Restore that file from a backup."
            )
    if not variable_key and (key := key_storage.read_keyring_key()):
        yield key.encode()


def _get_verified_key(session: Session) -> bytes:
    if (fingerprint_row := session.get(WorkspaceProperty, _FINGERPRINT_PROPERTY)) is None:
        raise SettingsError(
            "This workspace has no key to encrypt secrets with. Ask the operator to make one with "
            f"`openssl rand -hex 32`, and to give it to every instance in {KEY_VARIABLE}."
        )
    for key in _iterate_keys():
        if _compute_fingerprint(key) == fingerprint_row.value:
            return key
    if os.environ.get(KEY_VARIABLE):
        cause = f"{KEY_VARIABLE} holds another key. Correct it, or unset it to use the stored key."
    else:
        cause = (
            f"It is in neither the keyring nor {get_key_path()}. Restore the keyring from a backup, or put the key "
            f"in that file or in {KEY_VARIABLE}."
        )
    raise KeyUnavailableError(f"This workspace's secrets need the key that they were stored with. {cause}")


def _compute_fingerprint(key: bytes) -> str:
    return hmac.digest(key, b"fingerprint", "sha256").hex()


def _create_cipher(session: Session) -> Fernet:
    from cryptography.fernet import Fernet

    return Fernet(base64.urlsafe_b64encode(hmac.digest(_get_verified_key(session), b"encryption", "sha256")))
