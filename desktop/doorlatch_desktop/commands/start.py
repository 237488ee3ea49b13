"""`doorlatch start`: run the daemon with the terminal front end."""

import argparse
from pathlib import Path

from doorlatch_core.base.errors import DoorlatchError


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch start", description="Run Doorlatch in this terminal.")
    parser.add_argument("--config", metavar="FILE", type=Path, help="use this settings file, as it is now")
    http = "also serve apps over HTTP, on this computer only (7777 when bare, 0 for any free port)"
    parser.add_argument("--port", metavar="N", type=int, nargs="?", const=7777, help=http)
    options = parser.parse_args(argv)
    if not 0 <= (options.port or 0) <= 65_535:
        parser.error("--port must be between 0 and 65535")

    import asyncio

    from doorlatch_daemon.client import acquire_daemon_lock

    lock = acquire_daemon_lock(replace_headless=True)
    if lock is None:
        raise DoorlatchError("Doorlatch is already running. Quit it first, from its tray icon or its terminal.")
    asyncio.run(_run_daemon(options.config, options.port))
    return 0


async def _run_daemon(config_file: Path | None, port: int | None) -> None:
    from doorlatch_daemon.client import open_daemon_api
    from doorlatch_desktop.terminal.console import print_text
    from doorlatch_desktop.terminal.frontend import TerminalFrontend

    async with open_daemon_api(config_file, TerminalFrontend) as api:
        http = await api.http.start_listening(port)
        if http.error_message and port is not None:
            raise DoorlatchError(http.error_message)
        if http.url:
            print_text(f"Apps can connect to {http.url} (all servers) or {http.url}/NAME (one), with this header:")
            token = "<the value of DOORLATCH_HTTP_TOKEN>" if http.is_token_from_environment else http.token
            print_text(f"Authorization: Bearer {token}")
        elif http.error_message:
            print_text(http.error_message)
        print_text("Doorlatch is ready. Requests appear here; Ctrl+C quits.")
        await api.wait_until_quitting()
