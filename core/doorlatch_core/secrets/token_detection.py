"""Locates tokens in an environment variable, an argument, a header or a URL."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from doorlatch_core.secrets.masking import is_secret_value
from doorlatch_core.secrets.patterns import (
    AUTHORIZATION_SCHEME,
    HOST_AND_PORT,
    OPTIONAL_SCHEME_PREFIX,
    SOCKET_ADDRESS_START,
    URL_PATTERN,
)
from doorlatch_core.secrets.plain_values import is_plain_setting, is_random_text, is_resource_identifier

WRAPPED_TOKEN = re.compile(
    rf"""\s*+(["']?)(?:(?:{AUTHORIZATION_SCHEME}) ++)?(?P<token>.+)\1""", re.IGNORECASE | re.DOTALL
)
# A login with no URL scheme. Without a port it could also be npm:package@version, so the variable's name decides.
BARE_LOGIN = re.compile(rf"[\w.-]++[:/][^\s@]++@(?:(?P<sure>{SOCKET_ADDRESS_START}|{HOST_AND_PORT}\b)|\w)\S*+")
URL_NAME = re.compile(r"(?:url|uri|dsn|proxy|connection)$", re.IGNORECASE)
PARAMETER = re.compile(r"[?&#]([^=&#]*+)=([^&#]++)")
LONG_SEGMENT = re.compile(r"[^/]{16,}+")
NAME = r"(?![A-Za-z]:[\\/])(?P<name>[\w.-]++)"  # not a Windows drive letter
# NAME=value, --name=value or Name: value, as the whole of an argument.
LABELLED_ARGUMENT = re.compile(rf"{NAME}(?:=|:(?!//) *)(?P<value>.+)", re.DOTALL)
# The same inside a command line, a connection string or JSON; or a word by itself.
EMBEDDED_VALUE = re.compile(
    rf"""(?:["']?{NAME}["']?(?:\s*=\s*|\s*:(?!//)\s*)|(?P<flag>--[\w-]++)\s++(?!-))?"""
    rf"""(?:"(?P<double>(?:[^"\\]|\\.)*+)"|'(?P<single>[^']*+)'|(?P<bare>{OPTIONAL_SCHEME_PREFIX}[^\s"';{{}}]++))"""
)
# Short forms that mean a secret in a server's settings, though not in any text that an agent may send.
ABBREVIATED_NAME = re.compile(r"(?:^|[\W_])(?:pw|pswd?|passw|creds?|jwt|bearer|tok|tkn|sk)$", re.IGNORECASE)
WEB_SCHEMES = ("http", "https", "ws", "wss")
SHELL_OPTIONS = ("-c", "-lc", "-ic", "-Command")
MAX_DEPTH = 4


class TokenSpan(NamedTuple):
    """The offsets of a token in a string, and the name that labels it."""

    start: int
    end: int
    label: str


def find_tokens(name: str, text: str, keep_urls_whole: bool = True) -> list[TokenSpan]:
    """Return the tokens in `text`, the value of `name`. If in doubt, all of `text` is one token.

    With `keep_urls_whole`, a connection URL is one token, so that a short password is not redacted wherever that word
    occurs in results.
    """
    return list(_iter_tokens(name, text, keep_urls_whole, 0))


def _iter_tokens(name: str, text: str, keep_urls_whole: bool, depth: int) -> Iterator[TokenSpan]:
    whole = TokenSpan(0, len(text), name)
    if url_match := URL_PATTERN.fullmatch(text):
        parts = list(_iter_url_tokens(url_match))
        is_web = url_match["scheme"].lower() in WEB_SCHEMES
        if parts and (is_web or not keep_urls_whole):
            yield from parts
        elif parts or is_secret_value(name, text):
            yield whole
        return
    if (login := BARE_LOGIN.fullmatch(text)) and (login["sure"] or URL_NAME.search(name)):
        yield whole
        return
    if is_secret_name(name) or depth == MAX_DEPTH:
        only_starts_like_a_path = re.fullmatch(r"/[^/.]+", text) and is_random_text(text)
        if only_starts_like_a_path or is_secret_value("password" if is_secret_name(name) else name, text):
            yield _unwrap_token(name, text)
        return
    is_identifier = is_resource_identifier(name, text) and name not in SHELL_OPTIONS
    parts = [
        TokenSpan(start + token.start, start + token.end, token.label or name)
        for inner_name, start, end in _iter_labelled_spans(text, is_command_line=name in SHELL_OPTIONS)
        if inner_name or not is_identifier or is_secret_value("", text[start:end])
        for token in _iter_tokens(inner_name, text[start:end], keep_urls_whole, depth + 1)
    ]
    # Inside an argument, "npm:some-package" has a name too, but only one in capitals is a variable.
    is_variable = name[:1].isalpha() and (depth == 0 or name.isupper())
    if is_secret_value(name, _blank_tokens(parts, text)):
        yield whole
    elif is_plain_setting(name, text, is_variable) or parts:
        yield from parts
    else:
        yield _unwrap_token(name, text)


def is_secret_name(name: str) -> bool:
    return is_secret_value(name, "any-value") or bool(ABBREVIATED_NAME.search(name))


def _unwrap_token(name: str, text: str) -> TokenSpan:
    """Without "Bearer" or quotation marks, as a server would echo it."""
    match = WRAPPED_TOKEN.fullmatch(text)
    return TokenSpan(*(match.span("token") if match else (0, len(text))), name)


def _iter_labelled_spans(text: str, is_command_line: bool) -> Iterator[tuple[str, int, int]]:
    labelled = None if is_command_line else LABELLED_ARGUMENT.fullmatch(text)
    if labelled and (is_secret_name(labelled["name"]) or not re.search(r"[\s;]", labelled["value"])):
        yield labelled["name"], *labelled.span("value")
        return
    for piece in EMBEDDED_VALUE.finditer(text):
        start, end = piece.span(piece.lastgroup or 0)
        if end - start < len(text):
            yield piece["name"] or piece["flag"] or "", start, end


def _blank_tokens(tokens: list[TokenSpan], text: str) -> str:
    for token in reversed(tokens):
        text = f"{text[: token.start]}<x>{text[token.end :]}"
    return text.replace(":<x>@", "@")


def _iter_url_tokens(url_match: re.Match[str]) -> Iterator[TokenSpan]:
    if url_match["password"]:
        yield TokenSpan(*url_match.span("password"), "password")
    elif len(url_match["user"] or "") >= 20:
        yield TokenSpan(*url_match.span("user"), "key")
    if url_match["scheme"].lower() in WEB_SCHEMES:
        # Some services issue a secret URL instead of a token.
        for segment in LONG_SEGMENT.finditer(url_match.string, *url_match.span("path")):
            if is_random_text(segment[0]):
                yield TokenSpan(*segment.span(), "address")
    for parameter in PARAMETER.finditer(url_match.string, *url_match.span("query")):
        name, value = parameter.groups()
        if is_secret_value(name, value) or not is_plain_setting(name, value, is_variable=False):
            yield TokenSpan(*parameter.span(2), name)
