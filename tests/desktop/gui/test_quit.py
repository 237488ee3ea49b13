"""Quitting the tray app loses no waiting call."""

from tests.desktop.gui.driver import wait_until
from tests.support.gateway import get_result_text, is_error


def test_a_waiting_call_is_in_the_inbox_at_the_next_start(connected, start, gateway):
    app, client = connected(before="[approvals]\ntimeout_seconds = 3600\n")
    call_id = client.begin_call("write_note", {"text": "Pending"})
    app.wait_for_card("Pending")
    app = start()
    response = client.wait_for_response(call_id)
    assert is_error(response) and "inbox" in get_result_text(response)
    assert wait_until(lambda: [prompt.kind for prompt in app.daemon.view.prompts]) == ["missed"]
    assert not gateway.read_received_calls()
