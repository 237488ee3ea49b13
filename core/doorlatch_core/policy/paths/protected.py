"""Self-protection: calls cannot access Doorlatch's files, and changes to AI apps' settings need approval."""

import os
import re
import string
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from typing import Literal

from doorlatch_core.app_registry import PROJECT_FILES, list_all_user_files
from doorlatch_core.base.directories import get_home_directory
from doorlatch_core.install import autostart, locations
from doorlatch_core.policy.classifier.profile import CallEffect
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.policy.paths.candidates import PathCandidates, extract_path_candidates
from doorlatch_core.policy.paths.resolver import (
    PathContext,
    PathResolver,
    TooManyPathsError,
    fold_path,
    is_existing_path,
    is_path_key,
)
from doorlatch_core.tool import Json

PathViolation = Literal["own files", "app settings", "folder above", "too many paths"]
MAX_LOOKUPS = 500_000
_GLOB_COST = 30  # in look-ups
COMMAND_EFFECTS = ("shell", "delete")  # a command that plainly deletes counts as a deletion
WORKING_DIRECTORY_WORDS = frozenset("cwd workdir working repo repository project workspace".split())
# A prefix with which a path can leave its base directory: a root, a drive, a wildcard or a quote.
_INDIRECT_START = re.compile(r"""[\s"']*+(?:[/~]|\w:|file:)|[^/*?\[]*+[*?\[][^/]*+/|["'\s][^/]*+/""", re.IGNORECASE)
_TRIMMED = string.whitespace + "\"'"
_ROOTS = ("/", "~", "$", "%", ".")
# These are the streams of the process that opens them, so resolving them here would give Doorlatch's.
_STREAMS = frozenset({"/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd/0", "/dev/fd/1", "/dev/fd/2"})
_PROCESS_INTERNALS = re.compile(r"/proc/(?:\d+|self|thread-self)/(?:task/\d+/)?(?:mem|environ|fd|cwd|map_files)\b")


