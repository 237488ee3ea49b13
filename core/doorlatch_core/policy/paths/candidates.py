"""Extracts the strings in a call's arguments that may be paths: whole values, and the words of longer ones."""

import re
from collections.abc import Iterable
from functools import lru_cache

from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.policy.paths.resolver import TooManyPathsError, collect_strings
from doorlatch_core.tool import Json

# Candidates by argument key, or under None if they are words of a longer value.
PathCandidates = dict[str | None, list[str]]
# Prose that mentions a path does not access it, so values under these keys are not split into words.
PROSE_WORDS = frozenset("content contents text body message description title comment thought summary".split())
_DELIMITERS = ";|&<>()[]=,`\"'"
_WEB_SCHEMES = ("http://", "https://")
# Programs differ on whether the third slash of a URL is the root.
_WRAPPINGS = (re.compile(r"://(?:file|localhost)?|[:@?#]|^-\w"), re.compile(r":///|[:?#]"))
_SHELL_WORD = re.compile(r"""[^\s;|&<>()`"']{1,1024}""")
MAX_BRACE_EXPANSIONS, MAX_BRACED_CHARACTERS = 10_000, 100_000
_HAS_WORDS = re.compile(rf"[\s\\{re.escape(_DELIMITERS)}]")
_QUOTED_WORD = re.compile(r"""(?:[^\s;|&<>()=,`"'\\]++|"[^"\n]*+"|'[^'\n]*+'|\\ ?)++""")
# The same, passing over in one step the stretches that have no quote or separator.
_QUOTED_PATH = re.compile(rf"""(?:[^"'/\\]*[\s;|&<>()=,`])?+({_QUOTED_WORD.pattern})?""")


def extract_path_candidates(arguments: Json, is_command: bool) -> PathCandidates:
    candidates: PathCandidates = {}
    inner_words: list[str] = []
    for key, texts in collect_strings(arguments).items():
        if is_prose_key(key) and not is_command:
            for text in texts:
                if ("/" in text or "\\" in text) and "\n" not in text:
                    candidates.setdefault(key, []).append(text)
            continue
        candidates[key] = texts
        searched = texts if is_command else _filter_with_separators(texts)
        if searched:
            joined = "\n".join(searched)
            key_words = _split_path_words(searched, is_command) if _HAS_WORDS.search("".join(searched)) else []
            if "{" in joined and (is_command or len(searched) == 1):
                key_words += _expand_braces(joined)
            inner_words += key_words + _extract_embedded_paths(key_words + searched)
    if inner_words:
        candidates[None] = inner_words
    return candidates


def _filter_with_separators(texts: Iterable[str]) -> list[str]:
    return [text for text in texts if "/" in text or "\\" in text]


def _expand_braces(text: str) -> list[str]:
    """Expand words such as ~/{.config,.cache}/app, as a shell or a file search does."""
    braced = {word for word in _SHELL_WORD.findall(text) if "{" in word and "," in word}
    if not braced:
        return []
    if sum(map(len, braced)) > MAX_BRACED_CHARACTERS:
        raise TooManyPathsError
    import bracex

    try:
        return [
            choice
            for word in braced
            for choice in bracex.expand(word, limit=max(MAX_BRACE_EXPANSIONS // len(braced), 1))
        ]
    except bracex.ExpansionLimitException, RecursionError:
        raise TooManyPathsError from None


def _extract_embedded_paths(texts: list[str]) -> list[str]:
    """The paths within sqlite:///a/b, file:/a/b?mode=ro, /a/b:/mounted, @/a/b and -C/a/b."""
    wrapped = [
        text
        for text in texts
        if (":" in text or "@" in text or text[:1] == "-") and not text.startswith(_WEB_SCHEMES) and "\n" not in text
    ]
    if not wrapped:
        return []
    pieces = [piece for text in wrapped for wrapping in _WRAPPINGS for piece in wrapping.split(text)]
    return [piece for piece in dict.fromkeys(_filter_with_separators(pieces)) if piece.strip("/\\")]


def _split_path_words(texts: list[str], is_command: bool) -> list[str]:
    """The words that may be paths: in a command any, and elsewhere those with a separator."""
    lines = texts if is_command else _filter_with_separators("\n".join(texts).split("\n"))
    whole = spaced = "\n".join(lines)
    for delimiter in _DELIMITERS:
        spaced = spaced.replace(delimiter, " ")
    candidates = spaced.split() if is_command else _filter_with_separators(spaced.split())
    # A shell keeps quoted spaces in a word, and joins ~/"door"latch into one.
    if '"' in whole or "'" in whole or "\\ " in whole:
        quoted = "\n".join((_QUOTED_WORD if is_command else _QUOTED_PATH).findall(whole))
        unquoted = quoted.replace("\\ ", " ").replace('"', "").replace("'", "").split("\n")
        candidates += unquoted if is_command else _filter_with_separators(unquoted)
    if is_command and "\\" in whole:
        candidates += spaced.replace("\\", "").split()
    not_words = {*texts, ""} if is_command else {*texts, "/", "\\"}
    return [word for word in dict.fromkeys(candidates) if word not in not_words]


@lru_cache(maxsize=2048)
def is_prose_key(key: str) -> bool:
    parts = split_words(key)
    return bool(parts) and parts[-1] in PROSE_WORDS
