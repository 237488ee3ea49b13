"""Every test runs in a scratch home, since Doorlatch edits AI apps' settings."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.gateway", "tests.support.clocks", "tests.support.keyring", "tests.support.selection"]

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
os.environ["QT_QPA_PLATFORM"] = "offscreen"


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=20, help="how many processes the fault test kills")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """The scratch HOME. DOORLATCH_HOME is its `doorlatch` directory, and there is no display or keyring."""
    directory = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("XDG_", "DOORLATCH_", "DBUS_", "CLAUDE_", "CODEX_")) or name.endswith("DISPLAY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("USERPROFILE", str(directory))
    monkeypatch.setenv("APPDATA", str(directory / "AppData" / "Roaming"))
    monkeypatch.setenv("LOCALAPPDATA", str(directory / "AppData" / "Local"))
    monkeypatch.setenv("DOORLATCH_HOME", str(directory / "doorlatch"))
    if sys.platform != "linux":  # there the keyring is the real user's, whatever the home folder
        monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    return directory


@pytest.fixture(scope="session")
def shared():
    """The optional directory of public data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the optional data directory beside the checkout is absent")
    return SHARED


@pytest.fixture(scope="session")
def installed_browser():
    from doorlatch_consent.browser.launcher import find_browser
    from doorlatch_consent.operator_settings import OperatorSettings

    if find_browser(OperatorSettings()) is None:
        pytest.skip("no Chrome, Edge or Chromium is installed")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
