"""The planning-time sign-in probe, against the SDK's own servers on loopback."""

import asyncio

import pytest
from mcp.server.auth.provider import RegistrationError
from starlette.responses import Response

from doorlatch_core.app_setup.sign_in_check import ProbeResult, ProbeTarget
from doorlatch_daemon.oauth.probe import CANNOT_SIGN_IN, probe_sign_in
from tests.support.oauth_server import run_oauth_server
from tests.support.remote_server import run_remote_server
from tests.support.web import find_free_port, serve_asgi_app

REDIRECT_URI = "http://localhost:8080/callback"
CAN_SIGN_IN = ProbeResult(requires_sign_in=True)


def run_probe(url, **fields):
    return asyncio.run(probe_sign_in(ProbeTarget(url, **fields)))


def test_a_public_server_needs_no_sign_in():
    with run_remote_server() as server:
        assert run_probe(server.url) == ProbeResult()


def test_dynamic_registration_must_succeed_not_merely_be_advertised():
    async def refuse_client(client_info):
        raise RegistrationError("invalid_client_metadata")

    with run_oauth_server() as provider:
        assert run_probe(provider.url) == CAN_SIGN_IN
        provider.register_client = refuse_client
        assert run_probe(provider.url) == CANNOT_SIGN_IN


def test_without_dynamic_registration_only_a_public_client_with_its_redirect_uri_passes():
    with run_oauth_server(dynamic_registration=False) as provider:
        provider.preregister_client("public", REDIRECT_URI)
        provider.preregister_client("confidential", REDIRECT_URI, client_secret="hunter2")
        assert run_probe(provider.url, client_id="public", redirect_uri=REDIRECT_URI) == CAN_SIGN_IN
        assert run_probe(provider.url) == CANNOT_SIGN_IN
        for client_id, path in (("public", "/other"), ("confidential", ""), ("unknown", "")):
            assert run_probe(provider.url, client_id=client_id, redirect_uri=REDIRECT_URI + path) == CANNOT_SIGN_IN
        assert provider.issued == []


@pytest.mark.parametrize(("status", "is_transient"), [(401, False), (403, False), (302, True), (503, True)])
def test_a_server_that_refuses_every_request_fails_the_probe(status, is_transient):
    port = find_free_port()

    async def respond(scope, receive, send):
        if scope["type"] == "http":
            await Response(status_code=status)(scope, receive, send)

    with serve_asgi_app(respond, port):
        result = run_probe(f"http://127.0.0.1:{port}/mcp")
    assert result.error_message and result.is_transient == is_transient


def test_an_unreachable_server_fails_the_probe():
    result = run_probe(f"http://127.0.0.1:{find_free_port()}/mcp")
    assert "cannot be reached" in result.error_message and result.is_transient
