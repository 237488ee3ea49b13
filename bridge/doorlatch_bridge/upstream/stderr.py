"""Copy one server process's stderr, redacted, to its log and to the app. The server is never blocked."""

import asyncio
import codecs
from collections.abc import Callable

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.upstream.stream_redactor import StreamRedactor

# One batch for each interval bounds the CPU time that a flood takes from other connections.
BATCH_BYTES, BATCH_INTERVAL_SECONDS = 1 << 16, 0.02
MAX_BACKLOG_BYTES = 1 << 20
IDLE_TIMEOUT_SECONDS = 0.2
OVERFLOW_NOTICE = "\n[Doorlatch dropped part of this server's stderr, which was written too fast.]\n"


class StderrForwarder:
    """Redacts one process's stderr in rate-limited batches and forwards it."""

    def __init__(self, context: BridgeContext, server: str, forward: Callable[[str], None]) -> None:
        self._context = context
        self._server = server
        self._forward = forward
        # The process keeps the secrets that it was started with, even after they are replaced or deleted.
        self._initial_redactor = context.get_redactor(server)
        self._redactor = StreamRedactor()
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._backlog = bytearray()
        self._has_overflowed = False
        self._is_suppressed = False
        self._timer: asyncio.TimerHandle | None = None
        self._is_throttled = False

    def feed(self, data: bytes) -> None:
        self._backlog += data
        if (excess_count := len(self._backlog) - MAX_BACKLOG_BYTES) > 0:  # the end is kept: it says why a server died
            self._redactor.skip(self._take_text(excess_count))
            self._has_overflowed = True
        if not self._is_throttled:
            self._process_batch()

    def flush(self) -> None:
        """Forward the whole backlog now."""
        self._process(len(self._backlog))
        self._on_idle()

    def close(self) -> None:
        self.flush()
        if self._timer:
            self._timer.cancel()
        self._emit(self._redactor.finish())

    def _process_batch(self) -> None:
        if self._timer:
            self._timer.cancel()
        call_later = asyncio.get_running_loop().call_later
        self._is_throttled = bool(self._backlog)
        if self._is_throttled:
            self._timer = call_later(BATCH_INTERVAL_SECONDS, self._process_batch)
            self._process(BATCH_BYTES)
        elif self._redactor.is_withholding:
            self._timer = call_later(IDLE_TIMEOUT_SECONDS, self._on_idle)

    def _process(self, byte_count: int) -> None:
        text = self._take_text(byte_count)
        if reason := self._context.config.redaction_error:
            self._redactor.skip(text)
            if text and not self._is_suppressed:
                self._is_suppressed = True
                self._emit(f"[Doorlatch withholds this server's stderr, since it cannot remove secrets. {reason}]\n")
            return
        self._is_suppressed = False
        if self._has_overflowed:
            self._has_overflowed = False
            self._emit(OVERFLOW_NOTICE)
        redactors = dict.fromkeys((self._initial_redactor, self._context.get_redactor(self._server)))
        self._redactor.set_redactors(list(redactors))
        self._emit(self._redactor.feed(text))

    def _on_idle(self) -> None:
        self._emit(self._redactor.flush_idle())

    def _take_text(self, byte_count: int) -> str:
        text = self._decode(self._backlog[:byte_count])
        del self._backlog[:byte_count]
        return text

    def _emit(self, text: str) -> None:
        if text:
            self._context.server_logs[self._server].add(text.encode())
            self._forward(text)
