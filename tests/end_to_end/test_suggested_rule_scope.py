"""A suggested rule is neither offered for sensitive files nor, once accepted, applied to them."""

from doorlatch_daemon.api.interface import DaemonApi
from tests.support.gateway import is_error
from tests.support.threaded_daemon import run_threaded_daemon
from tests.support.waiting import wait_until


def test_a_suggested_rule_never_covers_a_sensitive_file(gateway, home):
    gateway.write_default_settings(gateway.build_scripted_settings())
    project = home / "project"
    with run_threaded_daemon() as desktop:
        client = gateway.connect().initialize()
        for tool, directory in [("write_note", project), ("write_slowly", home / ".ssh"), ("move_note", home)] * 3:
            call_id = client.begin_call(tool, {"path": str(directory / "a")})
            desktop.answer_prompt(True)
            client.wait_for_response(call_id)
        gateway.read_history()
        (suggestion,) = wait_until(
            lambda: desktop.run_on_daemon(lambda daemon: DaemonApi(daemon).rules.list_suggestions())
        )
        assert suggestion.tool == "write_note"
        desktop.run_on_daemon(lambda daemon: DaemonApi(daemon).rules.accept_suggestion(suggestion))
        client.request("ping")
        assert not is_error(client.call("write_note", {"path": str(project / "b")}))
        for name in (".env", ".git/hooks/pre-commit"):
            call_id = client.begin_call("write_note", {"path": str(project / name)})
            assert desktop.answer_prompt(False).grant_scope is None
            assert is_error(client.wait_for_response(call_id))


def test_a_rule_suggested_from_calls_without_paths_never_covers_a_sensitive_file(gateway, home):
    gateway.set_server_script(tools={"write_note": {"inputSchema": {"properties": {"name": {"type": "string"}}}}})
    gateway.write_default_settings(gateway.build_scripted_settings())
    with run_threaded_daemon() as desktop:
        client = gateway.connect().initialize()
        for number in range(3):
            call_id = client.begin_call("write_note", {"name": f"note {number}"})
            desktop.answer_prompt(True)
            client.wait_for_response(call_id)
        gateway.read_history()
        (suggestion,) = wait_until(
            lambda: desktop.run_on_daemon(lambda daemon: DaemonApi(daemon).rules.list_suggestions())
        )
        assert suggestion.directories == ()
        desktop.run_on_daemon(lambda daemon: DaemonApi(daemon).rules.accept_suggestion(suggestion))
        client.request("ping")
        assert not is_error(client.call("write_note", {"name": "groceries"}))
        names = (".bashrc", "../notes", "~/a.txt", "~/.ssh/authorized_keys", str(home / ".aws/credentials"))
        for arguments in [*({"name": name} for name in names), {"name": "a", "path": str(home / "project/.env")}]:
            call_id = client.begin_call("write_note", arguments)
            desktop.answer_prompt(False)
            assert is_error(client.wait_for_response(call_id))
        assert len(gateway.read_received_calls("write_note")) == 4
