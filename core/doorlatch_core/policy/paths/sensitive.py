"""Detects a call that can reach a home directory, a start-up file, a file that runs later or a credential file."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath

from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.policy.paths.candidates import is_prose_key
from doorlatch_core.policy.paths.patterns import get_path_patterns, normalize_path
from doorlatch_core.policy.paths.protected import WORKING_DIRECTORY_WORDS
from doorlatch_core.policy.paths.resolver import (
    PathContext,
    PathResolver,
    collect_strings,
    is_existing_path,
    is_path_argument,
)
from doorlatch_core.tool import Json

MAX_DIRECTORY_ENTRIES = 10_000
MAX_PATH_LENGTH = 4096
LINK_SEARCH_DEPTH = 2
_ARCHIVE_VERBS = frozenset({"unzip", "untar", "unpack", "decompress", "extract"})
_PATCH_HEADER = re.compile(
    r"^(?:(?:\+\+\+|---) (?:[ab]/)?|\*\*\* \w+ (?:File|to): |(?:rename|copy) to )([^\t\r\n]+)", re.M
)


def contains_home(directory: str, variables: Mapping[str, str]) -> bool:
    """Whether `directory` is a home directory or an ancestor of one."""
    return get_path_patterns(variables).contains_home(normalize_path(directory))


def can_reach_sensitive_path(tool_name: str, arguments: Json, path_context: PathContext, paths: Iterable[str]) -> bool:
    """`paths` are the call's resolved paths, as `resolve_argument_paths` returns them."""
    paths = set(paths)
    if paths and not _ARCHIVE_VERBS.isdisjoint(split_words(tool_name)):  # the archive's entries choose the file names
        return True
    inspector, resolver = PathInspector(path_context.variables), PathResolver(path_context)
    working_directories: set[str] = set()
    operands: set[str] = set()
    for key, texts in collect_strings(arguments).items():
        for text in texts:
            if is_path_argument(key, text):
                is_operand = WORKING_DIRECTORY_WORDS.isdisjoint(split_words(key))
                (operands if is_operand else working_directories).update(resolver.resolve_candidates(text))
                if any(map(inspector.has_listed_name, path_context.list_variants(text))):
                    return True
            elif not is_prose_key(key):
                # The server may join such a value to a directory: a `name` argument, or the header of a patch.
                names = _PATCH_HEADER.findall(text) if "\n" in text else [text] if len(text) <= MAX_PATH_LENGTH else []
                for name in names:
                    if name != "/dev/null" and (inspector.has_listed_name(name) or _has_parent_component(name)):
                        return True
    return any(inspector.is_sensitive(path, path in operands or path not in working_directories) for path in paths)


def _has_parent_component(name: str) -> bool:
    return "/../" in "/" + name.replace("\\", "/")


class PathInspector:
    """Caches file system state, so an instance must not outlive one call."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._patterns = get_path_patterns(variables)
        self._link_targets_by_directory: dict[str, list[str]] = {}
        self._remaining_entry_count = MAX_DIRECTORY_ENTRIES

    def has_listed_name(self, path: str) -> bool:
        """Check `path` as it is written, with no link resolved."""
        return len(path) > MAX_PATH_LENGTH or self._patterns.is_listed(normalize_path(path))

    def is_sensitive(self, real_path: str, include_contents: bool) -> bool:
        """With `include_contents`, a directory is sensitive if anything in it is, since the call may move it whole."""
        path = normalize_path(real_path)
        if self.has_listed_name(real_path) or self._patterns.contains_home(path) or "*" in path or "?" in path:
            return True
        if real_path.startswith("\\\\"):  # accessing a network path makes Windows authenticate to its host
            return False
        link_targets = self._list_link_targets(real_path)
        if path.startswith(link_targets):
            return True
        if include_contents and (
            self._patterns.is_ancestor_of_listed(path) or any(target.startswith(path) for target in link_targets)
        ):
            return True
        try:
            status = os.stat(real_path)
        except OSError, ValueError:
            return False
        if stat.S_ISDIR(status.st_mode):
            return include_contents and self._has_sensitive_entry(real_path)
        return status.st_nlink > 1  # the other names of a hard link cannot be looked up

    def _has_sensitive_entry(self, directory: str) -> bool:
        pending_directories = [directory]
        try:
            for current in pending_directories:
                with os.scandir(current) as entries:
                    for entry in entries:
                        self._remaining_entry_count -= 1
                        is_link = entry.is_symlink() or entry.is_junction()
                        if is_link or self._remaining_entry_count < 0 or self.has_listed_name(entry.path):
                            return True
                        if entry.is_dir():
                            pending_directories.append(entry.path)
        except OSError:
            return True
        return False

    def _list_link_targets(self, real_path: str) -> tuple[str, ...]:
        """Return where listed names link to, as when ~/.bashrc is a link into a repository of dotfiles."""
        targets = list(self._home_link_targets)
        for directory in map(str, PurePath(real_path).parents):
            if directory not in self._link_targets_by_directory:
                self._link_targets_by_directory[directory] = self._find_link_targets(directory, self._relative_names)
            targets += self._link_targets_by_directory[directory]
        return tuple(targets)

    @cached_property
    def _relative_names(self) -> list[str]:
        return [name for name in self._patterns.patterns if name[0] not in "~/" and not {"*", "?"} & set(name)]

    @cached_property
    def _home_link_targets(self) -> list[str]:
        names = [name[2:] for name in self._patterns.patterns if name[0] == "~" and "*" not in name]
        names += [".config", "Library/LaunchAgents", *self._relative_names]
        targets = []
        for home in self._patterns.home_directories:
            targets += self._find_link_targets(home, names)
            hidden_links = (link for link in _list_links(home, 1) if os.path.basename(link).startswith("."))
            targets += self._resolve_links(hidden_links)
        return targets

    def _find_link_targets(self, directory: str, names: list[str]) -> list[str]:
        links = []
        for name in names:
            if is_existing_path(path := f"{directory.rstrip(os.sep)}{os.sep}{name}"):
                # The object store is large and has no links. `.git/hooks` is a pattern of its own.
                links += [path, *_list_links(path, 1 if name == ".git" else LINK_SEARCH_DEPTH)]
        return self._resolve_links(links)

    def _resolve_links(self, links: Iterable[str]) -> list[str]:
        targets = (normalize_path(os.path.realpath(link)) for link in links)
        return [target for target in targets if not self._patterns.contains_home(target)]


def _list_links(directory: str, depth: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink() or entry.is_junction():
                yield entry.path
            elif depth > 1 and entry.is_dir():
                yield from _list_links(entry.path, depth - 1)
