"""A stdio MCP client that times each response, and exits on one that is wrong."""

import itertools
import json
import subprocess
import sys
import threading
import time

INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "overhead", "version": "1"},
}


class TimingClient:
    """Starts `command`, completes the handshake and lists the tools. `start_seconds` is how long that took."""

    def __init__(self, command):
        start_time = time.perf_counter()
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=1 << 20
        )
        self._request_ids = itertools.count(1)
        self._time_request("initialize", INITIALIZE_PARAMS)
        self._send_bytes(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        _seconds, listing = self._time_request("tools/list", {})
        self.start_seconds = time.perf_counter() - start_time
        # A gateway may prefix a tool's name with its server's.
        self._exposed_names = {tool["name"].split("__")[-1]: tool["name"] for tool in listing["tools"]}

    def time_call(self, tool, arguments, expected_length):
        seconds, result = self._time_request("tools/call", {"name": self._exposed_names[tool], "arguments": arguments})
        if len(result["content"][0]["text"]) != expected_length:
            sys.exit(f"{self.process.args}: the result of {tool} does not have {expected_length} characters")
        return seconds

    def time_burst(self, call_count):
        """Return the seconds per call when `call_count` calls are sent without waiting for responses."""
        params = {"name": self._exposed_names["get_echo"], "arguments": {"text": "burst"}}
        frames = b"".join(self._encode_request("tools/call", params) for _ in range(call_count))
        start_time = time.perf_counter()
        writer = threading.Thread(target=self._send_bytes, args=(frames,))
        writer.start()
        arrival_times = [self._receive_result()[0] for _ in range(call_count)]
        writer.join()
        return (arrival_times[-1] - start_time) / call_count

    def close(self):
        self.process.stdin.close()
        try:
            self.process.wait(1)
        except subprocess.TimeoutExpired:
            self.process.terminate()
            self.process.wait()

    def _encode_request(self, method, params):
        request = {"jsonrpc": "2.0", "id": next(self._request_ids), "method": method, "params": params}
        return json.dumps(request).encode() + b"\n"

    def _send_bytes(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def _receive_result(self):
        """Return the arrival time of the next response, taken before it is parsed, and its result."""
        while line := self.process.stdout.readline():
            arrival_time = time.perf_counter()
            message = json.loads(line)
            if "method" not in message:
                if "error" in message or message["result"].get("isError"):
                    sys.exit(f"{self.process.args}: a request was refused: {line[:300]!r}")
                return arrival_time, message["result"]
        sys.exit(f"{self.process.args}: its output was closed")

    def _time_request(self, method, params):
        frame = self._encode_request(method, params)
        start_time = time.perf_counter()
        self._send_bytes(frame)
        arrival_time, result = self._receive_result()
        return arrival_time - start_time, result
