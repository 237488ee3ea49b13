"""`doorlatch replay`: run a call that the user approved after its timeout."""

import argparse


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch replay", description="Run a call that was allowed too late, once.")
    parser.add_argument("id", type=int, metavar="ID", help="the call's id in `doorlatch history`")
    parser.add_argument("--yes", action="store_true", help="do not ask to confirm")
    options = parser.parse_args(argv)
    if options.id.bit_length() > 63:  # larger than an SQLite integer
        parser.error("no call has so long an id; `doorlatch history` lists the calls")

    from doorlatch_core.cards.card import Card
    from doorlatch_core.tool import Json, get_result_text
    from doorlatch_daemon.client import call_daemon
    from doorlatch_daemon.messages import DaemonRole, DescribeReplay, ReplayCall
    from doorlatch_desktop.terminal.console import ask_confirmation, format_card, print_text

    print_text(format_card(call_daemon(DescribeReplay(options.id), Card, DaemonRole.ONE_SHOT)))
    if not (options.yes or ask_confirmation("Run it now?")):
        print_text("Nothing was done.")
        return 1
    result = call_daemon(ReplayCall(options.id), Json, DaemonRole.ONE_SHOT)
    print_text(f"{'It did not succeed.' if result.get('isError') else 'Done.'}\n{get_result_text(result)}")
    return 1 if result.get("isError") else 0
