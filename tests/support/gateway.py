"""The real product in real processes: `doorlatch start`, shims, and a client that speaks raw frames."""

import itertools
import json
import os
import queue
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.reader import open_history
from doorlatch_daemon.client import DaemonNotRunningError, call_running_daemon
from doorlatch_daemon.messages import DaemonStatus, GetStatus, Quit
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

ROOT = Path(__file__).resolve().parents[2]
DOORLATCH = [sys.executable, "-P", "-m", "doorlatch_desktop"]
SHIM = [sys.executable, "-P", "-c", "import sys; from doorlatch_bridge.shim.main import main; sys.exit(main())"]
SCRIPTED_SERVER = str(Path(__file__).with_name("scripted_server.py"))
PROMPT = "[y/n]"
MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "claude-code", "version": "1"},
}


def build_patched_command(setup_code):
    """Return an equivalent of `DOORLATCH` that first runs `setup_code`, to inject a clock or a constant."""
    return [sys.executable, "-P", "-c", f"{setup_code}\nimport doorlatch_desktop.__main__"]


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def get_node_server_command(package):
    """The command for one of the official npm servers, which `dev.py test` installs."""
    script = ROOT / ".tools/node/node_modules/@modelcontextprotocol" / package / "dist/index.js"
    if not (script.exists() and shutil.which("node")):  # Wine sees the script, and has no Node
        pytest.skip(f"{package} is not installed: it needs Node, then `python3 dev.py test`")
    return ["node", str(script)]


def build_server_settings(name, command, extra=""):
    return f"[servers.{name}]\ncommand = {json.dumps(command[0])}\nargs = {json.dumps(command[1:])}\n{extra}\n"


def get_result_text(response):
    return "".join(block.get("text", "") for block in response["result"]["content"])


def is_error(response):
    return "error" in response or response["result"].get("isError", False)


