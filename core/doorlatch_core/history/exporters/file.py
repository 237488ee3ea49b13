"""Append records to a file as JSON Lines."""

import os
from contextlib import suppress
from pathlib import Path

from doorlatch_core.base import codec
from doorlatch_core.base.files import make_private_directory
from doorlatch_core.history.export import format_timestamp
from doorlatch_core.history.exporters.records import ExportError
from doorlatch_core.tool import Json


def append_records(path: Path, records: list[Json]) -> None:
    """`path` is reopened on each call, so it may be rotated in any way."""
    lines = [
        codec.dump_json(record | {"time": format_timestamp(record["time"])}).encode() + b"\n" for record in records
    ]
    try:
        if not path.parent.is_dir():
            make_private_directory(path.parent)
        if path.exists() and not path.is_file():
            raise ExportError("It is not an ordinary file. Choose another.")
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_get_unwritten_bytes(_read_tail(path, sum(map(len, lines)) + 1), lines))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise ExportError(f"{error.strerror}. Check the disk's space, and that you may write there.") from error


def _get_unwritten_bytes(tail: bytes, lines: list[bytes]) -> bytes:
    """Return the part of `lines` that `tail` lacks. A crash or a full disk may have left a partial write."""
    complete_lines, newline, partial_line = tail.rpartition(b"\n")
    written = set((complete_lines + newline).splitlines(keepends=True))
    missing = b"".join(line for line in lines if line not in written)
    return missing[len(partial_line) :] if missing.startswith(partial_line) else b"\n" + missing


def _read_tail(path: Path, size: int) -> bytes:
    with suppress(PermissionError), path.open("rb") as file:  # a shared log may be write-only
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size)
    return b""
