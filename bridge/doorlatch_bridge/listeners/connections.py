"""Connect a client, from any listener, to one server's relay or to the merged server."""

from functools import partial

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.relay.downstream import ClientTransport, DownstreamConnection
from doorlatch_bridge.relay.records import record_invalid_call
from doorlatch_bridge.relay.relay import open_relay_connection
from doorlatch_core.origin import ClientContext


def open_connection(
    context: BridgeContext,
    server: str | None,
    client_context: ClientContext,
    handshake: LegacySessionState,
    transport: ClientTransport,
) -> DownstreamConnection:
    if server is not None:
        return open_relay_connection(context, server, client_context, handshake, transport)
    from doorlatch_bridge.merged.server import MergedServer  # lazy, since most apps connect to one server

    client = DownstreamConnection(transport, handshake, partial(record_invalid_call, context, "all servers"))
    client.handler = MergedServer(context, client_context, handshake, client)
    return client
