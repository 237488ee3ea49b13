"""State files that are signed (and readable), encrypted, or encrypted to a public key."""

import hmac
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from doorlatch_core.base import codec
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import save_file
from doorlatch_core.base.i18n import _

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
    from cryptography.hazmat.primitives.hpke import Suite

FORMAT_VERSION = 1
NONCE_BYTES = 12


class VerifiedContent[T](NamedTuple):
    """A file's content, with the result of its integrity check."""

    state: Literal["intact", "unchecked", "broken", "missing"]  # unchecked: there was no key to check with
    content: T | None


class _Header(Struct):
    version: int
    signature: str = msgspec.field(default="", name="seal")


class SignedFile[T]:
    """A header line with the format version and an HMAC, then the content as JSON."""

    def __init__(self, name: str, content_type: type[T]) -> None:
        self.path = Path(get_state_path(f"{name}.sealed"))
        self._name = name
        self._content_type = content_type

    def read(self, key: bytes | None) -> VerifiedContent[T]:
        try:
            header, body = _read_with_header(self.path)
            content = codec.decode(body, self._content_type)
        except FileNotFoundError:
            return VerifiedContent("missing", None)
        except ValueError, RecursionError:
            return VerifiedContent("broken", None)
        if key is None:
            return VerifiedContent("unchecked", content)
        if hmac.compare_digest(header.signature.encode(errors="replace"), self._compute_signature(key, body).encode()):
            return VerifiedContent("intact", content)
        return VerifiedContent("broken", None)

    def write(self, key: bytes, content: T) -> None:
        body = codec.encode(content)
        _write_with_header(self.path, _Header(FORMAT_VERSION, self._compute_signature(key, body)), body)

    def _compute_signature(self, key: bytes, body: bytes) -> str:
        return hmac.digest(_derive_file_key(self._name, key), body, "sha256").hex()


class EncryptedFile[T]:
    """A header line with the format version, then a nonce and AES-256-GCM ciphertext.

    `migrations[n]` converts the decoded JSON of format version n + 1 to the next version.
    """

    def __init__(self, name: str, content_type: type[T], migrations: Sequence[Callable[[Any], Any]] = ()) -> None:
        self.path = Path(get_state_path(f"{name}.encrypted"))
        self._migrations = migrations
        self._version = FORMAT_VERSION + len(migrations)
        self._name = name
        self._content_type = content_type

    def read(self, key: bytes) -> VerifiedContent[T]:
        if not os.path.lexists(self.path):
            return VerifiedContent("missing", None)
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            header, body = _read_with_header(self.path, self._version)
            plaintext = AESGCM(_derive_file_key(self._name, key)).decrypt(body[:NONCE_BYTES], body[NONCE_BYTES:], None)
        except FileNotFoundError, ValueError, InvalidTag:
            return VerifiedContent("broken", None)
        try:
            content = codec.load_json(plaintext)
            for migrate in self._migrations[max(header.version - 1, 0) :]:
                content = migrate(content)
            return VerifiedContent("intact", msgspec.convert(content, self._content_type))
        except ValueError:  # the header, which is not authenticated, names the wrong version
            return VerifiedContent("broken", None)

    def write(self, key: bytes, content: T) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(NONCE_BYTES)
        body = AESGCM(_derive_file_key(self._name, key)).encrypt(nonce, codec.encode(content), None)
        _write_with_header(self.path, _Header(self._version), nonce + body)


class PublicKeyFile[T]:
    """A header line with the format version, then HPKE ciphertext.

    It can be written while the keyring is locked, and therefore by anyone: its content is not authenticated.
    """

    def __init__(self, name: str, content_type: type[T]) -> None:
        self.path = Path(get_state_path(f"{name}.hpke"))
        self._name = name
        self._content_type = content_type

    def read(self, key: bytes) -> T | None:
        """Decrypt with the private key derived from `key`. Return None if the file is damaged."""
        from cryptography.exceptions import InvalidTag

        try:
            _header, body = _read_with_header(self.path)
            plaintext = _create_hpke_suite().decrypt(body, _derive_private_key(key), self._name.encode())
            return codec.decode(plaintext, self._content_type)
        except ValueError, InvalidTag, RecursionError:
            return None

    def write(self, content: T) -> bool:
        """Return False if `publish_public_key` has left no usable key."""
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

        try:
            public_key = X25519PublicKey.from_public_bytes(_read_with_header(_get_public_key_path())[1])
            body = _create_hpke_suite().encrypt(codec.encode(content), public_key, self._name.encode())
        except FileNotFoundError, ValueError:
            return False
        _write_with_header(self.path, _Header(FORMAT_VERSION), body)
        return True


def publish_public_key(key: bytes) -> None:
    """Store the public key derived from `key`, unless it is stored already."""

    def sign(body: bytes) -> _Header:
        return _Header(FORMAT_VERSION, hmac.digest(_derive_file_key("public key", key), body, "sha256").hex())

    with suppress(FileNotFoundError, ValueError):
        header, body = _read_with_header(_get_public_key_path())
        if header == sign(body):
            return
    body = _derive_private_key(key).public_key().public_bytes_raw()
    _write_with_header(_get_public_key_path(), sign(body), body)


def _get_public_key_path() -> Path:
    return Path(get_state_path("public.key"))


def _derive_private_key(key: bytes) -> X25519PrivateKey:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

    return X25519PrivateKey.from_private_bytes(_derive_file_key("private key", key))


def _create_hpke_suite() -> Suite:
    from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite

    return Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.AES_256_GCM)


def _derive_file_key(name: str, key: bytes) -> bytes:
    """Each file has its own key, so that one cannot be passed off as another."""
    return hmac.digest(key, name.encode(), "sha256")


def read_state_file(path: Path) -> bytes:
    """Raise FileNotFoundError if `path` is missing, and DoorlatchError if it exists but cannot be read."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise
    except OSError as error:
        text = _("Doorlatch cannot read {path} ({cause}). Give your account access to that file, then try again.")
        raise DoorlatchError(text.format(path=path, cause=error.strerror)) from error


def _read_with_header(path: Path, newest_version: int = FORMAT_VERSION) -> tuple[_Header, bytes]:
    line, _newline, body = read_state_file(path).partition(b"\n")
    header = codec.decode(line, _Header)
    if header.version > newest_version:
        raise DoorlatchError(
            _("{path} was written by a newer Doorlatch. Install the newest version.").format(path=path)
        )
    return header, body


def _write_with_header(path: Path, header: _Header, body: bytes) -> None:
    save_file(path, codec.encode(header) + b"\n" + body)
