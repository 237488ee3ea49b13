"""Forward the merged client's subscriptions to the backends that own the resources."""

import asyncio
from collections import Counter
from contextlib import suppress

from doorlatch_bridge.merged.backend_pool import GRACE_PERIOD_SECONDS, BackendPool
from doorlatch_bridge.merged.catalogue import MergedCatalogue
from doorlatch_bridge.merged.client import MergedClient
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import ACKNOWLEDGED, LIST_CHANGE_KEYS, SUBSCRIPTION_ID_KEY
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.handshake import MAX_SUBSCRIPTIONS
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.tool import Json, as_object


class SubscriptionManager:
    """Serves `resources/subscribe`, `resources/unsubscribe` and `subscriptions/listen` for the merged server."""

    def __init__(self, backends: BackendPool, catalogue: MergedCatalogue, client: MergedClient) -> None:
        self._backends = backends
        self._catalogue = catalogue
        self._client = client
        self._subscription_counts: Counter[str] = Counter()  # modern subscriptions for each URI

    async def subscribe(self, uri: str) -> None:
        """Raises DoorlatchError."""
        last_error = DoorlatchError("No server behind Doorlatch has this resource.")
        for route in await self._catalogue.find_resource_routes(uri):
            try:
                backend = await self._backends.get_backend(route.server)
                await backend.subscribe_resource(route.upstream_name, uri)
                return
            except DoorlatchError as error:
                last_error = error
        raise last_error

    async def try_subscribe(self, uri: str) -> None:
        with suppress(DoorlatchError):
            await self.subscribe(uri)

    async def unsubscribe(self, uri: str) -> None:
        for backend in list(self._backends.ready.values()):
            if uri not in self._subscription_counts:
                await backend.unsubscribe_resource(uri)

    async def serve_subscription(self, message: Message) -> None:
        """Serve a `subscriptions/listen` until it is cancelled."""
        notification_filter = _parse_filter(message)
        uris: Counter[str] = Counter(notification_filter.get("resourceSubscriptions", ()))
        self._subscription_counts += uris
        subscribe_tasks = [create_background_task(self.try_subscribe(uri)) for uri in uris]
        try:
            if subscribe_tasks:  # a slow server is subscribed to after the acknowledgement
                await asyncio.wait(subscribe_tasks, timeout=GRACE_PERIOD_SECONDS)
            self._client.subscriptions[message.id] = notification_filter
            acknowledgement = {"notifications": notification_filter, "_meta": {SUBSCRIPTION_ID_KEY: message.id}}
            self._client.send(frames.encode_frame(frames.build_notification(ACKNOWLEDGED, acknowledgement)))
            await asyncio.Event().wait()
        finally:
            for task in subscribe_tasks:
                task.cancel()
            if self._client.subscriptions.get(message.id) is notification_filter:  # else the id was reused
                del self._client.subscriptions[message.id]
            self._subscription_counts -= uris
            for uri in uris:
                create_background_task(self.unsubscribe(uri))


def _parse_filter(message: Message) -> Json:
    requested = as_object(message.params.get("notifications"))
    notification_filter: Json = {key: True for key in LIST_CHANGE_KEYS.values() if requested.get(key)}
    uris = requested.get("resourceSubscriptions")
    if uris and isinstance(uris, list):
        if len(uris) > MAX_SUBSCRIPTIONS:
            raise DoorlatchError(f"A subscription may name at most {MAX_SUBSCRIPTIONS} resources. Name fewer.")
        notification_filter["resourceSubscriptions"] = list(map(str, uris))
    return notification_filter
