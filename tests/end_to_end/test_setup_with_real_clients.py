"""Set-up with the real Claude Code, Codex and Gemini CLI: in a scratch home, with no account and no network."""

import json
import os
import shutil
import subprocess
import sys
from itertools import zip_longest
from pathlib import Path

import pytest

from doorlatch_core.settings.edit import set_values
from tests.support import apps
from tests.support.apps import (
    TOKEN,
    find_home_files_containing,
    get_app_config_path,
    read_server_entries,
    write_app_config,
)
from tests.support.gateway import ROOT, SCRIPTED_SERVER, RawClient, get_node_server_command
from tests.support.oauth_server import run_oauth_server

OFFLINE = ["unshare", "-rn", sys.executable, str(Path(apps.__file__).with_name("offline_client.py"))]
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
    "ENABLE_TOOL_SEARCH": "false",
    "ANTHROPIC_API_KEY": "placeholder",
    "GEMINI_API_KEY": "placeholder",
}
GEMINI_SETTINGS = {
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
    "security": {"folderTrust": {"enabled": False}, "auth": {"selectedType": "gemini-api-key"}},
}
CALLS = [("get_environment", {}), ("write_note", {"text": "allowed"}), ("delete_note", {"path": "denied"})]


NODE_MODULES = ROOT / ".tools" / "node" / "node_modules"
CLIENT_SCRIPTS = {
    "claude": "@anthropic-ai/claude-code/cli-wrapper.cjs",  # its `bin` entry needs an install script, which is not run
    "codex": "@openai/codex/bin/codex.js",
    "gemini": "@google/gemini-cli/bundle/gemini.js",
}
# Appends its working directory, arguments and environment to a file, then becomes the server.
RECORDER = """
import json, os, sys
with open({log_path!r}, "a") as file:
    print(json.dumps(dict(cwd=os.getcwd(), args=sys.argv[1:], env=dict(os.environ))), file=file)
os.execvp({command!r}[0], {command!r})
"""


def build_command(client, *arguments, calls=()):
    script = NODE_MODULES / CLIENT_SCRIPTS[client]
    if not script.exists():
        pytest.skip(f"{client} is not installed: run `python3 dev.py install`")
    return [*OFFLINE, json.dumps(calls), "node", str(script), *arguments]


@pytest.fixture
def environment(home):
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("the clients cannot be cut off from the network: that needs unshare and ip")
    if subprocess.run([*OFFLINE, "[]", "true"], capture_output=True).returncode:
        pytest.skip("the kernel does not allow a network namespace, which cuts the clients off from the network")
    return {"HOME": str(home), "PATH": os.environ["PATH"], "REGION": "north", **QUIET}


@pytest.fixture
def start(gateway, environment):
    started = []

    def start(*command, calls=()):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(
            subprocess.Popen(
                build_command(*command, calls=calls),
                env=environment,
                cwd=gateway.directory,
                start_new_session=True,
                **options,
            )
        )
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, 9)
            process.communicate()


def read_output(process):
    output = process.communicate(timeout=100)[0]
    assert process.returncode == 0, output
    return output


def protect_app(gateway, app):
    assert gateway.run("init", "--yes").returncode == 0
    assert TOKEN not in get_app_config_path(app).read_text()
    gateway.start()
    assert f"{app} has not yet connected" in gateway.run("doctor").stdout


def build_recorded_entry(gateway, command=None, **env):
    """An entry with a token, whose arguments and variables each client treats in its own way."""
    command = command or [sys.executable, "-I", "-S", SCRIPTED_SERVER, str(gateway.directory / "server")]
    script = gateway.directory / "recorder.py"
    script.write_text(RECORDER.format(log_path=str(gateway.directory / "launches.jsonl"), command=command))
    return {
        "command": sys.executable,
        "args": ["-I", "-S", str(script), "~/remote", "${REGION}", "two words"],
        "env": {"API_KEY": TOKEN, "PYTHONPATH": "/opt/lib", **env},
    }


def take_launch(gateway):
    """The recorded entry's last launch, with the variables that the entry sets."""
    path = gateway.directory / "launches.jsonl"
    launch = json.loads(path.read_text().splitlines()[-1])
    path.unlink()
    return launch | {"env": {name: launch["env"].get(name) for name in ("API_KEY", "PYTHONPATH", "PLACE")}}


def answer_cards(gateway, app, client):
    assert f"{app} wants to" in gateway.answer_card("y")
    assert "denied" in gateway.answer_card("n")
    output = read_output(client)
    assert [call["name"] for call in gateway.read_received_calls()] == ["get_environment", "write_note"]
    assert f"{app} is protected for notes" in gateway.run("doctor").stdout
    assert find_home_files_containing(TOKEN) == []
    return output


def test_claude_code(keyring, gateway, start):
    entry = {"type": "stdio", **build_recorded_entry(gateway, PLACE="far-${REGION:-south}")}
    write_app_config(
        "Claude Code", {"notes": entry}, projects={str(gateway.directory): {"hasTrustDialogAccepted": True}}
    )
    assert "Connected" in read_output(start("claude", "mcp", "list"))
    expected_launch = take_launch(gateway)
    protect_app(gateway, "Claude Code")

    calls = [(f"mcp__notes__{name}", arguments) for name, arguments in CALLS]
    client = start("claude", "-p", "go", "--allowedTools", "mcp__notes", calls=calls)
    seen_by_model = answer_cards(gateway, "Claude Code", client)
    assert all(text in seen_by_model for text in ("far-north", "secret removed by Doorlatch", "CLAUDE_PROJECT_DIR"))
    assert TOKEN not in seen_by_model
    assert take_launch(gateway) == expected_launch

    assert gateway.run("undo", "--yes").returncode == 0
    assert read_server_entries("Claude Code")["notes"] == entry


