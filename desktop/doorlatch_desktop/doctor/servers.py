"""Checks of each server's prerequisites. No server is started, because starting one may have side effects."""

import os
import shutil
from collections.abc import Iterator
from functools import cache

from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER, list_placeholder_names
from doorlatch_daemon.client import call_running_daemon
from doorlatch_daemon.messages import DaemonStatus, GetServerLog
from doorlatch_desktop.desktop_session import adopt_login_environment
from doorlatch_desktop.doctor.finding import DoctorFinding

MAX_LOG_LINES = 8


def check_servers(status: DaemonStatus) -> Iterator[DoctorFinding]:
    if not status.settings.servers:
        yield DoctorFinding("note", _("Doorlatch has no servers yet. Add one in its window, or run: doorlatch init"))
    for name, server in status.settings.servers.items():
        problems = [*_check_tokens(name, server, status), *_check_files(name, server), *_check_last_state(name, status)]
        is_running = any((state.server, state.state) == (name, "running") for state in status.servers)
        yield from problems or [
            DoctorFinding(
                "ok",
                _("{name} is running.").format(name=name)
                if is_running
                else _("{name} has what it needs.").format(name=name),
            )
        ]


def _check_tokens(name: str, server: ServerSettings, status: DaemonStatus) -> Iterator[DoctorFinding]:
    for token in sorted(list_placeholder_names(server, "secret") - set(status.secret_names)):
        if status.cannot_redact and status.key_backend == "keyring":
            text = _("{name} needs the token {token}, which cannot be read: see above.")
            yield DoctorFinding("problem", text.format(name=name, token=token))
        elif status.key_backend in ("locked", "lost", "file"):
            yield DoctorFinding(
                "problem",
                _("{name} needs the token {token}, and so the keyring: see above.").format(name=name, token=token),
            )
        else:
            remediation = _("Enter it in Doorlatch's window, or run: doorlatch secret set {token}").format(token=token)
            yield DoctorFinding(
                "problem",
                _("{name} needs the token {token}, which is not stored. {remediation}").format(
                    name=name, token=token, remediation=remediation
                ),
            )


def _check_files(name: str, server: ServerSettings) -> Iterator[DoctorFinding]:
    directory, command = _expand_static_path(server.cwd), _expand_static_path(server.command)
    if os.path.isabs(directory) and not os.path.isdir(directory):
        yield DoctorFinding(
            "problem",
            _("{name} starts in {directory}, which does not exist. Create it, or change its settings.").format(
                name=name, directory=directory
            ),
        )
    is_relative_path = bool(os.path.dirname(command)) and not os.path.isabs(command)
    if command and not is_relative_path and not _is_on_path(command, server.env.get("PATH")):
        remediation = _("Install it, or give its full path in the server's settings.")
        yield DoctorFinding(
            "problem",
            _("{name} needs the program {command}, which was not found. {remediation}").format(
                name=name, command=command, remediation=remediation
            ),
        )


def _check_last_state(name: str, status: DaemonStatus) -> Iterator[DoctorFinding]:
    for state in status.servers:
        if (state.server, state.state) == (name, "needs sign-in"):
            yield DoctorFinding(
                "problem",
                _("{name} needs you to sign in. Use Doorlatch's window, or run: doorlatch login {name}").format(
                    name=name
                ),
            )
        elif (state.server, state.state) == (name, "failed"):
            log = call_running_daemon(GetServerLog(name), str).splitlines()[-MAX_LOG_LINES:]
            text = _(
                "{name} failed when it was last used. {detail} Doorlatch starts it again for the next call."
            ).format(name=name, detail=state.detail)
            yield DoctorFinding("problem", text, tuple(log))


def _expand_static_path(path: str | None) -> str:
    """Return `path` with `~` expanded, or an empty string if it is unset or contains a placeholder."""
    return "" if not path or PLACEHOLDER.search(path) else os.path.expanduser(path)


def _is_on_path(command: str, search_path: str | None) -> bool:
    return bool(shutil.which(command, path=search_path) or shutil.which(command, path=_get_login_path()))


@cache
def _get_login_path() -> str | None:
    adopt_login_environment()
    return os.environ.get("PATH")
