"""Runs every check, isolating them so that one failure does not hide the other results."""

from collections.abc import Callable, Iterable, Iterator

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_daemon.client import call_daemon
from doorlatch_daemon.messages import DaemonRole, DaemonStatus, GetStatus, HistoryVerification, VerifyHistory
from doorlatch_desktop.doctor import apps, components, servers
from doorlatch_desktop.doctor.finding import DoctorFinding


def run_all_checks() -> Iterator[tuple[str, list[DoctorFinding]]]:
    """Yield each heading with its findings. If no daemon is running, a read-only one answers."""
    try:
        status = call_daemon(GetStatus(), DaemonStatus, DaemonRole.READ_ONLY)
    except DoorlatchError as error:
        yield (
            "Doorlatch",
            [
                DoctorFinding("problem", str(error)),
                *_run_checks(components.check_shim, components.check_permissions, components.check_log),
            ],
        )
        return
    yield (
        "Doorlatch",
        _run_checks(
            lambda: components.check_daemon(status),
            components.check_shim,
            components.check_login_item,
            components.check_log,
        ),
    )
    yield (
        _("Settings and tokens"),
        _run_checks(lambda: components.check_keys_and_settings(status), components.check_permissions),
    )
    yield _("Servers"), _run_checks(lambda: servers.check_servers(status))
    yield _("AI apps"), _run_checks(lambda: apps.check_apps(status))
    yield (
        _("History"),
        _run_checks(
            lambda: components.check_history(
                status, call_daemon(VerifyHistory(), HistoryVerification, DaemonRole.READ_ONLY)
            )
        ),
    )


def _run_checks(*checks: Callable[[], Iterable[DoctorFinding]]) -> list[DoctorFinding]:
    findings: list[DoctorFinding] = []
    for check in checks:
        try:
            findings.extend(check())
        except DoorlatchError as error:
            findings.append(DoctorFinding("problem", str(error)))
        except OSError as error:
            findings.append(
                DoctorFinding("problem", _("A check failed ({error}). Check the permissions.").format(error=error))
            )
    return findings
