"""Timed-out requests on disk, one encrypted file each, until they are consumed or expire."""

from pathlib import Path

from msgspec import structs

from doorlatch_core.approvals.queue import ApprovalRecord
from doorlatch_core.approvals.request import ApprovalState
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.history.reader import open_history
from doorlatch_core.policy.definitions import normalize_definition
from doorlatch_core.secrets.signed_files import EncryptedFile, PublicKeyFile


def load_inbox(key: bytes) -> list[ApprovalRecord]:
    """The history is authoritative, so that restoring an old file cannot revive a consumed approval."""
    records = []
    with open_history() as history:
        for path in _list_files():
            record = _read_record(key, path)
            call = history.get_call(record.request.id) if record else None
            if (
                record
                and call
                and call.late in (None, "allowed")
                and call.outcome in ("timed-out", "withdrawn", "waiting")
            ):
                records.append(record)
            else:
                path.unlink()
    return sorted(records, key=lambda record: record.request.id)


def store_record(key: bytes | None, record: ApprovalRecord) -> bool:
    """Return whether `record` was stored. With no `key`, as when the keyring is locked, the public key is used."""
    if key is None:
        return _get_public_key_file(record.request.id).write(record)
    _get_encrypted_file(record.request.id).write(key, record)
    _get_public_key_file(record.request.id).path.unlink(missing_ok=True)
    return True


def clear_inbox() -> None:
    for path in _list_files():
        path.unlink()


def remove_record(record: ApprovalRecord) -> None:
    _get_encrypted_file(record.request.id).path.unlink(missing_ok=True)
    _get_public_key_file(record.request.id).path.unlink(missing_ok=True)


def _read_record(key: bytes, path: Path) -> ApprovalRecord | None:
    if path.suffix == ".encrypted":
        record = _get_encrypted_file(path.stem).read(key).content
    elif (unverified := _get_public_key_file(path.stem).read(key)) and str(unverified.request.id) == path.stem:
        # Anyone can write such a file, so neither an approval nor a card is taken from it.
        record = ApprovalRecord(
            unverified.request, "", unverified.deadline, ApprovalState.TIMED_OUT, unverified.changed_at
        )
    else:
        return None
    if record:  # a retry is compared in canonical form
        record.identity = structs.replace(
            record.request, tool=normalize_definition(record.request.tool)
        ).compute_identity()
    return record


def _list_files() -> list[Path]:
    return [path for pattern in ("*.hpke", "*.encrypted") for path in Path(get_state_path("inbox")).glob(pattern)]


def _get_encrypted_file(name: object) -> EncryptedFile[ApprovalRecord]:
    return EncryptedFile(f"inbox/{name}", ApprovalRecord)


def _get_public_key_file(name: object) -> PublicKeyFile[ApprovalRecord]:
    return PublicKeyFile(f"inbox/{name}", ApprovalRecord)
