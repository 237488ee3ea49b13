"""A late approval runs the call that was shown, under the policy that it was given under."""

import pytest

from tests.end_to_end.test_managed import private_etc, write_managed_file  # noqa: F401
from tests.support.gateway import get_result_text, is_error
from tests.support.waiting import wait_until

QUICK_TIMEOUT = "[approvals]\ntimeout_seconds = 1\n"
NUMBERS = '{"amount":12345678901234567.89,"limit":1e400,"price":1.10}'


def approve_late(gateway, client, arguments="{}"):
    """Return the id of a write_note call that timed out and was then approved."""
    params = f'{{"name":"write_note","arguments":{arguments}}}'
    client.send(f'{{"jsonrpc":"2.0","id":"late","method":"tools/call","params":{params}}}'.encode())
    call_id = get_result_text(client.wait_for_response("late")).split()[-1]
    gateway.expect_output("You can still answer it")
    gateway.submit_choice("y")
    return call_id


def test_numbers_keep_their_digits_on_the_card_in_the_history_and_in_a_replay(gateway):
    gateway.write_default_settings(QUICK_TIMEOUT + gateway.build_scripted_settings())
    call_id = approve_late(gateway, gateway.start().connect().initialize(), NUMBERS)
    literals = ("12345678901234567.89", "1e400", "1.10")
    assert all(literal in gateway.output for literal in literals)
    gateway.close()
    assert gateway.run("replay", call_id, "--yes").returncode == 0
    assert NUMBERS.encode() in gateway.read_received_frames()[-1]
    assert gateway.run("history", "--json").stdout.replace(" ", "").count(NUMBERS) == 2


def test_a_late_approval_is_not_spent_on_a_number_that_rounds_to_the_same_float(gateway):
    client = gateway.start(QUICK_TIMEOUT + gateway.build_scripted_settings()).connect().initialize()
    approve_late(gateway, client, NUMBERS)
    approve_late(gateway, client, NUMBERS.replace("567.89", "567.99"))
    assert not gateway.read_received_calls()


@pytest.mark.parametrize("policy", ["allow", "read-only"])
def test_a_change_to_the_managed_rules_expires_a_late_approval(private_etc, gateway, policy):  # noqa: F811
    write_managed_file(private_etc, 'policy = "approve-writes"')
    client = gateway.start(QUICK_TIMEOUT + gateway.build_scripted_settings('policy = "allow"')).connect().initialize()
    call_id = approve_late(gateway, client)
    write_managed_file(private_etc, f'policy = "{policy}"')
    gateway.expect_output("rules were")
    assert is_error(client.call("write_note")) == (policy == "read-only")
    write_managed_file(private_etc, 'policy = "approve-writes"')
    wait_until(lambda: gateway.read_history()[0].late == "expired")
    assert "expired" in gateway.run("replay", call_id, "--yes").stderr
    assert len(gateway.read_received_calls()) == (policy == "allow")
