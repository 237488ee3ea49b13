"""`doorlatch-shim [SERVER]`: connect an AI app to the bridge, and reconnect if the bridge exits."""

import sys
import time

from doorlatch_bridge.shim.session import ShimSession
from doorlatch_bridge.system.addresses import BRIDGE_SOCKET, DAEMON_SOCKET, Connection, connect
from doorlatch_core.install.locations import get_shim_arguments

TYPE_CHECKING = False  # as in addresses.py
if TYPE_CHECKING:
    from doorlatch_bridge.shim.copying import CopyingTransport

    if sys.platform == "win32":
        FdPassingTransport = CopyingTransport
    else:
        from doorlatch_bridge.shim.fd_passing import FdPassingTransport

USAGE = """usage: doorlatch-shim [SERVER]

What AI apps launch in place of an MCP server. With a name it stands for that server in
Doorlatch's settings; without one it offers all of them as one."""
DAEMON_START_FAILED_MESSAGE = (
    "Doorlatch could not be started. Open Doorlatch yourself, or run `doorlatch doctor` to see why."
)
START_TIMEOUT_SECONDS = 25
POLL_INTERVAL_SECONDS = 0.02
MAX_IDLE_RECONNECTS = 25


def main() -> int:
    arguments = get_shim_arguments()
    if len(arguments) > 1 or any(argument.startswith("-") for argument in arguments):
        is_help_request = arguments in (["-h"], ["--help"])
        print(USAGE, file=sys.stdout if is_help_request else sys.stderr)
        return 0 if is_help_request else 2
    session = ShimSession(arguments[0] if arguments else None)
    try:
        return _run(session)
    except BrokenPipeError, KeyboardInterrupt:
        return 0
    finally:
        session.drain_stderr()


def _run(session: ShimSession) -> int:
    transport = _create_transport(session)
    connection = _connect_or_start_daemon()
    while connection:
        transport.serve(connection)
        connection.close()
        if session.exit_code is None:
            connection = _reconnect(transport, session)
        if session.exit_code is not None:
            return session.exit_code
    print(DAEMON_START_FAILED_MESSAGE, file=sys.stderr)
    return 1


def _create_transport(session: ShimSession) -> FdPassingTransport | CopyingTransport:
    if sys.platform != "win32":
        from doorlatch_bridge.shim import fd_passing

        if fd_passing.can_pass_descriptors():
            return fd_passing.FdPassingTransport(session)
    from doorlatch_bridge.shim.copying import CopyingTransport

    return CopyingTransport(session)


def _reconnect(transport: FdPassingTransport | CopyingTransport, session: ShimSession) -> Connection | None:
    """The user may have quit Doorlatch, so the daemon is restarted only when the app next sends a message."""
    for _ in range(MAX_IDLE_RECONNECTS):
        if transport.wait_for_input(0.2):
            break
        if connection := _try_to_connect(BRIDGE_SOCKET):
            return connection
    else:
        transport.wait_for_input(None)
    return _connect_or_start_daemon() if session.exit_code is None else None


def _connect_or_start_daemon() -> Connection | None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    daemon_process = None
    while not (connection := _try_to_connect(BRIDGE_SOCKET)) and time.monotonic() < deadline:
        if daemon_process is not None and (daemon_process.poll() or 0) > 0:
            break
        if daemon_connection := _try_to_connect(DAEMON_SOCKET):  # its bridge is about to listen
            daemon_connection.close()
        elif daemon_process is None or daemon_process.returncode is not None:  # it found another daemon, now gone
            from doorlatch_bridge.system.daemon_launcher import start_daemon

            daemon_process = start_daemon()
        time.sleep(POLL_INTERVAL_SECONDS)
    return connection


def _try_to_connect(name: str) -> Connection | None:
    try:
        return connect(name)
    except OSError:
        return None
