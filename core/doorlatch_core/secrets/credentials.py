"""Classify stored values: whether one is certainly a credential, and which credentials it contains."""

import binascii
import json
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from doorlatch_core.secrets.masking import is_secret_value
from doorlatch_core.secrets.patterns import (
    AUTHORIZATION_SCHEME,
    HOST_AND_PORT,
    OPTIONAL_SCHEME_PREFIX,
    SOCKET_ADDRESS_START,
    URL_PATTERN,
    UUID,
)
from doorlatch_core.secrets.plain_values import LOGIN_NAME, MIN_TOKEN_LENGTH, is_random_text, is_resource_identifier
from doorlatch_core.secrets.token_detection import find_tokens, is_secret_name

MAX_DEPTH = 6
MIN_KEY_LENGTH = 16
# These can pass `looks_random`: a timestamp, a colour, a proper noun, and a VAT or account number.
_ORDINARY_TEXT = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.]++Z?|#[0-9a-fA-F]{6,8}\b|\b(?:(?:Ma?c)?[A-Z][a-z]{1,30}+|[A-Z]{2,4}+\d{1,22}+)\b"
)
# These can match `_USER_PASSWORD`: a time, an image or model with its tag, and a label followed by a phrase.
_NOT_A_LOGIN = re.compile(
    r"(?:\d{1,2}|[\d-]{10}T\d\d):\d\d\b.*|[^:]++:(?:latest|stable|v?\d{1,3}(?:\.\d+)*[bm]?(?:-[\w.]++)*)"
    r"|[A-Z][a-z]*+:\S++ .*|[^:]++:\S++ (?:\S++ .*|[a-z]++:[a-z]++)"
)
_AUTHORIZATION = re.compile(rf"(?P<scheme>{AUTHORIZATION_SCHEME}) +(?P<credential>\S+)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/@:\s]*+:([^/\s]+)@")
_USER_PASSWORD = re.compile(
    rf"[\w.@+\\-]++:(?!//|[\\/]|\d{{2,5}}$)(?P<password>\S.*?)"
    rf"(?:@(?:{SOCKET_ADDRESS_START}|[\w.-]+:\d).*)?"
)
_ORACLE_LOGIN = re.compile(r"\w++/(?P<password>[^\s@]++)@\S++")
_QUOTED = r""""[^"]*+"|'[^']*+'"""
_ASSIGNMENT = re.compile(
    rf"(?<![\w.-])([\w.-]++)(?: = ?|=)(?!=)({_QUOTED}|\{{[^{{}}]*+\}}|{OPTIONAL_SCHEME_PREFIX}[^&;,\s]++)"
)
# In a connection string or a file of variables, a value runs to the semicolon or the end of the line.
_CONNECTION_FIELD = re.compile(r"(?:^|[;\n])([\w ]++)=([^;\r\n]++)")
# As in YAML, a Python dictionary, XML, a command line or .netrc. The value may be the next field's name.
_LABELLED_FIELD = re.compile(
    rf"""(?<![\w-])([\w-]++)(?:["']?: ++|["']:|>| ++(?![A-Za-z]++(?!\S)))(?=({_QUOTED}|[^\s<,]++))"""
)
_LIST_SEPARATOR = re.compile(r"[,;|&\r\n]")
_EMAIL_OR_HOST = re.compile(rf"[\w.+-]++@[\w-]++(?:\.[\w-]++)+|{HOST_AND_PORT}(?:/[\w.-]*+)?")
_KEY = re.compile(rf"[\w+-]{{{MIN_KEY_LENGTH},}}+=*+")
_KEY_PAIR = re.compile(rf"(?!eyJ)({_KEY.pattern})[./]({_KEY.pattern})")
_IDENTIFIER_NAME = re.compile(r"(?:id|ref|name|host|server|database|db|bucket|project|version)s?$", re.IGNORECASE)
_SESSION_COOKIE = re.compile(r"sid$|sess|auth(?!or)|remember", re.IGNORECASE)


