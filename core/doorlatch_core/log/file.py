"""The owner-only, rotating log file. Several processes may append to it at once."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.files import make_private_directory

MAX_FILE_BYTES = 1 << 20
LOCK_TIMEOUT_SECONDS = 2


def get_log_path() -> Path:
    return Path(get_state_path("doorlatch.log"))


def append_to_log(text: str) -> None:
    """Append `text` with a timestamp. A full file replaces `doorlatch.log.1`. Raises OSError."""
    path = get_log_path()
    line = f"{datetime.now().astimezone().isoformat(timespec='seconds')} {text}\n".encode(errors="backslashreplace")
    make_private_directory(path.parent)
    with FileLock(f"{path}.lock", timeout=LOCK_TIMEOUT_SECONDS, mode=0o600):
        # Windows refuses to rename a file that an editor has open; a later append rotates it.
        with suppress(FileNotFoundError, PermissionError):
            if path.stat().st_size + len(line) > MAX_FILE_BYTES:
                path.replace(f"{path}.1")
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line)
