"""Resolves a path argument to every real path that a server might access."""

import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import repeat
from urllib.parse import unquote

from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.tool import Json

MAX_PATH_LENGTH = 32_767
_MAX_USABLE_PATH_LENGTH = 4096
_MAX_DIRECTORY_DEPTH = _MAX_USABLE_PATH_LENGTH // 2
PATH_WORDS = frozenset(
    """path paths file files filename filenames filepath dir dirs directory directories folder folders
    source src destination dest dst cwd root""".split()
)
_AMBIGUOUS_PATH_WORDS = frozenset(
    "target targets to from input output out location".split()
)  # a path, or something else
# A path that every server reads alike: no dots, doubled slashes or variables, and no quotes or spaces at its ends.
_PLAIN_NAME = r"\.?[^./\0$%\\][^/\0$%\\]*+"
_PLAIN_PATH = re.compile(
    "(?!)" if sys.platform == "win32" else rf"""(?![\s"'~]|(?i:file:))/?{_PLAIN_NAME}(?:/{_PLAIN_NAME})*+(?<![\s"'])"""
)
_PATH_STARTS = ("/", os.sep, "~/", "./", "../", "file:")  # on Windows, a path with no drive does not count as absolute
_LEADING_PARENT_COMPONENTS = re.compile(r"\A(?:\.\.[/\\])++")
_HAS_VARIANTS = re.compile("" if sys.platform == "win32" else r"""[\s\0$%~\\"':]""")
_VARIABLE = re.compile(r"\$env:(\w+)|\$\{(\w+)\}|\$(\w+)|%(\w+)%")
_FILE_URL = re.compile(r"file:(?://[^/]*)?(?:/(?=[a-z]:))?", re.IGNORECASE)
_WINDOWS_PREFIX = re.compile(r"^[\\/]{2}[?.][\\/](?!UNC)|^[\\/]{2}(?:[?.][\\/]UNC[\\/])?[^\\/]+[\\/](\w)\$", re.I)


class TooManyPathsError(Exception):
    """Checking a call's paths would exceed the lookup limit."""


class PathContext:
    """The base directories and environment variables against which a server may resolve a path."""

    def __init__(self, base_directories: Sequence[str], variables: Mapping[str, str]) -> None:
        self.base_directories = tuple(dict.fromkeys(map(os.path.realpath, base_directories)))
        self.variables = variables

    def list_variants(self, text: str) -> set[str]:
        """Return the forms into which a server may expand or unquote `text` before it accesses the file system."""
        if not _HAS_VARIANTS.search(text):
            return {text}
        text = convert_file_url(text).partition("\0")[0]
        variants = {text, text.strip().strip("\"'")}
        if "$" in text or "%" in text:
            variants |= {
                unquote(text).partition("\0")[0],
                *(_VARIABLE.sub(self._expand_variable, candidate) for candidate in variants),
            }
        if sys.platform == "win32":
            variants = {
                _WINDOWS_PREFIX.sub(lambda match: f"{match[1]}:" if match[1] else "", candidate).replace("/", "\\")
                for candidate in variants
            }
        elif "\\" in text:
            variants |= {variant.replace("\\", "/") for variant in variants}
        if "~" in text:
            variants = set(map(self._expand_home, variants))
        return variants

    def _expand_home(self, path: str) -> str:
        if path[:2] in ("~", "~/") and (home := self.variables.get("HOME")):
            return home + path[1:]
        try:
            return os.path.expanduser(path)
        except ValueError:
            return path

    def _expand_variable(self, match: re.Match[str]) -> str:
        name = match[match.lastindex or 0]
        return self._known_variables.get(name) or self._known_variables.get(name.upper()) or match[0]

    @cached_property
    def _known_variables(self) -> dict[str, str]:
        return {**os.environ, **self.variables}


