"""Masks passwords and tokens in cards and the history, without hiding what a call does.

The agent chooses the text, so a label such as `token` is never enough: only a value in the format of a credential is
masked, and anything that could be a command, a path or a statement stays visible.
"""

import operator
import re
import string
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.secrets.patterns import AUTHORIZATION_SCHEME, UUID_PREFIX

MASK = "[hidden]"
MAX_NESTING_DEPTH = 200
_MAX_NAME_LENGTH = 80
_VALUE_KEYS = ("value", "text")
_SEQUENCES = (list, tuple)

_TOKEN = re.compile(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[23][0-9A-F]))(?:
        (?:gh[pousr]_|github_pat_|[sr]k_(?:live|test)_|whsec_|npm_|hf_|gsk_|ntn_|secret_(?=[A-Za-z0-9]{40})|sbp_
          |lin_api_|do[opr]_v1_|shp(?:at|ss|ca)_|sntry[su]_|glsa_|glc_|figd_|dapi(?=[0-9a-f]{32})
          |sk-|glpat-|xox[abeprs]-|xapp-|pypi-|xai-|pplx-|tvly-|GOCSPX-|AIza|ATATT|ya29\.|hvs\.
        )(?=[\w-]{0,64}?(?:[0-9A-Z]|[a-z]{20}))[\w-]{16,2048}+
      | (?:AKIA|ASIA)[0-9A-Z]{16}\b
      | (?<=[0-9]{8}:)AA[\w-]{33}(?![\w-])  # Telegram
      | SG\.[\w-]{20,30}+\.[\w-]{20,60}+
      | (?<![_-])eyJ[\w-]{8,2048}+\.eyJ[\w-]{8,8192}+(?:\.[\w-]{0,2048}+)?
    )""",
    re.ASCII | re.VERBOSE,
)
# These turn each character of a word into an a, and any other into a space.
_WORD_BYTES, _BASE64_OR_WORD_BYTES = (
    bytes(ord("a" if re.match(characters, chr(code), re.ASCII) else " ") for code in range(256))
    for characters in (r"[\w.-]", r"[\w.+/-]")
)
_MIN_TOKEN_RUN = b"a" * 19

# These run on a lower-case copy. Each starts with a literal, which `re` finds quickly, and looks back from it.
_VALUE = rb"""(?:\\?["'](?P<quoted>[^"'\\\n]{1,512}+)|(?P<bare>[^\s"'`\\,;&|<>(){}\[\]]{1,512}+)(?![(\[]))"""
_ASSIGNED = rb"""(?:\\?["'])?(?P<sign>[ \t]{0,8}(?::=|=>|[=:])[ \t]{0,8}|[ ])""" + _VALUE
_LABELLED = (
    re.compile(rb"k(?:ey|(?<=tok)en)" + _ASSIGNED),
    re.compile(rb"w(?:(?<=passw)(?:or)?d|(?<=pw)d)" + _ASSIGNED),
    re.compile(rb"pass(?:phrase|code)?" + _ASSIGNED),
    re.compile(rb"cret(?<=secret)(?<!\{secret)(?<!\{ secret)" + _ASSIGNED),
)
# A generated value, as opposed to a name that identifies the call's target.
_GENERATED = rb"(?=[\w%+/-]{0,64}?(?:(?=[a-z]{0,64}+\d)[a-z\d]{16}|" + UUID_PREFIX.encode() + rb"|==))"
_IN_QUERY = re.compile(rb"=(?:(?<=[?&]key=)|(?<=[?&]code=))" + _GENERATED + rb"([\w%+/=-]{20,1024}+)(?!\.\w)")
_IN_URL = re.compile(
    rb"""://(?:[^\s:/?#\\"']{0,128}+:([^\s/?#\\"']{1,256})@"""
    rb"|(?=[a-z_-]{0,64}[0-9])([\w-]{20,256}+)@"  # a token in place of the user's name
    rb"|[\w.:-]{1,260}+/(?:(?:services|triggers|workflows)(?:/\w++(?=/)){2,3}|hooks)/(\w{16,64})"  # Slack-style
    rb"|discord(?:app)?\.com/api/webhooks/\d++/([\w-]{32,128})"
    rb"|hooks\.zapier\.com/hooks/catch/\d++/(\w{5,32})|hook\.\w{1,8}+\.make\.com/([a-z\d]{32})"
    rb"|[\w.:-]{1,260}+/(?:api/)?webhook/" + _GENERATED + rb"([\w-]{20,128}))"
)
# On a host that is named for webhooks, the URL is the credential: each generated part of it is hidden.
_WEBHOOK_URL = re.compile(rb"""://(?=[\w.-]{0,200}hook)[\w.:-]{1,260}+(/[^\s"'<>\\]{1,2048}+)""")
_WEBHOOK_SECRET = re.compile(rb"(?<=[/=@])" + _GENERATED + rb"[\w%+-]{16,512}+(?!\.\w)|(?<=[?&]auth=)[\w%+-]{8,512}+")
_SHELL_WORD = rb"""((?(quote)[^\s"']|[^\s"';|&<>]){1,256}+)"""  # unless it is quoted, a shell ends it at an operator
# Patterns in which the context, rather than a name, shows that a value is a secret. Each is keyed by its cue,
# and ends in the secret's group.
_BY_POSITION = {
    b"curl ": re.compile(
        rb"""curl [^\n;|&]{0,300}?(?:-u ?|--user[ =])(?P<quote>["'])?[^\s:"']{1,128}+:""" + _SHELL_WORD
    ),
    b"mysql": re.compile(rb"""mysql[a-z]{0,8}+ [^\n;|&]{0,200}?(?<= )-p(?P<quote>["'])?(?!\d+\s)""" + _SHELL_WORD),
    b"sshpass": re.compile(rb"""sshpass -p ?(?P<quote>["'])?""" + _SHELL_WORD),
    b"sig": re.compile(rb"sig(?<=[?&-]sig)(?:nature)?=([\w%+/=-]{16,1024}+)"),
    b"password>": re.compile(rb"password>([^<>\s]{1,128}+)</"),
    b"identified": re.compile(rb"""identified(?:\s++with\s++\w++)?\s++by\s++["']([^"'\n]{1,128}+)"""),
    b"authorization": re.compile(rb"authorization: ?(?:token|bot) ([\w.~+/-]{8,4096}+=*+)"),
}
_AFTER_SCHEME = re.compile(rb"b(?:earer|asic) ([\w.~+/-]{8,4096}+=*+)")
_KEY_BREAK = r"(?:\s|\\[rn]){1,40}+"
_PRIVATE_KEY = re.compile(
    rf"PRIVATE KEY(?: BLOCK)?-----{_KEY_BREAK}(?:(?:Proc-Type|DEK-Info): [\w,-]{{1,80}}{_KEY_BREAK}){{0,2}}"
    rf"((?:(?=[a-z0-9+/]{{0,39}}[A-Z])[A-Za-z0-9+/]{{40,}}+=*+(?:{_KEY_BREAK}(?!-))?)++"
    rf"(?:(?=[a-z0-9+/]{{0,39}}[A-Z=])[A-Za-z0-9+/]{{1,39}}+=*+(?={_KEY_BREAK}-----END|…|\Z))?)"
)
# Each pattern above needs one of these, or a long word, which most short texts lack.
_CUES = re.compile(
    b"|".join([rb"@|key|token|pass|pwd|secret|bearer |basic |hook|/services/|/triggers/|/workflows/", *_BY_POSITION])
)

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase|code)s?|(?:\b|db)pass|pwd|secrets?|token|credentials?|authorization|\bauth|\bcookie"
    r"|(?:api|access|secret|private|signing|encryption|license|master|account|app|auth|subscription|role) ?key"
    r"|mnemonic|(?:seed|recovery) phrase|card number"
    r"|\b(?:pat|otp|cvv|cvc|pin))(?: (?:value|confirm|confirmation|\d+))?$"
)
_HARMLESS_NAME = re.compile(
    r"\b(?:page|paging|pagination|next|prev|previous|continuation|cursor|sync|resume|progress|idempotency|cancel"
    r"|cancellation|max|min|stop|eos|bos|pad|from|to|sell|buy|use|has|is|enable|require|skip|no|public)\b"
)
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|[\W_]+")
_NOT_A_VALUE = re.compile(
    r"(?i:true|false|null|none|nil|yes|no|on|off|undefined|str|string|required|optional)$"
    r"|0x[0-9a-fA-F]{40}$|(?:USD[CT]?|EUR|BTC|W?ETH|SOL|DAI)$"  # a token of the kind that is spent
    r"|\$\{[\w:.-]+\}$|\$[A-Z_]+$|%\w+%$|<[\w -]+>$|\[hidden\]$"
    r"|(?:~|\.\.?)/|/(?!(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/=]{30,}$)|[A-Za-z]:[\\/]|\w+://|-{1,2}[a-z]+$"
)
_COULD_RUN = re.compile(
    r"\$[({]|\$IFS|`|/\*|[;|&<>]\s*(?:[\w~-]*[/.]|[A-Za-z]+(?:$|[\s;|&<>(]))"
    r"|(?<![A-Za-z_.])[A-Za-z_.]{2,}+\((?:$|[\"']|.*\))"
)
# A generated password often has the marks above. With no space in it, it takes one of these to run something.
_RUNS_WITHOUT_SPACES = re.compile(
    r"\$[({]|\$IFS|/\*|[a-z_.]{4,}\("
    r"|[;|&<>`](?:[~.]*/|[\w~.-]*[/.][A-Za-z][a-z]|[a-z]{4,}(?![A-Za-z0-9]))"  # a path, a file's name or a word
)
_COMMAND_WORD = re.compile(
    r"\b(?:drop|delete|truncate|update|insert|alter|grant|select|superuser|createrole|rm|rmdir|del|mv|cp|dd|sudo|curl"
    r"|wget|sh|bash|kill|killall|chmod|git|npm|pip|python|node|docker|kubectl|shutdown|reboot|format|eval|exec)\b",
    re.IGNORECASE,
)
_OPAQUE = re.compile(rf"(?:(?i:{AUTHORIZATION_SCHEME}) )?[\w.~+/=:-]{{1,4096}}+", re.ASCII)
_PASSPHRASE = re.compile(r"[\w!?@#%^*+=-]+(?: \w[\w!?@#%^*+=-]*)*")
_COOKIES = re.compile(r"[\w.-]+=[\w.%+/=:-]*(?:; ?[\w.-]+=[\w.%+/=:-]*)*")


def mask_value(value: Any) -> tuple[Any, bool]:
    """Return `value` with its secrets masked, and whether there were any. `value` is not modified."""
    masked = _mask_nested(value, False, 0)
    return masked, masked is not value


def mask_text(text: str) -> str:
    """Returns the very same object when there is nothing to hide."""
    lower = text.encode("ascii", "replace").lower()  # one byte a character, so positions carry over
    if len(text) < 500 and not _CUES.search(lower):
        has_long_word = len(text) >= len(_MIN_TOKEN_RUN) and lower.translate(_WORD_BYTES).find(_MIN_TOKEN_RUN) >= 0
        if not has_long_word:
            return text
    pieces, offset = [], 0
    for start, end in sorted(_find_secret_spans(text, lower), key=lambda span: (span[0], -span[1])):
        if max(offset, start) < end:
            pieces += [text[offset:start], re.sub(r"[^\n]+", MASK, text[max(offset, start) : end])]
            offset = end
    return "".join(pieces) + text[offset:] if pieces else text


def mask_lines(lines: list[str]) -> list[str]:
    """Masked together, since a private key spans lines. The number of lines stays the same."""
    text = "\n".join(lines)
    masked = mask_text(text)
    return lines if masked is text else masked.split("\n")


def is_secret_value(name: str, value: object) -> bool:
    """Whether a variable, header or option holds a secret itself, rather than a setting or a reference to one."""
    if not isinstance(value, str) or not value.strip() or "${" in value:
        return False
    if mask_text(value) != value:
        return True
    if _NOT_A_VALUE.match(value):
        return False
    random_key = name.lower().endswith("key") and len(value) >= 20 and _is_random(value) and " " not in value
    return _is_secret_name(name) or (random_key and "public" not in name.lower())


def _mask_nested(value: Any, is_labelled: bool, depth: int) -> Any:
    """Returns `value` itself unless something in it is hidden. `is_labelled` if it has the name of a secret."""
    if isinstance(value, str):
        return MASK if is_labelled and _is_credential(value) else mask_text(value)
    if depth > MAX_NESTING_DEPTH:
        raise DoorlatchError(f"The request is nested more than {MAX_NESTING_DEPTH} levels deep. Send a simpler one.")
    if isinstance(value, dict):
        return _mask_fields(value, is_labelled, depth + 1)
    if isinstance(value, _SEQUENCES):
        return _mask_items(value, is_labelled, depth + 1)
    return MASK if is_labelled and type(value) is int and value > 99 else value


def _mask_fields(fields: dict[str, Any], are_labelled: bool, depth: int) -> dict[str, Any]:
    masked_fields: dict[str, Any] = {}
    changed = False
    for key, item in fields.items():
        is_labelled, masked_key = _classify_key(key) if len(key) <= _MAX_NAME_LENGTH else (False, mask_text(key))
        if key in _VALUE_KEYS:
            is_labelled = are_labelled or (len(fields) > 1 and _has_secret_label(fields))
        elif masked_key != key:
            masked_key, changed = f"{masked_key} {len(masked_fields) + 1}", True  # two hidden keys must not become one
        masked_fields[masked_key] = masked = _mask_nested(item, is_labelled, depth)
        changed = changed or masked is not item
    return masked_fields if changed else fields


def _has_secret_label(fields: dict[str, Any]) -> bool:
    """As in {"name": "password", "value": …}, or a browser's {"element": "Password field", "text": …}."""
    if _is_secret_name(fields.get("name", fields.get("key"))):
        return True
    target = fields.get("selector", fields.get("element"))
    return isinstance(target, str) and "password" in target.lower()


def _mask_items(items: Sequence[Any], is_labelled: bool, depth: int) -> Sequence[Any]:
    masked_items = []
    item_is_labelled = is_labelled
    for item in items:
        masked_items.append(_mask_nested(item, item_is_labelled, depth))
        is_option = isinstance(item, str) and item.startswith("--") and "=" not in item
        item_is_labelled = _is_secret_name(item) if is_option else is_labelled or item == "Authorization"
    return items if all(map(operator.is_, masked_items, items, strict=True)) else masked_items


def _is_secret_name(name: object) -> bool:
    return isinstance(name, str) and len(name) <= _MAX_NAME_LENGTH and _matches_secret_name(name)


@lru_cache(maxsize=1024)
def _matches_secret_name(name: str) -> bool:
    spaced = _CASE_CHANGE.sub(" ", name).lower().strip()
    return bool(_SECRET_NAME.search(spaced) and not _HARMLESS_NAME.search(spaced))


@lru_cache(maxsize=1024)
def _classify_key(key: str) -> tuple[bool, str]:
    """Return whether `key` names a secret, and its masked form."""
    return _matches_secret_name(key), mask_text(key)


def _is_credential(value: str) -> bool:
    if len(value) > 4200 or _NOT_A_VALUE.match(value):
        return False
    if _OPAQUE.fullmatch(value) or _COOKIES.fullmatch(value):
        return True
    if len(value) > 128:
        return False
    is_one_word = len(value.split()) == 1
    if _COULD_RUN.search(value):
        looks_generated = is_one_word and value not in (value.lower(), value.upper())
        return looks_generated and not (_RUNS_WITHOUT_SPACES.search(value) or _COMMAND_WORD.search(value))
    return is_one_word or bool(_PASSPHRASE.fullmatch(value) and not _COMMAND_WORD.search(value))


def _is_random(value: str) -> bool:
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def _find_secret_spans(text: str, lower: bytes) -> Iterator[tuple[int, int]]:
    yield from _find_token_spans(text, lower.translate(_BASE64_OR_WORD_BYTES))
    has_sign = ":" in text or "=" in text or "'" in text or '"' in text or ("-" in text and "--" in text)
    for pattern in _LABELLED if has_sign else ():
        for match in pattern.finditer(lower):
            if _is_assignment(text, match):
                yield _trim_span(text, *match.span(match.lastgroup or 0))
    if ":" in text:
        for match in (*_IN_URL.finditer(lower), *_IN_QUERY.finditer(lower)):
            yield _trim_span(text, *match.span(match.lastindex or 0))
    if b"hook" in lower:
        for url in _WEBHOOK_URL.finditer(lower):
            yield from (match.span() for match in _WEBHOOK_SECRET.finditer(lower, *url.span(1)))
    for match in _AFTER_SCHEME.finditer(lower):
        is_bearer = match[0].startswith(b"bearer") and len(match[1]) >= 16 and _is_random(match[1].decode())
        if is_bearer or b"authorization" in lower[max(0, match.start() - 20) : match.start()]:
            yield _trim_span(text, *match.span(1))
    for cue, pattern in _BY_POSITION.items():
        if cue in lower:
            yield from (_trim_span(text, *match.span(pattern.groups)) for match in pattern.finditer(lower))
    if "-" in text:
        yield from (key.span(1) for key in _PRIVATE_KEY.finditer(text) if "////" not in key[1][:64])


def _find_token_spans(text: str, character_classes: bytes) -> Iterator[tuple[int, int]]:
    """Looks only inside long unbroken words, which ordinary text has few of."""
    end = 0
    while (start := character_classes.find(_MIN_TOKEN_RUN, end)) >= 0:
        end = character_classes.find(b" ", start)
        end = len(character_classes) if end < 0 else end
        is_base64 = end - start > 10_000 and all(text.find(character, start, end) < 0 for character in "_.-")
        if not is_base64:
            yield from (token.span() for token in _TOKEN.finditer(text, start, end))


def _is_assignment(text: str, match: re.Match[bytes]) -> bool:
    """Tells `PASSWORD=hunter` and `"token": "abc"` from prose, and from code such as `token = other`."""
    quoted, sign = match.lastgroup == "quoted", match["sign"]
    before = text[max(0, match.start() - 40) : match.start("sign")].rstrip("\\\"'")
    name = before[len(before.rstrip(_NAME_CHARACTERS)) :]
    if sign == b" " and not (name.startswith("--") or (quoted and name.lower() == "password")):
        return False
    value = text[slice(*match.span(match.lastgroup or 0))]
    if not _is_secret_name(name):
        return False
    return quoted or _is_random(value) or (sign in (b"=", b" ") and not _is_secret_name(value))


def _trim_span(text: str, start: int, end: int) -> tuple[int, int]:
    """Quotes can be forged, so inside a longer text the hidden part stops where a command could begin."""
    value = text[start:end]
    if value[0].isspace() or _NOT_A_VALUE.match(value) or not any(map(str.isalnum, value)):
        return start, start
    line = text[max(0, start - 200) : start].rpartition("\n")[2]
    opens_a_quotation = line.endswith(("'", '"')) and not (line[:-1].count("'") % 2 or line[:-1].count('"') % 2)
    if opens_a_quotation and _is_credential(value):
        return start, end
    value = value.split()[0]
    command = _COULD_RUN.search(value)
    return start, start + (command.start() if command else len(value))
