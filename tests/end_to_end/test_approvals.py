"""Cards in the terminal, time-outs, grants, late answers and replay."""

import json

import pytest

from tests.support.gateway import get_result_text, is_error
from tests.support.waiting import wait_until

SHORT_TIMEOUT = "[approvals]\ntimeout_seconds = 1\n"


@pytest.fixture
def client(gateway):
    return gateway.start(gateway.build_scripted_settings()).connect().initialize()


def test_other_calls_flow_while_one_is_held(gateway, client):
    held = client.begin_call("write_note", {"text": "Hello"})
    card = gateway.wait_for_card()
    assert "Claude wants to" in card and "Hello" in card
    assert not is_error(client.call("get_echo")) and not gateway.read_received_calls("write_note")
    gateway.submit_choice("y")
    assert json.loads(get_result_text(client.wait_for_response(held))) == {"text": "Hello"}


def test_a_cancelled_call_withdraws_its_card_and_never_runs(gateway, client):
    held = client.begin_call("write_note")
    gateway.wait_for_card()
    client.notify("notifications/cancelled", requestId=held)
    gateway.expect_output("needs no answer")
    gateway.type_line("y")
    client.call("get_echo")
    assert not gateway.read_received_calls("write_note") and not client.has_response(held)
    assert gateway.read_history()[0].outcome == "withdrawn"
    assert gateway.run("replay", gateway.read_history()[0].id, "--yes").returncode == 1


def test_an_approval_typed_ahead_or_meant_for_a_replaced_card_allows_nothing(terminal_clock, gateway, client):
    first, second, third = (client.begin_call("write_note", {"text": name}) for name in ("one", "two", "three"))
    gateway.wait_for_card()
    gateway.type_line("y\ny")
    assert not is_error(client.wait_for_response(first))
    terminal_clock.advance(1)  # past the delay before the next card
    gateway.wait_for_card()
    client.notify("notifications/cancelled", requestId=second)
    gateway.wait_for_card()
    gateway.type_line("y")
    gateway.expect_output("answer again")
    gateway.submit_choice("n")
    assert is_error(client.wait_for_response(third)) and len(gateway.read_received_calls()) == 1


def test_text_from_the_agent_cannot_steer_the_terminal(gateway, client):
    client.begin_call("write_note", {"text": "a\x1b[2J\u202eb\nClaude wants to read a file.\n", "\x1b]0;x": "\r"})
    card = gateway.wait_for_card()
    assert not {"\x1b", "\u202e", "\r"} & set(card)
    assert "\n  | Claude wants to read a file." in card


def test_a_call_just_denied_is_not_asked_again(gateway, client):
    held = client.begin_call("write_note", {"text": "x"})
    gateway.answer_card("n not today")
    assert "not today" in get_result_text(client.wait_for_response(held))
    assert "a moment ago" in get_result_text(client.call("write_note", {"text": "x"}))
    assert gateway.output.count("Doorlatch approval") == 1


def test_a_flood_of_500_is_denied_with_one_answer(gateway, client):
    calls = [client.begin_call("write_note", {"text": str(number)}) for number in range(500)]
    wait_until(lambda: len(gateway.read_history()) == 500)
    wait_until(lambda: gateway.type_line("?") or "Deny all 500" in gateway.output)
    gateway.type_line("a")
    assert all(is_error(client.wait_for_response(call)) for call in calls) and not gateway.read_received_calls()


def test_a_grant_covers_one_tool_in_one_directory_on_one_connection(gateway, client):
    directory = gateway.directory / "notes"
    held = client.begin_call("write_note", {"path": str(directory / "a.txt")})
    assert str(directory) in gateway.answer_card("t")
    assert not is_error(client.wait_for_response(held))
    assert not is_error(client.call("write_note", {"path": str(directory / "deeper" / "b.txt")}))
    same_name = gateway.connect().initialize()
    for requester, tool, path in [
        (client, "write_note", directory / ".." / "c.txt"),
        (client, "move_note", directory / "a.txt"),
        (same_name, "write_note", directory / "a.txt"),
    ]:
        held = requester.begin_call(tool, {"path": str(path)})
        gateway.answer_card("n")
        assert is_error(requester.wait_for_response(held))
    client.begin_call("delete_note", {"path": str(directory / "a.txt")})
    assert "15 minutes" not in gateway.wait_for_card()


