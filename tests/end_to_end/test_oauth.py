"""Signing in to a real authorization server, with a real keyring. The "browser" is a program that follows redirects."""

import asyncio
import shlex
import sys

import httpx2
import pytest

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.secrets.redaction import REDACTION_MARKER
from doorlatch_core.settings.parse import parse_settings
from doorlatch_daemon.bootstrap import open_daemon
from doorlatch_daemon.messages import DaemonRole
from tests.support.gateway import MODERN_META, get_result_text, is_error
from tests.support.oauth_server import run_oauth_server
from tests.support.remote_server import run_remote_server
from tests.support.waiting import wait_until
from tests.support.web import build_remote_settings

BROWSE = "import sys, httpx2\nhttpx2.get(sys.argv[1], follow_redirects=True, trust_env=False)"


def set_scripted_browser(monkeypatch):
    monkeypatch.setenv("BROWSER", f"{shlex.join([sys.executable, '-c', BROWSE])} %s")


@pytest.fixture
def service(monkeypatch):
    set_scripted_browser(monkeypatch)
    with run_oauth_server() as provider:
        yield provider


def connect_modern(gateway, server="remote"):
    client = gateway.connect(server)
    client.meta = MODERN_META
    return client


def test_signing_in_refreshing_once_for_all_and_signing_out(keyring, service, gateway, home):
    gateway.write_default_settings(build_remote_settings(service.url))
    gateway.start()
    first, merged = connect_modern(gateway), gateway.connect(None).initialize()
    assert "doorlatch login remote" in get_result_text(first.call("get_token")) and merged.list_tool_names() == []
    assert [state.state for state in gateway.get_daemon_status().servers] == ["needs sign-in"]

    assert gateway.run("login", "remote").returncode == 0
    assert get_result_text(first.call("get_token")) == f"You sent {REDACTION_MARKER}"
    merged.wait_for_message("notifications/tools/list_changed")
    assert merged.list_tool_names() == ["get_token"]

    clients = [first, merged, gateway.connect("remote").initialize()]
    service.access.clear()
    calls = [(client, client.begin_call("get_token")) for client in clients for _ in range(3)]
    assert {get_result_text(client.wait_for_response(call)) for client, call in calls} == {
        f"You sent {REDACTION_MARKER}"
    }
    assert service.refreshes == 1

    service.required_scopes.append("more")
    assert "needs the user to sign in" in get_result_text(first.call("get_token"))
    assert gateway.run("login", "remote").returncode == 0 and not is_error(first.call("get_token"))

    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file()) + gateway.output.encode()
    assert not any(token.encode() in stored for token in service.issued)

    assert gateway.run("logout", "remote").stdout == "Signed out.\n"
    assert not service.refresh and "needs the user to sign in" in get_result_text(first.call("get_token"))
    assert gateway.run("secret", "list").stdout == ""
    assert gateway.run("logout", "remote").returncode == 1


def test_a_sign_in_needs_no_daemon_and_can_be_lost(keyring, service, gateway):
    gateway.write_default_settings(build_remote_settings(service.url))
    service.declines = True
    declined = gateway.run("login", "remote")
    assert declined.returncode == 1 and "declined" in declined.stderr
    service.declines = False
    assert gateway.run("login", "remote").returncode == 0

    client = connect_modern(gateway.start())
    assert not is_error(client.call("get_token")) and service.refreshes == 0
    service.access.clear()
    service.refresh.clear()
    assert "needs the user to sign in" in get_result_text(client.call("get_token"))


def test_a_token_is_renewed_before_the_server_rejects_it(clock, keyring, service, gateway):
    gateway.write_default_settings(build_remote_settings(service.url))
    assert gateway.run("login", "remote").returncode == 0
    with clock.inject():
        client = connect_modern(gateway.start())
    clock.set_offset(service.lifetime - 25)
    assert not is_error(client.call("get_token")) and service.refreshes == 1


def test_a_sign_in_goes_only_to_the_address_and_settings_it_was_made_for(keyring, service, gateway):
    gateway.write_default_settings(build_remote_settings(service.url))
    assert gateway.run("login", "remote").returncode == 0

    gateway.start(build_remote_settings(service.url, 'policy = "allow"'))  # a file that applies unasked
    assert "needs the user to sign in" in get_result_text(connect_modern(gateway).call("get_token"))
    gateway.close()

    with run_remote_server() as other:
        other.token = "another"
        gateway.start()
        gateway.write_default_settings(build_remote_settings(other.url))
        gateway.answer_card("y")
        wait_until(lambda: gateway.get_daemon_status().settings.servers["remote"].url == other.url)
        assert "needs the user to sign in" in get_result_text(connect_modern(gateway).call("get_echo"))
        assert other.seen and not any("authorization" in http_request.headers for http_request in other.seen)


@pytest.mark.parametrize(
    "text",
    [
        '[servers.a]\ncommand = "x"\nargs = ["${secret:doorlatch/sign-in/1/access}"]',
        '[servers.a]\nurl = "https://a.test"\nheaders = { A = "${ SECRET : doorlatch/sign-in/1 }" }',
        '[audit]\notlp_endpoint = "https://a.test/${secret:doorlatch/sign-in/1}"',
    ],
)
def test_settings_cannot_name_a_sign_in(text, tmp_path):
    with pytest.raises(SettingsError, match="names a sign-in"):
        parse_settings(text, tmp_path / "config.toml")


def test_login_names_the_reason_that_it_cannot_begin(gateway):
    with_password = build_remote_settings("http://me:pw@127.0.0.1:9/mcp", name="basic")
    gateway.write_default_settings(
        build_remote_settings("http://127.0.0.1:9/mcp") + with_password + gateway.build_scripted_settings()
    )
    assert "set up with a token" in gateway.run("login", "basic").stderr
    local, without_keyring = gateway.run("login", "notes"), gateway.run("login", "remote")
    assert local.returncode == 2 and "web address" in local.stderr
    assert without_keyring.returncode == 1 and "keyring" in without_keyring.stderr


@pytest.mark.anyio
async def test_the_windows_service_signs_in_and_a_removed_server_is_forgotten(keyring, service, gateway):
    async def browse(url):
        await asyncio.to_thread(httpx2.get, url, follow_redirects=True, trust_env=False)

    gateway.write_default_settings(build_remote_settings(service.url))
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        signing = daemon.oauth
        assert not signing.is_signed_in("remote")
        await signing.sign_in("remote", browse)
        assert signing.is_signed_in("remote")
        daemon.settings.replace("")
        assert daemon.keys.vault.values == {}