def is_credential(name: str, value: str) -> bool:
    """Whether `name` or the format of `value` shows a credential, as opposed to a value that may merely be one."""
    # A word such as "session" anywhere in `name`, which starts with the server's name, does not confirm a phrase.
    is_named = _is_secret_or_plural(name) if " " in value else _is_credential_name(name)
    if (
        is_named
        or is_secret_value(name, value)
        or (_USER_PASSWORD.fullmatch(value) and not _NOT_A_LOGIN.fullmatch(value))
    ):
        return True
    return is_random_text(_ORDINARY_TEXT.sub("", UUID.sub("", value)))


def split_credentials(secret: str) -> set[str]:
    """Return each credential in `secret` that a server could echo alone.

    User names, host names and other settings beside them are left out, since they also occur in ordinary text.
    """
    # A password that is also the user or database name, as in postgres:postgres, hides nothing.
    counts = Counter(_URL_PASSWORD.findall(secret))
    passwords = {password for password, count in counts.items() if secret.count(password) == count}
    parts = passwords | set(_split_text(secret.strip(), 0))
    return parts | set(map(unquote, parts))


def _is_secret_or_plural(name: str) -> bool:
    return is_secret_name(name) or is_secret_name(name.removesuffix("s"))


def _is_credential_name(name: str) -> bool:
    return _is_secret_or_plural(name) or name.lower() == "keys" or bool(LOGIN_NAME.search(name.lower()))


def _split_text(text: str, depth: int) -> Iterator[str]:
    """Yield the credentials in `text`, which is known to be or to contain one."""
    if depth > MAX_DEPTH:
        yield text
    elif (document := _parse_json_container(text)) is not None:
        yield from _split_fields(list(_list_json_fields("", document, depth)), depth + 1)
    elif authorization := _AUTHORIZATION.fullmatch(text):
        yield authorization["credential"]
        if authorization["scheme"].lower() == "basic":
            yield from _split_base64(authorization["credential"], depth)
    else:
        for name, value in (*_LABELLED_FIELD.findall(text), *_CONNECTION_FIELD.findall(text)):
            if _is_credential_name(name) and is_secret_value("password", value := value.strip(" \"'{}")):
                yield value
        if login := _USER_PASSWORD.fullmatch(text) or _ORACLE_LOGIN.fullmatch(text):
            yield from _exclude_repeated(text, login["password"])  # it may contain a separator
        yield from _split_at_separators(text, depth)


def _split_at_separators(text: str, depth: int) -> Iterator[str]:
    is_url = bool(URL_PATTERN.fullmatch(text))
    if is_url and text.count("://") == 1:
        tokens = find_tokens("", text, keep_urls_whole=False)
        yield from (text[token.start : token.end] for token in tokens if token.label in ("address", "key"))
        yield from _find_keys(text.partition("://")[2].rpartition("@")[0].split(":")[:1])
    if assignments := _ASSIGNMENT.findall(text):
        fields = [(name, value.strip("\"'{}")) for name, value in assignments]
        yield from _split_fields(fields, depth + 1, has_other_credential="://" in text)
        yield from _find_random_words(_ASSIGNMENT.sub(" ", text))
    elif len(items := _LIST_SEPARATOR.split(text)) > 1:
        for item in (item.strip(" \"'[]") for item in items):
            if _is_phrase(item):
                yield from _find_random_words(item)
            elif not _EMAIL_OR_HOST.fullmatch(item):
                yield from _split_text(item, depth + 1)
    elif " " in text and not _is_phrase(text):
        for word in text.split():
            yield from _split_text(word, depth + 1)
    elif is_url:
        return
    elif ":" in text:
        yield from _find_random_words(text.replace(":", " "))
        if _is_possible_password(last_field := text.rpartition(":")[2]) and "/" not in last_field:
            yield from _exclude_repeated(text, last_field)
    else:
        yield text
        yield from _find_random_words(text)
        yield from _find_keys(pair.groups() if (pair := _KEY_PAIR.fullmatch(text)) else ())
        yield from _split_base64(text, depth)


