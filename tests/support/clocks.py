"""Clocks that a test injects into Doorlatch's processes."""

import os
from pathlib import Path
from unittest import mock

import pytest

from doorlatch_core.base.files import write_atomically
from tests.support import gateway as gateway_module

TERMINAL_CLOCK_SETUP = """
import os, types
from doorlatch_desktop.terminal import frontend
assert frontend.time
frontend.time = types.SimpleNamespace(monotonic=lambda: os.path.getsize({path!r}))
"""


class FaketimeClock:
    """The wall clock of processes that are started inside `inject`, shifted by libfaketime."""

    def __init__(self, library, path):
        self._path = path
        self._environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }
        self.set_offset(0)

    def inject(self):
        """Return a context manager. Start only the daemon in it: libfaketime breaks time.sleep, which commands use."""
        return mock.patch.dict(os.environ, self._environment)

    def set_offset(self, seconds):
        write_atomically(self._path, f"{seconds:+}".encode())


class TerminalClock:
    """The terminal front end's monotonic clock, which moves only in `advance`. Its value is the size of a file."""

    def __init__(self, path):
        self._path = path
        path.touch()

    def advance(self, seconds):
        with self._path.open("ab") as file:
            file.write(bytes(seconds))


@pytest.fixture
def clock(tmp_path):
    libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    if not libraries or os.name != "posix":  # Wine sees the library, and cannot use it
        pytest.skip("libfaketime is not installed")
    return FaketimeClock(libraries[0], tmp_path / "clock")


@pytest.fixture
def terminal_clock(tmp_path, monkeypatch):
    """Request it before any fixture that starts the daemon."""
    path = tmp_path / "terminal-clock"
    command = gateway_module.build_patched_command(TERMINAL_CLOCK_SETUP.format(path=str(path)))
    monkeypatch.setattr(gateway_module, "DOORLATCH", command)
    return TerminalClock(path)
