"""The session state that a legacy client has set up, which is replayed to a restarted server."""

from msgspec import Struct

from doorlatch_core.tool import Json

REPLAYED_METHODS = frozenset(("initialize", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"))
MAX_SUBSCRIPTIONS = 1000


class LegacySessionState(Struct):
    """The `initialize` params, log level and subscriptions of a legacy client.

    A shim stores it, so its keys must not change.
    """

    initialize: Json | None = None
    version: str | None = None  # as negotiated
    log_level: Json | None = None
    subscriptions: list[str] = []

    def record_request(self, method: str, params: Json, result: Json) -> None:
        """Record a successful request whose `method` is in `REPLAYED_METHODS`."""
        if method == "initialize":
            self.initialize, self.version = params, str(result.get("protocolVersion"))
        elif method == "logging/setLevel":
            self.log_level = params
        else:
            uri = str(params.get("uri"))
            others = [subscribed_uri for subscribed_uri in self.subscriptions if subscribed_uri != uri]
            self.subscriptions = [*others, uri][-MAX_SUBSCRIPTIONS:] if method == "resources/subscribe" else others

    def list_replay_requests(self) -> list[tuple[str, Json]]:
        subscriptions = [("resources/subscribe", {"uri": uri}) for uri in self.subscriptions]
        return [("logging/setLevel", self.log_level), *subscriptions] if self.log_level else subscriptions
