"""Splits SQL into statements and tokens the way each engine does.

A general parser is not enough here: where it and the engine disagree about the end of a string or comment,
a whole statement can hide. Words come out in lower case, literals as placeholders, and comments not at all.
"""

import re
import string
from functools import cache
from typing import NamedTuple

from doorlatch_core.settings.model import Dialect

Tokens = tuple[str, ...]

STRING = "'$'"
NUMBER = "1"
VARIABLE = "?"
NAME = '"'  # the prefix of a token that is an identifier even if it is spelled as a keyword
MAX_TOKENS = 50_000
MAX_STATEMENTS = 200
_REFUSALS = {
    "executable": "the SQL has a comment that the database may run",
    "unclear": "the SQL is spelled in a way that databases read differently",
}
_PLACEHOLDERS = {"string": STRING, "number": NUMBER, "variable": VARIABLE}


class NotReadOnlyError(Exception):
    """The SQL is not provably read-only. The message is the reason, as a short clause."""


class LexerMode(NamedTuple):
    """An engine, and the quotes inside which its settings make a backslash an escape."""

    dialect: Dialect
    escaping_quotes: str


DEFAULT_MODES: dict[Dialect, LexerMode] = {
    "postgres": LexerMode("postgres", ""),
    "mysql": LexerMode("mysql", "'\""),
    "sqlite": LexerMode("sqlite", ""),
}
# standard_conforming_strings = off, ANSI_QUOTES and NO_BACKSLASH_ESCAPES.
_OTHER_MODES = (LexerMode("postgres", "'"), LexerMode("mysql", "'"), LexerMode("mysql", ""))
_FOREIGN_TOKENS = {"postgres": {"`"}, "mysql": {"[", "::"}, "sqlite": {":", "@", "#"}}
_ENGINES_DIFFER = re.compile(r"""[\\\[`"$@#:&]|--|/\*""")

# To all three engines, anything outside ASCII is a letter. Only some take such blanks for spaces.
_WIDE = r"[^\x00-\x7f\s\ufeff]"
_FIRST = rf"(?:[A-Za-z_]|{_WIDE})"
_LETTER = rf"(?:[A-Za-z0-9_$]++|{_WIDE})"
_NUMBER = r"(?>0[xX][0-9a-fA-F]+|0[bB][01]+|(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
_OPERATOR = r"(?:[+*<>=~!%^&|?{}]|-(?!-)|/(?!\*))++"  # takes the engine's further operator characters
_ASCII_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# Most of any statement is ASCII words, brackets, commas and comparisons, which every engine reads alike and which
# are taken in bulk.
_PLAIN = r"(?:[A-Za-z_][A-Za-z0-9_]*+(?![$'&]|[^\x00-\x7f])| [=<>*+]++ |[(), \t\n\r]|\.(?![0-9])){1,1000}+"
_COMMENT_EDGE = re.compile(r"/\*|\*/")


def list_lexer_modes(text: str, dialect: Dialect | None) -> list[LexerMode]:
    """Return every mode in which a server might tokenize `text`."""
    lexer_modes = [DEFAULT_MODES[dialect]] if dialect else list(DEFAULT_MODES.values())
    if not _ENGINES_DIFFER.search(text):
        return lexer_modes[:1]
    if "\\" in text:
        lexer_modes += [mode for mode in _OTHER_MODES if dialect in (None, mode.dialect)]
    return lexer_modes


def split_statements(text: str, mode: LexerMode) -> tuple[list[Tokens], bool]:
    """The statements that could run, and whether the text ends outside any quote or comment."""
    current: list[str] = []
    statements = [current]
    is_complete = True
    next_token = _compile_token_pattern(mode).match
    position = count = 0
    while match := next_token(text, position):
        kind, position, count = match.lastgroup, match.end(), count + 1
        if kind == "plain":
            current += _split_plain_tokens(match[kind])
        elif kind == "mark":
            current.append(match[kind])
        elif kind in _PLACEHOLDERS:
            current.append(_PLACEHOLDERS[kind])
        elif kind == "word":
            current.append(match[kind].translate(_ASCII_TO_LOWER))
        elif kind == "quoted":
            current.append(NAME + match[kind][1:-1])
        elif kind == "semicolon" and current:
            statements.append(current := [])
        elif kind == "nesting" and (end := _find_nested_comment_end(text, position)):
            position = end
        elif kind in ("unclosed", "nesting"):
            # The engine rejects this last statement, but SQLite applies a PRAGMA while it is still parsing it.
            if "pragma" not in current:
                current.clear()
            is_complete = False
            break
        elif kind in _REFUSALS:
            raise NotReadOnlyError(_REFUSALS[kind])
        if count > MAX_TOKENS or len(current) > MAX_TOKENS or (current and len(statements) > MAX_STATEMENTS):
            raise NotReadOnlyError("the SQL is too long to check")
    return [tuple(tokens) for tokens in statements if tokens], is_complete


