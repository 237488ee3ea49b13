import json
import os
from itertools import count
from pathlib import Path

import pytest

from doorlatch_core.app_setup.plan import list_installed_apps, plan_addition, plan_removal
from doorlatch_core.app_setup.undo import MISSING_TOKEN, preview_undo
from doorlatch_core.base import directories
from doorlatch_core.base.errors import DoorlatchError
from tests.support.apps import (
    FILESYSTEM_ENTRY,
    GITHUB_ENTRY,
    TOKEN,
    SetupHarness,
    find_home_files_containing,
    get_app_config_path,
    read_server_entries,
    write_app_config,
)

REMOTE = {"type": "http", "url": "https://e.com/mcp?api_key=hunter2", "headers": {"X-Team": "${TEAM}"}, "timeout": 5}
UNUSUALLY_FORMATTED = (
    '\ufeff{ "apiKey" : "unrelated-secret",\r\n // "OLD_TOKEN": "commented-secret"\r\n "mcpServers":{"db" :{\r\n'
    '"args":[ "postgres:\\/\\/app:hunter\\u0032@db" , ],"command":"x"}}}'
)


def rewrite_as_app(path, **servers):
    data = json.loads(path.read_text())
    path.write_text(json.dumps({"starts": 2, "mcpServers": {**data["mcpServers"], **servers}}, indent=4))


@pytest.mark.parametrize("keyring", [True, False])
def test_an_untouched_file_comes_back_byte_for_byte_from_a_backup_that_shows_nothing(keyring):
    computer, path = SetupHarness(keyring), write_app_config("Cursor", UNUSUALLY_FORMATTED)
    computer.protect()
    assert len(list(Path(directories.get_state_path("backups")).iterdir())) == 1
    assert not any(map(find_home_files_containing, ("hunter", "unrelated-secret", "commented-secret")))
    protected = path.read_bytes()
    assert preview_undo(computer.secrets).changed == {"Cursor": ["db"]}
    assert path.read_bytes() == protected
    assert computer.undo().changed == {"Cursor": ["db"]}
    assert path.read_bytes() == UNUSUALLY_FORMATTED.encode()
    assert computer.undo().changed == {}


@pytest.mark.parametrize(
    "entry",
    [
        {"url": "https://e.com/mcp", "env": {"API_KEY": TOKEN}},
        {"command": "x", "headers": {"Authorization": f"Bearer {TOKEN}"}},
    ],
)
def test_a_token_in_a_field_that_the_server_does_not_use_comes_back(entry):
    computer, path = SetupHarness(), write_app_config("Cursor", {"odd": entry})
    computer.protect()
    assert TOKEN not in path.read_text()
    rewrite_as_app(path)
    computer.undo()
    assert read_server_entries("Cursor") == {"odd": entry}


def test_a_token_that_was_typed_into_a_protected_entry_stays():
    computer, path = SetupHarness(), write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    github = read_server_entries("Cursor")["github"]
    rewrite_as_app(path, github={**github, "env": {**github["env"], "GITHUB_TOKEN": "newer"}})
    computer.undo()
    assert read_server_entries("Cursor")["github"]["env"] == {**GITHUB_ENTRY["env"], "GITHUB_TOKEN": "newer"}


@pytest.mark.parametrize("keyring", [True, False])
def test_in_a_changed_file_only_our_entries_come_back(keyring):
    computer, path = SetupHarness(keyring), write_app_config("Claude Code", {"github": GITHUB_ENTRY, "remote": REMOTE})
    computer.protect()
    github = read_server_entries("Claude Code")["github"]
    rewrite_as_app(
        path, github={**github, "disabled": True, "env": {**github["env"], "MINE": "1"}}, new=FILESYSTEM_ENTRY
    )
    computer.undo()
    restored = {**GITHUB_ENTRY, "disabled": True, "env": {**GITHUB_ENTRY["env"], "MINE": "1"}}
    assert json.loads(path.read_text()) == {
        "starts": 2,
        "mcpServers": {"github": restored, "remote": REMOTE, "new": FILESYSTEM_ENTRY},
    }


def test_a_token_that_was_replaced_since_is_restored_with_its_new_value():
    computer = SetupHarness()
    write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    computer.secrets.set("github-github-token", "a-newer-token")
    computer.undo()
    assert read_server_entries("Cursor")["github"]["env"]["GITHUB_TOKEN"] == "a-newer-token"


def test_a_locked_keyring_holds_back_only_the_entries_with_tokens():
    computer = SetupHarness()
    write_app_config("Cursor", {"github": GITHUB_ENTRY, "files": FILESYSTEM_ENTRY})
    computer.protect()
    computer.set_keyring("locked")
    outcome = computer.undo()
    assert outcome.changed == {"Cursor": ["files"]}
    assert "Unlock the keyring" in outcome.error_messages[0]
    computer.set_keyring("keyring")
    computer.undo()
    assert read_server_entries("Cursor") == {"github": GITHUB_ENTRY, "files": FILESYSTEM_ENTRY}


