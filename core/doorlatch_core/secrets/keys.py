"""The gateway's keyring entry. These calls can block on a prompt: keep them off the UI thread and event loop."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from doorlatch_core.base import codec
from doorlatch_core.base.directories import get_home_override, get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import save_file
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.signed_files import read_state_file

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

FORMAT_VERSION = 1
SERVICE = "Doorlatch"
SESSION_BUS = "DBUS_SESSION_BUS_ADDRESS"
DISABLED_BACKENDS = ("keyring.backends.null.Keyring", "keyring.backends.fail.Keyring")  # as documented by keyring
KeyBackend = Literal["keyring", "file", "locked", "lost", "none yet"]
BACKEND_ERRORS: dict[KeyBackend, str] = {
    "file": _(
        "This computer has no keyring, so Doorlatch cannot store tokens. Install one (such as GNOME "
        "Keyring), then start Doorlatch again."
    ),
    "locked": _(
        "The keyring is locked or cannot be reached, so Doorlatch cannot open its stored tokens. "
        "Unlock the keyring (signing in to the desktop does that), then try again."
    ),
    "lost": _(
        "Doorlatch's key is gone, so its stored tokens cannot be opened. If you have a backup of the keyring, "
        "restore it. Otherwise open Doorlatch, accept your settings again and enter the tokens again."
    ),
    "none yet": _("No token has been stored yet. Store one in Doorlatch's window, or with: doorlatch secret set NAME"),
}


class Keys(Struct, frozen=True):
    """The signing key and the vault key, with the backend that holds them or the reason that they are unavailable."""

    backend: KeyBackend
    signing_key: bytes | None = None
    vault_key: bytes | None = None  # only ever in the keyring
    is_first_run: bool = False  # if so, a missing signed file is no sign of tampering


class _StoredKeys(Struct):
    """The keyring entry. The key file has the same form, and holds no key once a keyring has been used."""

    version: int = FORMAT_VERSION
    signing_key: bytes | None = msgspec.field(default=None, name="seal")
    vault_key: bytes | None = msgspec.field(default=None, name="vault")
    is_first_run: bool = False


def get_key_file_path() -> Path:
    return Path(get_state_path("key.json"))


def has_stored_state() -> bool:
    """Whether an earlier run has left a key file, or a file that is protected by a key."""
    patterns = ("key.json", "public.key", "*.sealed", "*.encrypted")
    return any(any(get_key_file_path().parent.glob(pattern)) for pattern in patterns)


def load_keys(*, create: bool = True, replace_lost: bool = False) -> Keys:
    on_disk, has_state = _read_key_file(), has_stored_state()
    keyring = get_system_keyring()
    if keyring is not None:
        from keyring.errors import InitError

        try:
            return _load_from_keyring(keyring, on_disk, has_state, create, replace_lost)
        except InitError:
            pass  # a keyring service in which nobody has made a keyring
        except DoorlatchError:
            raise
        except Exception:  # each backend has its own errors, and all of them are treated as temporary
            return Keys("locked", is_first_run=not has_state)
    if on_disk:
        return (
            Keys("file", on_disk.signing_key, is_first_run=on_disk.is_first_run)
            if on_disk.signing_key
            else Keys("locked")
        )
    if has_state and not replace_lost:
        return Keys("lost")
    if not create:
        return Keys("none yet", is_first_run=True)
    stored = _StoredKeys(signing_key=os.urandom(32), is_first_run=not has_state)
    save_file(get_key_file_path(), codec.encode(stored))
    return Keys("file", stored.signing_key, is_first_run=stored.is_first_run)


def finish_first_run(keys: Keys) -> None:
    """Store `keys` without the first-run flag. Call it once every signed file has been written."""
    content = codec.encode(_StoredKeys(signing_key=keys.signing_key, vault_key=keys.vault_key))
    if keys.backend == "file":
        save_file(get_key_file_path(), content)
    elif keyring := get_system_keyring():
        keyring.set_password(SERVICE, _get_account_name(), content.decode())


def delete_keys() -> None:
    """Remove the keyring's entry, after which no stored token can be opened."""
    keyring = get_system_keyring()
    if keyring and load_keys(create=False).backend == "keyring":
        keyring.delete_password(SERVICE, _get_account_name())


def _get_account_name() -> str:
    return get_home_override() or "default"


def _load_from_keyring(
    keyring: KeyringBackend, on_disk: _StoredKeys | None, has_state: bool, create: bool, replace_lost: bool
) -> Keys:
    file_key = on_disk.signing_key if on_disk else None
    if entry := _read_entry(keyring):
        stored = entry  # the keyring wins, so that a planted key file selects nothing
    elif has_state and not file_key and not replace_lost:
        return Keys("lost")
    elif not create:
        return Keys("file", file_key) if file_key else Keys("none yet", is_first_run=True)
    else:
        is_first_run = on_disk.is_first_run if on_disk else not has_state
        stored = _StoredKeys(
            signing_key=file_key or os.urandom(32), vault_key=os.urandom(32), is_first_run=is_first_run
        )
        keyring.set_password(SERVICE, _get_account_name(), codec.encode(stored).decode())
    if on_disk != _StoredKeys():
        save_file(get_key_file_path(), codec.encode(_StoredKeys()))
    return Keys("keyring", stored.signing_key, stored.vault_key, stored.is_first_run)


def get_system_keyring() -> KeyringBackend | None:
    """The operating system's own keyring and no other: plug-ins exist that store plain text."""
    if os.environ.get("PYTHON_KEYRING_BACKEND") in DISABLED_BACKENDS:
        return None
    names = {"darwin": ("macOS", "Keyring"), "win32": ("Windows", "WinVaultKeyring")}
    if sys.platform not in names and not os.environ.get(SESSION_BUS):
        return None
    module, name = names.get(sys.platform, ("SecretService", "Keyring"))
    backend = getattr(import_module(f"keyring.backends.{module}"), name)
    return backend() if backend.viable else None


def _read_entry(keyring: KeyringBackend) -> _StoredKeys | None:
    """Return None for an entry that was overwritten, as a password manager allows."""
    try:
        stored = _parse_keys(keyring.get_password(SERVICE, _get_account_name()) or "")
    except ValueError:
        return None
    return stored if stored.signing_key and stored.vault_key else None


def _read_key_file() -> _StoredKeys | None:
    """A damaged file counts as a missing one: the keyring's entry is used if there is one, and else the key is lost."""
    try:
        return _parse_keys(read_state_file(get_key_file_path()))
    except FileNotFoundError, ValueError:
        return None


def _parse_keys(content: bytes | str) -> _StoredKeys:
    stored = codec.decode(content, _StoredKeys)
    if stored.version > FORMAT_VERSION:
        raise DoorlatchError(_("Doorlatch's key was stored by a newer Doorlatch. Install the newest version."))
    return stored
