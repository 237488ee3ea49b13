"""Locates, checks the permissions of, and parses managed.toml."""

import os
import stat
import sys
from pathlib import Path

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.policy.managed import ManagedRules, ManagedServerRule, build_server_settings
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.parse import parse_toml, read_settings_text
from doorlatch_core.settings.validation import KeyPath, SettingValidationError, validate_audit, validate_rules

# No environment variable or option can change this path.
if sys.platform == "win32":
    import ctypes
    import winreg

    # Not ProgramData, in which any user may create a directory.
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Microsoft\Windows\CurrentVersion") as _key:
        MANAGED_FILE = Path(winreg.QueryValueEx(_key, "ProgramFilesDir")[0], "Doorlatch", "managed.toml")
elif sys.platform == "darwin":
    MANAGED_FILE = Path("/Library/Application Support/Doorlatch/managed.toml")
else:
    MANAGED_FILE = Path("/etc/doorlatch/managed.toml")


def read_managed_rules() -> ManagedRules | None:
    """Return None only if the file certainly does not exist. Raise SettingsError if that is uncertain."""
    path = MANAGED_FILE
    try:
        if not _may_exist(path):
            return None
        if not stat.S_ISREG(path.stat().st_mode):
            raise SettingsError(f"{path} is not an ordinary file. Replace it with one.")
        if writable_path := find_user_writable_path(path):
            raise SettingsError(
                f"{writable_path} can be changed by someone who is not an administrator, "
                "so the rules cannot be trusted. Make an administrator its owner and its only writer."
            )
    except OSError as error:
        raise SettingsError(f"{path} cannot be read ({error.strerror}). Check its name and permissions.") from None
    text = read_settings_text(path)
    if not text.strip():  # as after an interrupted deployment
        raise SettingsError(f"{path} is empty. Ask your administrator to deliver it again.")
    return parse_managed_rules(text, path)


def parse_managed_rules(text: str, source: object) -> ManagedRules:
    return parse_toml(text, ManagedRules, source, _validate_managed_rules)


def find_user_writable_path(path: Path) -> Path | None:
    """Return `path` or the first of its ancestors that a non-administrator owns or can write."""
    if sys.platform == "win32":
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_APPEND))
        except PermissionError:
            return None
        return None if ctypes.windll.shell32.IsUserAnAdmin() else path
    real_path = path.resolve()
    for candidate in (path, *path.parents, real_path, *real_path.parents):
        status = candidate.stat()
        # In a sticky directory, others can add files but cannot replace the administrator's.
        is_sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        others = stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)
        is_writable = status.st_mode & others or (os.geteuid() and os.access(candidate, os.W_OK))
        if status.st_uid or candidate.lstat().st_uid or (is_writable and not is_sticky):
            return candidate
    return None


def _may_exist(path: Path) -> bool:
    """A dangling link counts as existing. An inaccessible directory raises OSError."""
    try:
        path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return path.parent.is_symlink() and not path.parent.exists()
    return True


def _validate_managed_rules(managed: ManagedRules) -> None:
    validate_audit(managed.audit)
    if managed.audit.file and not os.path.isabs(os.path.expanduser(managed.audit.file.strip())):
        raise SettingValidationError(
            ("audit", "file"), "must be a full path, or start with ~ for each person's home folder."
        )
    _validate_rule(ManagedServerRule(tools=managed.tools), ())
    for label, rule in managed.servers.items():
        if not rule.match or not all(text.strip() and "*" not in text for text in rule.match):
            raise SettingValidationError(
                ("servers", label),
                "needs a match, since anyone can rename a server. Add a part of its command or address, "
                'with no *, as in match = ["server-github"].',
            )
        _validate_rule(rule, ("servers", label))


def _validate_rule(rule: ManagedServerRule, path: KeyPath) -> None:
    validate_rules(build_server_settings(rule, ServerSettings()), path)
    # Pasted from a web page, such a name would look right and match nothing.
    for text in (*rule.match, *rule.tools):
        if not text.strip().isprintable():
            raise SettingValidationError(
                path or ("tools",), f"has an invisible character in {text!a}. Type that name again."
            )
    for name, tool in rule.tools.items():
        if tool.calls_per_minute:
            raise SettingValidationError(
                (*path, "tools", name, "calls_per_minute"), "cannot be set in managed rules. Remove it."
            )
