"""Undo and erase after the set-up record, a backup or a token has been lost."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.app_setup.dependents import list_erase_blockers, release_secret
from doorlatch_core.app_setup.discovery import identify_config_file, list_project_config_files
from doorlatch_core.app_setup.journal import FILE_NAMES, read_journal, take_pending_notifications
from doorlatch_core.app_setup.missing_tokens import MISSING_TOKEN, fill_missing_tokens
from doorlatch_core.app_setup.plan import plan_removal
from doorlatch_core.app_setup.undo import UndoContext
from doorlatch_core.base import directories
from doorlatch_core.base.errors import DoorlatchError
from tests.support.apps import (
    FILESYSTEM_ENTRY,
    GITHUB_ENTRY,
    TOKEN,
    SetupHarness,
    read_server_entries,
    write_app_config,
)

SECRET_NAME = "github-github-token"
URL = "https://e.com/mcp"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
REMOTE = {"type": "http", "url": URL, "headers": HEADERS}
DAMAGES = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "garbage": lambda path: path.write_bytes(b"\xff\x00" * 50),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "empty object": lambda path: path.write_bytes(b"{}"),
    "deeply nested": lambda path: path.write_bytes(b"[" * 200_000),
    "directory": lambda path: (path.unlink(), path.mkdir()),
}


def get_state_file(name):
    return Path(directories.get_state_path(name))


def damage_both_journals(damage="missing"):
    for name in FILE_NAMES:
        DAMAGES[damage](get_state_file(name))


def run_undo(computer, extra_config_files=(), **options):
    return computer.undo(context=UndoContext(computer.servers, extra_config_files, is_keyring_open=True), **options)


def list_blockers():
    return list_erase_blockers([], without_tokens=False)


def protect_project(computer, directory, entry):
    path = write_app_config("Claude Code", {"github": entry}, directory / ".mcp.json")
    original = path.read_bytes()
    computer.protect([identify_config_file(path)])
    assert TOKEN not in path.read_text()
    return path, original


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_project_file_is_restored_byte_for_byte_without_setup_json(damage, home):
    computer = SetupHarness()
    path, original = protect_project(computer, home / "project", REMOTE)
    DAMAGES[damage](get_state_file("setup.json"))
    assert "still starts Doorlatch" in list_blockers()[0]
    assert run_undo(computer).error_messages == []
    assert (path.read_bytes(), list_blockers()) == (original, [])


def test_a_damaged_record_is_archived_and_announced():
    write_app_config("Cursor", {"github": GITHUB_ENTRY})
    SetupHarness().protect()
    get_state_file("setup.json").write_text("damaged")
    [notice] = take_pending_notifications()
    [archive] = get_state_file("").glob("setup-damaged-*")
    assert str(archive) in notice and archive.read_text() == "damaged"
    assert len(json.loads(get_state_file("setup.json").read_text())["records"]) == 1


def test_an_unreadable_record_names_its_cause_and_advises_no_deletion():
    get_state_file("setup.json").mkdir(parents=True)
    with pytest.raises(DoorlatchError, match=r"setup\.json.* cannot be read \(.+\)") as raised:
        read_journal()
    assert "delete" not in str(raised.value).lower()


@pytest.mark.parametrize(
    ("app", "entry"),
    [
        ("Claude Desktop", GITHUB_ENTRY),
        ("Cursor", {**GITHUB_ENTRY, "args": ["${userHome}/x", "--api-key", "another-token"], "disabled": True}),
        ("Cursor", {"url": URL, "headers": HEADERS}),
        ("Claude Code", {"type": "stdio", **GITHUB_ENTRY}),
        ("Claude Code", {**REMOTE, "headers": {**HEADERS, "X-Team": "${TEAM}"}}),
        ("Claude Code", {**REMOTE, "type": "sse"}),
        ("Claude Code", {"type": "http", "url": URL, "oauth": {"clientId": "client", "callbackPort": 8123}}),
        ("Gemini CLI", {"httpUrl": URL, "headers": HEADERS}),
        ("Windsurf", {"serverUrl": URL, "headers": HEADERS}),
        ("Cline", {**REMOTE, "type": "streamableHttp"}),
        ("Zed", {"command": {"path": "npx", "args": ["x"], "env": {"GITHUB_TOKEN": TOKEN}}}),
    ],
)
@pytest.mark.parametrize("keyring", [True, False])
def test_an_entry_is_rebuilt_from_the_settings_when_both_records_are_lost(app, entry, keyring):
    computer = SetupHarness(keyring)
    write_app_config(app, {"github": entry})
    assert computer.protect().changed == {app: ["github"]}
    damage_both_journals("missing" if keyring else "garbage")
    outcome = run_undo(computer)
    assert (read_server_entries(app), outcome.error_messages, list_blockers()) == ({"github": entry}, [], [])
    assert "comes from Doorlatch's settings" in outcome.notes[0]


@pytest.mark.parametrize(
    "keys",
    [
        f'url = "{URL}"\nhttp_headers = {{ X-Api-Key = "{TOKEN}" }}\nenv_http_headers = {{ X-Team = "TEAM" }}',
        f'url = "{URL}"\nbearer_token_env_var = "KEY"',
        f'command = "x"\nargs = []\nenv_vars = ["TEAM"]\nenv = {{ GITHUB_TOKEN = "{TOKEN}" }}',
    ],
)
def test_a_rebuilt_codex_entry_uses_codex_keys(keys):
    computer = SetupHarness()
    write_app_config("Codex", f"[mcp_servers.a]\n{keys}\n")
    expected = read_server_entries("Codex")
    assert computer.protect().changed
    damage_both_journals()
    run_undo(computer)
    assert read_server_entries("Codex") == expected


@pytest.mark.parametrize("restored_names", [FILE_NAMES[:1], FILE_NAMES])
@pytest.mark.parametrize("first_keyring", ["file", "keyring"])
def test_an_outdated_record_restores_the_current_tokens(restored_names, first_keyring):
    computer = SetupHarness(first_keyring == "keyring")
    write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    outdated = get_state_file("setup.json").read_bytes()
    computer.set_keyring("keyring")
    github = GITHUB_ENTRY if first_keyring == "file" else {**GITHUB_ENTRY, "env": {"GITHUB_TOKEN": "a-newer-token"}}
    write_app_config(
        "Cursor",
        {"github": read_server_entries("Cursor")["github"] if first_keyring == "file" else github, "new": REMOTE},
    )
    computer.protect()
    for name in restored_names:
        get_state_file(name).write_bytes(outdated)
    run_undo(computer)
    assert read_server_entries("Cursor")["github"] == github
    assert read_server_entries("Cursor")["new"]["headers"] == HEADERS


def test_with_no_record_and_no_settings_undo_fails_and_erase_is_blocked():
    computer, path = SetupHarness(), write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    protected = path.read_bytes()
    damage_both_journals()
    assert "cannot be put back" in computer.undo().error_messages[0]
    assert path.read_bytes() == protected and list_blockers()
    run_undo(computer)
    assert read_server_entries("Cursor") == {"github": GITHUB_ENTRY}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_unparsable_file_blocks_erase_only_if_it_names_the_shim(encoding):
    computer, path = SetupHarness(), write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    write_app_config("Zed", "oops")
    path.write_text(path.read_text() + "oops", encoding=encoding)
    damage_both_journals()
    for _repeat in range(2):
        [problem] = run_undo(computer).error_messages
        assert str(path) in problem and problem in list_blockers()
    assert not any("zed" in blocker.lower() for blocker in list_blockers())


@pytest.mark.parametrize("is_journal_lost", [False, True])
def test_a_project_that_cannot_be_found_blocks_erase_until_it_is_undone(home, is_journal_lost):
    computer = SetupHarness()
    protect_project(computer, home / "project", REMOTE)
    moved = (home / "project").rename(home / "moved")
    if is_journal_lost:
        damage_both_journals()
    run_undo(computer)
    assert "Run `doorlatch undo` in that project's folder" in list_blockers()[0]
    run_undo(computer, list_project_config_files(moved))
    assert (read_server_entries("Claude Code", moved / ".mcp.json"), list_blockers()) == ({"github": REMOTE}, [])


def test_a_project_file_is_found_by_its_servers_directory(home):
    computer = SetupHarness()
    path, _original = protect_project(computer, home / "project", GITHUB_ENTRY)
    damage_both_journals()
    run_undo(computer)
    assert (read_server_entries("Claude Code", path), list_blockers()) == ({"github": GITHUB_ENTRY}, [])


def test_a_missing_token_cancels_the_whole_undo_until_it_is_stored_again():
    computer = SetupHarness()
    paths = [
        write_app_config("Cursor", {"github": GITHUB_ENTRY, "files": FILESYSTEM_ENTRY}),
        write_app_config("Claude Desktop", {"more": FILESYSTEM_ENTRY}),
    ]
    originals = [path.read_bytes() for path in paths]
    computer.protect()
    protected = [path.read_bytes() for path in paths]
    computer.secrets.remove_secret(SECRET_NAME)
    outcome = run_undo(computer)
    assert outcome.changed == {} and SECRET_NAME in outcome.error_messages[0]
    assert [path.read_bytes() for path in paths] == protected
    computer.secrets.set(SECRET_NAME, TOKEN)
    run_undo(computer)
    assert [path.read_bytes() for path in paths] == originals


def test_a_missing_token_blocks_erase_and_is_filled_once_the_key_is_back():
    computer = SetupHarness()
    write_app_config("Claude Code", {"github": GITHUB_ENTRY, "remote": REMOTE})
    computer.protect()
    computer.set_keyring("lost")
    run_undo(computer, without_tokens=True)
    assert len(list_blockers()) == 2 and list_erase_blockers([], without_tokens=True) == []
    computer.set_keyring("keyring")
    run_undo(computer)
    assert (read_server_entries("Claude Code"), list_blockers()) == ({"github": GITHUB_ENTRY, "remote": REMOTE}, [])


@given(
    st.recursive(
        st.none() | st.integers() | st.text("ab$", max_size=3),
        lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from("ab"), children),
    )
)
def test_filling_changes_only_missing_tokens(value):
    template = {"a": ["${secret:x}", "a"], "b": "a${secret:x}"}
    assert fill_missing_tokens(value, template, str.upper) == value
    assert fill_missing_tokens({"a": value, "b": f"a{MISSING_TOKEN}"}, template, str.upper) == {"a": value, "b": "aX"}


@pytest.mark.parametrize("damage", ["missing", "empty", "garbage", "truncated"])
def test_a_damaged_backup_costs_no_token(damage):
    computer = SetupHarness()
    write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    DAMAGES[damage](next(get_state_file("backups").iterdir()))
    assert run_undo(computer).error_messages == []
    assert read_server_entries("Cursor") == {"github": GITHUB_ENTRY}


def test_an_unreadable_backup_stops_undo_until_it_is_readable(home):
    computer, path = SetupHarness(), write_app_config("Cursor", {"github": GITHUB_ENTRY})
    original = path.read_bytes()
    computer.protect()
    protected, backup = path.read_bytes(), next(get_state_file("backups").iterdir())
    shutil.move(backup, home / "backup")
    backup.mkdir()
    assert str(backup) in run_undo(computer).error_messages[0] and path.read_bytes() == protected
    backup.rmdir()
    shutil.move(home / "backup", backup)
    run_undo(computer)
    assert path.read_bytes() == original


def test_a_secret_is_released_only_after_its_server_is_removed():
    computer = SetupHarness()
    write_app_config("Cursor", {"github": GITHUB_ENTRY, "files": FILESYSTEM_ENTRY})
    computer.protect()
    for servers in (computer.servers, {}):
        with pytest.raises(DoorlatchError, match="needed by github in Cursor"):
            release_secret(SECRET_NAME, servers)
    computer.apply(plan_removal("github"))
    release_secret(SECRET_NAME, computer.servers)
    computer.secrets.remove_secret(SECRET_NAME)
    assert run_undo(computer).error_messages == []
    assert read_server_entries("Cursor") == {"files": FILESYSTEM_ENTRY}
