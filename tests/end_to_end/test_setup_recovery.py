"""`undo`, `uninstall --erase` and `secret remove` with lost state, and `undo` after a kill."""

import subprocess
import sys
from pathlib import Path

import pytest

from doorlatch_core.app_setup.journal import FILE_NAMES
from doorlatch_core.base import directories
from doorlatch_core.install import locations
from tests.support.apps import GITHUB_ENTRY, TOKEN, read_server_entries, write_app_config

KILLED_UNDO = """
import os, sys
from doorlatch_desktop.commands import undo
replace = os.replace
os.replace = lambda source, target: os._exit(9) if str(target).endswith("mcp.json") else replace(source, target)
undo.main(["--yes"])"""


@pytest.fixture
def app_file(keyring, gateway):
    path = write_app_config("Cursor", {"github": GITHUB_ENTRY})
    assert gateway.run("init", "--yes").returncode == 0 and TOKEN not in path.read_text()
    return path


def test_erase_returns_the_token_when_the_record_is_lost(app_file, keyring, gateway):
    for name in FILE_NAMES:
        Path(directories.get_state_path(name)).unlink()
    assert gateway.run("uninstall", "--yes", "--erase").returncode == 0
    assert (read_server_entries("Cursor"), keyring.read_entries()) == ({"github": GITHUB_ENTRY}, [])


def test_nothing_is_removed_while_an_entry_needs_it(app_file, keyring, gateway):
    removal = gateway.run("secret", "remove", "github-github-token")
    assert removal.returncode == 1 and "needed by github in Cursor" in removal.stderr
    write_app_config("Zed", {"manual": {"command": locations.get_shim_path(), "args": ["github"]}})
    erasure = gateway.run("uninstall", "--yes", "--erase")
    assert erasure.returncode == 1 and "manual in Zed still starts Doorlatch" in erasure.stdout
    assert gateway.run("secret", "list").stdout == "github-github-token\n"


def test_undo_changes_nothing_until_the_secrets_file_is_back(app_file, gateway):
    vault = Path(directories.get_state_path("secrets.encrypted"))
    intact, protected = vault.read_bytes(), app_file.read_bytes()
    for damage in (lambda: vault.write_bytes(intact[:-1]), vault.unlink):
        damage()
        result = gateway.run("undo", "--yes")
        assert (result.returncode, str(vault) in result.stdout, app_file.read_bytes()) == (1, True, protected)
    vault.write_bytes(intact)
    assert gateway.run("undo", "--yes").returncode == 0
    assert read_server_entries("Cursor") == {"github": GITHUB_ENTRY}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows removes a temporary file only once it is 10 seconds old")
def test_the_next_command_removes_the_plaintext_that_a_killed_undo_left(app_file, gateway):
    assert subprocess.run([sys.executable, "-c", KILLED_UNDO], cwd=gateway.directory, check=False).returncode == 9
    assert any(TOKEN in path.read_text() for path in app_file.parent.iterdir())
    assert "Nothing to change" in gateway.run("init", "--yes").stdout
    assert list(app_file.parent.iterdir()) == [app_file]
