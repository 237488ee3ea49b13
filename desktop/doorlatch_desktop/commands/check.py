"""`doorlatch check`: print the policy decision for a call, and the rule that made it."""

import argparse
import os
from pathlib import Path

ACTION_LABELS = {
    "pass": "Allow: it would run without asking",
    "ask": "Ask: it would wait for your approval",
    "block": "Block: it would be refused",
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch check", description="Say what would be decided. Nothing is run.")
    parser.add_argument("server", metavar="SERVER")
    parser.add_argument("tool", metavar="TOOL")
    parser.add_argument("arguments", nargs="?", default="{}", metavar="JSON", help='such as \'{"path": "notes.txt"}\'')
    parser.add_argument("--config", metavar="FILE", type=Path, help="try this settings file, without applying it")
    options = parser.parse_args(argv)

    from doorlatch_bridge.protocol.frames import FrameError, parse_message

    try:  # Use the bridge's parser, so that arguments which it would reject are never reported as allowed.
        arguments = parse_message(b'{"params":{"arguments":%s}}' % os.fsencode(options.arguments)).params["arguments"]
    except FrameError as error:
        parser.error(f"a call with these arguments would be refused: {error}. Give JSON, in single quotation marks")
    if not isinstance(arguments, dict):
        parser.error('the arguments must be a JSON object, such as {"path": "notes.txt"}')

    import asyncio

    from doorlatch_bridge.system.environment import get_process_environment
    from doorlatch_core.origin import ClientContext
    from doorlatch_daemon.client import call_daemon, call_in_process
    from doorlatch_daemon.messages import CheckCall, CheckResult, DaemonRole
    from doorlatch_desktop.terminal.console import print_text

    message = CheckCall(options.server, options.tool, arguments, ClientContext(os.getcwd(), get_process_environment()))
    if options.config:  # A read-only daemon stores nothing, so it can run beside the persistent one.
        result = asyncio.run(call_in_process(message, CheckResult, DaemonRole.READ_ONLY, options.config))
    else:
        result = call_daemon(message, CheckResult, DaemonRole.READ_ONLY)
    decision = result.decision
    flag = " It would be flagged in the history." if decision.flagged else ""
    print_text(
        "\n".join(
            [
                f"{ACTION_LABELS[decision.action]}.{flag}",
                f"Rule: {decision.decided_by}",
                f"Why: {decision.reason}",
                *result.notes,
            ]
        )
    )
    return 0
