"""Redact stored secrets from text that arrives in arbitrary chunks."""

from collections.abc import Sequence
from itertools import takewhile

from doorlatch_core.secrets.marker import REDACTION_MARKER
from doorlatch_core.secrets.redaction import MIN_LENGTH, SecretRedactor

MIN_HISTORY_LENGTH = 1 << 14


class StreamRedactor:
    """Withholds the end of the input while it may be the start of a secret."""

    def __init__(self) -> None:
        self._redactors: Sequence[SecretRedactor] = ()
        self._patterns: set[str] = set()
        self._context_length = 1
        self._history = ""  # the end of the consumed input, unredacted, for a secret that continues in the next chunk
        self._withheld = ""

    @property
    def is_withholding(self) -> bool:
        return bool(self._withheld)

    def set_redactors(self, redactors: Sequence[SecretRedactor]) -> None:
        if redactors != self._redactors:
            self._redactors = redactors
            self._patterns = {pattern for redactor in redactors for pattern in redactor.patterns}
            # Twice the longest, since the context itself may begin in the middle of a secret.
            self._context_length = 2 * max(map(len, self._patterns), default=1)

    def feed(self, chunk: str) -> str:
        """Return the redacted text that is safe to emit now."""
        self._withheld += chunk
        text = self._get_context() + self._withheld
        end = len(text) - self._get_partial_match_length(text)
        while (match_end := self._find_end_of_match_across(text, end)) is not None:
            end = match_end
        return self._consume(max(len(self._withheld) - (len(text) - end), 0))

    def flush_idle(self) -> str:
        """Release a partial match too short to reveal a secret, so that a prompt with no newline is complete."""
        is_short = self._get_partial_match_length(self._get_context() + self._withheld) < MIN_LENGTH
        return self._consume(len(self._withheld)) if is_short else ""

    def finish(self) -> str:
        """The stream has ended, possibly in the middle of a secret."""
        text = self.flush_idle()
        if self._withheld:
            self.skip("")
            return REDACTION_MARKER
        return text

    def skip(self, chunk: str) -> None:
        """Discard the withheld text and `chunk`. The rest of a secret that began in them is still redacted."""
        self._append_history(self._withheld + chunk)
        self._withheld = ""

    def _consume(self, length: int) -> str:
        context, text, self._withheld = self._get_context(), self._withheld[:length], self._withheld[length:]
        self._append_history(text)
        before, after = self._redact(context), self._redact(context + text)
        if after.startswith(before):
            return after[len(before) :]
        common_prefix = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
        return after[sum(1 for _ in common_prefix) :]

    def _redact(self, text: str) -> str:
        for redactor in self._redactors:
            text = redactor.redact_text(text)
        return text

    def _get_context(self) -> str:
        return self._history[-self._context_length :]

    def _append_history(self, text: str) -> None:
        self._history = (self._history + text)[-max(MIN_HISTORY_LENGTH, self._context_length) :]

    def _get_partial_match_length(self, text: str) -> int:
        """The length of the longest suffix of `text` that is a proper prefix of a pattern."""
        earliest_start = len(text)
        for pattern in self._patterns:
            start = max(len(text) - len(pattern), -1)
            while (start := text.find(pattern[0], start + 1, earliest_start)) >= 0:
                if pattern.startswith(text[start:]):
                    earliest_start = start
        return len(text) - earliest_start

    def _find_end_of_match_across(self, text: str, index: int) -> int | None:
        """The end of a complete match that cutting `text` at `index` would split."""
        for pattern in self._patterns if index < len(text) else ():
            start = text.find(pattern, max(index - len(pattern) + 1, 0), index + len(pattern) - 1)
            if start >= 0:
                return start + len(pattern)
        return None
