"""The real slack-sdk, daemon, bridge, shim and keyring, against a fake Slack."""

import json
import sys
from contextlib import contextmanager
from itertools import pairwise

import pytest
from msgspec import structs

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.settings.edit import set_value
from doorlatch_core.settings.model import SlackSettings
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.services.slack import frontend
from tests.support.fake_slack import (
    APP_TOKEN,
    BOT_TOKEN,
    CHANNEL,
    DANA,
    EVE,
    get_message_buttons,
    get_message_text,
)
from tests.support.fake_slack import slack as slack
from tests.support.gateway import build_server_settings, get_node_server_command, get_result_text, is_error
from tests.support.threaded_daemon import run_threaded_daemon
from tests.support.tls import create_self_signed_context, run_tls_proxy
from tests.support.waiting import wait_until


@pytest.fixture
def quick(monkeypatch):
    for name in ("POST_SECONDS", "UPDATE_SECONDS", "REPLY_SECONDS"):
        monkeypatch.setattr(frontend, name, 0.01)
    monkeypatch.setattr("doorlatch_daemon.services.slack.client.POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr("doorlatch_daemon.services.slack.client.RECONNECT_SECONDS", (0.05,))


@pytest.fixture
def connected(keyring, gateway, slack, quick):
    @contextmanager
    def start(servers=None, attended=True, **options):
        gateway.write_default_settings(servers or gateway.build_scripted_settings())
        settings = SlackSettings(CHANNEL, (DANA.lower(),), api_url=slack.api_url, **options)
        with run_threaded_daemon(attended=attended) as desktop:
            desktop.run_on_daemon(
                lambda daemon: DaemonApi(daemon).team.set_up_slack(settings, f" {BOT_TOKEN}\n", APP_TOKEN)
            )
            slack.wait_for_card("Doorlatch will ask here")
            slack.messages.clear()
            wait_for_slack_state(desktop, "connected")
            yield desktop

    return start


def wait_for_slack_state(desktop, state):
    return wait_until(lambda: (now := desktop.get_team_view().slack).state == state and now).text


def change_setting(desktop, path, value):
    desktop.run_on_daemon(lambda daemon: daemon.settings.replace(set_value(daemon.settings.text, path, value)))


def wait_for_private_reply(slack, count):
    return wait_until(lambda: slack.private_replies[count - 1 :])[0]


def test_doorlatch_start_gives_the_tokens_only_to_accepted_settings_and_keeps_slacks_pace(keyring, gateway, slack):
    gateway.start(gateway.build_scripted_settings() + slack.build_slack_settings())
    assert gateway.run("secret", "set", "slack-bot", input=BOT_TOKEN).returncode == 0
    assert gateway.run("secret", "set", "slack-app", input=APP_TOKEN).returncode == 0
    assert "not accepted these settings" in " ".join(gateway.get_daemon_status().health_issues) and not slack.calls
    question = gateway.answer_card("y")
    assert slack.api_url in question and DANA in question

    client = gateway.connect().initialize()
    first, second = (client.begin_call("write_note", {"text": text}) for text in ("First", "Second"))
    slack.click(slack.wait_for_card("First"), "Allow once")
    slack.click(slack.wait_for_card("Second"), "Deny")

    assert not is_error(client.wait_for_response(first)) and is_error(client.wait_for_response(second))
    assert [call["arguments"] for call in gateway.read_received_calls()] == [{"text": "First"}]
    assert [(call.outcome, call.decided_by) for call in gateway.read_history()] == [
        ("ran", f"dana ({DANA}), in Slack"),
        ("denied", f"dana ({DANA}), in Slack"),
    ]
    assert not get_message_buttons(slack.wait_for_card("Allowed by dana")) and not get_message_buttons(
        slack.wait_for_card("Denied by dana")
    )
    gateway.expect_output("denied this in Slack")
    for method, gap in (("chat.postMessage", 1), ("chat.update", 1.2)):
        assert all(later - earlier >= gap for earlier, later in pairwise(slack.get_call_times(method)))
    assert BOT_TOKEN not in gateway.output + json.dumps(slack.calls)


def test_only_a_listed_user_answers_and_the_first_answer_wins(connected, gateway, slack):
    with connected() as desktop:
        client = gateway.connect().initialize()
        call = client.begin_call("write_note", {"text": "Hello", "password": "hunter2-hunter2", "note": BOT_TOKEN})
        card = slack.wait_for_card("Hello")
        assert desktop.wait_for_prompt().card.headline in get_message_text(card)
        assert "hunter2" not in json.dumps(card) and BOT_TOKEN not in json.dumps(card)

        for kind, payload in (("events_api", {"event": {}}), ("interactive", {"type": "shortcut", "user": 3})):
            slack.deliver(kind, payload)
        slack.click(card, "Allow once", user=EVE)
        assert (
            wait_for_private_reply(slack, 1)["user"] == EVE
            and "not one of the people" in wait_for_private_reply(slack, 1)["text"]
        )
        desktop.answer_prompt(False)
        slack.click(card, "Allow once")
        assert wait_for_private_reply(slack, 2)["user"] == DANA
        assert is_error(client.wait_for_response(call)) and not get_message_buttons(
            slack.wait_for_card("Denied on the computer")
        )

        call = client.begin_call("write_note", {"text": "Taken back"})
        slack.wait_for_card("Taken back")
        client.notify("notifications/cancelled", requestId=call)
        assert not get_message_buttons(slack.wait_for_card("needs no answer any more"))

        client.begin_call("write_note", {"text": "After Dana left"})
        card = slack.wait_for_card("After Dana left")
        old = slack.connections[-1]
        change_setting(desktop, ("slack", "approvers"), [EVE])
        wait_until(lambda: slack.connections and slack.connections[-1] is not old)
        slack.click(card, "Allow once")
        assert "not one of the people" in wait_for_private_reply(slack, 3)["text"]

        desktop.run_on_daemon(lambda daemon: DaemonApi(daemon).team.turn_off_slack())
        assert not get_message_buttons(slack.wait_for_card("no longer be answered in Slack"))
        wait_for_slack_state(desktop, "off")
        assert desktop.daemon.frontends.names == {"desktop"} and not gateway.read_received_calls()


def test_a_late_approval_survives_a_restart_and_runs_once(connected, gateway, slack):
    with connected("[approvals]\ntimeout_seconds = 1\n" + gateway.build_scripted_settings(), after_seconds=600):
        client = gateway.connect().initialize()
        assert "timed out" in get_result_text(client.call("write_note", {"text": "Late"}))
        card = slack.wait_for_card("Late", "Nobody answered in time")
        assert "waits for an answer" not in json.dumps(slack.calls)
        old = slack.connections[-1]
    with run_threaded_daemon() as desktop:
        wait_until(lambda: slack.connections and slack.connections[-1] is not old)
        slack.click(card, "Allow once")
        call = desktop.wait_for_prompt("allowed late").call
        assert list(get_message_buttons(slack.wait_for_card(f"doorlatch replay {call}"))) == ["Take back"]
        assert not gateway.read_received_calls()
        desktop.run_on_daemon(lambda daemon: daemon.approvals.replay(call))
        slack.wait_for_card("Allowed late by dana", "has been used")
        slack.click(card, "Allow once")
        wait_for_private_reply(slack, 1)
        assert len(gateway.read_received_calls()) == len(slack.messages) == 1
        assert gateway.read_history()[-1].decided_by == f"dana ({DANA}), in Slack"


def test_a_card_that_is_too_long_and_a_flood(connected, gateway, slack):
    with connected(attended=False, after_seconds=600) as desktop:  # with nobody at the desk, there is no delay
        client = gateway.connect().initialize()
        for text, max_length in (("x" * 5000, 13_000), ("y" * 3000, 2000)):  # too long for us, then only for Slack
            slack.max_blocks_length = max_length
            call = client.begin_call("write_note", {"text": text})
            card = slack.wait_for_card("too long to show in Slack", "waits")
            assert list(get_message_buttons(card)) == ["Deny"]
            replies = len(slack.private_replies)
            get_message_buttons(card)["Deny"]["action_id"] = "allow"
            slack.click(card, "Deny")
            wait_for_private_reply(slack, replies + 1)
            desktop.answer_prompt(True)
            assert not is_error(client.wait_for_response(call))
            wait_until(lambda: not get_message_buttons(slack.messages[-1]))

        slack.max_blocks_length = 13_000
        calls = [client.begin_call("write_note", {"text": f"Flood {number}"}) for number in range(40)]
        wait_until(lambda: len(desktop.get_view().prompts) == 40 and len(slack.messages) == 7)
        wait_until(lambda: "Deny all from this server" in get_message_buttons(slack.messages[-1]))
        slack.click(slack.messages[-1], "Deny all from this server")
        assert all(is_error(client.wait_for_response(call)) for call in calls)
        wait_until(lambda: not any(map(get_message_buttons, slack.messages)))
        assert len(slack.messages) == 7 and len(gateway.read_received_calls()) == 2


def test_previews_stay_home_unless_turned_on_and_a_changed_file_asks_again(connected, gateway, slack):
    offer = gateway.directory / "Documents" / "Offer.txt"
    offer.parent.mkdir()
    offer.write_text("Price: 100\n")
    with connected(
        build_server_settings("files", [*get_node_server_command("server-filesystem"), str(offer.parent)])
    ) as desktop:
        client = gateway.connect("files").initialize()
        call = client.begin_call("write_file", {"path": str(offer), "content": "Price: 5\n"})
        wait_until(lambda: desktop.wait_for_prompt().card.preview.state == "ready")
        card = slack.wait_for_card(desktop.wait_for_prompt().card.headline, "shown only on the computer")
        offer.write_text("Price: 200\n")
        slack.click(card, "Allow once")
        slack.wait_for_card("This changed after you said yes")
        slack.click(card, "Allow once")
        assert "changed just now" in wait_for_private_reply(slack, 1)["text"] and offer.read_text() == "Price: 200\n"
        assert "Price: 100" not in json.dumps(slack.calls) and "Price: 200" not in json.dumps(slack.calls)

        change_setting(desktop, ("slack", "previews"), True)
        card = slack.wait_for_card("- Price: 200")
        wait_until(
            lambda: (
                len(slack.get_call_times("apps.connections.open")) == 2 and wait_for_slack_state(desktop, "connected")
            )
        )
        slack.click(card, "Allow once")
        assert not is_error(client.wait_for_response(call)) and offer.read_text() == "Price: 5\n"


def test_outages_limits_and_mistakes_leave_the_desktop_working(connected, gateway, slack):
    with connected() as desktop:
        client = gateway.connect().initialize()
        slack.simulate_outage()
        wait_until(
            lambda: len(slack.get_call_times("apps.connections.open")) > 1, 20
        )  # before the SDK's pings would tell
        assert (
            "answer them on this computer" in wait_for_slack_state(desktop, "failed")
            and "slack" not in desktop.daemon.frontends.names
        )
        call = client.begin_call("write_note", {"text": "During"})
        desktop.answer_prompt(True)
        assert not is_error(client.wait_for_response(call))

        call = client.begin_call("write_note", {"text": "Across"})
        desktop.wait_for_prompt()
        slack.errors = {"chat.postMessage": "not_in_channel"}
        wait_until(lambda: "/invite @Doorlatch" in " ".join(desktop.get_view().health_issues))
        slack.errors, slack.rate_limited_methods = {}, {"chat.update": 1}
        card = slack.wait_for_card("Across")
        wait_for_slack_state(desktop, "connected")
        slack.click(card, "Allow once")
        assert not is_error(client.wait_for_response(call))
        slack.wait_for_card("Allowed by dana")
        first, second = slack.get_call_times("chat.update")
        assert second - first >= 1 and len(slack.messages) == 1

        slack.ask_to_reconnect()
        call = client.begin_call("write_note", {"text": "Deleted"})
        card = slack.wait_for_card("Deleted")
        slack.messages.pop()
        slack.click(card, "Deny")
        assert is_error(client.wait_for_response(call))
        wait_until(lambda: len(slack.get_call_times("chat.update")) == 3)

        settings = desktop.get_view().settings.slack
        with pytest.raises(SettingsError, match="starts with xoxb-"):
            desktop.run_on_daemon(
                lambda daemon: DaemonApi(daemon).team.set_up_slack(
                    structs.replace(settings, channel="C0OTHER"), APP_TOKEN
                )
            )
        assert desktop.get_view().settings.slack == settings and not desktop.get_view().health_issues
        desktop.run_on_daemon(
            lambda daemon: DaemonApi(daemon).team.set_up_slack(structs.replace(settings, channel="C0OTHER"))
        )
        assert "no such channel" in wait_for_slack_state(desktop, "failed")
        desktop.run_on_daemon(lambda daemon: DaemonApi(daemon).team.set_up_slack(settings, app_token="xapp-revoked"))
        wait_until(lambda: "does not accept a token" in desktop.get_team_view().slack.text)


def test_a_card_that_slack_will_not_change_holds_up_no_other(connected, gateway, slack):
    with connected() as desktop:
        client = gateway.connect().initialize()
        client.begin_call("write_note", {"text": "Archived"})
        slack.wait_for_card("Archived")
        slack.errors = {"chat.update": "is_inactive"}
        desktop.answer_prompt(False)
        wait_until(lambda: slack.get_call_times("chat.update"))
        client.begin_call("write_note", {"text": "Next"})
        slack.wait_for_card("Next")
        assert len(slack.get_call_times("chat.update")) == 1 and desktop.get_team_view().slack.state == "connected"

        slack.errors = {"chat.update": "service_unavailable"}
        desktop.answer_prompt(False)
        wait_for_slack_state(desktop, "failed")
        slack.errors = {}
        wait_until(lambda: not get_message_buttons(slack.messages[1]))


@pytest.mark.skipif(sys.platform != "linux", reason="only the real user's store could vouch for the certificate")
def test_tls_through_the_systems_proxy(connected, gateway, slack, monkeypatch):
    certificate = gateway.directory / "certificate.pem"
    ports = {"slack.test:443": slack.web_port, "wss.slack.test:443": slack.socket_port}
    slack.api_url, slack.socket_origin = "https://slack.test/api/", "wss://wss.slack.test"
    with run_tls_proxy(create_self_signed_context(certificate, "slack.test", "wss.slack.test"), ports) as proxy:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv("https_proxy", proxy.url.removeprefix("http://"))
        monkeypatch.setenv("no_proxy", "")
        with connected():
            client = gateway.connect().initialize()
            call = client.begin_call("write_note", {"text": "Far away"})
            card = slack.wait_for_card("Far away")
            slack.ask_to_reconnect()
            slack.click(card, "Allow once")
            assert not is_error(client.wait_for_response(call)) and set(proxy.asked) == set(ports)


def test_first_settings_get_no_token_until_accepted_even_after_another_edit(keyring, gateway, slack, quick):
    gateway.write_default_settings(slack.build_slack_settings())
    with run_threaded_daemon() as desktop:
        for name, token in (("slack-bot", BOT_TOKEN), ("slack-app", APP_TOKEN)):
            desktop.run_on_daemon(lambda daemon, name=name, token=token: daemon.keys.set_secret(name, token))
        change_setting(desktop, ("approvals", "sound"), False)
    with run_threaded_daemon() as desktop:
        assert "not accepted these settings" in wait_for_slack_state(desktop, "failed") and not slack.calls
        desktop.answer_prompt(True, "question")
        wait_for_slack_state(desktop, "connected")