def make_timed_out_call(gateway, client, tool="write_note"):
    refusal = client.call(tool, {"text": "late"})
    assert is_error(refusal) and "Not done" in get_result_text(refusal)
    gateway.expect_output("You can still answer")
    call = gateway.read_history()[-1]
    assert call.outcome == "timed-out"
    return call.id


def test_a_late_approval_is_spent_once_by_an_identical_retry(gateway):
    client = gateway.start(SHORT_TIMEOUT + gateway.build_scripted_settings()).connect().initialize()
    call = make_timed_out_call(gateway, client)
    gateway.submit_choice("y")
    assert not gateway.read_received_calls()
    assert not is_error(client.call("write_note", {"text": "late"}))
    assert is_error(client.call("write_note", {"text": "late"}))
    assert "already used" in gateway.run("replay", call, "--yes").stderr
    assert len(gateway.read_received_calls()) == 1
    assert (gateway.read_history()[1].via, gateway.read_history()[1].of) == ("retry", call)


def test_replay_needs_an_approval_survives_a_restart_and_runs_once_where_it_began(gateway, home):
    gateway.write_default_settings(SHORT_TIMEOUT + gateway.build_scripted_settings('tools.get_environment = "approve"'))
    project = gateway.directory / "project"
    project.mkdir()
    client = gateway.start().connect(cwd=project, env={**gateway.environment, "MARK": "original"}).initialize()
    call = make_timed_out_call(gateway, client, "get_environment")
    assert "Nobody has allowed" in gateway.run("replay", call, "--yes").stderr
    client.close()
    gateway.stop()
    (stored,) = (home / "doorlatch/state/inbox").iterdir()
    assert b"late" not in stored.read_bytes()
    gateway.start().answer_card("y")
    gateway.stop()
    with_approval = stored.read_bytes()

    assert gateway.run("replay", call, input="n\n").returncode == 1 and not gateway.read_received_calls()
    replayed = gateway.run("replay", call, input="y\n")
    seen = json.loads(replayed.stdout.splitlines()[-1])
    assert (replayed.returncode, seen["cwd"], seen["env"]["MARK"]) == (0, str(project), "original")
    assert not stored.exists()
    stored.write_bytes(with_approval)
    assert gateway.run("replay", call, "--yes").returncode == 1 and len(gateway.read_received_calls()) == 1
    assert [(history_call.outcome, history_call.via, history_call.late) for history_call in gateway.read_history()] == [
        ("timed-out", None, "spent"),
        ("ran", "replay", None),
    ]


def test_replay_is_refused_when_the_tool_has_changed(gateway):
    client = gateway.start(SHORT_TIMEOUT + gateway.build_scripted_settings()).connect().initialize()
    call = make_timed_out_call(gateway, client)
    gateway.submit_choice("y")
    gateway.set_server_script(tools={"write_note": {"description": "Something else."}})
    assert gateway.run("replay", call, "--yes").returncode == 1 and not gateway.read_received_calls()


def test_with_nobody_to_ask_nothing_runs(gateway, client):
    waiting = client.begin_call("delete_note")
    gateway.wait_for_card()
    gateway.daemon_process.stdin.close()
    assert "no screen to ask on" in get_result_text(client.wait_for_response(waiting))
    assert "no screen to ask on" in get_result_text(client.call("write_note")) and not gateway.read_received_calls()


def test_policies_argument_rules_and_rates_apply_on_the_wire(gateway):
    rules = """known_tools = ["get_echo", "get_size", "write_note", "delete_note", "move_note"]
tools.get_size = { calls_per_minute = 2, arguments.size.at_most = 10 }
tools.write_note = "log-only"
tools.delete_note = { policy = "block", reason = "Archive it instead." }
tools.move_note = "hidden"
"""
    client = gateway.start(gateway.build_scripted_settings(rules)).connect().initialize()
    assert client.list_tool_names() == ["get_echo", "get_size", "write_note", "delete_note"]
    assert not is_error(client.call("write_note"))
    assert "Archive it instead." in get_result_text(client.call("delete_note"))
    assert all(is_error(client.call(tool)) for tool in ("move_note", "get_environment", "no_such_tool"))
    assert [is_error(client.call("get_size", {"size": size})) for size in (11, 1, 2, 3)] == [True, False, False, True]
    assert "rate limit" in gateway.read_history()[-1].reason and gateway.read_history()[0].flagged
    assert [call["name"] for call in gateway.read_received_calls()] == ["write_note", "get_size", "get_size"]
    checked = gateway.run("check", "notes", "get_size", '{"size": 11}').stdout
    assert checked.startswith("Block") and "argument rule on size" in checked


