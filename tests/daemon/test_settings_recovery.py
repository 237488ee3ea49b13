"""Lost settings state never widens trust, and a question's answer applies to what is current."""

import asyncio
import shutil
from pathlib import Path

import pytest

from doorlatch_core.app_setup.journal import FILE_NAMES
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base import directories
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.cards.card import Card, TextSpan
from doorlatch_core.install import locations
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.approvals.confirmations import ConfirmationAction
from doorlatch_daemon.bootstrap import open_daemon
from doorlatch_daemon.messages import DaemonRole
from doorlatch_daemon.services.settings_review import LOST_KEY_CONFIRMATION_KEY, SETTINGS_EDIT_KEY, SETTINGS_SECRETS_KEY
from doorlatch_daemon.state import settings
from tests.support.apps import FILESYSTEM_ENTRY, GITHUB_ENTRY, read_server_entries, write_app_config

pytestmark = pytest.mark.anyio
BLOCKED = '[servers.notes]\ncommand = "x"\npolicy = "block"\n'
ALLOWED = BLOCKED.replace("block", "allow")


def write_settings(text):
    path = Path(directories.get_settings_path())
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def get_state_file(name):
    return Path(directories.get_state_path(name))


async def run_first_start(text=BLOCKED):
    write_settings(text)
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        assert "notes" in daemon.settings.current.servers


async def approve_prompt(daemon, prompt):
    """Answer `prompt` as it was displayed, and wait for the action to finish."""
    tasks = asyncio.all_tasks()
    is_counted = DaemonApi(daemon).submit_answer(prompt.id, prompt.revision, ApprovalAnswer(allow=True, by="You"))
    await asyncio.gather(*(asyncio.all_tasks() - tasks))
    return is_counted


@pytest.mark.parametrize("patterns", [["settings.sealed"], ["settings.sealed", "key.json"], ["*.sealed", "key.json"]])
@pytest.mark.parametrize("key_backend", ["file", "keyring", "locked"])
async def test_lost_state_never_applies_an_edit(patterns, key_backend, request):
    keyring = request.getfixturevalue("keyring") if key_backend != "file" else None
    await run_first_start()
    locations.install_shim()
    for path in [path for pattern in patterns for path in get_state_file("").glob(pattern)]:
        path.unlink()
    write_settings(ALLOWED)
    if key_backend == "locked":
        keyring.lock()
    for _restart in range(2):
        async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
            assert daemon.settings.current.servers == {} and daemon.confirmations.prompts


async def test_a_lost_state_directory_is_no_first_run():
    await run_first_start()
    locations.install_shim()
    shutil.rmtree(get_state_file(""))
    write_settings(ALLOWED)
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        assert daemon.settings.current.servers == {}
        assert await approve_prompt(daemon, daemon.confirmations.prompts[SETTINGS_EDIT_KEY])
        assert daemon.settings.current.servers["notes"].policy == "allow"


@pytest.mark.parametrize("content", [None, b"", b"\xff" * 99])
async def test_lost_accepted_settings_do_not_cost_the_settings_file(content):
    await run_first_start()
    sealed = get_state_file("settings.sealed")
    sealed.unlink() if content is None else sealed.write_bytes(content)
    write_app_config("Cursor", {"files": FILESYSTEM_ENTRY})
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        setup, prompt = daemon.app_setup, daemon.confirmations.prompts[SETTINGS_EDIT_KEY]
        with pytest.raises(DoorlatchError, match="answer its question"):
            await setup.apply_plan(await setup.build_plan(), "You")
        DaemonApi(daemon).submit_answer(SETTINGS_EDIT_KEY, prompt.revision, ApprovalAnswer(allow=False, by="You"))
        assert daemon.confirmations.prompts[SETTINGS_EDIT_KEY].postponed and daemon.settings.file.read_text() == BLOCKED
        assert await approve_prompt(daemon, prompt)
        await setup.apply_plan(await setup.build_plan(), "You")
        assert list(daemon.settings.current.servers) == ["notes", "files"]