class ProtectedPaths:
    """Checks a call's arguments against Doorlatch's files and the AI apps' settings files."""

    def __init__(self, extra_files: Iterable[str] = ()) -> None:
        internal_paths = [
            get_home_directory(),
            locations.get_shim_path(),
            *locations.list_installation_directories(),
        ]
        internal_paths += map(str, autostart.list_autostart_paths())
        self._internal_paths = _list_path_variants([*internal_paths, *extra_files])
        self._app_files = _list_path_variants(map(str, list_all_user_files()))
        self._ancestors = {
            parent for path in (*self._internal_paths, *self._app_files) for parent in _iterate_parents(path)
        }
        project_files = [fold_path(os.path.normpath(f"/{name}")) for name in PROJECT_FILES]
        self._project_files = tuple(project_files)
        self._project_directories = tuple(
            {parent for path in project_files for parent in _iterate_parents(path)} - {os.sep}
        )
        self._project_names = {name for path in project_files for name in path.split(os.sep) if name}
        self._protected_or_ancestors = {*self._internal_paths, *self._app_files, *self._ancestors}

    def find_violation(self, arguments: Json, effect: CallEffect, path_context: PathContext) -> PathViolation | None:
        try:
            candidates = extract_path_candidates(arguments, effect.kind in COMMAND_EFFECTS)
            return self._find_worst_violation(candidates, effect, path_context) if candidates else None
        except TooManyPathsError:
            return "too many paths"

    def _find_worst_violation(
        self, candidates: PathCandidates, effect: CallEffect, path_context: PathContext
    ) -> PathViolation | None:
        resolver = PathResolver(path_context, MAX_LOOKUPS)
        extra_bases = self._find_base_directories(candidates, resolver)
        bases = (*path_context.base_directories, *extra_bases)
        worst: PathViolation | None = None
        for key, texts in candidates.items():
            is_path = bool(key and is_path_key(key))
            for text in self._filter_candidates(texts, is_path, bases, effect, resolver):
                if text in _STREAMS:
                    continue
                if "proc" in text and _PROCESS_INTERNALS.search(os.path.normpath(text)):
                    return "own files"
                for destination in resolver.resolve_candidates(text, extra_bases):
                    violation = self._check_path(fold_path(destination), key, effect, resolver)
                    if violation == "own files":
                        return violation
                    if violation and worst != "app settings":
                        worst = violation
        return worst

    def _check_path(
        self, path: str, key: str | None, effect: CallEffect, resolver: PathResolver
    ) -> PathViolation | None:
        is_pattern = "*" in path or "?" in path or "[" in path
        if is_pattern:
            resolver.count_lookups(_GLOB_COST)
        if path.startswith(self._internal_paths) or (is_pattern and _is_matched_by_glob(path, self._internal_paths)):
            return "own files"
        if path.startswith("/proc/") and _PROCESS_INTERNALS.match(path):
            return "own files"
        if effect.is_read:
            return None
        is_app_file = path in self._app_files or path.endswith(self._project_files)
        if is_app_file or (is_pattern and _is_matched_by_glob(path, self._app_files)):
            return "app settings"
        is_ancestor = path in self._ancestors or path.endswith(self._project_directories)
        return "folder above" if is_ancestor and _can_move_directory(key, effect) else None

    def _find_base_directories(self, candidates: PathCandidates, resolver: PathResolver) -> list[str]:
        """A directory in one argument may be the base of a relative path in another, as in `cd here && rm that`."""
        texts = [*chain.from_iterable(candidates.values())]
        if len(texts) < 2 or all(text[:1] == "/" for text in texts):
            return []
        rooted = (text for text in texts if text.startswith(_ROOTS) or text[1:2] == ":")
        paths = dict.fromkeys(path for text in rooted for path in resolver.resolve_candidates(text))
        return [
            path for path in paths if not path.startswith("\\\\") and is_existing_path(path) and os.path.isdir(path)
        ]

    def _filter_candidates(
        self, texts: list[str], is_path: bool, bases: tuple[str, ...], effect: CallEffect, resolver: PathResolver
    ) -> Iterator[str]:
        """Skip the words, URLs and relative paths whose first component shows that they reach no protected path."""
        is_reachable: dict[str, bool] = {}
        for text in texts:
            if text[:1] == "/":
                yield text
                continue
            name, slash, _ = text.partition("/")
            start = name + slash
            if start not in is_reachable:
                resolver.count_lookups(len(bases))
                is_indirect = _INDIRECT_START.match(start) is not None
                is_reachable[start] = is_indirect or self._is_reachable_from(bases, name, is_path or bool(slash))
            may_escape = ".." in text or "\\" in text or "\0" in text or "$" in text or "%" in text
            may_be_written = (slash or is_path) and not effect.is_read
            if is_reachable[start] or may_escape or (may_be_written and self._has_project_file_component(text)):
                yield text

    def _is_reachable_from(self, bases: tuple[str, ...], name: str, is_path: bool) -> bool:
        """Whether `name` exists in one of `bases`, or would be a protected path or its ancestor there."""
        if len(name) >= 256:
            return False
        for base in bases:
            if name and is_existing_path(f"{base}{os.sep}{name}"):
                return True
            if is_path:
                path = fold_path(f"{base.rstrip(os.sep)}{os.sep}{name.strip(_TRIMMED)}")
                if path in self._protected_or_ancestors or path.startswith(self._internal_paths):
                    return True
        return False

    def _has_project_file_component(self, text: str) -> bool:
        return not text.isascii() or not self._project_names.isdisjoint(text.lower().strip(_TRIMMED).split("/"))


def _can_move_directory(key: str | None, effect: CallEffect) -> bool:
    if key is None:
        return effect.kind in COMMAND_EFFECTS
    return effect.kind == "delete" or WORKING_DIRECTORY_WORDS.isdisjoint(split_words(key))


def _is_matched_by_glob(pattern: str, targets: tuple[str, ...]) -> bool:
    """Whether a pattern such as ~/.config/door* selects one of `targets`. A bare * does not count."""
    if len(pattern) > 1024:
        return False
    parts = pattern.split(os.sep)[:-1]
    for target in targets:
        target_parts = target.split(os.sep)[:-1]
        if (
            len(parts) >= len(target_parts)
            and parts[len(target_parts) - 1].strip("*")
            and all(map(fnmatchcase, target_parts, parts, strict=False))
        ):
            return True
    return False


def _list_path_variants(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple({fold_path(resolve(path)) for path in paths for resolve in (os.path.abspath, os.path.realpath)})


def _iterate_parents(path: str) -> Iterator[str]:
    return (path[: index + 1] for index, character in enumerate(path[:-1]) if character == os.sep)
