"""Signing in as a pre-registered client, to an authorization server without dynamic client registration."""

import asyncio
import re
import socket

import httpx2
import pytest

from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.settings.parse import parse_settings
from doorlatch_daemon.bootstrap import open_daemon
from doorlatch_daemon.messages import DaemonRole
from doorlatch_daemon.oauth.client import PreRegisteredClient, sign_in
from tests.end_to_end.test_oauth import connect_modern, set_scripted_browser
from tests.support.gateway import get_result_text, is_error
from tests.support.oauth_server import run_oauth_server
from tests.support.web import build_remote_settings, find_free_port


@pytest.fixture
def provider(monkeypatch):
    set_scripted_browser(monkeypatch)
    with run_oauth_server(dynamic_registration=False) as provider:
        yield provider


async def follow_redirects(url):
    await asyncio.to_thread(httpx2.get, url, follow_redirects=True, trust_env=False)


def test_the_error_names_the_redirect_uri_with_which_client_id_then_works(keyring, provider, gateway):
    gateway.write_default_settings(build_remote_settings(provider.url))
    refused = gateway.run("login", "remote")
    assert refused.returncode == 1 and "registered with it" in refused.stderr and "client_id" in refused.stderr
    provider.preregister_client("my-app", re.search(r"http://127\.0\.0\.1:7778/\w{32}/callback", refused.stderr)[0])

    gateway.start().write_default_settings(build_remote_settings(provider.url, 'client_id = "my-app"'))
    assert "my-app" in gateway.answer_card("y")
    assert gateway.run("login", "remote").returncode == 0
    client = connect_modern(gateway)
    assert "You sent" in get_result_text(client.call("get_token"))

    provider.access.clear()
    assert not is_error(client.call("get_token")) and provider.refreshes == 1
    assert {token.client_id for token in provider.access.values()} == {"my-app"}
    assert gateway.run("logout", "remote").returncode == 0
    assert "needs the user to sign in" in get_result_text(client.call("get_token"))


@pytest.mark.anyio
async def test_tokens_are_used_only_with_the_client_id_that_they_were_issued_to(keyring, provider, gateway):
    redirect_uri = f"http://localhost:{find_free_port()}/callback"
    provider.preregister_client("first", redirect_uri)

    def build_settings(client_id):
        return build_remote_settings(provider.url, f'client_id = "{client_id}"\nredirect_uri = "{redirect_uri}"')

    gateway.write_default_settings(build_settings("first"))
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        service = daemon.oauth
        await service.sign_in("remote", follow_redirects)
        assert list(daemon.config.get_config().bearer_tokens) == ["remote"]
        for settings in (build_settings("second"), build_remote_settings(provider.url)):
            daemon.settings.replace(settings)
            assert not service.is_signed_in("remote") and not daemon.config.get_config().bearer_tokens

        async def change_client_id_then_follow(url):
            daemon.settings.replace(build_settings("second"))
            await follow_redirects(url)

        daemon.settings.replace(build_settings("first"))
        with pytest.raises(DoorlatchError, match="settings changed"):
            await service.sign_in("remote", change_client_id_then_follow)


@pytest.mark.anyio
async def test_a_confidential_client_and_a_busy_port_are_explained(provider):
    port = find_free_port()
    redirect_uri = f"http://127.0.0.1:{port}/callback"
    provider.preregister_client("confidential", redirect_uri, client_secret="unknown to Doorlatch")
    client = PreRegisteredClient("confidential", redirect_uri)
    with socket.create_server(("127.0.0.1", port)), pytest.raises(DoorlatchError, match=f"using port {port}"):
        await sign_in(provider.url, "", [], follow_redirects, client)
    with pytest.raises(DoorlatchError, match="no client secret"):
        await sign_in(provider.url, "", [], follow_redirects, client)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('command = "x"\nclient_id = "a"', "only to a server with a url"),
        *(
            (f'url = "https://a.test"\nclient_id = "{client_id}"', "exactly as")
            for client_id in ("", "a ", "${app:ID}", "a\\nb")
        ),
        ('url = "https://a.test"\nredirect_uri = "http://localhost:1/"', "only with a client_id"),
        *(
            (f'url = "https://a.test"\nclient_id = "a"\nredirect_uri = "{uri}"', "on this computer")
            for uri in ("https://a.test:1/", "http://localhost/", "http://localhost:0/", "http://localhost:1/{a}")
        ),
    ],
)
def test_invalid_client_settings_are_rejected(text, message):
    with pytest.raises(SettingsError, match=message):
        parse_settings(f"[servers.a]\n{text}")
