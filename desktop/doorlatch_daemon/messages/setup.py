"""The messages of `doorlatch init` and `doorlatch undo`. They are separate because their imports are slow."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

import msgspec
from msgspec import Struct

from doorlatch_core.app_registry import get_app
from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.discovery import AppConfigFile
from doorlatch_core.app_setup.importers.from_file import ImportSource

# The command names the files, since its environment may move them: (app, file, project).
EncodedConfigFile = tuple[str, str, str | None]


def encode_config_files(config_files: Iterable[AppConfigFile]) -> list[EncodedConfigFile]:
    return [(app.name, str(file), str(project) if project else None) for app, file, project in config_files]


def decode_config_files(config_files: Iterable[EncodedConfigFile]) -> list[AppConfigFile]:
    return [
        AppConfigFile(get_app(app), Path(file), Path(project) if project else None)
        for app, file, project in config_files
    ]


class ProtectApps(Struct):
    """Plans the protection of the servers in `config_files` or `source`, and applies it if `apply` is True."""

    WIRE_NAME: ClassVar[str] = "Protect"

    config_files: list[EncodedConfigFile] = msgspec.field(name="places")
    source: ImportSource | None = None
    apply: bool = False
    confirmed_plan: list[str] | None = msgspec.field(default=None, name="shown")  # the lines that the user confirmed


class UndoSetup(Struct):
    """Plans the restoration of the apps' original entries, and applies it if `apply` is True."""

    WIRE_NAME: ClassVar[str] = "PutBack"

    without_tokens: bool
    apply: bool = False
    config_files: list[EncodedConfigFile] = msgspec.field(default=[], name="places")


class SetupReport(Struct):
    """The reply to ProtectApps and UndoSetup."""

    plan: list[str]
    has_work: bool
    has_problems: bool
    outcome: SetupOutcome | None = None
