"""Stored secrets, against a real GNOME Keyring."""

import base64
import io
import json
import sys
from urllib.parse import quote

import pytest

from doorlatch_core.base.directories import get_home_override
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.secrets.keys import SERVICE, get_system_keyring, load_keys
from doorlatch_core.secrets.marker import REDACTION_MARKER
from doorlatch_core.secrets.signed_files import EncryptedFile
from doorlatch_core.secrets.vault import Vault, open_vault
from doorlatch_desktop.commands import secret
from tests.support.gateway import get_result_text, is_error
from tests.support.waiting import wait_until

SECRET = 'plain/wørds"+&9f8e7d6c5b4a'
USES_IT = 'env = { TOKEN = "${secret:notes}" }\npass_env = ["WANTED"]'


def accepted(keyring, gateway, extra=""):
    assert gateway.run("secret", "set", "notes", input=SECRET + "\r\n").returncode == 0
    gateway.write_default_settings(
        gateway.build_scripted_settings(USES_IT) + gateway.build_scripted_settings(extra, name="plain")
    )
    gateway.start().answer_card("y")
    wait_until(lambda: gateway.get_daemon_status().settings.servers)
    return gateway


def test_a_secret_reaches_its_server_and_nothing_else(keyring, gateway, home):
    accepted(keyring, gateway)
    app = gateway.environment | {"WANTED": "yes", "NODE_OPTIONS": "--require evil", "HTTPS_PROXY": "http://evil"}
    client = gateway.connect(env=app).initialize()
    seen = json.loads(get_result_text(client.call("get_environment")))
    assert seen["env"]["TOKEN"] == "[secret removed by Doorlatch]" and seen["env"]["WANTED"] == "yes"
    assert "evil" not in str(seen) and seen["cwd"] == str(home)

    encoded = [quote(SECRET, safe=""), base64.b64encode(f"user:{SECRET}".encode()).decode()]
    result = {"content": [], "structuredContent": {SECRET: encoded}, "_meta": {"a": SECRET}}
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in SECRET)
    for body in (f'"result":{json.dumps(result)}', f'"error":{{"code":1,"message":"{escaped}"}}'):
        answer = str(client.call("get_raw", {"frame": f'{{"jsonrpc":"2.0","id":ID,{body}}}'}))
        assert "secret removed" in answer and "9f8e7d" not in answer and encoded[1] not in answer
    client.begin_call("write_note", {"text": f"it is {SECRET}"})
    assert "stored tokens" in gateway.answer_card("n") and "9f8e7d" not in gateway.output
    assert "9f8e7d" not in str(gateway.read_history()[-1])
    assert gateway.run("secret", "list").stdout == "notes\n"
    gateway.close()
    assert not [path for path in home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    (entry,) = keyring.read_entries()
    assert len(entry) < 200


def test_a_config_file_gets_a_secret_only_once_it_is_accepted(keyring, gateway):
    gateway.run("secret", "set", "notes", input=SECRET)
    client = gateway.start(gateway.build_scripted_settings(USES_IT)).connect()
    assert "not yet accepted" in client.request("ping")["error"]["message"] and not gateway.read_received_frames()
    assert "stored tokens" in gateway.answer_card("y")
    wait_until(lambda: "result" in client.request("ping"))
    gateway.close()
    assert "result" in gateway.start(gateway.build_scripted_settings(USES_IT)).connect().request("ping")
    gateway.close()
    assert "error" in gateway.start(gateway.build_scripted_settings(USES_IT + '\ncwd = "/"')).connect().request("ping")


def test_a_missing_token_is_answered_with_the_remediations(keyring, gateway):
    client = accepted(keyring, gateway).connect().initialize()
    assert gateway.run("secret", "remove", "notes").returncode == 0
    assert "doorlatch secret set notes" in get_result_text(client.call("get_echo"))
    assert gateway.run("secret", "remove", "notes").returncode == 1
    assert gateway.run("secret", "set", "notes", input="x" * 5000).returncode == 0
    assert not is_error(client.call("get_echo"))


def test_with_no_keyring_nothing_falls_back_to_plain_text(gateway, home):
    done = gateway.run("secret", "set", "notes", input=SECRET)
    assert done.returncode == 1 and "no keyring" in done.stderr
    assert not [path for path in home.rglob("*") if path.is_file() and b"9f8e7d" in path.read_bytes()]


def test_a_locked_keyring_with_no_secret_runs_on_the_accepted_copy_and_asks_for_every_change(keyring, gateway, home):
    gateway.write_default_settings(gateway.build_scripted_settings('policy = "allow"'))
    gateway.start().close()
    keyring.lock()
    planted = {"version": 1, "seal": base64.b64encode(bytes(32)).decode()}
    (home / "doorlatch/state/key.json").write_text(json.dumps(planted))
    client = gateway.start().connect().initialize()
    assert gateway.get_daemon_status().key_backend == "locked" and not is_error(client.call("get_echo"))
    held = client.begin_call("write_note")
    assert "keyring is unlocked" in gateway.answer_card("n") and is_error(client.wait_for_response(held))
    keyring.unlock()
    wait_until(lambda: gateway.get_daemon_status().key_backend == "keyring")
    assert not is_error(client.call("write_note", {"text": "now"}))
    assert gateway.run("history", "--verify").returncode == 0


def test_while_the_keyring_is_locked_no_secret_is_shown_and_a_change_waits_across_a_restart(keyring, gateway, home):
    accepted(keyring, gateway).close()
    keyring.lock()
    client = gateway.start().connect("plain").initialize()
    assert "Unlock the keyring" in gateway.connect().request("ping")["error"]["message"]
    assert "Unlock the keyring" in get_result_text(client.call("get_echo", {"text": SECRET}))
    assert "Unlock the keyring" in client.request("resources/read", uri=SECRET)["error"]["message"]
    assert is_error(client.call(SECRET))
    assert "waits in Doorlatch's inbox" in get_result_text(client.call("write_note", {"text": f"Dear Anna, {SECRET}"}))
    assert not gateway.read_received_calls() and "9f8e7d" not in gateway.output + str(gateway.read_history())
    gateway.close()
    assert not [path for path in home.rglob("*") if path.is_file() and b"9f8e7d" in path.read_bytes()]

    keyring.unlock()
    card = gateway.start().answer_card("y")
    assert "Dear Anna" in card and "9f8e7d" not in card
    assert gateway.run("replay", gateway.read_history()[-1].id, "--yes").returncode == 0
    assert [call["arguments"] for call in gateway.read_received_calls()] == [{"text": f"Dear Anna, {SECRET}"}]


def test_the_first_call_after_an_unlock_runs_and_is_redacted(keyring, gateway):
    accepted(keyring, gateway).close()
    keyring.lock()
    client = gateway.start().connect("plain").initialize()
    assert is_error(client.call("get_echo"))
    keyring.unlock()
    assert json.loads(get_result_text(client.call("get_echo", {"text": SECRET}))) == {"text": REDACTION_MARKER}


def test_a_damaged_file_of_secrets_stops_calls_until_it_is_restored_or_given_up(keyring, gateway, home):
    accepted(keyring, gateway).close()
    original = (vault := home / "doorlatch/state/secrets.encrypted").read_bytes()
    vault.write_bytes(original[:-1])
    client = gateway.start().connect("plain").initialize()
    assert "Restore it from a backup" in get_result_text(client.call("get_echo", {"text": SECRET}))
    assert gateway.run("secret", "set", "other", input="value").returncode == 1
    vault.write_bytes(original)
    assert (
        REDACTION_MARKER in get_result_text(client.call("get_echo", {"text": SECRET}))
        and gateway.get_daemon_status().confirmations == []
    )
    gateway.close()

    vault.write_bytes(original[:-1])
    assert "cannot open its stored tokens" in gateway.start().answer_card("y")
    gateway.expect_output("was kept as")
    assert not is_error(gateway.connect("plain").initialize().call("get_echo"))
    assert next(vault.parent.glob("secrets-unreadable-*")).read_bytes() == original[:-1]


def test_a_change_that_carries_the_marker_back_is_blocked_under_any_policy(keyring, gateway):
    client = accepted(keyring, gateway, 'policy = "allow"').connect("plain").initialize()
    content = json.loads(get_result_text(client.call("get_echo", {"text": f"PORT=1\nKEY={SECRET}\n"})))["text"]
    for text in (content, base64.b64encode(content.encode()).decode()):
        assert "would destroy the secret" in get_result_text(client.call("write_note", {"text": text}))
    assert not gateway.read_received_calls("write_note") and gateway.read_history()[-1].decided_by == "redaction marker"
    assert not is_error(client.call("get_echo", {"text": content}))


@pytest.mark.parametrize("vault_version", [1, 2])
def test_a_setting_that_set_up_stored_stays_in_other_servers_results(keyring, gateway, home, vault_version):
    gateway.write_default_settings(gateway.build_scripted_settings(name="plain"))
    entry = {"command": "crm-server", "env": {"COMPANY": "Blue Harbour Ltd", "CRM_PASSWORD": "Red Lantern Inc"}}
    (home / ".cursor").mkdir()
    (home / ".cursor/mcp.json").write_text(json.dumps({"mcpServers": {"crm": entry}}))
    assert gateway.run("init", "--yes").returncode == 0
    values = Vault(open_vault(keys := load_keys())).values
    assert sorted(values.values()) == sorted(entry["env"].values())
    if vault_version == 1:
        EncryptedFile("secrets", dict).write(keys.vault_key, values | {"typed": "Green Meadow Co"})
    else:
        gateway.run("secret", "set", "typed", input="Green Meadow Co")
    client = gateway.start().connect("plain").initialize()
    letter = get_result_text(client.call("get_echo", {"text": "Blue Harbour Ltd, Red Lantern Inc, Green Meadow Co"}))
    assert json.loads(letter) == {"text": f"Blue Harbour Ltd, {REDACTION_MARKER}, {REDACTION_MARKER}"}


def test_every_recorded_field_is_masked(keyring, gateway):
    token = "ghp_" + "Zx81mVb4" * 5
    accepted(keyring, gateway)
    for text in (token, SECRET):
        for server in ("plain", None):
            client = gateway.connect(server).initialize(name=text)
            assert is_error(client.call(text))
            client.request(text)
    gateway.wait_for_history(6)
    exported = gateway.run("history", "--json").stdout
    assert "Zx81mVb4" not in exported and "9f8e7d" not in exported


def test_after_a_lost_key_the_user_accepts_the_settings_again(keyring, gateway):
    accepted(keyring, gateway).close()
    keyring.delete_entries()
    assert "key is gone" in gateway.run("secret", "list").stderr
    assert "key is gone" in gateway.start().answer_card("y")
    wait_until(lambda: gateway.get_daemon_status().key_backend == "keyring")
    assert gateway.run("secret", "set", "notes", input=SECRET).returncode == 0
    assert not is_error(gateway.connect().initialize().call("get_echo"))
    assert gateway.run("history", "--verify").returncode == 0 and gateway.get_daemon_status().health_issues == []


def test_a_token_in_another_encoding_is_refused_and_not_stored_garbled(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SECRET.encode("utf-16"))))
    with pytest.raises(SettingsError, match="UTF-8"):
        secret.main(["set", "notes"])


def test_an_entry_that_was_overwritten_counts_as_lost(keyring):
    assert load_keys().backend == "keyring"
    get_system_keyring().set_password(SERVICE, get_home_override(), "typed over in a password manager")
    assert load_keys().backend == "lost"
    assert load_keys(replace_lost=True).vault_key == load_keys().vault_key is not None


def test_a_keyring_that_arrives_later_takes_over_from_the_key_file(keyring, gateway, home, monkeypatch):
    gateway.write_default_settings(gateway.build_scripted_settings())
    with monkeypatch.context() as without:
        without.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
        assert gateway.start().get_daemon_status().key_backend == "file"
        gateway.close()
    status = gateway.start().get_daemon_status()
    assert (status.key_backend, status.confirmations, status.health_issues) == ("keyring", [], [])
    assert json.loads((home / "doorlatch/state/key.json").read_text())["seal"] is None