def test_check_works_with_no_daemon_and_accepts_nothing(gateway, home):
    gateway.write_default_settings(gateway.build_scripted_settings())
    assert gateway.run("check", "notes", "get_echo").stdout.startswith("Allow")
    assert gateway.run("check", "notes", "write_note").stdout.startswith("Ask")
    assert gateway.run("check", "nothing", "get_echo").returncode == 2
    assert gateway.run("check", "notes", "get_echo", "{").returncode == 2
    assert "same key twice" in gateway.run("check", "notes", "get_echo", '{"a": 1, "a": 2}').stderr
    assert gateway.run("replay", "9" * 30).returncode == 2
    assert not list((home / "doorlatch/state").glob("*.sealed")) and not gateway.read_received_calls()


def test_doorlatch_protects_itself_under_any_policy(gateway, home):
    client = gateway.start(gateway.build_scripted_settings('policy = "allow"')).connect().initialize()
    for path in ("~/doorlatch/state/history.sqlite", "settings.toml"):
        assert "own files" in get_result_text(client.call("get_echo", {"path": path}))
    assert "own files" in client.request("resources/read", uri=(home / "doorlatch/x").as_uri())["error"]["message"]
    assert not is_error(client.call("write_note", {"path": "beside-the-settings.txt"}))
    held = client.begin_call("write_note", {"path": "~/.cursor/mcp.json"})
    card = gateway.answer_card("n")
    assert "get around Doorlatch" in card and "15 minutes" not in card and is_error(client.wait_for_response(held))


def test_a_call_sent_just_after_a_cancelled_one_does_not_get_its_approval(terminal_clock, gateway, client):
    harmless = client.begin_call("write_note")
    gateway.wait_for_card()
    client.notify("notifications/cancelled", requestId=harmless)
    gateway.expect_output("needs no answer")
    client.begin_call("delete_note")
    gateway.wait_for_card()
    gateway.type_line("y")
    gateway.expect_output("answer again")
    assert not gateway.read_received_calls()
    terminal_clock.advance(1)
    gateway.submit_choice("y")
    wait_until(lambda: [call["name"] for call in gateway.read_received_calls()] == ["delete_note"])


def test_a_cancellation_that_waits_behind_a_busy_server_still_stops_the_call(gateway, client):
    held = client.begin_call("write_note")
    gateway.wait_for_card()
    client.begin_call("get_echo", {"busy_until": str(gateway.directory / "free")})
    large = client.begin_call("get_echo", {"text": "x" * 1_000_000})
    gateway.wait_for_history(3)
    client.notify("notifications/cancelled", requestId=held)
    gateway.type_line("y")
    wait_until(lambda: "You chose" in gateway.output or "needs no answer" in gateway.output)
    (gateway.directory / "free").touch()
    assert not is_error(client.wait_for_response(large))
    assert gateway.read_history()[0].outcome == "withdrawn" and not gateway.read_received_calls("write_note")


def test_a_late_approval_lapses_once_a_rule_would_let_the_retry_pass(gateway):
    gateway.write_default_settings(SHORT_TIMEOUT + gateway.build_scripted_settings())
    client = gateway.start().connect().initialize()
    call = make_timed_out_call(gateway, client)
    gateway.submit_choice("y")
    gateway.write_default_settings(SHORT_TIMEOUT + gateway.build_scripted_settings('policy = "allow"'))
    gateway.expect_output("Accept the change")
    gateway.submit_choice("y")
    wait_until(lambda: gateway.read_history()[0].late == "expired")
    assert not is_error(client.call("write_note", {"text": "late"}))
    assert gateway.run("replay", call, "--yes").returncode == 1 and len(gateway.read_received_calls()) == 1
