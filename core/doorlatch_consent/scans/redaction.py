"""Redacts the values of cookies and storage items, which sites repeat in links and names, before a scan is stored."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote

REDACTED = "…"  # never part of a real URL, in which it would be percent-encoded
MIN_DISTINCTIVE_LENGTH = 8  # a shorter value occurs by chance inside words and numbers
PREFIX_LENGTH = 32
MAX_WHOLE_LENGTH = 64  # a longer value may be truncated in a name or text, so it is matched by its prefix
MAX_VALUES = 20_000
_PARAMETER = re.compile(r"([?&;])[^?&;=#]*=([^?&;#]*)")
_IDENTIFIER = re.compile(
    rf"(?<![^\W_])(?=[^\W_]*\d)[^\W_]{{{MIN_DISTINCTIVE_LENGTH},}}|[\da-fA-F]{{4}}(?:-[\da-fA-F]{{4,12}})+"
)


class ValueRedactor:
    """Holds the values that a scan observed, in memory only, and redacts them from text."""

    def __init__(self) -> None:
        self._variants: set[str] = set()
        self._prefixes: set[str] = set()
        self._has_overflowed = False  # if set, everything that could be a value is redacted

    def add_values(self, values: Iterable[str]) -> None:
        for value in values:
            decoded = unquote(value).strip('"')
            # A value that is a URL was copied from the page's URL, so it is not a secret.
            is_url = decoded.startswith(("/", "http://", "https://"))
            if is_url or not any(map(str.isalnum, decoded)):
                continue
            variants = {value.strip('"'), decoded, quote(decoded), quote(decoded, safe=""), quote_plus(decoded)}
            known = self._variants
            if len(decoded) > MAX_WHOLE_LENGTH:
                known, variants = self._prefixes, {variant[:PREFIX_LENGTH] for variant in variants}
            if len(self._variants) + len(self._prefixes) < MAX_VALUES:
                known |= variants
            elif not variants <= known:
                self._has_overflowed = True

    def strip_session_ids(self, link: str) -> str:
        """Remove session ids from `link`, through which the other states would share the first state's session."""

        def replace_parameter(parameter: re.Match[str]) -> str:
            value = unquote(parameter[2])
            is_session = len(parameter[2]) >= MIN_DISTINCTIVE_LENGTH and (
                value in self._variants or value[:PREFIX_LENGTH] in self._prefixes
            )
            return parameter[1].strip("&;") if is_session else parameter[0]

        return _PARAMETER.sub(replace_parameter, link).replace("?&", "?").removesuffix("?")

    def redact_url(self, url: str) -> str:
        *origin, rest = url.split("/", 3)
        rest = self._redact_long_values(rest)
        for value in self._find_values(rest):
            whole_word = rf"(?:(?<![^\W_])|(?<=%[0-9A-F]{{2}})){re.escape(value)}(?![^\W_])"
            rest = (
                rest.replace(value, REDACTED)
                if len(value) >= MIN_DISTINCTIVE_LENGTH
                else re.sub(whole_word, REDACTED, rest)
            )
        if self._has_overflowed:
            rest = _IDENTIFIER.sub(REDACTED, re.sub(r"=[^&;#]+", f"={REDACTED}", rest))
        return "/".join([*origin, rest])

    def redact_text(self, text: str) -> str:
        """Only what looks like an id: a value that is an ordinary word must not rename a tracker."""
        text = self._redact_long_values(text)
        for value in self._find_values(text):
            if len(value) >= MIN_DISTINCTIVE_LENGTH and any(map(str.isdigit, value)):
                text = text.replace(value, REDACTED)
        return _IDENTIFIER.sub(REDACTED, text) if self._has_overflowed else text

    def redact_name(self, name: str) -> str:
        """`cart_` and an id becomes `cart_*`, which is also how the owner would declare it."""
        redacted = self.redact_text(name)
        return name if redacted == name else f"{redacted.partition(REDACTED)[0]}*"

    def _redact_long_values(self, text: str) -> str:
        """The end of such a value is unknown, so the rest of `text` is hidden with it."""
        offsets = [offset for prefix in self._prefixes if (offset := text.find(prefix)) >= 0]
        return text[: min(offsets)] + REDACTED if offsets else text

    def _find_values(self, text: str) -> list[str]:
        return sorted((value for value in self._variants if value in text), key=lambda value: (-len(value), value))
