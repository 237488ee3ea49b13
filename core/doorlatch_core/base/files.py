"""Atomic writes of owner-only files."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _

if sys.platform != "win32":
    import fcntl

# Windows cannot replace a file that is open, as it briefly may be in a virus scanner or in its app.
REPLACE_RETRY_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.3, 0.5) if sys.platform == "win32" else ()
TEMPORARY_NAME = re.compile(r"\.doorlatch-[0-9a-f]{16}\.tmp")
# Windows renames only a closed file, so a live temporary file is unlocked during REPLACE_RETRY_DELAYS.
WINDOWS_STALE_SECONDS = 10


class SaveError(DoorlatchError):
    """A file could not be written."""

    def __init__(self, path: Path | str, error: OSError) -> None:
        text = _("Doorlatch cannot save {path} ({cause}). Free some disk space, or check that folder's permissions.")
        super().__init__(text.format(path=path, cause=error.strerror))


def make_private_directory(directory: Path) -> Path:
    if not directory.parent.exists():
        make_private_directory(directory.parent)
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory


def save_file(path: Path, content: bytes) -> None:
    """`write_atomically`, with OSError converted to the user-facing SaveError."""
    try:
        write_atomically(path, content)
    except OSError as error:
        raise SaveError(path, error) from error


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    with open_atomically(path, mode) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Yield a binary file that durably replaces `path` when the block ends without an exception.

    A symbolic link stays a link. The block may close the file, as `io.TextIOWrapper` does.
    """
    target = path.resolve()
    directory = make_private_directory(target.parent)
    remove_stale_temporary_files(directory)
    temporary_path = directory / f".doorlatch-{os.urandom(8).hex()}.tmp"
    try:
        with ExitStack() as descriptors:
            unnamed = _open_unnamed(directory, descriptors)
            descriptor = _open_named(temporary_path, descriptors) if unnamed is None else unnamed
            with open(descriptor, "wb", closefd=False) as file:
                yield file
            os.fsync(descriptor)
            if unnamed is not None:
                _link_unnamed(unnamed, temporary_path, descriptors)
            os.chmod(temporary_path, mode)
            if sys.platform == "win32":
                descriptors.close()
            _replace_file(temporary_path, target)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise
    sync_directory(directory)


def sync_directory(directory: Path) -> None:
    """Make a rename or unlink in `directory` durable. Windows and some file systems cannot sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete what killed writers left in `directory`. A live writer holds a lock on its temporary file."""
    with suppress(OSError):
        for name in filter(TEMPORARY_NAME.fullmatch, os.listdir(directory)):
            with suppress(OSError):
                _remove_if_unlocked(directory / name)


def _remove_if_unlocked(path: Path) -> None:
    if sys.platform == "win32":
        if time.time() - path.stat().st_mtime > WINDOWS_STALE_SECONDS:
            path.unlink()  # PermissionError while the writer has it open
    else:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
        finally:
            os.close(descriptor)


def _open_unnamed(directory: Path, descriptors: ExitStack) -> int | None:
    """An O_TMPFILE descriptor, whose content a kill discards. None where that is unsupported."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            return _open_locked(directory, os.O_TMPFILE, descriptors)
    return None


def _open_named(path: Path, descriptors: ExitStack) -> int:
    while True:
        descriptor = _open_locked(path, os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), descriptors)
        if path.exists():  # else another writer removed it as stale before it was locked
            return descriptor


def _open_locked(path: Path, flags: int, descriptors: ExitStack) -> int:
    descriptor = os.open(path, os.O_RDWR | flags, 0o600)
    descriptors.callback(os.close, descriptor)
    if sys.platform != "win32":
        with suppress(OSError):  # without lock support, `_remove_if_unlocked` fails too
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _link_unnamed(descriptor: int, path: Path, descriptors: ExitStack) -> None:
    try:
        os.link(f"/proc/self/fd/{descriptor}", path, follow_symlinks=True)
    except OSError:  # /proc is not mounted, or a sandbox denies hard links
        import shutil

        copy_descriptor = _open_named(path, descriptors)
        with open(descriptor, "rb", closefd=False) as source, open(copy_descriptor, "wb", closefd=False) as copy:
            source.seek(0)
            shutil.copyfileobj(source, copy)
        os.fsync(copy_descriptor)


def _replace_file(temporary_path: Path, target: Path) -> None:
    for delay in REPLACE_RETRY_DELAYS:
        with suppress(PermissionError):
            os.replace(temporary_path, target)
            return
        time.sleep(delay)
    os.replace(temporary_path, target)
