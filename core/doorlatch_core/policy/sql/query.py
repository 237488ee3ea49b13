"""One query's tokens, indexed for the checks."""

from doorlatch_core.policy.sql.lexer import NAME, NotReadOnlyError, Tokens

MAX_DEPTH = 32
PADDING = ("",) * 8  # after the last token, so that looking ahead or behind needs no bounds check
_GRAMMAR_AFTER_AS = ("materialized", "not", "select", "with")


def is_name(token: str) -> bool:
    first = token[:1]
    return first.isalpha() or first in ("_", NAME) or first > "\x7f" or (first == "$" and token != "$")


class TokenizedQuery:
    """A query's tokens with the positions of its brackets and dots.

    After a dot or AS even a keyword is a name, and `tokens` marks it so: in `t.as INTO x`, only INTO is a keyword.
    """

    def __init__(self, raw_tokens: Tokens) -> None:
        self.raw_tokens = raw_tokens
        self.dots: list[int] = []  # those before a name
        self.closers: dict[int, int] = {}  # where each opening bracket is closed: at the end, if never
        self.openers: dict[int, int] = {}  # where each closing bracket was opened
        tokens = [*raw_tokens, *PADDING]
        still_open: list[int] = []
        for index, token in enumerate(tokens):
            if token not in {"(", ")", ".", "as"}:
                continue
            if token == "(":
                still_open.append(index)
                self.closers[index] = len(raw_tokens)
                if len(still_open) > MAX_DEPTH:
                    raise NotReadOnlyError("the SQL is nested too deeply to check")
            elif token == ")":
                if still_open:
                    opener = self.openers[index] = still_open.pop()
                    self.closers[opener] = index
            elif is_name(after := tokens[index + 1]):
                if token == ".":
                    self.dots.append(index)
                if after[0] != NAME and (token == "." or after not in _GRAMMAR_AFTER_AS):
                    tokens[index + 1] = NAME + after
        self.tokens: Tokens = tuple(tokens)
