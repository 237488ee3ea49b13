"""Redacts stored secrets from anything that is displayed, recorded or returned to an agent."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from doorlatch_core.secrets.marker import REDACTION_MARKER, list_base64_forms
from doorlatch_core.tool import Json

MIN_LENGTH = 4  # anything shorter turns up everywhere by chance
MIN_ANCHOR_LENGTH, MAX_ANCHOR_LENGTH = 3, 24
_COMMON_WORD = re.compile(r"[^\W\d_]{1,12}|\d{1,9}|.{1,5}")
_UNESCAPED_RUN = re.compile(r"[A-Za-z0-9_.-]+")
# No ordinary encoder escapes these characters, so a frame that does is decoded and searched in full.
_NEEDLESS_ESCAPES = [rb"\u00" + code.encode() for code in "2d 2D 2e 2E 30 31 32 33 34 35 36 37 38 39 4 5 6 7".split()]
# Here a word means something to the protocol, or describes a tool, and is no echo of a password.
_PROTOCOL_KEYS = frozenset(("type", "mimeType", "role", "resultType", "level", "tools", "instructions"))


class SecretRedactor:
    """Replaces stored secrets, and their common encodings, with the redaction marker.

    A password that is a common word, such as "root", is redacted only if it is in `server_secret_names`, and only as a
    whole word. A value named in `unconfirmed` may be no secret, and is also redacted only if it is in
    `server_secret_names`.
    """

    def __init__(
        self, secrets: Mapping[str, str], server_secret_names: Collection[str] = (), unconfirmed: Collection[str] = ()
    ) -> None:
        names = [name for name in secrets if name in server_secret_names or name not in unconfirmed]
        texts = [(name, text) for name in names for text in _list_secret_parts(secrets[name])]
        words = {text for name, text in texts if name in server_secret_names and _COMMON_WORD.fullmatch(text)}
        forms = {form for _, text in texts for form in _iterate_encodings(text) if not _COMMON_WORD.fullmatch(form)}
        self._forms = sorted(forms, key=len, reverse=True)
        self._words = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, words))})(?![\w-])") if words else None
        self.patterns = [*self._forms, *words]  # every string that `redact_text` may replace
        self._find_anchors = _build_anchor_finder(forms | words)

    def may_contain_secret(self, frame: bytes) -> bool:
        """A fast check of raw JSON, with no false negatives."""
        return bool(self._find_anchors(frame))

    def redact_text(self, text: str, include_words: bool = True) -> str:
        for form in self._forms:
            text = text.replace(form, REDACTION_MARKER)
        return self._words.sub(REDACTION_MARKER, text) if self._words and include_words else text

    def redact_value(self, value: Any, include_words: bool = True) -> Any:
        if not (self._forms or self._words):
            return value
        if isinstance(value, str):
            return self.redact_text(value, include_words)
        if isinstance(value, dict):
            return {
                self.redact_text(key, include_words=False): self.redact_value(
                    item, include_words and key not in _PROTOCOL_KEYS
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.redact_value(item, include_words) for item in value]
        return REDACTION_MARKER if isinstance(value, int) and str(value) in self._forms else value

    def redact_message(self, body: Json) -> Json:
        """Redact a JSON-RPC message, except for its id and method, which routing needs."""
        kept = {key: body[key] for key in ("jsonrpc", "id", "method") if key in body}
        redacted: Json = self.redact_value({key: item for key, item in body.items() if key not in kept})
        return kept | redacted


def _build_anchor_finder(forms: set[str]) -> Callable[[bytes], object]:
    # However JSON spells a secret, its longest run of plain characters stays as it is.
    anchors = {max(_UNESCAPED_RUN.findall(form), key=len, default="")[:MAX_ANCHOR_LENGTH].encode() for form in forms}
    if not anchors or min(map(len, anchors)) < MIN_ANCHOR_LENGTH:
        return lambda _: forms
    from ahocorasick_rs import BytesAhoCorasick, MatchKind

    # Only a leftmost search uses the processor's vector instructions, and is fifty times quicker for it.
    # With up to three rare bytes it would hop from backslash to backslash instead, so add four that JSON never has.
    decoys = [bytes([control]) * 5 for control in range(1, 5)]
    return BytesAhoCorasick([*anchors, *_NEEDLESS_ESCAPES, *decoys], MatchKind.LeftmostFirst).find_matches_as_indexes


def _list_secret_parts(secret: str) -> list[str]:
    from doorlatch_core.secrets.credentials import split_credentials

    return [text for text in (secret, *split_credentials(secret)) if len(text) >= MIN_LENGTH]


def _iterate_encodings(text: str) -> Iterator[str]:
    """The encodings in which servers tend to echo a secret."""
    raw = text.encode(errors="replace")
    yield from (text, json.dumps(text)[1:-1], quote(raw, safe=""), quote_plus(raw))
    if not _COMMON_WORD.fullmatch(text):
        yield from list_base64_forms(raw)
