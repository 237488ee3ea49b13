"""Matches paths against the patterns in resources/rules/sensitive_paths.toml, without file system access."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from doorlatch_resources import RESOURCES

# A drive, and the prefixes under which macOS shows the same directories again.
_ROOT_ALIAS = re.compile(r"\A(?:[a-z]:|(?:/system/volumes/data)?(?:/private(?=/(?:etc|var|tmp)/))?)(?=/)")
# Windows ignores a stream name and trailing dots and spaces. HFS+ ignores these format characters.
_IGNORED = re.compile(r":[^/]*|(?<=[^/.])[. ]+(?=[/:])|[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_REDUNDANT_SEPARATORS = re.compile(r"/(?:\.?/)+")


class PatternFile(NamedTuple):
    """The content of sensitive_paths.toml."""

    home_directories: list[str]
    categories: dict[str, list[str]]


@cache
def load_pattern_file() -> PatternFile:
    return PatternFile(**tomllib.loads((RESOURCES / "rules" / "sensitive_paths.toml").read_text("utf-8")))


def normalize_path(path: str) -> str:
    """Return one form, ending in a slash, for all variants of `path` that any file system treats as equal."""
    text = unicodedata.normalize("NFC", path).casefold().replace("\\", "/") + "/"
    return _REDUNDANT_SEPARATORS.sub("/", _IGNORED.sub("", _ROOT_ALIAS.sub("", text)))


class PathPatterns:
    """The compiled patterns for one set of home directories. Every `path` parameter is a normalized path."""

    def __init__(self, home_directories: tuple[str, ...], patterns: tuple[str, ...], literals: tuple[str, ...]) -> None:
        self.home_directories = home_directories
        self.patterns = patterns
        self.variable_paths = literals
        homes = [re.escape(normalize_path(home)).split("/")[:-1] for home in home_directories]
        homes += map(_translate_pattern, load_pattern_file().home_directories)
        self._home_or_ancestor = re.compile("|".join(map(_build_prefix_regex, homes)))
        any_home = "(?:{})".format("|".join("/".join(home) for home in homes))

        def build_regexes(start: str, entries: Iterable[list[str]]) -> tuple[str, str]:
            entries = list(entries)
            whole = "|".join("/".join(entry) + "/" for entry in entries) or "(?!)"
            ancestors = "|".join(_build_prefix_regex(entry[:-1]) for entry in entries if len(entry) > 1) or "(?!)"
            return f"{start}(?:{whole})", rf"{start}(?:{ancestors})\Z"

        absolute = [_translate_pattern(pattern) for pattern in patterns if pattern[0] == "/"]
        absolute += [
            re.escape(path).split("/")[:-1] for path in map(normalize_path, literals) if not self.contains_home(path)
        ]
        regexes = [
            build_regexes(r"\A", absolute),
            build_regexes(rf"\A{any_home}/", (_translate_pattern(entry[2:]) for entry in patterns if entry[0] == "~")),
            build_regexes("(?<![^/])", (_translate_pattern(entry) for entry in patterns if entry[0] not in "~/")),
        ]
        self._listed, self._ancestor = (re.compile("|".join(column)) for column in zip(*regexes, strict=True))

    def contains_home(self, path: str) -> bool:
        """Whether `path` is a home directory or an ancestor of one."""
        return self._home_or_ancestor.fullmatch(path) is not None

    def is_listed(self, path: str) -> bool:
        """Whether `path` matches a pattern, or is below a path that does."""
        return self._listed.search(path) is not None

    def is_ancestor_of_listed(self, path: str) -> bool:
        """Whether a pattern names something below `path`, as `.github/workflows` does for `.github`."""
        return self._ancestor.search(path) is not None


_compile_patterns = lru_cache(maxsize=16)(PathPatterns)


def get_path_patterns(variables: Mapping[str, str], categories: Iterable[str] | None = None) -> PathPatterns:
    """Return the patterns of `categories` (default: all) for this process's environment and for `variables`."""
    listed = load_pattern_file().categories
    patterns = [pattern for category in categories or listed for pattern in listed[category]]

    def list_variable_paths(names: Iterable[str]) -> tuple[str, ...]:
        values = (source.get(name) or "" for name in names for source in (os.environ, variables))
        paths = {path for value in values for path in value.split(os.pathsep) if os.path.isabs(path)}
        return tuple(sorted(paths | set(map(os.path.realpath, paths))))

    default_home = os.path.expanduser("~")
    homes = {default_home, os.path.realpath(default_home), *list_variable_paths(["HOME", "USERPROFILE"])}
    return _compile_patterns(
        tuple(sorted(homes)),
        tuple(pattern for pattern in patterns if pattern[0] != "$"),
        list_variable_paths([pattern[1:] for pattern in patterns if pattern[0] == "$"]),
    )


def _translate_pattern(pattern: str) -> list[str]:
    """Return a regex for each component of `pattern`."""
    components = pattern.casefold().split("/")
    return [re.escape(component).replace(r"\*", "[^/]*").replace(r"\?", "[^/]") for component in components]


def _build_prefix_regex(components: list[str]) -> str:
    """Return a regex that matches the first one or more of `components`."""
    return "(?:".join(f"{component}/" for component in components) + ")?" * (len(components) - 1)
