"""A late approval does not run its call while stored secrets cannot be redacted from the result."""

from tests.end_to_end.test_late_approvals import QUICK_TIMEOUT, approve_late
from tests.end_to_end.test_secrets import SECRET
from tests.support.gateway import get_result_text, is_error


def test_a_late_approval_is_kept_until_a_damaged_vault_is_restored(keyring, gateway, home):
    gateway.write_default_settings(QUICK_TIMEOUT + gateway.build_scripted_settings())
    assert gateway.run("secret", "set", "notes", input=SECRET).returncode == 0
    call_id = approve_late(gateway, gateway.start().connect().initialize())
    gateway.close()
    original = (vault := home / "doorlatch/state/secrets.encrypted").read_bytes()
    vault.write_bytes(original[:-1])

    client = gateway.start().connect().initialize()
    assert "Restore it from a backup" in get_result_text(client.call("write_note", {}))
    assert "Restore it from a backup" in gateway.run("replay", call_id, "--yes").stderr
    assert not gateway.read_received_calls()

    vault.write_bytes(original)
    assert not is_error(client.call("write_note", {}))
    assert len(gateway.read_received_calls()) == 1
