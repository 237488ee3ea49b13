"""The search terms and categories of a call. The index and the direct scan both use them, so their results agree."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from doorlatch_core.cards.describe import SQL_ARGUMENTS, summarize_call
from doorlatch_core.history.reader import CallOutcome, CallRecord
from doorlatch_core.tool import as_object

EntryCategory = Literal["call", "allowed", "denied", "blocked", "missed", "failed", "flagged", "preview", "note"]
FORWARDED_OUTCOMES = ("running", "ran", "failed", "unknown")
NONFINAL_OUTCOMES = ("waiting", "running", "unknown")
OUTCOME_CATEGORIES: dict[CallOutcome, EntryCategory] = {
    "denied": "denied",
    "blocked": "blocked",
    "timed-out": "missed",
    "failed": "failed",
}
MAX_TERM_LENGTH = 40
# Chinese, Japanese and Thai put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_SENTENCE_ARGUMENTS = (*SQL_ARGUMENTS, "source", "destination")  # a move may be described as a rename
_CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z])(?=[A-Z])")


def extract_terms(text: str) -> set[str]:
    """Return the words of `text`, case-folded and without accents."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return {word[:MAX_TERM_LENGTH] for word in _WORD.findall(text.casefold())}


def has_all_prefixes(terms: set[str], prefixes: set[str]) -> bool:
    """Whether each of `prefixes` starts one of `terms`."""
    return all(prefix in terms or any(word.startswith(prefix) for word in terms) for prefix in prefixes)


def format_call_summary(call: CallRecord) -> str:
    return summarize_call(call.app, call.server, call.tool, as_object(call.arguments))


def extract_call_terms(call: CallRecord) -> set[str]:
    arguments = as_object(call.arguments)
    if any(name in _SENTENCE_ARGUMENTS or isinstance(value, dict | list) for name, value in arguments.items()):
        summary_terms = _extract_summary_terms(call.app, call.server, call.tool, tuple(arguments.items()))
    else:
        blanked = tuple((name, _blank_value(value)) for name, value in arguments.items())
        summary_terms = _extract_summary_terms_cached(call.app, call.server, call.tool, blanked)
    return summary_terms | extract_terms(" ".join(_iter_values(call.arguments)))


def get_categories(call: CallRecord) -> set[EntryCategory]:
    if call.via == "preview":
        return {"preview"}
    categories: set[EntryCategory] = {"call", OUTCOME_CATEGORIES.get(call.outcome, "call")}
    if call.reason and call.outcome in FORWARDED_OUTCOMES:  # only a call that needed approval has a reason
        categories.add("allowed")
    if call.flagged:
        categories.add("flagged")
    return categories


def get_possible_categories(call: CallRecord) -> set[EntryCategory]:
    """Return the categories that `call` has now or may have once it finishes."""
    if call.outcome == "waiting":
        return get_categories(call) | {"allowed", *OUTCOME_CATEGORIES.values()}
    return get_categories(call) | ({"failed"} if call.outcome in NONFINAL_OUTCOMES else set())


def _extract_summary_terms(app: str, server: str, tool: str, arguments: tuple[tuple[str, object], ...]) -> set[str]:
    return extract_terms(
        " ".join(
            (summarize_call(app, server, tool, dict(arguments)), app, server, tool, _CAMEL_CASE_BOUNDARY.sub(" ", tool))
        )
    )


# Building the summary dominates indexing time, and most calls differ only in their quoted text.
_extract_summary_terms_cached = lru_cache(maxsize=1024)(_extract_summary_terms)


def _blank_value(value: object) -> object:
    """Replace free text with a constant. An identifier stays, since it may select the phrase, as in mode: append."""
    return "-/-" if isinstance(value, str) and value and not value.isidentifier() else value


def _iter_values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_values(item)
    elif value is not None:
        yield str(value)
