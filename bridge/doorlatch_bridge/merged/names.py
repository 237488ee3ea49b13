"""Assign unique exposed names to the tools, prompts and resources of several servers."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import quote, unquote

from doorlatch_core.base.hashing import compute_digest

MAX_NAME_LENGTH, DIGEST_LENGTH = 64, 8
URI_PREFIX = "doorlatch://server/"
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


def qualify_name(server: str, name: str) -> str:
    """Return `server__name`. If that is too long, unsafe or ambiguous, end it with a digest of both."""
    joined = f"{server}__{name}"
    if len(joined) <= MAX_NAME_LENGTH and not _UNSAFE.search(joined) and joined.find("__") == len(server):
        return joined
    max_length = MAX_NAME_LENGTH - DIGEST_LENGTH - 1
    shortened = f"{server[: max(max_length - len(name) - 2, 12)]}__{name}"[:max_length]
    return f"{_UNSAFE.sub('_', shortened)}_{compute_digest([server, name])[:DIGEST_LENGTH]}"


def qualify_uri(server: str, uri: str) -> str:
    return f"{URI_PREFIX}{quote(server, safe='')}/{uri}"


def split_uri(uri: str) -> tuple[str, str] | None:
    """Return the server and the upstream URI, or None if `uri` is not qualified."""
    server, separator, upstream_uri = uri.removeprefix(URI_PREFIX).partition("/")
    return (unquote(server), upstream_uri) if separator and uri.startswith(URI_PREFIX) else None


def assign_exposed_names(
    names_by_server: Mapping[str, Iterable[str]], qualify: Callable[[str, str], str] = qualify_name
) -> dict[tuple[str, str], str]:
    """Map each (server, name) to its exposed name.

    A name is qualified only if it collides with another name, plain or qualified.
    """
    pairs = {(server, name) for server, names in names_by_server.items() for name in names}
    counts = Counter(name for _, name in pairs)
    unique_names = {name: server for server, name in pairs if counts[name] == 1}
    colliding = [pair for pair in pairs if counts[pair[1]] > 1]
    exposed_names = {}
    while colliding:
        pair = colliding.pop()
        exposed_names[pair] = name = qualify(*pair)
        if name in unique_names:
            colliding.append((unique_names.pop(name), name))
    return exposed_names | {(server, name): name for name, server in unique_names.items()}
