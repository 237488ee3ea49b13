"""The socket paths of the bridge and the daemon, and a blocking client for them. Standard library only."""

import os
import sys

from doorlatch_core.base.directories import get_home_directory, get_state_path

TYPE_CHECKING = False  # mypy goes by the name, and importing typing would slow every shim
BRIDGE_SOCKET = "bridge"
DAEMON_SOCKET = "host"
MAX_SOCKET_PATH_BYTES = 100  # macOS allows 103 bytes


def get_socket_path(name: str) -> str:
    if sys.platform == "win32":
        return rf"\\.\pipe\doorlatch-{_hash_home_directory()}-{name}"
    path = get_state_path(f"{name}.sock")
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES:
        return path
    return f"/tmp/doorlatch-{os.getuid()}/{_hash_home_directory()}-{name}.sock"


def _hash_home_directory() -> str:
    from hashlib import sha256

    return sha256(os.fsencode(os.path.normcase(get_home_directory()))).hexdigest()[:24]


if sys.platform == "win32":
    from doorlatch_bridge.system.windows_pipes import PipeClient as Connection

    def connect(name: str) -> Connection:
        """Raises OSError if nothing listens."""
        return Connection(get_socket_path(name))

else:
    if TYPE_CHECKING:
        from socket import socket as Connection
    else:
        from _socket import socket as Connection  # the socket module adds 5 ms and 1 MB to every shim

    def connect(name: str) -> Connection:
        """Raises OSError if nothing listens."""
        from _socket import AF_UNIX

        socket_path = get_socket_path(name)
        require_owned_directory(os.path.dirname(socket_path))
        connection = Connection(AF_UNIX)
        try:
            connection.connect(socket_path)
        except OSError:
            connection.close()
            raise
        return connection

    def require_owned_directory(directory: str) -> None:
        if os.lstat(directory).st_uid != os.getuid():
            raise PermissionError(f"{directory} belongs to another user")


__all__ = ["BRIDGE_SOCKET", "DAEMON_SOCKET", "Connection", "connect", "get_socket_path"]
