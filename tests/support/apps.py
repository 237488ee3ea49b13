"""Sample config files of AI apps, and app set-up on a real vault without a daemon."""

import json
import os
import sys
from pathlib import Path

from doorlatch_core.app_registry import get_app, list_user_files
from doorlatch_core.app_setup import documents
from doorlatch_core.app_setup.apply import apply_plan
from doorlatch_core.app_setup.planner import plan_protection
from doorlatch_core.app_setup.sign_in_check import ProbeResult
from doorlatch_core.app_setup.status import get_app_statuses
from doorlatch_core.app_setup.undo import undo_setup
from doorlatch_core.base import directories
from doorlatch_core.base.files import write_atomically
from doorlatch_core.secrets.keys import Keys
from doorlatch_core.secrets.vault import Vault, open_vault
from doorlatch_core.settings.parse import parse_settings
from doorlatch_core.settings.placeholders import CWD_VARIABLE, expand_placeholders
from tests.support.gateway import SCRIPTED_SERVER

TOKEN = "ghp_" + "Zq8Lm2Xv5Tn9Bk3Rw7Yc1Hd4Fs6Jp0Ae2Gu"
FILESYSTEM_ENTRY = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", "/data"]}
GITHUB_ENTRY = {"command": "npx", "args": ["-y", "server-github"], "env": {"GITHUB_TOKEN": TOKEN, "LEVEL": "debug"}}


def build_scripted_entry(gateway, **env):
    return {
        "command": sys.executable,
        "args": ["-I", "-S", SCRIPTED_SERVER, str(gateway.directory / "server")],
        "env": env,
    }


def get_app_config_path(app):
    return list_user_files(get_app(app))[0]


def write_app_config(app, servers, path=None, **other_keys):
    """`servers` is the table of entries, or the file's whole text."""
    path = path or get_app_config_path(app)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(servers, dict):
        servers = json.dumps({**other_keys, get_app(app).servers_key: servers}, indent=2) + "\n"
    path.write_bytes(servers.encode())
    return path


def read_server_entries(app, path=None):
    path = path or get_app_config_path(app)
    return documents.parse_document(path, path.read_bytes()).get(get_app(app).servers_key, {})


def find_home_files_containing(text):
    return [
        path
        for path in Path(directories.get_home_directory()).rglob("*")
        if path.is_file() and text.encode() in path.read_bytes()
    ]


class PlainSettingsFile:
    """Reads and writes config.toml directly, in place of the daemon's settings store."""

    def get_text(self):
        path = Path(directories.get_settings_path())
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def replace_text(self, text):
        write_atomically(Path(directories.get_settings_path()), text.encode())


class SetupHarness:
    """Plans, applies and undoes app set-up in the scratch home."""

    def __init__(self, keyring=True):
        self.key = os.urandom(32)
        self.settings = PlainSettingsFile()
        self.probe = lambda target: ProbeResult()  # sample entries name hosts that tests must not contact
        self.set_keyring("keyring" if keyring else "file")

    def set_keyring(self, key_backend):
        self.secrets = Vault(open_vault(Keys(key_backend, self.key, self.key if key_backend == "keyring" else None)))

    @property
    def servers(self):
        return parse_settings(self.settings.get_text()).servers

    def plan(self, config_files=None):
        return plan_protection(self.secrets, self.settings, config_files, probe=self.probe)

    def apply(self, plan):
        return apply_plan(plan, self.secrets, self.settings)

    def protect(self, config_files=None):
        return self.apply(self.plan(config_files))

    def undo(self, **options):
        return undo_setup(self.secrets, **options)

    def get_app_states(self):
        return {app.name: app.state for app in get_app_statuses(self.servers)}

    def resolve_launch(self, entry):
        """What the bridge would start for a protected entry."""
        return expand_placeholders(
            self.servers[entry["args"][0]], self.secrets.values, {CWD_VARIABLE: os.getcwd(), **entry["env"]}
        )