def _split_fields(fields: list[tuple[str, str]], depth: int, has_other_credential: bool = False) -> list[str]:
    """If no name or format shows which of `fields` hold credentials, as in a map of users, any of them may."""
    credentials = [credential for name, value in fields for credential in _split_field(name, value, depth)]
    if credentials or has_other_credential:
        return credentials
    return [value for name, value in fields if _is_possible_password(value) and not is_resource_identifier(name, value)]


def _split_field(name: str, value: str, depth: int) -> Iterator[str]:
    is_setting = is_resource_identifier(name, value)
    is_named = _is_credential_name(name) and is_secret_value("password", value)
    is_session = bool(_SESSION_COOKIE.search(name)) and len(value) >= MIN_TOKEN_LENGTH and not is_setting
    # In a map of keys, a name such as "team" says whose key it is.
    is_key = not _IDENTIFIER_NAME.search(name) and bool(_find_keys([value])) and not UUID.fullmatch(value)
    if is_named or is_session or is_key or is_secret_value(name, value) or (is_random_text(value) and not is_setting):
        yield value
        yield from _split_text(value, depth)
        if (decoded := unquote(value)) != value:
            yield from _split_text(decoded, depth + 1)
    elif not name and not _EMAIL_OR_HOST.fullmatch(value):
        yield from _split_text(value, depth)


def _list_json_fields(name: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    """Yield each string or integer in `value` with the name that describes it, which may be its parent's."""
    if isinstance(value, str) or (type(value) is int and _is_credential_name(name)):
        yield name, str(value)
    elif isinstance(value, list) and depth <= MAX_DEPTH:
        for item in value:
            yield from _list_json_fields(name, item, depth + 1)
    elif isinstance(value, dict) and depth <= MAX_DEPTH:
        yield from (("", key) for key in _find_keys(value) if not UUID.fullmatch(key))
        for key, item in value.items():
            if key == "value" and isinstance(label := value.get("name"), str):
                key = label
            is_inherited = _is_credential_name(name) and isinstance(item, str) and _is_possible_password(item)
            yield from _list_json_fields(
                name if is_inherited and not is_resource_identifier(key, item) else key, item, depth + 1
            )


def _exclude_repeated(login: str, password: str) -> list[str]:
    return [password] if login.count(password) == 1 else []


def _split_base64(encoded: str, depth: int) -> Iterator[str]:
    try:
        decoded = b64decode(encoded, validate=True).decode().strip()
    except binascii.Error, ValueError:
        return
    if (decoded.isprintable() and _USER_PASSWORD.fullmatch(decoded)) or _parse_json_container(decoded):
        yield decoded
        yield from _split_text(decoded, depth + 1)


def _is_possible_password(text: str) -> bool:
    """Whether `text` is one long word that is not ordinary: neither letters alone, nor a date or a version."""
    is_word = len(text) >= MIN_TOKEN_LENGTH and len(text.split()) == 1 and "--" not in text
    return is_word and not text.isalpha() and any(map(str.isalpha, text)) and not _EMAIL_OR_HOST.fullmatch(text)


def _is_phrase(text: str) -> bool:
    return " " in text and not (_AUTHORIZATION.fullmatch(text) or all(map(_is_possible_password, text.split())))


def _find_keys(words: Iterable[str]) -> list[str]:
    return [word for word in words if _KEY.fullmatch(word) and is_random_text(word)]


def _find_random_words(text: str) -> list[str]:
    return [word.strip("\"'{}") for word in text.split() if is_random_text(word) and "://" not in word]


def _parse_json_container(text: str) -> object:
    try:
        return json.loads(text) if text.startswith(("{", "[")) else None
    except ValueError, RecursionError:
        return None
