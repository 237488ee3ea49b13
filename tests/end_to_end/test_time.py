"""A clock that jumps, and a computer that sleeps. libfaketime moves the clock of the real processes."""

from contextlib import contextmanager, nullcontext

import psutil
import pytest

from tests.support.gateway import get_result_text, is_error
from tests.support.waiting import wait_until

HOUR = 3600


@contextmanager
def suspend_processes(*processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def start_and_connect(gateway, clock=None, timeout_seconds=50):
    with clock.inject() if clock else nullcontext():
        gateway.start(f"[approvals]\ntimeout_seconds = {timeout_seconds}\n{gateway.build_scripted_settings()}")
    return gateway.connect().initialize()


def test_an_approval_to_a_card_from_before_a_sleep_is_only_a_late_approval(clock, gateway):
    client = start_and_connect(gateway, clock)
    held = client.begin_call("write_note", {"text": "before bed"})
    gateway.wait_for_card()
    daemon = psutil.Process(gateway.daemon_process.pid)
    with suspend_processes(daemon, *daemon.children(recursive=True)):
        clock.set_offset(8 * HOUR)
    gateway.submit_choice("y")
    assert "timed out" in get_result_text(client.wait_for_response(held)) and not gateway.read_received_calls()
    assert not is_error(client.call("get_echo"))
    assert gateway.run("history", "--verify").returncode == 0


@pytest.mark.parametrize("jump", [HOUR, -HOUR])
def test_a_timed_grant_does_not_outlast_a_jump(clock, gateway, jump):
    client = start_and_connect(gateway, clock)
    arguments = {"path": str(gateway.directory / "notes" / "a.txt")}
    held = client.begin_call("write_note", arguments)
    gateway.answer_card("t")
    assert not is_error(client.wait_for_response(held)) and not is_error(client.call("write_note", arguments))
    clock.set_offset(jump)
    held = client.begin_call("write_note", arguments)
    gateway.answer_card("n")
    assert is_error(client.wait_for_response(held)) and len(gateway.read_received_calls()) == 2
    assert gateway.run("history", "--verify").returncode == 0


@pytest.mark.parametrize("jump", [25 * HOUR, -25 * HOUR])
def test_a_late_approval_does_not_outlast_a_jump(clock, gateway, jump):
    client = start_and_connect(gateway, clock, timeout_seconds=1)
    assert is_error(client.call("write_note"))
    gateway.expect_output("You missed a request")
    gateway.answer_card("y")
    clock.set_offset(jump)
    assert "It has expired" in gateway.run("replay", gateway.read_history()[0].id, "--yes").stderr
    assert not gateway.read_received_calls()


def test_a_call_still_times_out_into_the_inbox_when_the_clock_is_set_back(clock, gateway):
    client = start_and_connect(gateway, clock, timeout_seconds=2)
    held = client.begin_call("write_note")
    gateway.wait_for_card()
    clock.set_offset(-HOUR)
    assert "inbox" in get_result_text(client.wait_for_response(held))
    gateway.expect_output("You missed a request")
    assert not gateway.read_received_calls()


def test_a_call_reaches_the_inbox_when_the_bridge_wakes_before_the_daemon(gateway):
    client = start_and_connect(gateway, timeout_seconds=2)
    held = client.begin_call("write_note")
    gateway.wait_for_card()
    with suspend_processes(psutil.Process(gateway.daemon_process.pid)):
        assert "inbox" in get_result_text(client.wait_for_response(held))
    gateway.expect_output("You missed a request")
    gateway.answer_card("y")
    wait_until(lambda: gateway.read_history()[0].late == "allowed")
    assert not is_error(client.call("write_note")) and len(gateway.read_received_calls()) == 1
