"""When the last front end that can answer leaves, waiting calls move to the inbox without waiting for their timeout."""

import pytest

from doorlatch_daemon.api.interface import DaemonApi
from tests.end_to_end.test_slack import connected as connected
from tests.end_to_end.test_slack import quick as quick
from tests.support.fake_slack import slack as slack
from tests.support.gateway import is_error


@pytest.mark.parametrize("cause", ["outage", "turned off"])
def test_a_call_moves_to_the_inbox_when_slack_cannot_answer(connected, gateway, slack, cause):
    with connected(
        "[approvals]\ntimeout_seconds = 3600\n" + gateway.build_scripted_settings(), attended=False
    ) as desktop:
        client = gateway.connect().initialize()
        call_id = client.begin_call("write_note", {"text": "Pending"})
        slack.wait_for_card("Pending")
        if cause == "outage":
            slack.simulate_outage()
        else:
            desktop.run_on_daemon(lambda daemon: DaemonApi(daemon).team.turn_off_slack())
        assert is_error(client.wait_for_response(call_id)) and not gateway.read_received_calls()
        assert desktop.wait_for_prompt("missed").server == "notes"
