"""The bridge's client connections and server states, as it last reported them."""

from doorlatch_bridge.ipc.messages import ConnectionClosed, ConnectionOpened, ServerState
from doorlatch_daemon.runtime.events import Signal


class ConnectionRegistry:
    """Tracks the open client connections by id, and the state of each server by name."""

    def __init__(self) -> None:
        self.connections: dict[str, ConnectionOpened] = {}
        self.server_states: dict[str, ServerState] = {}
        self.opened = Signal[ConnectionOpened]()
        self.closed = Signal[str]()  # with the connection id
        self.changed = Signal[()]()

    def list_apps(self, server: str) -> list[str]:
        """Return the sorted names of the apps that are connected to `server`."""
        return sorted({connection.app for connection in self.connections.values() if connection.server == server})

    def on_connection_opened(self, message: ConnectionOpened) -> None:
        self.connections[message.connection] = message
        self.changed.emit()
        self.opened.emit(message)

    def on_connection_closed(self, message: ConnectionClosed) -> None:
        self.connections.pop(message.connection, None)
        self.changed.emit()
        self.closed.emit(message.connection)

    def on_server_state(self, message: ServerState) -> None:
        if message.state != "stopped" or not self.list_apps(message.server):
            self.server_states[message.server] = message
            self.changed.emit()

    def on_bridge_lost(self) -> None:
        for connection_id in list(self.connections):
            self.on_connection_closed(ConnectionClosed(connection_id))
        self.server_states.clear()
        self.changed.emit()