@pytest.mark.parametrize("is_edited_afterwards", [False, True])
async def test_an_interrupted_settings_write_is_finished_unless_the_file_changed(monkeypatch, is_edited_afterwards):
    def interrupt_save(_path, _content):
        raise InterruptedError

    await run_first_start()
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(settings, "save_file", interrupt_save)
            daemon.settings.replace(ALLOWED)
    expected_text = BLOCKED.replace("block", "approve") if is_edited_afterwards else ALLOWED
    if is_edited_afterwards:
        write_settings(expected_text)
    for role in (DaemonRole.READ_ONLY, DaemonRole.ONE_SHOT):
        async with open_daemon(role) as daemon:
            assert (daemon.settings.text, SETTINGS_EDIT_KEY in daemon.confirmations.prompts) == (
                ALLOWED,
                is_edited_afterwards,
            )
    assert daemon.settings.file.read_text() == expected_text
    write_settings(BLOCKED)
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        assert SETTINGS_EDIT_KEY in daemon.confirmations.prompts and daemon.settings.file.read_text() == BLOCKED


async def test_accepting_after_a_lost_key_applies_the_settings_that_were_shown(keyring):
    await run_first_start()
    keyring.delete_entries()
    sealed = get_state_file("settings.sealed")
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        sealed.write_bytes(sealed.read_bytes().replace(b"block", b"allow"))
        assert await approve_prompt(daemon, daemon.confirmations.prompts[LOST_KEY_CONFIRMATION_KEY])
        assert daemon.settings.current.servers["notes"].policy == "block"


@pytest.mark.parametrize("names", [("stopped", "settings.sealed"), ("settings.sealed", "stopped")])
async def test_a_stop_survives_the_loss_of_either_file(names):
    await run_first_start()
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        daemon.settings.set_stopped(True)
    get_state_file(names[0]).unlink()
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        assert daemon.settings.is_stopped
        if names[0] == "settings.sealed":
            assert await approve_prompt(daemon, daemon.confirmations.prompts[SETTINGS_EDIT_KEY])
            get_state_file(names[1]).unlink()
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        assert daemon.settings.is_stopped
        daemon.settings.set_stopped(False)
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        assert not daemon.settings.is_stopped


async def test_a_stop_is_sealed_when_its_marker_cannot_be_written():
    await run_first_start()
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        get_state_file("stopped").mkdir()
        with pytest.raises(DoorlatchError, match="cannot save"):
            daemon.settings.set_stopped(True)
    get_state_file("stopped").rmdir()
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        assert daemon.settings.is_stopped


@pytest.mark.parametrize("is_edit_noticed", [True, False])
async def test_the_first_accept_releases_secrets_after_a_comment_edit(keyring, is_edit_noticed):
    text = BLOCKED + 'env.KEY = "${secret:key}"\n'
    write_settings(text)
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        prompt = daemon.confirmations.prompts[SETTINGS_SECRETS_KEY]
        write_settings(text + "# A comment.\n")
        if is_edit_noticed:
            daemon.settings.emit_changed()
        assert await approve_prompt(daemon, prompt)
        assert not daemon.settings.is_withholding_secrets and not daemon.confirmations.prompts
        assert daemon.settings.text.endswith("# A comment.\n")


async def test_an_edit_card_survives_a_comment_but_not_a_different_edit():
    await run_first_start()
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        prompts = []
        for text in (BLOCKED.replace("block", "approve"), ALLOWED, ALLOWED + "# A comment.\n"):
            write_settings(text)
            daemon.settings.emit_changed()
            prompts.append(daemon.confirmations.prompts[SETTINGS_EDIT_KEY])
        assert not await approve_prompt(daemon, prompts[0])
        assert await approve_prompt(daemon, prompts[1])
        assert daemon.settings.text == text


async def test_equal_cards_with_different_subjects_need_a_new_answer():
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        card, answers = Card((TextSpan("Accept?"),)), []
        daemon.confirmations.request("key", card, ConfirmationAction("Yes", answers.append), subject="first")
        prompt = daemon.confirmations.prompts["key"]
        daemon.confirmations.request("key", card, ConfirmationAction("Yes", answers.append), subject="second")
        assert not await approve_prompt(daemon, prompt) and not answers


async def test_a_server_removed_without_a_record_is_still_restored_by_undo(keyring):
    write_app_config("Cursor", {"github": GITHUB_ENTRY})
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        setup = daemon.app_setup
        await setup.apply_plan(await setup.build_plan(), "You")
        for name in FILE_NAMES:
            get_state_file(name).unlink()
        await setup.remove_server("github", "You")
        assert read_server_entries("Cursor") == {}
        await setup.undo("You")
        assert read_server_entries("Cursor") == {"github": GITHUB_ENTRY}
