"""The merged index of tools, prompts and resources, which maps each exposed name to its server."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cachetools import FIFOCache

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import GetPinnedNames
from doorlatch_bridge.merged.backend import Backend
from doorlatch_bridge.merged.backend_pool import BackendPool, wait_with_grace_period
from doorlatch_bridge.merged.client import MergedClient
from doorlatch_bridge.merged.names import assign_exposed_names, qualify_name, qualify_uri, split_uri
from doorlatch_bridge.merged.translation import adapt_tool
from doorlatch_bridge.system.sequencer import FifoSequencer
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.codec import dump_json
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.engine import ServerHandle, ToolHandle
from doorlatch_core.tool import Json

MAX_SOURCES, MAX_SOURCE_LENGTH = 10_000, 2000


class ItemKind(NamedTuple):
    """One type of listed item, with its list method, result key, identifying field and capability."""

    method: str
    key: str
    field: str  # the field that identifies an item
    capability: str


TOOLS = ItemKind("tools/list", "tools", "name", "tools")
PROMPTS = ItemKind("prompts/list", "prompts", "name", "prompts")
RESOURCES = ItemKind("resources/list", "resources", "uri", "resources")
TEMPLATES = ItemKind("resources/templates/list", "resourceTemplates", "uriTemplate", "resources")
ITEM_KINDS = {kind.method: kind for kind in (TOOLS, PROMPTS, RESOURCES, TEMPLATES)}


class BackendRoute(NamedTuple):
    """A server, and that server's name for an item."""

    server: str
    upstream_name: str


def _is_listable(item: Json, kind: ItemKind) -> bool:
    """One server's NaN or Infinity, which is not JSON, would make the app refuse every server's list."""
    try:
        dump_json(item, allow_nan=False)
    except ValueError:
        return False
    return isinstance(item.get(kind.field), str)


class ItemIndex:
    """The items of one `ItemKind` from every backend, with their exposed names."""

    def __init__(self, kind: ItemKind, backends: BackendPool, client: MergedClient) -> None:
        self._kind = kind
        self._backends = backends
        self._client = client
        self._fetch_tasks: dict[str, asyncio.Task[str | None]] = {}
        self._slow_servers: set[str] = set()
        self._stale_servers: set[str] = set()
        self.items: dict[str, dict[str, Json]] = {}  # by server, then by upstream name
        self.reserved_names: dict[str, set[str]] = {}  # cause collisions even while they are not listed
        self.exposed_names: dict[tuple[str, str], str] = {}
        self.routes: dict[str, BackendRoute] = {}
        self.is_loaded = False
        self.initial_lookups = FifoSequencer()

    async def refresh(self) -> None:
        """Fetch every backend's list.

        A slow backend keeps its previous list, and the client is notified when the new one arrives.
        """
        await self._backends.wait_for_startup()
        tasks = {}
        for name, backend in self._backends.ready.items():
            if self._kind.capability in backend.capabilities:
                if name in self._fetch_tasks and not self._fetch_tasks[name].done():
                    self._stale_servers.add(name)
                else:
                    self._fetch_tasks[name] = create_background_task(self._fetch_items(backend))
                if name not in self._slow_servers:
                    tasks[name] = self._fetch_tasks[name]
            else:
                self.items.pop(name, None)
        await wait_with_grace_period(tasks.values())
        self._slow_servers |= {name for name, task in tasks.items() if not task.done()}
        self.is_loaded = True
        self.assign_names()

    def assign_names(self) -> None:
        backends = self._backends.configured
        qualify = qualify_name if self._kind.field == "name" else qualify_uri
        self.exposed_names = assign_exposed_names(
            {name: [*self.reserved_names.get(name, ()), *self.items.get(name, ())] for name in backends}, qualify
        )
        # An app may cache its first list indefinitely, so a name keeps its route once exposed.
        self.routes = {name: route for name, route in self.routes.items() if route.server in backends}
        self.routes |= {name: BackendRoute(*pair) for pair, name in self.exposed_names.items()}

    def resolve_qualified_name(self, name: str) -> BackendRoute | None:
        return next((BackendRoute(*pair) for pair in self.exposed_names if qualify_name(*pair) == name), None)

    def list_items(self, is_modern_client: bool) -> Iterator[Json]:
        for server, backend in self._backends.configured.items():
            for upstream_name, item in self.items.get(server, {}).items():
                item = adapt_tool(is_modern_client, backend, item) if self._kind is TOOLS else item
                yield item | {self._kind.field: self.exposed_names[server, upstream_name]}

    def close(self) -> None:
        for task in self._fetch_tasks.values():
            task.cancel()

    async def _fetch_items(self, backend: Backend) -> str | None:
        kind, name = self._kind, backend.name
        previous_items = self.items.get(name, {})
        try:
            while True:
                self._stale_servers.discard(name)
                items = await backend.list_all(kind.method, kind.key)
                if items != list(self.items.get(name, {}).values()):  # most often it is the same, and checking is slow
                    self.items[name] = {item[kind.field]: item for item in items if _is_listable(item, kind)}
                    if kind is TOOLS:  # removing a tool must not rename the one that it collided with
                        self.reserved_names.setdefault(name, set()).update(self.items[name])
                if name not in self._stale_servers:  # else a refresh was requested during this fetch
                    break
        except (DoorlatchError, ValueError, RecursionError) as error:
            return str(error)
        finally:
            was_slow = name in self._slow_servers
            self._slow_servers.discard(name)
            if was_slow and self.items.get(name, {}) != previous_items:
                self._client.notify_change(f"notifications/{kind.capability}/list_changed")
        if was_slow:
            self.assign_names()
        return None


