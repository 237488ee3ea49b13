"""Checks of each AI app's protection status."""

from collections.abc import Iterator
from pathlib import Path

from doorlatch_core.app_setup import formatting
from doorlatch_core.app_setup.status import FIXABLE_STATES, AppStatus, list_unprotected_project_files
from doorlatch_core.base.i18n import _, format_list
from doorlatch_daemon.api.apps import probe_app_statuses
from doorlatch_daemon.messages import DaemonStatus
from doorlatch_desktop.doctor.finding import DoctorFinding

PROTECT_REMEDIATION = _("Press Protect in Doorlatch's window, or run: doorlatch init")
MOVE_TOKEN_REMEDIATION = _("To move it, if it can be moved, run: doorlatch init")
NO_KEYRING_REMEDIATION = _("Once there is a keyring, run: doorlatch init")


def check_apps(status: DaemonStatus) -> Iterator[DoctorFinding]:
    apps = probe_app_statuses(status.settings.servers)
    if not apps:
        yield DoctorFinding("note", _("No AI app was found on this computer."))
    for app in apps:
        yield from _check_app(app, can_store=status.key_backend == "keyring")
    for file in list_unprotected_project_files(Path.cwd()):
        yield DoctorFinding("note", formatting.format_project_file_hint(file))


def _check_app(app: AppStatus, can_store: bool) -> Iterator[DoctorFinding]:
    def format_server_names(state: str) -> str:
        return format_list([server.name for server in app.servers if server.state == state])

    if app.state == "no servers":
        yield DoctorFinding("ok", _("{app} has no servers.").format(app=app.name))
    if protected := format_server_names("protected"):
        yield DoctorFinding("ok", _("{app} is protected for {protected}.").format(app=app.name, protected=protected))
    if waiting := format_server_names("waiting"):
        yield DoctorFinding(
            "note",
            _("{app} has not yet connected for {waiting}.").format(app=app.name, waiting=waiting)
            + " "
            + formatting.format_restart_request([app.name]),
        )
    yield from (DoctorFinding("problem", problem) for problem in app.error_messages)
    for server in app.servers:
        summary = _("{name} in {app}: {state}.").format(
            name=server.name, app=app.name, state=formatting.SERVER_STATES[server.state].lower()
        )
        if server.state in FIXABLE_STATES:
            yield DoctorFinding("problem", f"{summary} {PROTECT_REMEDIATION}")
        elif server.reason:
            yield DoctorFinding("problem" if server.state == "broken" else "note", f"{summary} {server.reason}")
        elif server.keeps_tokens:
            remediation = MOVE_TOKEN_REMEDIATION if can_store else NO_KEYRING_REMEDIATION
            yield DoctorFinding(
                "note",
                _("The token of {name} is still in {file}. {remediation}").format(
                    name=server.name, file=server.file, remediation=remediation
                ),
            )
    yield from (DoctorFinding("note", sentence) for sentence in app.coverage_notes)
