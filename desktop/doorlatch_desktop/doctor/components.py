"""Checks of Doorlatch's components: the daemon, shim, keys, settings, files and history."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from doorlatch_core.app_setup.journal import read_journal
from doorlatch_core.base import directories
from doorlatch_core.base.i18n import _
from doorlatch_core.install import autostart, locations
from doorlatch_core.log.file import get_log_path
from doorlatch_core.secrets.keys import BACKEND_ERRORS, get_key_file_path
from doorlatch_daemon.messages import DaemonStatus, HistoryVerification
from doorlatch_desktop.doctor.finding import DoctorFinding

SHIM_TIMEOUT_SECONDS = 20


def check_daemon(status: DaemonStatus) -> Iterator[DoctorFinding]:
    if not status.running:
        yield DoctorFinding(
            "note", _("Doorlatch is not running. It starts when you open it, or when an AI app needs it.")
        )
    elif status.bridge_pid is None:
        yield DoctorFinding(
            "problem", _("The part of Doorlatch that passes calls on has stopped. Quit Doorlatch and open it.")
        )
    else:
        yield DoctorFinding("ok", _("Doorlatch is running."))
    if status.stopped:
        yield DoctorFinding("problem", _("You have stopped all calls. To allow them again, use Doorlatch's menu."))
    locations.require_permanent_location()


def check_shim() -> Iterator[DoctorFinding]:
    shim = locations.get_shim_path()
    if not os.path.exists(shim) and all(record.undone for record in read_journal().records):
        return
    try:
        can_start = subprocess.run([shim, "--help"], capture_output=True, timeout=SHIM_TIMEOUT_SECONDS).returncode == 0
    except OSError, subprocess.TimeoutExpired:
        can_start = False
    if can_start:
        yield DoctorFinding("ok", _("AI apps can start {shim}.").format(shim=shim))
    else:
        yield DoctorFinding(
            "problem",
            _("AI apps cannot start {shim}. Quit Doorlatch and open it, or run: doorlatch init").format(shim=shim),
        )


def check_log() -> Iterator[DoctorFinding]:
    path = get_log_path()
    if os.path.exists(path) and not (os.path.isfile(path) and os.access(path, os.W_OK)):
        text = _("Doorlatch cannot write to its log, {path}. Check its permissions, or move it away.")
        yield DoctorFinding("problem", text.format(path=path))
    else:
        yield DoctorFinding("ok", _("Doorlatch's own faults are logged in {path}").format(path=path))


def check_login_item() -> Iterator[DoctorFinding]:
    if autostart.is_enabled():
        yield DoctorFinding("ok", _("Doorlatch starts when you sign in."))
    else:
        yield DoctorFinding(
            "note", _("Doorlatch does not start when you sign in. You can switch that on in its Settings.")
        )


def check_keys_and_settings(status: DaemonStatus) -> Iterator[DoctorFinding]:
    if status.key_backend == "keyring" and not status.cannot_redact:
        yield DoctorFinding(
            "ok",
            _("Doorlatch's key is in the keyring. Tokens stored: {count}.").format(count=len(status.secret_names)),
        )
    elif status.key_backend == "file":
        explanation = _(
            "The key that seals the settings is an owner-only file, {file}, which any program of yours can read."
        ).format(file=get_key_file_path())
        yield DoctorFinding("note", f"{explanation} {BACKEND_ERRORS['file']}")
    elif status.key_backend == "none yet":
        yield DoctorFinding("note", _("Doorlatch has no key yet. It makes one when it first starts."))
    yield from (DoctorFinding("problem", health_issue) for health_issue in status.health_issues)
    for question in status.confirmations:
        yield DoctorFinding(
            "problem",
            _("This waits for your answer: {question} Open Doorlatch, or run: doorlatch start").format(
                question=question
            ),
        )
    if not status.health_issues and not status.confirmations:
        yield DoctorFinding(
            "ok", _("The settings in {settings_file} are in force.").format(settings_file=status.settings_file)
        )


def check_permissions() -> Iterator[DoctorFinding]:
    if sys.platform == "win32":  # a user's directory is private there by default
        return
    for path in (
        Path(directories.get_settings_path()),
        Path(directories.get_state_path()),
        *Path(directories.get_state_path()).glob("*"),
    ):
        if path.suffix != ".lock" and path.exists() and not path.is_socket() and path.stat().st_mode & 0o077:
            yield DoctorFinding(
                "problem",
                _("{path} is not owner-only. Run: chmod go= {quoted}").format(path=path, quoted=shlex.quote(str(path))),
            )
    for path in (
        Path(directories.get_home_directory()),
        Path(locations.get_shim_path()).parent,
        Path(locations.get_shim_path()),
    ):
        if path.exists() and path.stat().st_mode & 0o002:
            yield DoctorFinding(
                "problem",
                _("Other users may change {path}. Run: chmod go= {quoted}").format(
                    path=path, quoted=shlex.quote(str(path))
                ),
            )


def check_history(status: DaemonStatus, verification: HistoryVerification) -> Iterator[DoctorFinding]:
    if verification.integrity_error:
        if verification.integrity_error not in status.health_issues:
            yield DoctorFinding(
                "problem",
                _("{fault} You can start a new history in Doorlatch's window.").format(
                    fault=verification.integrity_error
                ),
            )
        else:
            yield DoctorFinding(
                "note", _("It cannot be trusted, as said above. You can start a new one in Doorlatch's window.")
            )
    elif verification.is_signature_checked:
        yield DoctorFinding("ok", _("The history is intact."))
    else:
        yield DoctorFinding(
            "note", _("The history is in order, but its seal cannot be checked without Doorlatch's key.")
        )
