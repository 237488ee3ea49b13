"""Splits the names of tools and parameters into words, and loads the word lists in resources/rules."""

import re
import tomllib
from functools import cache, lru_cache

from doorlatch_resources import RESOURCES

# An acronym with a plural s (URLs), an acronym, a word, a number, or a run of any other script.
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W\x00-\x7f]+")


def split_words(name: str) -> list[str]:
    """The lower-case words of snake_case, kebab-case, camelCase, dotted or spaced names."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def normalize_key(key: str) -> str:
    """Return one form for outputFile, output_file and OUTPUT-FILE. Go's JSON decoder also folds a long s to s."""
    return "".join(split_words(key.casefold()))


@cache
def load_word_lists(name: str) -> dict[str, frozenset[str]]:
    """Each value in the file is a text of words separated by white space."""
    lists = tomllib.loads((RESOURCES / "rules" / f"{name}.toml").read_text(encoding="utf-8"))
    return {key: frozenset(text.split()) for key, text in lists.items()}