class RawClient:
    """An MCP client that sends exactly what it is given."""

    def __init__(self, command, one_socket=False, **options):
        self._socket = None
        if one_socket:
            self._socket, child_socket = socket.socketpair()
            with child_socket:
                self.process = subprocess.Popen(command, stdin=child_socket, stdout=child_socket, **options)
            self.input, self.output = self._socket.makefile("wb"), self._socket.makefile("rb")
        else:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
            self.input, self.output = self.process.stdin, self.process.stdout
        self.lines = queue.Queue()
        self.server_messages = []
        self.meta = None
        self._ids = itertools.count(1)
        self._responses = {}
        threading.Thread(target=self._read_lines, daemon=True).start()

    def _read_lines(self):
        with self.output:
            for line in self.output:
                self.lines.put(line)
        self.lines.put(None)

    def send(self, frame):
        self.input.write((frame if isinstance(frame, bytes) else json.dumps(frame).encode()) + b"\n")
        self.input.flush()

    def notify(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def begin_request(self, method, **params):
        if self.meta:
            params["_meta"] = self.meta | params.get("_meta", {})
        self.send({"jsonrpc": "2.0", "id": (request_id := next(self._ids)), "method": method, "params": params})
        return request_id

    def begin_call(self, tool, arguments=None, **params):
        return self.begin_request("tools/call", name=tool, arguments=arguments or {}, **params)

    def read_next_line(self):
        line = self.lines.get(timeout=TIMEOUT_SECONDS)
        assert line is not None, "the connection closed"
        return line

    def _receive_message(self):
        message = json.loads(self.read_next_line())
        if "method" in message:
            self.server_messages.append(message)
        else:
            self._responses[message["id"]] = message

    def wait_for_response(self, request_id):
        while request_id not in self._responses:
            self._receive_message()
        return self._responses.pop(request_id)

    def has_response(self, request_id):
        return request_id in self._responses

    def wait_for_message(self, method):
        """Return the next request or notification from the server whose method is `method`."""
        while not (matches := [message for message in self.server_messages if message["method"] == method]):
            self._receive_message()
        self.server_messages.remove(matches[0])
        return matches[0]

    def request(self, method, **params):
        return self.wait_for_response(self.begin_request(method, **params))

    def call(self, tool, arguments=None, **params):
        return self.wait_for_response(self.begin_call(tool, arguments, **params))

    def list_tool_names(self):
        return [tool["name"] for tool in self.request("tools/list")["result"]["tools"]]

    def initialize(self, version="2025-11-25", capabilities=None, name="claude-ai"):
        info = {"name": name, "version": "1"}
        self.initialized = self.request(
            "initialize", protocolVersion=version, capabilities=capabilities or {}, clientInfo=info
        )
        self.notify("notifications/initialized")
        return self

    def close(self):
        try:
            self.input.close()
            if self._socket:
                self._socket.shutdown(socket.SHUT_WR)
            return self.process.wait(10)
        except OSError, subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


class Gateway:
    """Runs `doorlatch start`, shims and commands as processes in the scratch home."""

    def __init__(self, directory):
        self.directory = directory
        self.daemon_process = None
        self.output = ""
        self._output_offset = 0
        self._clients = []

    @property
    def default_settings_path(self):
        return Path(os.environ["DOORLATCH_HOME"], "config.toml")

    @property
    def environment(self):
        return dict(os.environ)

    def build_scripted_settings(self, extra="", name="notes"):
        """Return settings for scripted_server.py, which logs each frame in this gateway's directory."""
        return build_server_settings(
            name, [sys.executable, "-I", "-S", SCRIPTED_SERVER, str(self.directory / "server")], extra
        )

    def read_received_frames(self):
        log = self.directory / "server" / "received"
        return log.read_bytes().splitlines() if log.exists() else []

    def read_received_calls(self, tool=None):
        calls = [
            frame["params"]
            for frame in map(json.loads, self.read_received_frames())
            if frame.get("method") == "tools/call"
        ]
        return [call for call in calls if tool in (None, call["name"])]

    def set_server_script(self, **behaviour):
        """Change what scripted_server.py offers."""
        (self.directory / "server").mkdir(exist_ok=True)
        (self.directory / "server" / "script.json").write_text(json.dumps(behaviour))

    def write_default_settings(self, text):
        self.default_settings_path.parent.mkdir(exist_ok=True)
        self.default_settings_path.write_text(text, encoding="utf-8")

    def start(self, settings=None, *arguments):
        """Run `doorlatch start` with `settings` as its --config file, or with the default file if None."""
        if settings is not None:
            (self.directory / "settings.toml").write_text(settings, encoding="utf-8")
            arguments = ("--config", str(self.directory / "settings.toml"), *arguments)
        self.output, self._output_offset = "", 0
        self.daemon_process = subprocess.Popen(
            [*DOORLATCH, "start", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=os.environ | {"PYTHONUTF8": "1"},
        )
        threading.Thread(target=self._read_output, args=(self.daemon_process,), daemon=True).start()
        wait_until(lambda: "Doorlatch is ready" in self.output or self.daemon_process.poll() is not None)
        assert "Doorlatch is ready" in self.output, self.output
        return self

    def _read_output(self, process):
        with process.stdout:
            for line in process.stdout:
                if process is self.daemon_process:
                    self.output += line

    def expect_output(self, text):
        """Wait for `text` in the terminal, and return the unread output up to and including it."""

        def describe_output():
            return f"{text!r} is not in:\n{self.output[self._output_offset :]}"

        wait_until(lambda: self.output.find(text, self._output_offset) >= 0, describe=describe_output)
        start, self._output_offset = self._output_offset, self.output.index(text, self._output_offset) + len(text)
        return self.output[start : self._output_offset]

    def wait_for_card(self):
        return self.expect_output(PROMPT)

    def type_line(self, line):
        self.daemon_process.stdin.write(f"{line}\n")
        self.daemon_process.stdin.flush()

    def submit_choice(self, line):
        """Type `line` until the displayed card accepts it. A card that replaced another rejects approval at first."""

        def try_choice():
            offset = len(self.output)
            self.type_line(line)
            return wait_until(lambda: re.search("(You chose)|answer again", self.output[offset:]))[1]

        wait_until(try_choice)

    def answer_card(self, line):
        """Wait for the next card, answer it, and return its text."""
        card = self.wait_for_card()
        self.submit_choice(line)
        return card

    def build_shim_command(self, server):
        return [*SHIM, *([server] if server else [])]

    def connect(self, server="notes", **options):
        self._clients.append(client := RawClient(self.build_shim_command(server), **{"cwd": self.directory} | options))
        return client

    def build_sdk_parameters(self, server):
        """Return the parameters with which the SDK's Client starts a shim for `server`."""
        from mcp import StdioServerParameters

        command, *args = self.build_shim_command(server)
        return StdioServerParameters(command=command, args=args, env=dict(os.environ), cwd=self.directory)

    def run(self, *arguments, input=""):
        environment = os.environ | {"PYTHONUTF8": "1"}
        options = {
            "capture_output": True,
            "encoding": "utf-8",
            "cwd": self.directory,
            "timeout": 90,
            "env": environment,
        }
        return subprocess.run([*DOORLATCH, *map(str, arguments)], input=input, **options)

    def read_history(self):
        """Wait until no call is running, and return every call."""

        def read_finished_calls():
            with open_history() as history:
                calls = list(history.iter_calls())
            return [calls] if all(call.outcome != "running" for call in calls) else None

        return wait_until(read_finished_calls)[0]

    def wait_for_history(self, count):
        def is_written():
            with open_history() as history:
                return len(history.list_newest_calls(count)) == count

        wait_until(is_written)

    def is_stopped(self):
        try:
            return not self.get_daemon_status()
        except DaemonNotRunningError:
            return True

    def get_daemon_status(self):
        return call_running_daemon(GetStatus(), DaemonStatus)

    def stop(self):
        """Stop the daemon, whichever process started it."""
        try:
            status = self.get_daemon_status()
        except DaemonNotRunningError:
            status = None
        if status:
            if sys.platform == "win32":  # TerminateProcess would leave no time to sign the history
                with suppress(DoorlatchError):
                    call_running_daemon(Quit(), type(None))
            else:
                psutil.Process(status.daemon_pid).terminate()
            wait_until(
                lambda: has_exited(status.daemon_pid) and (not status.bridge_pid or has_exited(status.bridge_pid))
            )
        if self.daemon_process:
            self.daemon_process.kill()
            self.daemon_process.wait()
            self.daemon_process.stdin.close()

    def close(self):
        for client in self._clients:
            client.close()
        self.stop()


@pytest.fixture
def gateway(tmp_path):
    running = Gateway(tmp_path)
    yield running
    running.close()
    assert "Traceback" not in running.output, running.output
