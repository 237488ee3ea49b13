"""`doorlatch init`: print the set-up plan, ask for confirmation, and apply it."""

import argparse
from pathlib import Path

from doorlatch_core.base.i18n import _

NO_SERVERS_MESSAGE = _("No AI app on this computer has a server to protect. Add one in Doorlatch's window.")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch init", description="Protect the AI apps on this computer.")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument("--dry-run", action="store_true", help="only show what would be done")
    parser.add_argument(
        "--from",
        dest="file",
        metavar="FILE",
        type=Path,
        help="only this file: a project's MCP settings, a cordon.config.ts, or CookieGuard's settings",
    )
    options = parser.parse_args(argv)

    from msgspec import structs

    from doorlatch_core.app_setup import formatting
    from doorlatch_core.app_setup.importers.from_file import read_source
    from doorlatch_core.app_setup.journal import read_journal
    from doorlatch_core.install import locations
    from doorlatch_daemon.client import call_daemon
    from doorlatch_daemon.messages import DaemonRole
    from doorlatch_daemon.messages.setup import ProtectApps, SetupReport, encode_config_files
    from doorlatch_desktop.terminal.console import ask_confirmation, print_text

    journal = read_journal()
    config_files = encode_config_files(journal.list_config_files())
    apply_immediately = options.yes and not options.dry_run
    message = ProtectApps(config_files, read_source(options.file) if options.file else None, apply=apply_immediately)
    report = call_daemon(message, SetupReport, DaemonRole.ONE_SHOT if apply_immediately else DaemonRole.READ_ONLY)
    if journal.records and not options.dry_run:
        locations.install_shim()

    for line in [*report.plan, *([] if options.file else _describe_unreachable_servers())]:
        print_text(line)
    if not report.has_work:
        print_text(_("Nothing to change.") if options.file or report.plan or _has_any_server() else NO_SERVERS_MESSAGE)
    elif options.dry_run:
        print_text("\n" + _("This was a dry run. Nothing was changed."))
    elif not apply_immediately:
        if not ask_confirmation("\n" + _("Each file is backed up first, and `doorlatch undo` puts it back. Go ahead?")):
            print_text(_("Nothing was changed."))
            return 1
        report = call_daemon(
            structs.replace(message, apply=True, confirmed_plan=report.plan), SetupReport, DaemonRole.ONE_SHOT
        )
    if outcome := report.outcome:
        print_text("\n".join(["", *(formatting.format_outcome(outcome, _("Set up")) or [_("Done.")])]))
        if outcome.changed:
            print_text(
                formatting.format_restart_request(outcome.changed)
                + " "
                + _("An app is protected once it has connected to Doorlatch.")
            )
    return int(report.has_problems or bool(outcome and outcome.error_messages))


def _describe_unreachable_servers() -> list[str]:
    """Return a line for each server or project file that `init` does not protect by default."""
    from doorlatch_core.app_setup.formatting import format_project_file_hint
    from doorlatch_core.app_setup.status import get_app_statuses, list_unprotected_project_files
    from doorlatch_core.base.display_text import sanitize_line

    lines = [sanitize_line(sentence) for app in get_app_statuses(()) for sentence in app.coverage_notes]
    return [*lines, *map(format_project_file_hint, list_unprotected_project_files(Path.cwd()))]


def _has_any_server() -> bool:
    from doorlatch_core.app_setup.status import get_app_statuses

    return any(app.servers for app in get_app_statuses(()))
