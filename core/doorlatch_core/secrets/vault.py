"""Stored secrets, encrypted under the keyring's key. There is no fallback to plain text."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.files import SaveError
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.keys import BACKEND_ERRORS, Keys, load_keys
from doorlatch_core.secrets.signed_files import EncryptedFile, publish_public_key
from doorlatch_core.settings.validation import OAUTH_SECRET_PREFIX

SECRET_NAME = re.compile(r"[\w.@:/-]{1,200}")
MAX_SECRET_CHARACTERS = 100_000
EMPTY_VERSION_1_BYTES = 54  # the header line, a nonce, "{}" and the authentication tag
UNREADABLE_MESSAGE = _(
    "The file of stored tokens, {file}, is damaged or belongs to another key. Restore it from a backup, or open "
    "Doorlatch and choose to go on without those tokens."
)


class _Content(Struct, frozen=True):
    """Format version 2 of secrets.encrypted."""

    values: dict[str, str] = {}
    # Names of values that set-up stored because they might be secrets. None until a version 1 vault is classified.
    unconfirmed: frozenset[str] | None = frozenset()


class UnlockedVault(Struct, frozen=True):
    """The keys and the decrypted secrets, as a value that one process can send to another."""

    keys: Keys
    content: _Content = _Content()
    is_unreadable: bool = False  # there is a file of secrets, and `keys` do not decrypt it


def open_vault(keys: Keys) -> UnlockedVault:
    if keys.vault_key is None:
        return UnlockedVault(keys, is_unreadable=_may_hold_secrets())
    state, content = _get_vault_file().read(keys.vault_key)
    return UnlockedVault(keys, content or _Content(), state == "broken")


def unlock_vault(**options: bool) -> UnlockedVault:
    """Takes the options of `load_keys`, and can block as that does."""
    keys = load_keys(**options)
    if keys.vault_key and keys.signing_key and options.get("create", True):
        publish_public_key(keys.signing_key)
    return open_vault(keys)


def _get_vault_file() -> EncryptedFile[_Content]:
    return EncryptedFile("secrets", _Content, [lambda values: {"values": values, "unconfirmed": None}])


def _may_hold_secrets() -> bool:
    try:
        return _get_vault_file().path.stat().st_size != EMPTY_VERSION_1_BYTES
    except FileNotFoundError:
        return False
    except OSError:
        return True


class Vault:
    """Reads and writes the stored secrets."""

    def __init__(self, unlocked: UnlockedVault) -> None:
        self._keys = unlocked.keys
        self._file = _get_vault_file()
        self._content = unlocked.content
        self.is_unreadable = unlocked.is_unreadable

    @property
    def path(self) -> Path:
        return self._file.path

    @property
    def values(self) -> dict[str, str]:
        return self._content.values

    @property
    def unconfirmed(self) -> frozenset[str]:
        """Names of the values that are only possibly secrets."""
        return self._content.unconfirmed or frozenset()

    @property
    def needs_classification(self) -> bool:
        return self._content.unconfirmed is None

    @property
    def error_message(self) -> str | None:
        """Why no secret can be stored or read now, with the remediation."""
        if self._keys.vault_key is None:
            return BACKEND_ERRORS[self._keys.backend]
        return UNREADABLE_MESSAGE.format(file=self._file.path) if self.is_unreadable else None

    @property
    def names(self) -> list[str]:
        """The names of the secrets that the user stored, without those of OAuth tokens."""
        return sorted(name for name in self.values if not name.startswith(OAUTH_SECRET_PREFIX))

    def get(self, name: str) -> str | None:
        return self.values.get(name)

    def set(self, name: str, value: str, is_detected: bool = False) -> None:
        """`is_detected` means that set-up took `value` for a secret, as opposed to the user saying that it is one."""
        if not SECRET_NAME.fullmatch(name):
            raise SettingsError(_("A token's name may hold only letters, digits and . _ - @ : /. Choose another name."))
        if not 0 < len(value) <= MAX_SECRET_CHARACTERS:
            raise SettingsError(_("The token is empty, or longer than 100,000 characters. Paste it again."))
        values = {**self.values, name: value}
        self._save_content(
            _Content(values, self.unconfirmed - {name} | _find_unconfirmed(values, [name] * is_detected))
        )

    def remove_secret(self, name: str) -> None:
        values = {other: value for other, value in self.values.items() if other != name}
        self._save_content(_Content(values, self.unconfirmed - {name}))

    def classify_values(self, detected_names: Iterable[str]) -> None:
        """Classify the values of a version 1 vault, given the names that set-up stored. The next change saves it."""
        self._content = _Content(self.values, _find_unconfirmed(self.values, detected_names))

    def archive_unreadable(self) -> Path:
        """Rename the unreadable file, whose key may yet be restored, and return its new path."""
        archive = self._file.path.with_name(f"secrets-unreadable-{time.time_ns()}.encrypted")
        try:
            self._file.path.rename(archive)
        except OSError as error:
            raise SaveError(archive, error) from error
        self.is_unreadable = False
        return archive

    def _save_content(self, content: _Content) -> None:
        if self._keys.vault_key is None or self.is_unreadable:
            raise DoorlatchError(self.error_message)
        if content.values:
            self._file.write(self._keys.vault_key, content)
        else:  # without the file, a locked keyring stops no read
            self._file.path.unlink(missing_ok=True)
        self._content = content


def _find_unconfirmed(values: dict[str, str], detected_names: Iterable[str]) -> frozenset[str]:
    from doorlatch_core.secrets.credentials import is_credential

    return frozenset(name for name in detected_names if name in values and not is_credential(name, values[name]))