def test_with_the_key_lost_entries_are_still_restored():
    computer = SetupHarness()
    write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    computer.set_keyring("lost")
    assert "needs its token again" in computer.undo(without_tokens=True).notes[0]
    assert read_server_entries("Cursor")["github"] == {
        **GITHUB_ENTRY,
        "env": {**GITHUB_ENTRY["env"], "GITHUB_TOKEN": MISSING_TOKEN},
    }


def test_a_missing_or_broken_file_stops_no_other():
    computer = SetupHarness()
    paths = [write_app_config(app, {"files": FILESYSTEM_ENTRY}) for app in ("Claude Desktop", "Cursor", "Zed")]
    computer.protect()
    paths[0].unlink()
    protected = paths[1].read_text()
    paths[1].write_text(protected + "oops")
    outcome = computer.undo()
    assert outcome.changed == {"Zed": ["files"]}
    assert str(paths[1]) in outcome.error_messages[0]
    assert not paths[0].exists()
    paths[1].write_text(protected)
    assert computer.undo().changed == {"Cursor": ["files"]}


def test_renamed_copied_and_written_back_entries_come_back_and_hand_made_ones_stay():
    computer, path = SetupHarness(), write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    wrapped, protected = read_server_entries("Cursor")["github"], path.read_bytes()
    by_hand = {"command": wrapped["command"]}
    write_app_config("Cursor", {"renamed": wrapped, "all": by_hand})
    write_app_config("Cline", {"copy": wrapped})
    assert "by hand" in computer.undo().notes[0]
    assert (read_server_entries("Cursor"), read_server_entries("Cline")) == (
        {"renamed": GITHUB_ENTRY, "all": by_hand},
        {"copy": GITHUB_ENTRY},
    )
    path.write_bytes(protected)
    computer.undo()
    assert read_server_entries("Cursor") == {"github": GITHUB_ENTRY}


@pytest.mark.parametrize("rewritten", [False, True])
def test_added_and_removed_entries_are_undone(rewritten):
    computer, path = SetupHarness(), write_app_config("Cursor", {"github": GITHUB_ENTRY, "files": FILESYSTEM_ENTRY})
    get_app_config_path("Codex").parent.mkdir()
    computer.protect()
    assert list_installed_apps() == ["Cursor", "Codex"]
    computer.apply(plan_addition("files", list_installed_apps()))
    assert read_server_entries("Codex")["files"]["args"] == ["files"]
    assert plan_addition("files", list_installed_apps()).is_empty
    computer.apply(plan_removal("github"))
    assert list(read_server_entries("Cursor")) == ["files"]
    if rewritten:
        rewrite_as_app(path)
        get_app_config_path("Codex").write_text('model = "o3"\n' + get_app_config_path("Codex").read_text())
    assert computer.undo().error_messages == []
    assert read_server_entries("Cursor") == {"github": GITHUB_ENTRY, "files": FILESYSTEM_ENTRY}
    assert read_server_entries("Codex") == {} if rewritten else not get_app_config_path("Codex").exists()


class SimulatedCrash(BaseException):
    pass


@pytest.mark.parametrize("keyring", [True, False])
def test_a_crash_before_any_write_loses_nothing(keyring, home, monkeypatch):
    replace = os.replace
    for step in count():
        monkeypatch.setenv("DOORLATCH_HOME", str(home / f"doorlatch-{step}"))
        computer, path = SetupHarness(keyring), write_app_config("Cursor", {"github": GITHUB_ENTRY})
        original, writes = path.read_bytes(), count()

        def replace_until_crash(source, target, writes=writes, step=step):
            if next(writes) == step:
                raise SimulatedCrash
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_until_crash)
            try:
                computer.protect()
                computer.undo()
                break
            except SimulatedCrash:
                pass
        computer.set_keyring("keyring" if keyring else "file")
        entry = read_server_entries("Cursor")["github"]
        assert entry == GITHUB_ENTRY or computer.resolve_launch(entry).env == GITHUB_ENTRY["env"]
        assert find_home_files_containing(TOKEN) == []
        computer.undo()
        assert path.read_bytes() == original
    assert step >= 7


def test_a_record_from_a_newer_doorlatch_is_refused():
    record = Path(directories.get_state_path("setup.json"))
    record.parent.mkdir(parents=True)
    record.write_text('{"version": 2, "records": {}}')
    with pytest.raises(DoorlatchError, match="newer Doorlatch"):
        SetupHarness().undo()