def is_foreign(tokens: Tokens, dialect: Dialect) -> bool:
    """Whether `tokens` has another engine's syntax, which `dialect` would reject before running it."""
    if dialect == "sqlite" and "pragma" in tokens:
        return False
    return tokens[0] == "pragma" or tokens[0][0] == "#" or not _FOREIGN_TOKENS[dialect].isdisjoint(tokens)


def build_outline(tokens: Tokens) -> str:
    """The tokens as one text, in which every quoted name is spelled q."""
    text = " ".join(tokens)
    return " ".join("q" if token[0] == NAME else token for token in tokens) if NAME in text else text


def _split_plain_tokens(text: str) -> list[str]:
    return text.lower().replace("(", " ( ").replace(")", " ) ").replace(",", " , ").replace(".", " . ").split()


def _find_nested_comment_end(text: str, position: int) -> int:
    """Zero if it never ends."""
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, position):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return 0


def _build_quoted_regex(quote: str, escaping_quotes: str = "") -> str:
    inside = rf"[^{quote}\\]++|\\." if quote in escaping_quotes else f"[^{quote}]++"
    return f"{quote}(?:{inside}|{quote}{quote})*+{quote}"


@cache
def _compile_token_pattern(mode: LexerMode) -> re.Pattern[str]:
    """The first alternative that matches wins. Each is possessive, so that time grows with length alone."""
    single, double, backtick = (_build_quoted_regex(quote, mode.escaping_quotes) for quote in "'\"`")
    if mode.dialect == "postgres":
        escaped = "[eE]" + _build_quoted_regex("'", "'")
        unescaped = _build_quoted_regex("'")
        tag = rf"\$(?:{_FIRST}(?:{_FIRST}|[0-9])*+)?\$"
        dialect_patterns = {
            "comment": r"--[^\n\r]*+",
            "nesting": r"/\*",
            # An E string continued on the next line keeps its escapes; U&"..." can spell any name.
            "unclear": rf"""{escaped}(?:\s|--[^\n\r]*+)++'|[uU]&"|\$[0-9]++{_LETTER}""",
            "string": rf"{escaped}|(?:[bBxX]|[uU]&){unescaped}|[nN]?{single}|(?P<tag>{tag}).*?(?P=tag)",
            "quoted": double,
            "unclosed": rf"""[eE]?'|"|{tag}""",
            "variable": r"\$[0-9]++",
            "mark": _OPERATOR.format("@#") + "|::|:=",
        }
    elif mode.dialect == "mysql":
        dialect_patterns = {
            # An optimizer hint is harmless unless it has quotes, which can hide its end, or sets a variable.
            "executable": r"/\*[A-Za-z]?!|/\*\+(?![\w\s(),.@]*+\*/)",
            "comment": r"(?:#|--(?![^\x00-\x20\x7f]))[^\n]*+|/\*.*?\*/",
            # \N ends without a space after it, and versions differ on a comment that is never closed.
            "unclear": r"\\N|/\*",
            "string": rf"(?:[bBeEnNxX]|_[a-z0-9]++)?{single}|{double}",
            "quoted": backtick,
            "unclosed": r"""['"`]""",
            "variable": rf"@@?(?:{_LETTER}|\.)*+",
            "mark": _OPERATOR.format("") + "|::|:=",
        }
    else:
        variable = rf"[$@:#](?:{_LETTER}|::)++"
        dialect_patterns = {
            "comment": r"--[^\n]*+|/\*.*?(?:\*/|\Z)",
            # A variable may end in (anything), which can swallow a quote or the start of a comment.
            "unclear": rf"""{variable}\([^\s)'"`\[/(;-]*+[^\s)]""",
            "string": rf"[bBeEnNxX]?{single}",
            "quoted": rf"{double}|{backtick}|\[[^\]]*+\]",
            "unclosed": r"""['"`\[]""",
            "variable": rf"{variable}|\?[0-9]*+",
            "mark": _OPERATOR.format(""),
        }
    # Engines disagree on whether 1into is one word or two.
    dialect_patterns["unclear"] += rf"|{_NUMBER}{_LETTER}|[^\S \t\n\r\f]|\ufeff|[\x00-\x08\x0e-\x1f\x7f]"
    last = dialect_patterns.pop("mark")
    first = _FIRST if mode.dialect != "mysql" else rf"(?:{_FIRST}|\$)"
    kinds = {
        "plain": _PLAIN,
        "semicolon": ";",
        **dialect_patterns,
        "word": f"{first}{_LETTER}*+",
        "number": _NUMBER,
        "mark": rf"{last}|.",
    }
    alternatives = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())
    return re.compile(rf"[ \t\n\r\f]*+(?:{alternatives})", re.DOTALL)
