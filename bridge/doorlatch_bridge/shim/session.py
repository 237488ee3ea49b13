"""The shim's state that survives a bridge restart, and its protocol with the bridge."""

import json
import os
import sys
from collections.abc import Iterable, Iterator

from doorlatch_bridge.protocol.request_ids import DOORLATCH_ERROR
from doorlatch_bridge.system.addresses import Connection
from doorlatch_bridge.system.environment import get_process_environment

TYPE_CHECKING = False  # as in addresses.py
if TYPE_CHECKING:
    from doorlatch_bridge.shim.stderr_writer import StderrWriter

SHIM_PROTOCOL_VERSION = 1
NOTICE_PREFIX = b"#"  # starts a line from the bridge that is for the shim, not for the app
STDIN, STDOUT = 0, 1
INTERRUPTED_MESSAGE = (
    "Doorlatch stopped while this request was open, so its outcome is unknown: it may or may not have run. "
    "Check before you repeat a change. New requests will work."
)


class ShimSession:
    """Builds the hello line and handles the bridge's notices, keeping the client's handshake across reconnections."""

    def __init__(self, server: str | None) -> None:
        self._server = server
        self._handshake: object = None
        self._stderr: StderrWriter | None = None
        self.exit_code: int | None = None

    def build_hello(self) -> bytes:
        try:
            cwd = os.getcwd()
        except FileNotFoundError:
            cwd = os.path.expanduser("~")
        fields = {"server": self._server, "cwd": cwd, "env": get_process_environment(), "handshake": self._handshake}
        self._handshake = self._handshake or {}  # from now on the bridge can tell that this is a reconnection
        return json.dumps({"protocol": SHIM_PROTOCOL_VERSION, **fields}).encode() + b"\n"

    def read_frames(self, connection: Connection) -> Iterator[bytes]:
        """Yield complete lines for the app, until the bridge sends an exit notice or disconnects."""
        parts: list[bytes] = []
        while self.exit_code is None:
            try:
                data = connection.recv(1 << 18)
            except OSError:
                return
            if not data:
                return
            *line_tails, rest = data.split(b"\n")
            for line_tail in line_tails:
                line, parts = b"".join((*parts, line_tail, b"\n")), []
                if line.startswith(NOTICE_PREFIX):
                    self._on_notice(json.loads(line[1:]))
                else:
                    yield line
            parts.append(rest)

    def drain_stderr(self) -> None:
        if self._stderr:
            self._stderr.drain()

    def _write_stderr(self, text: str) -> None:
        from doorlatch_bridge.shim.stderr_writer import StderrWriter

        self._stderr = self._stderr or StderrWriter()
        self._stderr.write(text.encode())

    def _on_notice(self, notice: dict[str, object]) -> None:
        self._handshake = notice.get("handshake", self._handshake)
        if isinstance(text := notice.get("stderr"), str):
            self._write_stderr(text)
        if "message" in notice:
            print(notice["message"], file=sys.stderr)
        if isinstance(code := notice.get("exit"), int):
            self.exit_code = code


def write_to_app(data: bytes) -> None:
    with open(STDOUT, "wb", closefd=False) as output:
        output.write(data)


def fail_requests(encoded_ids: Iterable[bytes]) -> None:
    error = json.dumps({"code": DOORLATCH_ERROR, "message": INTERRUPTED_MESSAGE}).encode()
    write_to_app(
        b"".join(b'{"jsonrpc":"2.0","id":%s,"error":%s}\n' % (encoded_id, error) for encoded_id in encoded_ids)
    )
