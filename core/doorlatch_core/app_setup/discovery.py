"""Finds the AI apps' config files and the server entries in them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from doorlatch_core.app_registry import APPS, OTHER_APP, AppDefinition, list_user_files
from doorlatch_core.app_setup import documents
from doorlatch_core.app_setup.documents import ConfigFileError, KeyPath, Table
from doorlatch_core.base.i18n import _


class AppConfigFile(NamedTuple):
    """The path of a config file, and the app that reads it."""

    app: AppDefinition
    path: Path
    project: Path | None = None  # set for a project's shared file


class ServerEntry(NamedTuple):
    """One server's entry in an app's config file, with its key path."""

    config_file: AppConfigFile
    keys: KeyPath
    value: Any

    @property
    def name(self) -> str:
        return self.keys[-1]

    @property
    def project(self) -> Path | None:
        return Path(self.keys[1]) if self.keys[0] == "projects" else self.config_file.project


class DiscoveryResult(NamedTuple):
    """The entries of one config file, or the error that prevented reading it."""

    config_file: AppConfigFile
    entries: list[ServerEntry]
    error_message: str | None = None


def list_user_config_files() -> list[AppConfigFile]:
    return [AppConfigFile(app, path) for app in APPS for path in list_user_files(app)]


def list_project_config_files(directory: Path) -> list[AppConfigFile]:
    """Return the project-level files under `directory`, except those that are also user-level files."""
    user_paths = {os.path.realpath(config_file.path) for config_file in list_user_config_files()}
    config_files = [AppConfigFile(app, directory / name, directory) for app in APPS for name in app.project_files]
    return [config_file for config_file in config_files if os.path.realpath(config_file.path) not in user_paths]


def identify_config_file(path: Path) -> AppConfigFile:
    """Identify the app that reads `path` from its location."""
    path = Path(os.path.abspath(path))
    candidates = [
        *list_user_config_files(),
        *list_project_config_files(path.parent),
        *list_project_config_files(path.parent.parent),
    ]
    real_path = os.path.realpath(path)
    return next(
        (config_file for config_file in candidates if os.path.realpath(config_file.path) == real_path),
        AppConfigFile(OTHER_APP, path),
    )


def scan_config_files(config_files: Iterable[AppConfigFile]) -> list[DiscoveryResult]:
    """Read the entries of `config_files`. Missing files, and links to a file already read, are omitted."""
    scans, seen = [], set()
    for config_file in config_files:
        identity = (os.path.realpath(config_file.path), config_file.app.servers_key)
        if identity in seen:
            continue
        seen.add(identity)
        try:
            if (content := documents.read_file(config_file.path)) is not None:
                document = documents.parse_document(config_file.path, content)
                scans.append(DiscoveryResult(config_file, list_entries(config_file, document)))
        except ConfigFileError as error:
            scans.append(DiscoveryResult(config_file, [], str(error)))
    return scans


def list_entries(config_file: AppConfigFile, data: Table) -> list[ServerEntry]:
    entries = []
    for keys in _iter_section_keys(config_file, data):
        section = documents.get_nested_value(data, keys)
        if section and not isinstance(section, dict):
            raise ConfigFileError(
                _('{path} has a mistake: "{section}" should list servers by name. Correct it.').format(
                    path=config_file.path, section=keys[-1]
                )
            )
        entries += [ServerEntry(config_file, (*keys, name), value) for name, value in (section or {}).items()]
    return entries


def _iter_section_keys(config_file: AppConfigFile, data: Table) -> Iterator[KeyPath]:
    if config_file.app is OTHER_APP:
        yield from ((key,) for key in dict.fromkeys(app.servers_key for app in APPS))
        return
    yield (config_file.app.servers_key,)
    if config_file.app.has_project_sections and isinstance(projects := data.get("projects"), dict):
        yield from (("projects", directory, config_file.app.servers_key) for directory in projects)
