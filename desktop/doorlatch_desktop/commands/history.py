"""`doorlatch history`: print or verify the history."""

import argparse
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch history", description="Show the record of calls.")
    parser.add_argument("--json", action="store_true", help="print every call, oldest first, as one JSON object a line")
    parser.add_argument("--verify", action="store_true", help="check that the history was not changed or shortened")
    parser.add_argument("--last", type=int, default=50, metavar="N", help="how many to show without --json (50)")
    parser.add_argument("--file", type=Path, help="with --json, print the readable calls of a set-aside history")
    options = parser.parse_args(argv)
    if options.file and (options.verify or not options.json):
        parser.error("--file needs --json, and cannot be used with --verify")
    try:
        is_complete = True
        if options.json:
            is_complete = _print_json(options.file)
        elif not options.verify:
            _print_recent(options.last)
        exit_code = _verify_history(use_stderr=options.json) if options.verify else 0
        return exit_code if is_complete else 1
    except BrokenPipeError:  # as in `doorlatch history --json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        _forward_damage_report()


def _print_json(archived_file: Path | None) -> bool:
    """Returns False if the current history is damaged."""
    from doorlatch_core.history.export import format_json_line
    from doorlatch_core.history.salvage import list_damaged_predecessors, read_all_calls, salvage_calls

    if archived_file and not os.path.isfile(archived_file):
        raise DoorlatchError(_("There is no file at {file}. Check the path.").format(file=archived_file))
    predecessors = list_damaged_predecessors()
    damaged_files: list[Path] = []
    calls = salvage_calls(archived_file) if archived_file else read_all_calls(damaged_files.append)
    sys.stdout.writelines(map(format_json_line, calls))
    sys.stdout.flush()
    for file in damaged_files:
        text = _("{file} is damaged. Only the calls that can still be read from it were printed.")
        print(text.format(file=file), file=sys.stderr)
    return damaged_files == predecessors


def _forward_damage_report() -> None:
    """Make a running daemon verify, and so archive, a damaged history.

    Otherwise the next daemon finds the report at start-up.
    """
    from doorlatch_core.history.damage_reports import is_damage_reported

    if is_damage_reported():
        from doorlatch_daemon.client import call_running_daemon
        from doorlatch_daemon.messages import HistoryVerification, VerifyHistory

        with suppress(DoorlatchError):
            call_running_daemon(VerifyHistory(), HistoryVerification)


def _print_recent(count: int) -> None:
    from doorlatch_core.base.display_text import sanitize_line
    from doorlatch_core.cards.describe import summarize_call
    from doorlatch_core.history.reader import open_history
    from doorlatch_desktop.terminal.console import print_text

    with open_history() as history:
        lines = [(note.id, note.time, note.text) for note in history.list_notes(count)]
        for call in history.list_newest_calls(count):
            labels = (
                call.decided_by,
                call.via,
                "flagged" if call.flagged else None,
                call.late and f"late: {call.late}",
            )
            sentence = summarize_call(call.app, call.server, call.tool, call.arguments)
            lines.append((call.id, call.time, f"{call.outcome_label}: {sentence} ({'; '.join(filter(None, labels))})"))
    for entry_id, timestamp, text in sorted(lines)[-count:]:
        print_text(
            f"{entry_id:>6}  {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(timestamp))}  {sanitize_line(text)}"
        )
    if not lines:
        print_text("Nothing has been recorded yet.")


def _verify_history(use_stderr: bool) -> int:
    from doorlatch_daemon.client import call_daemon
    from doorlatch_daemon.messages import DaemonRole, HistoryVerification, VerifyHistory

    result = call_daemon(VerifyHistory(), HistoryVerification, DaemonRole.READ_ONLY)
    text = result.integrity_error or "The history is intact."
    if result.integrity_error:
        text += " Keep a copy as evidence; Doorlatch's window can then start a new history."
    elif not result.is_signature_checked:
        text = "The history's chain is unbroken, but its seal cannot be checked until the keyring is unlocked."
    print(text, file=sys.stderr if use_stderr else sys.stdout)
    return 1 if result.integrity_error else 0