class MergedCatalogue:
    """Lists the items of all backends and resolves exposed names and URIs to routes."""

    def __init__(
        self, context: BridgeContext, client_context: ClientContext, backends: BackendPool, client: MergedClient
    ) -> None:
        self._context = context
        self._client_context = client_context
        self._backends = backends
        self._hidden_tools: dict[str, str] = {}  # tools, each with its server
        self._resource_sources: FIFOCache[str, str] = FIFOCache(MAX_SOURCES)
        self.indexes = {kind: ItemIndex(kind, backends, client) for kind in ITEM_KINDS.values()}
        self._load_pins_task = create_background_task(self._load_pinned_names())
        self._pinned_names: set[str] = set()
        self._pin_waiters = FifoSequencer()

    async def list_items(self, kind: ItemKind, is_modern_client: bool) -> list[Json]:
        await asyncio.shield(self._load_pins_task)
        self._backends.retry_failed()
        await self.indexes[kind].refresh()
        return list(self.indexes[kind].list_items(is_modern_client))

    async def find_route(self, kind: ItemKind, name: str) -> BackendRoute | None:
        """Resolve the name of a tool or prompt. Its qualified name also resolves, whether or not it collides."""
        index = self.indexes[kind]
        if self._pin_waiters or not self._load_pins_task.done():
            await self._pin_waiters.run_in_order(partial(asyncio.shield, self._load_pins_task))
        # The lookup of an unknown name must not make a known name wait for a slow server.
        if name in self._pinned_names or (index.is_loaded and not index.initial_lookups):
            return await self._resolve_name(kind, name)
        return await index.initial_lookups.run_in_order(partial(self._resolve_name, kind, name))

    async def _resolve_name(self, kind: ItemKind, name: str) -> BackendRoute | None:
        index = self.indexes[kind]
        if name not in index.routes and not (
            (index.is_loaded or name in self._pinned_names) and index.resolve_qualified_name(name)
        ):
            await index.refresh()
        hidden = BackendRoute(self._hidden_tools[name], name) if kind is TOOLS and name in self._hidden_tools else None
        # A hidden tool is routed too, so that its relay blocks and records the call.
        return index.routes.get(name) or index.resolve_qualified_name(name) or hidden

    async def find_resource_routes(self, uri: str) -> list[BackendRoute]:
        """Return the candidate routes for `uri`, most likely first.

        A URI from a tool result may be unlisted or ambiguous.
        """
        if (split := split_uri(uri)) and split[0] in self._backends.configured:
            return [BackendRoute(*split)]
        resources, templates = self.indexes[RESOURCES], self.indexes[TEMPLATES]
        if not (resources.is_loaded and templates.is_loaded and self._find_owners(uri)):
            await asyncio.gather(resources.refresh(), templates.refresh())
        capable_backends = [backend for backend in self._backends.ready.values() if "resources" in backend.capabilities]
        owners = (
            self._find_owners(uri)
            or [backend for backend in capable_backends if backend.last_used_at]
            or capable_backends
        )
        source = self._resource_sources.get(uri)
        owners.sort(key=lambda backend: (backend.name == source, backend.last_used_at), reverse=True)
        return [BackendRoute(backend.name, uri) for backend in owners]

    def record_resource_source(self, uri: str, server: str) -> None:
        """Record that `server` linked to `uri`, or needs client input to finish reading it."""
        if len(uri) <= MAX_SOURCE_LENGTH:
            self._resource_sources[uri] = server

    def close(self) -> None:
        for index in self.indexes.values():
            index.close()

    def _find_owners(self, uri: str) -> list[Backend]:
        """Return the backends that list `uri`, or else those that have a matching template or linked to it."""
        backends = self._backends.ready.values()
        listed, templates = self.indexes[RESOURCES].items, self.indexes[TEMPLATES].items

        def may_have(name: str) -> bool:
            prefixes = tuple(template.partition("{")[0] for template in templates.get(name, ()))
            return uri.startswith(prefixes) or self._resource_sources.get(uri) == name

        listing_backends = [backend for backend in backends if uri in listed.get(backend.name, ())]
        return listing_backends or [backend for backend in backends if may_have(backend.name)]

    async def _load_pinned_names(self) -> None:
        index, engine = self.indexes[TOOLS], self._context.engine
        with suppress(DoorlatchError):
            for server, names in (await self._context.daemon.call(GetPinnedNames(), dict[str, list[str]])).items():
                if server not in engine.snapshot.settings.servers:
                    continue
                server_handle = ServerHandle(server, self._client_context)
                for name in names:  # a pinned name causes a collision only if its tool would be listed
                    if engine.is_tool_listed(server_handle, ToolHandle({"name": name}, assume_accepted=True)):
                        index.reserved_names.setdefault(server, set()).add(name)
                    else:
                        self._hidden_tools[name] = server
        index.assign_names()
        self._pinned_names = {*index.routes, *(qualify_name(*pair) for pair in index.exposed_names)}
