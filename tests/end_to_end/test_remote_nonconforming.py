"""Remote servers that bend the specification, or fail in ways that the user must be told of."""

import select

import pytest

from tests.support.gateway import get_result_text, is_error
from tests.support.remote_server import RemoteRequestHandler, build_text_result, run_remote_server
from tests.support.waiting import TIMEOUT_SECONDS, wait_until
from tests.support.web import build_remote_settings


@pytest.fixture
def remote():
    with run_remote_server() as server:
        yield server


def answer_every_post(monkeypatch, status, body=None):
    monkeypatch.setattr(
        RemoteRequestHandler, "do_POST", lambda self: (self.record_request(), self.send_json(status, body))
    )


def test_a_notification_that_is_acknowledged_with_an_open_stream_holds_nothing_up(remote, gateway, monkeypatch):
    original = RemoteRequestHandler.send_json

    def reply(self, status, *more, **headers):
        if status != 202:
            return original(self, status, *more, **headers)
        self.send_event_stream(": open\n\n")
        return select.select([self.connection], [], [], 2 * TIMEOUT_SECONDS)

    monkeypatch.setattr(RemoteRequestHandler, "send_json", reply)
    assert not is_error(
        gateway.start(build_remote_settings(remote.url)).connect("remote").initialize().call("get_echo")
    )


def test_an_answer_that_is_not_json_rpc_ends_the_call(remote, gateway, monkeypatch):
    monkeypatch.setattr(
        RemoteRequestHandler,
        "call",
        lambda self, request_id, *_: self.send_json(200, {"id": request_id, "result": build_text_result("")}),
    )
    client = gateway.start(build_remote_settings(remote.url)).connect("remote").initialize()
    assert "outcome is unknown" in get_result_text(client.call("get_echo"))


def test_a_server_that_fails_the_handshake_is_shown_as_failed_until_it_works(remote, gateway, monkeypatch):
    gateway.start(build_remote_settings(remote.url))
    with monkeypatch.context() as broken:
        answer_every_post(broken, 500)
        client = gateway.connect("remote").initialize()
        wait_until(lambda: [state.state for state in gateway.get_daemon_status().servers] == ["failed"])
        assert "HTTP status 500" in gateway.run("doctor").stdout
    client.initialize()
    wait_until(lambda: [state.state for state in gateway.get_daemon_status().servers] == ["running"])


def test_the_older_transport_is_tried_when_a_web_server_refuses_the_post_in_json(remote, gateway, monkeypatch):
    answer_every_post(monkeypatch, 405, {"error": {"code": 405, "message": "Method Not Allowed"}})
    gateway.start(build_remote_settings(remote.url)).connect("remote").initialize()
    assert [http_request.verb for http_request in remote.seen[:2]] == ["POST", "GET"]


def test_a_refused_api_key_is_not_taken_for_a_need_to_sign_in(remote, gateway):
    remote.token = "another"
    gateway.start(build_remote_settings(remote.url, 'headers = { X-Api-Key = "abc123def456" }'))
    assert "refused its token" in gateway.connect("remote").initialize().initialized["error"]["message"]
