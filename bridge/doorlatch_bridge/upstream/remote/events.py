"""Server-sent events, read as bytes. httpx's reader works on text, which is slow on a large answer."""

from codecs import BOM_UTF8
from io import BytesIO
from typing import NamedTuple

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import FrameSplitter, OversizedFrame

MAX_RETRY_DIGITS = 12


class EventTooLargeError(Exception):
    """An event exceeded `MAX_FRAME_BYTES`."""


class SseEvent(NamedTuple):
    """One server-sent event."""

    kind: bytes
    frame: bytes  # its data on one line, since JSON has line breaks only as white space
    id: bytes
    retry_ms: int | None

    @property
    def is_message(self) -> bool:
        return self.kind in (b"", b"message") and not self.frame.isspace()


class SseParser:
    """An incremental parser of a server-sent event stream."""

    def __init__(self) -> None:
        self._lines = FrameSplitter()
        self._is_first_line = True
        self._is_after_cr = False
        self._byte_count = 0  # since the last event, to the nearest chunk
        self._data = BytesIO()
        self._fields: dict[bytes, bytes] = {}

    def feed(self, chunk: bytes) -> list[SseEvent]:
        """Raises EventTooLargeError."""
        self._byte_count += len(chunk)
        events = []
        for line in self._lines.feed(self._normalize_newlines(chunk)):
            if isinstance(line, OversizedFrame):
                raise EventTooLargeError
            if self._is_first_line:
                line, self._is_first_line = line.removeprefix(BOM_UTF8), False
            if line == b"\n":
                events.append(self._finish_event())
            elif line.startswith(b"data:"):
                self._add_data(line)
            elif line.startswith((b"event:", b"id:", b"retry:")):
                name, _, value = line[:-1].partition(b":")
                self._fields[name] = value.removeprefix(b" ")
        if self._byte_count > frames.MAX_FRAME_BYTES:
            raise EventTooLargeError
        return events

    def _normalize_newlines(self, chunk: bytes) -> bytes:
        """A line may end in CR, LF or both, and a chunk may end between the two."""
        rest = chunk.removeprefix(b"\n") if self._is_after_cr else chunk
        self._is_after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest

    def _add_data(self, line: bytes) -> None:
        if self._data.tell():
            self._data.write(b" ")
        prefix = b"data: " if line.startswith(b"data: ") else b"data:"
        self._data.write(memoryview(line)[len(prefix) : -1])

    def _finish_event(self) -> SseEvent:
        self._data.write(b"\n")
        frame, fields = self._data.getvalue(), self._fields
        self._data, self._fields, self._byte_count = BytesIO(), {}, 0
        if len(frame) > frames.MAX_FRAME_BYTES:
            raise EventTooLargeError
        retry = fields.get(b"retry", b"")
        retry_ms = int(retry[:MAX_RETRY_DIGITS]) if retry.isdigit() else None
        return SseEvent(fields.get(b"event", b""), frame, fields.get(b"id", b""), retry_ms)
