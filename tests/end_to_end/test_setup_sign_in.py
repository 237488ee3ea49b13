"""`init` converts a remote entry only if `login` can then succeed."""

from tests.end_to_end.test_oauth import set_scripted_browser
from tests.support.apps import read_server_entries, write_app_config
from tests.support.gateway import is_error
from tests.support.oauth_server import run_oauth_server
from tests.support.web import find_free_port


def test_only_a_server_that_doorlatch_can_sign_in_to_is_converted(keyring, gateway, monkeypatch):
    set_scripted_browser(monkeypatch)
    with run_oauth_server(dynamic_registration=False) as service:
        port = find_free_port()
        service.preregister_client("team-app", f"http://localhost:{port}/callback")
        remote = {"type": "http", "url": service.url}
        untouched = {
            "unregistered": remote,
            "offline": {"type": "http", "url": f"http://127.0.0.1:{find_free_port()}/mcp"},
        }
        registered = {**remote, "oauth": {"clientId": "team-app", "callbackPort": port}}
        write_app_config("Claude Code", {"registered": registered, **untouched})

        output = gateway.start().run("init", "--yes").stdout
        assert "unregistered is left as it is, not protected. Its service does not let Doorlatch sign in" in output
        assert "offline is left as it is, not protected. Doorlatch could not check" in output
        assert {name: read_server_entries("Claude Code")[name] for name in untouched} == untouched
        assert "unregistered in Claude Code: cannot be protected" in gateway.run("doctor").stdout

        assert gateway.run("login", "registered").returncode == 0
        assert not is_error(gateway.connect("registered").initialize().call("get_token"))
