"""Managed rules under a real daemon. This computer's own /etc is never written to."""

import json
import os
import subprocess
import sys

import pytest

from doorlatch_core.base.files import write_atomically
from doorlatch_core.policy import managed_file
from doorlatch_core.settings.edit import set_value
from tests.support import gateway as gateway_module
from tests.support.gateway import get_result_text, is_error
from tests.support.threaded_daemon import run_threaded_daemon
from tests.support.waiting import wait_until

RULES = """organisation = "Acme"
[servers.scripted]
match = ["scripted_server.py"]
policy = "approve-writes"
tools.delete_note = { policy = "block", reason = "Records are kept." }
tools.move_note = "hidden"
"""
# /etc gets a scratch layer on top, which only the processes in this new namespace see.
OVERLAY = 'mount -t overlay overlay -o "lowerdir=/etc,upperdir=$0/upper,workdir=$0/work" /etc'
PRIVATE_ETC = f'{OVERLAY} && mount --bind "$0/rules" /etc/doorlatch && exec "$@"'


@pytest.fixture
def private_etc(tmp_path, monkeypatch):
    """The file that every `doorlatch` command of the test finds at /etc/doorlatch/managed.toml."""
    for name in ("upper/doorlatch", "work", "rules"):
        (tmp_path / "etc" / name).mkdir(mode=0o755, parents=True)
    wrapper = ["unshare", "--mount", "--propagation", "private", "sh", "-c", PRIVATE_ETC, str(tmp_path / "etc")]
    if sys.platform != "linux" or os.geteuid() or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("the kernel does not allow this user a private /etc, which needs Linux, root and an overlay mount")
    monkeypatch.setattr(gateway_module, "DOORLATCH", [*wrapper, *gateway_module.DOORLATCH])
    return tmp_path / "etc" / "rules" / "managed.toml"


def write_managed_file(file, text):
    write_atomically(file, text.encode(), 0o644)


def test_the_managed_policy_holds_under_doorlatch_home_and_config_and_check_agrees(private_etc, gateway):
    audit = gateway.directory / "required.jsonl"
    write_managed_file(private_etc, f"{RULES}[audit]\nfile = '{audit}'\n")
    gateway.start(gateway.build_scripted_settings('policy = "allow"\ntools.delete_note = "allow"', name="renamed"))
    client = gateway.connect("renamed").initialize()

    assert "move_note" not in client.list_tool_names() and not is_error(client.call("get_echo"))
    assert "by Acme's rules, this tool is switched off (Records are kept.)" in get_result_text(
        client.call("delete_note")
    )
    assert "own files" in get_result_text(client.call("get_echo", {"path": "/etc/doorlatch/managed.toml"}))
    call = client.begin_call("write_note", {"text": "Hello"})
    card = gateway.answer_card("y")
    assert "Acme requires a yes" in card and "15 minutes" not in card and not is_error(client.wait_for_response(call))
    assert [call["name"] for call in gateway.read_received_calls()] == ["get_echo", "write_note"]
    assert gateway.read_history()[1].decided_by == "managed tool policy block"
    assert "Rule: managed tool policy block" in gateway.run("check", "renamed", "delete_note").stdout
    beside = gateway.run("check", "--config", gateway.directory / "settings.toml", "renamed", "write_note")
    assert "Rule: managed server policy approve-writes" in beside.stdout
    merged = gateway.connect(None).initialize()
    names = merged.list_tool_names()
    assert not [name for name in names if name.endswith("move_note")]
    assert "Acme's rules" in get_result_text(merged.call(next(name for name in names if name.endswith("delete_note"))))
    wait_until(lambda: audit.exists() and "delete_note" in audit.read_text())

    write_managed_file(private_etc, 'policy = "aprove"')
    gateway.expect_output("Every call is blocked")
    refusal = get_result_text(client.call("get_echo"))
    assert "/etc/doorlatch/managed.toml, line 1" in refusal and 'Did you mean "approve"' in refusal
    assert "error" in client.request("resources/read", uri="notes://1")
    wait_until(lambda: "all calls stopped" in audit.read_text())  # the required copy goes on
    private_etc.unlink()
    gateway.expect_output("rules were removed")
    assert not is_error(client.call("delete_note"))


def test_a_server_that_is_blocked_whole_is_never_started(private_etc, gateway):
    write_managed_file(
        private_etc, 'organisation = "Acme"\n[servers.scripted]\nmatch = ["scripted_server.py"]\npolicy = "block"'
    )
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    assert client.list_tool_names() == [] and "Acme's rules" in get_result_text(client.call("get_echo"))
    assert not (gateway.directory / "server").exists()
    private_etc.unlink()
    gateway.expect_output("rules were removed")
    assert not is_error(client.call("get_echo")) and gateway.get_daemon_status().confirmations == []


def test_rules_that_arrive_end_a_grant_stop_a_waiting_call_and_show_in_the_window(gateway, monkeypatch):
    file = gateway.directory / "delivered" / "managed.toml"
    monkeypatch.setattr(managed_file, "MANAGED_FILE", file)
    monkeypatch.setattr(managed_file, "find_user_writable_path", lambda path: None)  # so that any user can run this
    audit = gateway.directory / "audit.jsonl"
    gateway.write_default_settings(f"[audit]\nfile = '{audit}'\n{gateway.build_scripted_settings()}")
    with run_threaded_daemon() as desktop:
        client = gateway.connect().initialize()
        call = client.begin_call("write_note", {"text": "1"})
        desktop.answer_prompt(True, grant="until the app closes")
        assert not is_error(client.wait_for_response(call)) and not is_error(client.call("write_note", {"text": "2"}))
        waiting = client.begin_call("delete_note")
        desktop.wait_for_prompt()
        assert desktop.get_team_view().managed_rules is None

        write_managed_file(file, f"{RULES}[audit]\nfile = '{audit}'\n")
        organisation = wait_until(lambda: desktop.get_team_view().managed_rules)
        assert organisation.name == "Acme" and "Every change needs a yes." in organisation.limits["notes"]
        client.wait_for_message("notifications/tools/list_changed")
        desktop.answer_prompt(True)
        assert "Acme's rules" in get_result_text(client.wait_for_response(waiting))
        call = client.begin_call("write_note", {"text": "3"})
        assert desktop.answer_prompt(False).grant_scope is None and is_error(client.wait_for_response(call))

        desktop.run_on_daemon(lambda daemon: daemon.settings.replace(set_value(daemon.settings.text, ("audit",), None)))
        assert [(export.location, export.required) for export in desktop.get_team_view().exports] == [
            (str(audit), True)
        ]
        call = client.begin_call("write_note", {"text": "4"})
        desktop.wait_for_prompt()
        file.write_bytes(b"\xff\xfe")
        assert "not saved as UTF-8" in get_result_text(client.wait_for_response(call))
        assert "Tell your administrator" in desktop.get_team_view().managed_rules.error_message
        desktop.run_on_daemon(lambda daemon: daemon.history.remove_older_than(0))
        assert len(gateway.read_history()) == 5  # unreadable rules might require a copy of them
    assert len(gateway.read_received_calls()) == 2
    records = [json.loads(line)["record"] for line in audit.read_text().splitlines()]
    assert len(records) == len(set(records)) > 10
