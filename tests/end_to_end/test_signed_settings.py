"""An edit from outside does not apply, now or after a restart, until the user accepts it."""

import stat
import sys

import pytest

from tests.support.gateway import get_result_text, is_error
from tests.support.waiting import wait_until


@pytest.fixture
def client(gateway):
    gateway.write_default_settings("# Mine.\n" + gateway.build_scripted_settings('tools.delete_note = "block"'))
    return gateway.start().connect().initialize()


def loosen_settings(gateway):
    gateway.write_default_settings(gateway.default_settings_path.read_text().replace('"block"', '"allow"'))


def test_an_outside_edit_waits_for_the_user_across_restarts(gateway, client):
    loosen_settings(gateway)
    assert "Notes" in gateway.wait_for_card()
    assert is_error(client.call("delete_note"))
    gateway.stop()
    gateway.start()
    assert is_error(client.call("delete_note"))
    gateway.answer_card("y")
    wait_until(lambda: not is_error(client.call("delete_note")))
    assert "accepted the settings" in gateway.run("history").stdout


def test_an_edit_can_be_put_back_and_is_kept_aside(gateway, client):
    before = gateway.default_settings_path.read_text()
    loosen_settings(gateway)
    gateway.answer_card("n")
    gateway.expect_output("was kept as")
    wait_until(lambda: gateway.default_settings_path.read_text() == before)
    assert '"allow"' in next(gateway.default_settings_path.parent.glob("config-not-accepted-*")).read_text()
    assert gateway.get_daemon_status().confirmations == [] and is_error(client.call("delete_note"))


def test_an_error_in_an_edit_is_named_and_a_new_comment_asks_nothing(gateway, client):
    before = gateway.default_settings_path.read_text()
    gateway.write_default_settings(before + 'polcy = "allow"\n')
    assert 'Did you mean "policy"' in gateway.wait_for_card()
    assert not is_error(client.call("get_echo"))
    gateway.write_default_settings(before + "# A note.\n")
    gateway.expect_output("needs no answer")


@pytest.mark.parametrize("attack", ["forge", "delete"])
def test_tampering_with_the_accepted_copy_applies_nothing(gateway, client, home, attack):
    gateway.stop()
    loosen_settings(gateway)
    signed_path = home / "doorlatch/state/settings.sealed"
    signed_path.unlink() if attack == "delete" else signed_path.write_bytes(
        signed_path.read_bytes().replace(b"block", b"allow")
    )
    assert gateway.start().get_daemon_status().settings.servers == {}
    assert is_error(client.call("delete_note")) and not gateway.read_received_calls()


def test_a_config_file_applies_as_it_was_at_start_and_is_announced(gateway):
    client = gateway.start(gateway.build_scripted_settings('policy = "read-only"')).connect().initialize()
    (gateway.directory / "settings.toml").write_text(gateway.build_scripted_settings('policy = "allow"'))
    assert "only reading" in get_result_text(client.call("write_note"))
    assert "started with the settings in" in gateway.output and "settings.toml" in gateway.run("history").stdout


def test_bad_settings_exit_2_with_the_line_the_key_and_the_nearest_spelling(gateway):
    gateway.write_default_settings('[servers.a]\ncommand = "a"\n\npolcy = "allow"\n')
    for arguments in ([], ["--config", gateway.default_settings_path]):
        done = gateway.run("start", *arguments)
        assert done.returncode == 2
        assert 'line 4: servers.a.polcy is not a setting. Did you mean "policy"?' in done.stderr
    gateway.write_default_settings(gateway.build_scripted_settings())
    assert "notes" in gateway.start().get_daemon_status().settings.servers


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
def test_state_is_owner_only(gateway, client, home):
    client.call("get_echo")
    state = home / "doorlatch/state"
    assert not [
        path
        for path in (gateway.default_settings_path, state, *state.rglob("*"))
        if stat.S_IMODE(path.stat().st_mode) & 0o077
    ]
