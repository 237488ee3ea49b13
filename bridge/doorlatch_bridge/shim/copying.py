"""The portable shim transport: copy frames between the app and the bridge."""

import threading
from contextlib import suppress

from doorlatch_bridge.protocol.request_ids import RequestId, encode_id, extract_edges, identify_frame
from doorlatch_bridge.shim.session import STDIN, ShimSession, fail_requests, write_to_app
from doorlatch_bridge.system.addresses import Connection

END_OF_INPUT = b"\0\n"  # a named pipe cannot be closed in one direction only
CHUNK_BYTES = 1 << 20


class CopyingTransport:
    """Copies frames between the standard streams and the bridge's socket, and tracks the pending requests."""

    def __init__(self, session: ShimSession) -> None:
        self._session = session
        self._connection: Connection | None = None
        self._condition = threading.Condition()
        self._pending_ids: set[RequestId] = set()
        self._waiting_chunk: bytes | None = None
        threading.Thread(target=self._copy_from_app, daemon=True).start()

    def serve(self, connection: Connection) -> None:
        with suppress(OSError):
            connection.sendall(b" " + self._session.build_hello())
        with self._condition:
            self._connection = connection
            self._condition.notify_all()
        for frame in self._session.read_frames(connection):
            write_to_app(frame)
            response_id, is_request = identify_frame(frame)
            if response_id is not None and not is_request:
                self._pending_ids.discard(response_id)
        with self._condition:
            self._connection = None
            pending_ids, self._pending_ids = self._pending_ids, set()
        if self._session.exit_code is None:
            fail_requests(map(encode_id, pending_ids))

    def wait_for_input(self, timeout: float | None) -> bool:
        with self._condition:
            has_input = self._condition.wait_for(lambda: self._waiting_chunk is not None, timeout)
            if self._waiting_chunk == END_OF_INPUT:
                self._session.exit_code = 0
        return has_input

    def _copy_from_app(self) -> None:
        with open(STDIN, "rb", closefd=False) as source:
            while chunk := source.readline(CHUNK_BYTES):
                connection, frame = self._wait_for_connection(chunk), chunk
                # All of one frame goes to one bridge, so that the next never gets the second half alone.
                while not chunk.endswith(b"\n"):
                    self._send(connection, chunk)
                    chunk = source.readline(CHUNK_BYTES) or b"\n"
                    frame = extract_edges(frame) + chunk
                self._track_request(connection, frame)
                self._send(connection, chunk)
        self._send(self._wait_for_connection(END_OF_INPUT), END_OF_INPUT)
        self._waiting_chunk = END_OF_INPUT

    def _wait_for_connection(self, chunk: bytes) -> Connection:
        with self._condition:
            self._waiting_chunk = chunk
            self._condition.notify_all()
            while self._connection is None:
                self._condition.wait()
            self._waiting_chunk = None
            return self._connection

    def _track_request(self, connection: Connection, frame: bytes) -> None:
        request_id, is_request = identify_frame(frame)
        if is_request and request_id is not None:
            with self._condition:
                if connection is self._connection:
                    self._pending_ids.add(request_id)
                else:
                    fail_requests([encode_id(request_id)])

    def _send(self, connection: Connection, data: bytes) -> None:
        if connection is self._connection:
            with suppress(OSError):
                connection.sendall(data)