class PathResolver:
    """Resolves the paths of one call. It caches links, so an instance must not outlive the call."""

    def __init__(self, path_context: PathContext, max_lookups: float = math.inf) -> None:
        self._path_context = path_context
        self._remaining_lookups = max_lookups
        self._real_paths: dict[str, str] = {}

    def resolve_candidates(self, text: str, extra_bases: Sequence[str] = ()) -> set[str]:
        """Return every real path to which a server might resolve `text`."""
        if len(text) <= MAX_PATH_LENGTH and _PLAIN_PATH.fullmatch(text):
            if text[0] == "/":
                return {self._resolve_path(text)}
            return {
                self._resolve_path(f"{base.rstrip('/')}/{text}")
                for base in (*self._path_context.base_directories, *extra_bases)
            }
        real_paths: set[str] = set()
        for variant in map(_truncate_path, self._path_context.list_variants(text)):
            for base in ("",) if os.path.isabs(variant) else (*self._path_context.base_directories, *extra_bases):
                path = os.path.join(base, variant)
                # Servers differ on whether `..` is taken before or after a link, so take it both ways.
                real_paths.update(map(self._resolve_path, {path, os.path.normpath(path)}))
        return real_paths

    def _resolve_path(self, path: str) -> str:
        self.count_lookups(1)
        # Accessing a network path would make Windows authenticate to the host that the agent named.
        if path.startswith("\\\\"):
            return os.path.normpath(path)
        try:
            directory, _, name = path.rpartition("/")
            # A single path is fastest resolved whole. Several paths tend to share their directories.
            if (
                not directory
                or name in ("", ".", "..")
                or path in self._real_paths
                or (not self._real_paths and is_existing_path(path))
            ):
                return self._follow_links(path)
            path = f"{self._follow_links(directory).rstrip('/')}/{name}"
            return self._follow_links(path) if is_existing_path(path) and os.path.islink(path) else path
        except OSError, ValueError:
            return os.path.normpath(path)

    def _follow_links(self, path: str) -> str:
        if path not in self._real_paths:
            self.count_lookups(path.count(os.sep))
            self._real_paths[path] = _get_real_path(path)
        return self._real_paths[path]

    def count_lookups(self, lookups: int) -> None:
        """Count `lookups` toward the limit. The unit is the lookup of one name in one directory."""
        self._remaining_lookups -= lookups
        if self._remaining_lookups < 0:
            raise TooManyPathsError


def _truncate_path(path: str) -> str:
    """No system opens so long a path unless the server normalizes it first, and then its prefix is enough."""
    if len(path) <= MAX_PATH_LENGTH:
        return path
    path = os.path.normpath(path)
    remainder = _LEADING_PARENT_COMPONENTS.sub("", path)
    parent_components = path[: len(path) - len(remainder)]
    return parent_components[: len("../") * _MAX_DIRECTORY_DEPTH] + remainder[:_MAX_USABLE_PATH_LENGTH]


def _get_real_path(path: str) -> str:
    if sys.platform == "linux":  # one system call, where realpath makes one for each component
        try:
            descriptor = os.open(path, os.O_PATH)
            try:
                return os.readlink(f"/proc/self/fd/{descriptor}")
            finally:
                os.close(descriptor)
        except OSError:
            pass
    return os.path.realpath(path)


def convert_file_url(text: str) -> str:
    url = _FILE_URL.match(text)
    return unquote(text[url.end() :]) if url else text


def is_existing_path(path: str) -> bool:
    try:
        return os.path.lexists(path) if sys.platform == "win32" else os.access(path, os.F_OK, follow_symlinks=False)
    except ValueError:
        return False


def is_inside(path: str, directory: str) -> bool:
    """For allowing access: the comparison is exact, apart from letter case on Windows."""
    return os.path.normcase(os.path.join(path, "")).startswith(os.path.normcase(os.path.join(directory, "")))


def fold_path(path: str) -> str:
    """For denying access: remove what any file system ignores, and append a separator."""
    if sys.platform == "win32":
        path = re.sub(r"(?<=[^\\]{2}):[^\\]*|[. ]+(?=\\|$)", "", path)
    return unicodedata.normalize("NFC", path).casefold().rstrip(os.sep) + os.sep


@lru_cache(maxsize=2048)
def is_path_key(key: str) -> bool:
    parts = split_words(key)
    return bool(parts) and (parts[-1] in PATH_WORDS or parts[-2:] == ["file", "name"])


def is_possible_path_key(key: str) -> bool:
    return is_path_key(key) or not _AMBIGUOUS_PATH_WORDS.isdisjoint(split_words(key)[-1:])


def is_path_argument(key: str, text: str) -> bool:
    return is_path_key(key) or ("\n" not in text and (os.path.isabs(text) or text.startswith(_PATH_STARTS)))


def collect_strings(arguments: Json) -> dict[str, list[str]]:
    """Every string in a call's arguments, under the nearest key above it."""
    strings: dict[str, list[str]] = {}
    pending: list[Iterable[tuple[str, object]]] = [arguments.items()]
    for items in pending:  # it grows as it is read
        for key, value in items:
            if "/" in key or "\\" in key:  # some tools take a map from path to content
                strings.setdefault("path", []).append(key)
                key = ""
            if type(value) is str:
                strings.setdefault(key[:100], []).append(value)
            elif type(value) is dict:
                pending.append(value.items())
            elif type(value) is list:
                pending.append(zip(repeat(key), value))
    return strings


def resolve_argument_paths(arguments: Json, path_context: PathContext) -> set[str]:
    """Return the real paths to which a call's path arguments may resolve."""
    resolver = PathResolver(path_context)
    return {
        path
        for key, texts in collect_strings(arguments).items()
        for text in texts
        if is_path_argument(key, text)
        for path in resolver.resolve_candidates(text)
    }
