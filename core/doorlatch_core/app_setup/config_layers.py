"""Codex merges entries of the same name from several files key by key, so one file's entry is not the whole server."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from doorlatch_core.app_registry import AppDefinition, list_user_files
from doorlatch_core.app_setup import documents
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry
from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.launch import AUTH_KEYS, LAUNCH_KEYS

# Other keys, such as `enabled` or a timeout, mean the same for the shim as for the server.
CONFLICTING_KEYS = frozenset((*LAUNCH_KEYS, *AUTH_KEYS, "cwd", "environment_id", "experimental_environment"))
SYSTEM_FILES = (Path("/etc/codex/config.toml"), Path("/etc/codex/managed_config.toml"))
MAX_SEARCH_DEPTH = 3
MAX_SEARCHED_DIRECTORIES = 3000


class ConfigLayers:
    """The server tables of every known file that `app` may merge."""

    def __init__(self, app: AppDefinition, config_files: Iterable[AppConfigFile]) -> None:
        """`config_files` are searched in addition to the user's files, the projects that they list, and the cwd."""
        self._app = app
        config_files = [config_file for config_file in config_files if config_file.app is app]
        user_paths = {*list_user_files(app), *(file.path for file in config_files if not file.project)}
        projects = {file.project for file in config_files if file.project}
        with suppress(OSError):  # the cwd may have been deleted
            projects.add(Path.cwd())
        # Maps a file's real path to its project directory, or to None if it applies everywhere.
        self._scopes: dict[Path, Path | None] = dict.fromkeys(SYSTEM_FILES)
        for path in sorted(user_paths):
            profiles = sorted(path.parent.glob("*.config.toml"))
            self._scopes |= {_resolve_path(file): None for file in (path, *profiles)}
            listed = documents.read_table_or_empty(path).get("projects")
            if isinstance(listed, dict):
                projects |= {Path(name) for name in listed if os.path.isabs(name) and "\0" not in name}
        for directory in _list_directories(projects):
            for name in app.project_files:
                if os.path.isfile(directory / name):
                    self._scopes.setdefault(_resolve_path(directory / name), directory)
        self._servers = {path: self._read_servers(path) for path in self._scopes}

    @property
    def server_names(self) -> set[str]:
        return {name for servers in self._servers.values() for name in servers}

    def find_conflicts(self, entry: ServerEntry) -> dict[Path, Table]:
        """The entries in other files that the app merges with `entry` and that affect how the server is reached."""
        entry_path = _resolve_path(entry.config_file.path)
        project = entry.project and _resolve_path(entry.project)
        return {
            path: other
            for path, servers in self._servers.items()
            if path != entry_path and _is_overlapping(self._scopes[path], project)
            if isinstance(other := servers.get(entry.name), dict) and not CONFLICTING_KEYS.isdisjoint(other)
        }

    def _read_servers(self, path: Path) -> Table:
        servers = documents.read_table_or_empty(path).get(self._app.servers_key)
        return servers if isinstance(servers, dict) else {}


def _is_overlapping(first: Path | None, second: Path | None) -> bool:
    return first is None or second is None or first.is_relative_to(second) or second.is_relative_to(first)


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _list_directories(projects: Iterable[Path]) -> Iterator[Path]:
    """Each project and its ancestors, then its subdirectories in breadth-first order up to the search limits."""
    roots = sorted(set(map(_resolve_path, projects)))
    yield from dict.fromkeys(directory for root in roots for directory in (root, *root.parents))
    # Listing the home directory's children would raise privacy prompts on macOS.
    queue = deque((str(root), 1) for root in roots if not _resolve_path(Path.home()).is_relative_to(root))
    remaining_count = MAX_SEARCHED_DIRECTORIES
    while queue:
        parent, depth = queue.popleft()
        for child in _list_subdirectories(parent):
            yield Path(child)
            if (remaining_count := remaining_count - 1) == 0:
                return
            if depth < MAX_SEARCH_DEPTH:
                queue.append((child, depth + 1))


def _list_subdirectories(parent: str) -> list[str]:
    try:
        with os.scandir(parent) as children:
            return sorted(
                child.path
                for child in children
                if child.is_dir(follow_symlinks=False) and child.name[0] != "." and child.name != "node_modules"
            )
    except OSError:
        return []
