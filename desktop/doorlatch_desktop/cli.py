"""The `doorlatch` command. Only the requested command's module is imported, to keep start-up fast."""

import argparse
import sys
from importlib import import_module

from doorlatch_core import __version__
from doorlatch_core.base.errors import DoorlatchError

COMMANDS = {
    "start": "run Doorlatch in this terminal",
    "demo": "try Doorlatch on a scratch folder",
    "init": "protect the AI apps on this computer",
    "undo": "put the AI apps back as they were",
    "uninstall": "put the AI apps back and quit, before Doorlatch is removed",
    "secret": "store, list or remove tokens",
    "login": "sign in to a remote server",
    "logout": "sign out of a remote server",
    "history": "show or verify the record of calls",
    "replay": "run a call that was allowed after it timed out",
    "check": "say what would be decided for a call, and why",
    "doctor": "say what is wrong, and how to mend it",
    "cookies": "audit a site's cookies",
    "consent": "run the cookie-consent workspace",
}
# Started by Doorlatch itself, so left out of the help.
INTERNAL_COMMANDS = ("bridge", "background", "job", "installer", "sample")
# These commands run a daemon that stores data, or a daemon's child process. Only they write to the log.
DAEMON_COMMANDS = ("start", "background", "init", "undo", "secret", "login", "logout", "replay")
CHILD_COMMANDS = ("bridge", "job")


def main() -> int:
    try:
        return run_command(sys.argv[1:])
    except DoorlatchError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 1


def run_command(argv: list[str]) -> int:
    if argv and argv[0] in (*COMMANDS, *INTERNAL_COMMANDS):
        if argv[0] in (*DAEMON_COMMANDS, *CHILD_COMMANDS):
            _capture_logs(argv[0])
        exit_code: int = import_module(f"doorlatch_desktop.commands.{argv[0]}").main(argv[1:])
        return exit_code
    parser = argparse.ArgumentParser(
        prog="doorlatch",
        usage="doorlatch [--config FILE]\n       doorlatch COMMAND [--help]",
        description="Asks you before an AI app changes anything. With no command, starts the tray app.",
        epilog="commands:\n" + "\n".join(f"  {name:9} {summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--config", metavar="FILE", help="use this settings file, as it is now")
    parser.add_argument("--version", action="version", version=f"Doorlatch {__version__}")
    options = parser.parse_args(argv)
    _capture_logs("tray")

    from doorlatch_desktop.gui.app import run_tray_app

    return run_tray_app(options.config, show_window=True)


def _capture_logs(command: str) -> None:
    from doorlatch_core.log.capture import capture_child_logs, capture_daemon_logs

    if command in CHILD_COMMANDS:
        capture_child_logs(command)
    else:
        capture_daemon_logs()
