"""Recognizes values that are ordinary settings. Any other value may be a token, and is stored as one.

A stored value is also redacted from server responses, so a false positive has a cost too.
"""

import re

MIN_TOKEN_LENGTH = 8
# The last word of a name whose value says which thing is meant, or how to behave, and grants nothing.
SETTING_NAME = re.compile(
    r"""(?:
        (?:^|\W)(?:id|ref|env|tz|org|db|dir|tag|app|site|from|to|os|arn|guid|uuid|account\W?sid)
      | name|user|login|e?mail|owner|agent|host|server|domain|address(?:es)?|endpoint|url|uri|origin|proxy|port|instance
      | region|zone|location|project|team|workspace|tenant|account|organi[sz]ation|subscription|cluster|space|group
      | database|schema|catalog|table|collection|index|warehouse|dataset|bucket|role|profile|context|channel|board
      | repo|repository|branch|package|image|model|deployment|provider|version|environment|language|locale|lang
      | path|file|folder|directory|root|home|mode|level|type|format|transport|driver|method|strategy|encoding
      | tool|toolset|feature|scope|filter|pattern|prefix|description|prompt|title|label|timeout|limit|size
      | opt|option|arg|flag
    )s?(?:\W?\d)?$""",
    re.VERBOSE,
)
LOGIN_NAME = re.compile(r"session|secret|cookie")  # an ID with such a name is a credential
PATH_OR_PACKAGE = re.compile(
    r"""(?:~|\.\.?|0+|%\w+%|\$\w+|[A-Za-z]:|\\)[/\\]                   # a path; zeros stand for a placeholder
      | /[\w.@ -]{1,16}+(?:/|$)(?![\w/]{20,}[+=])                      # one from the root, unlike base64
      | (?:\w+:)?@?[a-z][a-z0-9._-]*+[/\\][a-z._][a-z0-9._-]*+(?:$|[/\\:@#])  # a package or an image
      | [\w.:-]+@sha256:[0-9a-f]+$                                     # an image by its digest
      | [^\s:]+\.(?:[a-z]{2,6}|p12|sqlite3)$                           # a file, a host or an e-mail address
      | [\w.-]+:\d{2,5}(?:/[\w.-]+)?$                                  # a host and its port
    """,
    re.VERBOSE,
)
WORD = r"[^\W\d_]{1,12}\d?"
SHORT_VALUE = re.compile(rf"{WORD}|(?=.{{,11}}$)[A-Za-z0-9]+(?:[-_./][A-Za-z0-9]+)+|-?\d{{1,10}}|\d+(?:[.:-]\d+)+|0+")
LIST = re.compile(r"[\w./*: -]+(?:,[\w./*: -]+)+")
# Options or JSON, whose pieces are classified separately.
COMPOUND = re.compile(r"""--[a-z]{3}|[{\[]\s*["'\]}]|[\w ]+=[^;=]+;""")
READABLE_PIECE = re.compile(
    r"[a-z]++\d{0,2}[a-z]*+|[A-Z]+\d{0,2}|(?:[a-z]{2,}|[A-Z]{2,5})?(?:[A-Z][a-z]{2,})+\d?|v?\d{1,10}[a-z]{0,2}"
)
UNPRONOUNCEABLE = re.compile(
    r"[b-df-hj-np-tv-xz]{7}|[a-z]{25}|q[b-hjkm-tv-z]|[b-df-hj-np-tv-z]{2}[jqxz][b-df-hj-np-tv-z]"
)


def is_plain_setting(name: str, text: str, is_variable: bool) -> bool:
    """A variable or a header must show that it is a setting. An argument, often a package's name, need not."""
    text = text.strip()
    if len(text) < MIN_TOKEN_LENGTH or is_resource_identifier(name, text) or COMPOUND.match(text):
        return True
    if is_variable:
        return bool(SHORT_VALUE.fullmatch(text) or LIST.fullmatch(text)) and not is_random_text(text)
    return " " in text or "${" in text or not is_random_text(text)


def is_random_text(text: str) -> bool:
    """Whether at least MIN_TOKEN_LENGTH characters of `text` are neither words nor ordinary numbers."""
    pieces = re.findall(r"[A-Za-z0-9]+", text)
    unreadable_pieces = [
        piece for piece in pieces if not READABLE_PIECE.fullmatch(piece) or UNPRONOUNCEABLE.search(piece.lower())
    ]
    return sum(len(piece) for piece in unreadable_pieces if piece.strip("0")) >= MIN_TOKEN_LENGTH


def is_resource_identifier(name: str, text: str) -> bool:
    """Whether `text` is an ID, a path or a similar identifier, which may look random without being a secret."""
    normalized_name = re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name[-80:]).lower()
    return bool(
        PATH_OR_PACKAGE.match(text) or (SETTING_NAME.search(normalized_name) and not LOGIN_NAME.search(normalized_name))
    )