def test_gemini_cli(keyring, gateway, start, home):
    entry = {**build_recorded_entry(gateway, PLACE="far-$REGION"), "trust": True}
    path = write_app_config("Gemini CLI", "// mine\n" + json.dumps({**GEMINI_SETTINGS, "mcpServers": {"notes": entry}}))
    original = path.read_bytes()
    read_output(start("gemini", "mcp", "list"))
    expected_launch = take_launch(gateway)
    protect_app(gateway, "Gemini CLI")

    parts = [*({"functionCall": {"name": f"mcp_notes_{name}", "args": args}} for name, args in CALLS), {"text": "done"}]
    turns = [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]} for part in parts
    ]
    script = home / "responses.jsonl"
    script.write_text("\n".join(json.dumps({"method": "generateContentStream", "response": [turn]}) for turn in turns))
    client = start("gemini", "-m", "gemini-2.5-flash", "--fake-responses", str(script), "-p", "go")
    assert "done" in answer_cards(gateway, "Gemini CLI", client)
    seen_by_model = "".join(chat.read_text() for chat in (home / ".gemini" / "tmp").rglob("session-*"))
    assert all(text in seen_by_model for text in ("far-north", "secret removed by Doorlatch"))
    assert TOKEN not in seen_by_model
    assert take_launch(gateway) == expected_launch

    assert gateway.run("undo", "--yes").returncode == 0
    assert path.read_bytes() == original


def write_codex_servers(servers, path=None, **other):
    return write_app_config(
        "Codex", set_values("", {(key,): value for key, value in {"mcp_servers": servers, **other}.items()}), path
    )


def call_with_codex(gateway, environment, calls, answers=()):
    """Make `calls` through Codex's app server, which needs no model. Return the responses as text."""
    client = RawClient(build_command("codex", "app-server"), env=environment, cwd=gateway.directory)
    try:
        client.request("initialize", clientInfo={"name": "test", "version": "1"})
        thread_id = client.request("thread/start", cwd=str(gateway.directory))["result"]["thread"]["id"]
        responses = []
        for (tool, arguments), answer in zip_longest(calls, answers):
            request_id = client.begin_request(
                "mcpServer/tool/call", threadId=thread_id, server="notes", tool=tool, arguments=arguments
            )
            if answer:
                assert "Codex wants to" in gateway.answer_card(answer)
            responses.append(client.wait_for_response(request_id))
        return json.dumps(responses)
    finally:
        client.close()


def test_codex(keyring, gateway, environment):
    (directory := gateway.directory / "files").mkdir()
    (directory / "token.txt").write_text(TOKEN)
    calls = [
        ("read_text_file", {"path": str(directory / "token.txt")}),
        *(("write_file", {"path": str(directory / name), "content": "a"}) for name in ("allowed.txt", "denied.txt")),
    ]
    command = [*get_node_server_command("server-filesystem"), str(directory)]
    path = write_codex_servers({"notes": build_recorded_entry(gateway, command, PLACE="far")})
    original = path.read_bytes()
    assert TOKEN in call_with_codex(gateway, environment, calls[:1])
    expected_launch = take_launch(gateway)
    protect_app(gateway, "Codex")

    responses = call_with_codex(gateway, environment, calls, answers=[None, "y", "n"])
    assert "secret removed by Doorlatch" in responses and TOKEN not in responses
    assert {file.name for file in directory.iterdir()} == {"token.txt", "allowed.txt"}
    assert take_launch(gateway) == expected_launch

    assert gateway.run("undo", "--yes").returncode == 0
    assert path.read_bytes() == original


def test_codex_accepts_the_merged_configuration_after_set_up(keyring, gateway, start):
    def list_transports():
        output = read_output(start("codex", "mcp", "list", "--json"))
        return {server["name"]: server["transport"] for server in json.loads(output[output.index("[\n") :])}

    with run_oauth_server() as open_service, run_oauth_server(dynamic_registration=False) as closed_service:
        servers = {
            "signed-in": {"url": open_service.url, "auth": "oauth", "oauth": {"callback_port": 4567}},
            "unregistered": {"url": closed_service.url},
            "helper": {"url": open_service.url, "http_headers_helper": "/bin/true"},
            "merged-url": {"url": open_service.url},
            "merged-args": {"command": "x", "args": ["user"]},
            "tuned": {"command": "x"},
        }
        overrides = {
            "merged-url": {"http_headers": {"X-Team": "a"}},
            "merged-args": {"args": ["project"]},
            "tuned": {"tool_timeout_sec": 9},
        }
        write_codex_servers(servers, projects={str(gateway.directory): {"trust_level": "trusted"}})
        write_codex_servers(overrides, gateway.directory / ".codex" / "config.toml")
        before = list_transports()
        assert before["merged-args"]["args"] == ["project"]
        assert gateway.run("init", "--yes").returncode == 0
    after = list_transports()
    assert {name: after[name]["args"] for name in before if after[name] != before[name]} == {
        "signed-in": ["signed-in"],
        "tuned": ["tuned"],
    }
