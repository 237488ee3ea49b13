"""`doorlatch undo`: restore the AI apps' server entries and tokens."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from doorlatch_core.base.i18n import _

if TYPE_CHECKING:
    from doorlatch_core.app_setup.discovery import AppConfigFile

NOTHING_TO_RESTORE_MESSAGE = _("No AI app has anything to put back.")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch undo", description="Put the AI apps back as they were.")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument(
        "--without-tokens",
        action="store_true",
        help="put entries back with a gap for each token that cannot be read",
    )
    options = parser.parse_args(argv)

    from doorlatch_core.app_setup import formatting
    from doorlatch_core.app_setup.dependents import has_setup_changes
    from doorlatch_daemon.client import call_daemon
    from doorlatch_daemon.messages import DaemonRole
    from doorlatch_daemon.messages.setup import SetupReport, UndoSetup, encode_config_files
    from doorlatch_desktop.terminal.console import ask_confirmation, print_text

    config_files = list_local_config_files()
    if not has_setup_changes(config_files):
        print_text(NOTHING_TO_RESTORE_MESSAGE)
        return 0
    if not options.yes:
        preview = call_daemon(
            UndoSetup(options.without_tokens, False, encode_config_files(config_files)),
            SetupReport,
            DaemonRole.READ_ONLY,
        )
        print_text("\n".join(preview.plan) or NOTHING_TO_RESTORE_MESSAGE)
        if not preview.has_work:
            return int(preview.has_problems)
        if not ask_confirmation(
            "\n" + _("Tokens go back into the apps' files, and changes will no longer ask you. Go ahead?")
        ):
            print_text(_("Nothing was changed."))
            return 1
    outcome = call_daemon(
        UndoSetup(options.without_tokens, True, encode_config_files(config_files)), SetupReport, DaemonRole.ONE_SHOT
    ).outcome
    assert outcome is not None
    print_text("\n".join(formatting.format_outcome(outcome, _("Restored"))) or NOTHING_TO_RESTORE_MESSAGE)
    if outcome.changed:
        print_text(
            formatting.format_restart_request(outcome.changed)
            + " "
            + _("Doorlatch keeps its own settings, tokens and history.")
        )
    return int(bool(outcome.error_messages))


def list_local_config_files() -> list[AppConfigFile]:
    """Return the apps' config files for this process's environment and working directory, which may differ from the
    daemon's.
    """
    from doorlatch_core.app_setup.discovery import list_project_config_files, list_user_config_files

    try:
        return [*list_user_config_files(), *list_project_config_files(Path.cwd())]
    except OSError:  # the working directory has been deleted
        return list_user_config_files()
