"""A server's most recent output. It is kept only in memory, because a server may print its secrets."""

from doorlatch_core.secrets.masking import mask_text
from doorlatch_core.secrets.redaction import SecretRedactor

MAX_LOG_BYTES = 1 << 15


class ServerLog:
    """A buffer of the last `MAX_LOG_BYTES` of one server's output."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._is_truncated = False

    def add(self, output: bytes) -> None:
        self._buffer += output[-MAX_LOG_BYTES - 1 :]
        if len(self._buffer) > MAX_LOG_BYTES:
            del self._buffer[:-MAX_LOG_BYTES]
            self._is_truncated = True

    def get_text(self, redactor: SecretRedactor) -> str:
        # The line that was cut may begin with half a secret, which would not be recognised.
        whole_lines = self._buffer.partition(b"\n")[2] if self._is_truncated else self._buffer
        return mask_text(redactor.redact_text(whole_lines.decode(errors="replace")))
