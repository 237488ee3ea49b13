"""Detect an app's file that is copied to the user's other computers, which have neither the shim nor the keyring."""

import os
import re
from contextlib import closing, suppress
from pathlib import Path

from doorlatch_core.app_setup.discovery import AppConfigFile
from doorlatch_core.base.i18n import _

SYNCED_DIRECTORY = re.compile(
    r"Dropbox(?: \(.+\))?|OneDrive(?: - .+)?|Mobile Documents|CloudStorage|iCloud ?Drive|Google Drive|Nextcloud"
)


def get_sync_reason(config_file: AppConfigFile) -> str | None:
    """Why `config_file` must not name the shim, or None if it is not known to be synchronized."""
    path = config_file.path
    if config_file.project:
        return None
    if config_file.app.has_settings_sync:
        user_directory = path.parents[2] if path.parent.parent.name == "profiles" else path.parent
        if _is_settings_sync_enabled(user_directory):
            return _(
                "Settings Sync copies this file to your other computers, where a protected server could not start."
                ' In {app}, run "Settings Sync: Configure" and untick MCP Servers.'
            ).format(app=config_file.app.name)
    if any(SYNCED_DIRECTORY.fullmatch(part) for part in Path(os.path.realpath(path)).parts if part not in path.parts):
        return _(
            "This file is a link into a cloud folder, and a protected server could not start on your other computers."
            " Replace the link with a copy of the file."
        )
    return None


def _is_settings_sync_enabled(user_directory: Path) -> bool:
    """VS Code stores the sync flags in `state.vscdb`. If they cannot be read, any sync record counts as enabled."""
    flags: dict[str, str] = {}
    if os.path.isfile(database := user_directory / "globalStorage" / "state.vscdb"):
        import sqlite3

        query = "SELECT key, CAST(value AS TEXT) FROM ItemTable WHERE key IN ('sync.enable', 'sync.enable.mcp')"
        uri = f"{database.absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True, timeout=1)) as connection:
            flags = dict(connection.execute(query))
    if "false" in flags.values():
        return False
    return "sync.enable" in flags or any((user_directory / "sync").glob("**/lastSync*.json"))
