"""The tools that a server offers on one connection, and which of them the agent may see and call."""

import asyncio
from collections.abc import Callable

from cachetools import FIFOCache
from msgspec import structs

from doorlatch_bridge.ipc.messages import ReviewDefinitions
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.pagination import MAX_LIST_ITEMS, fetch_all_pages, get_named_items
from doorlatch_bridge.protocol.versions import UNCACHED
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.server import UpstreamServer
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientHandshake
from doorlatch_core.policy.definitions import digest_definition
from doorlatch_core.policy.engine import ToolHandle
from doorlatch_core.policy.pins import DefinitionPart, DefinitionSnapshot, extract_instructions
from doorlatch_core.tool import Json

MAX_OPEN_LISTINGS = 100
MAX_REFRESH_ATTEMPTS = 5


class ToolCatalogue:
    """Caches the tool list of one connection, submits it for pinning, and filters it for the client."""

    def __init__(self, connection: ConnectionContext, upstream: UpstreamServer) -> None:
        self._connection = connection
        self._upstream = upstream
        self._tools: dict[str, ToolHandle] = {}
        self._generation = 0
        self._request_generations: FIFOCache[object, int] = FIFOCache(MAX_OPEN_LISTINGS)
        self._accepted_names: set[str] = set()  # both as of the last listing or configuration
        self._listed_names: set[str] = set()
        self._refresh_task: asyncio.Task[None] | None = None
        self.valid_tools: dict[str, ToolHandle] = {}  # empty whenever the server's list may have changed
        self.invalidation_callbacks: list[Callable[[], None]] = []

    def invalidate(self) -> None:
        self._generation += 1
        self.valid_tools = {}
        for callback in self.invalidation_callbacks:
            callback()

    def reconfigure(self) -> bool:
        """Apply the current configuration. Return whether the set of listed tools changed."""
        accepted_names, listed_names = self._accepted_names, self._listed_names
        self._update_name_sets()
        if not accepted_names <= self._accepted_names:
            self.invalidate()  # so that the daemon reviews it again
        return listed_names != self._listed_names

    def get_callable_definitions(self) -> list[Json]:
        engine, server = self._connection.context.engine, self._connection.server_handle
        return [tool.definition for tool in self._tools.values() if engine.is_tool_callable(server, tool)]

    async def find_tool(self, name: str, client_handshake: ClientHandshake) -> ToolHandle | None:
        if tool := self.valid_tools.get(name):
            return tool
        for _ in range(MAX_REFRESH_ATTEMPTS):
            await self._refresh(client_handshake)
            if self.valid_tools is self._tools:  # else that listing began before the last change
                return self.valid_tools.get(name)
        raise DoorlatchError("The server keeps changing its tools, so this one could not be checked. Try again later.")

    def track_list_request(self, request: Message) -> None:
        """Store the generation at which `request` was sent. Its response may omit later changes."""
        self._request_generations[request.id] = self._generation

    async def filter_list(self, request: Message, frame: bytes) -> bytes:
        """Return `frame`, a tools/list response, without the tools that are hidden or not accepted."""
        client_handshake = self._connection.get_client_handshake(request)
        is_first_page = request.params.get("cursor") is None
        generation = self._request_generations.pop(request.id, None)
        body = frames.decode_frame(frame)
        result = body["result"]
        page = get_named_items(result, "tools")
        if is_first_page and result.get("nextCursor") is None:
            await self._store_definitions(page, client_handshake, generation)
        elif is_first_page or not self.valid_tools:
            await self._refresh(client_handshake)
        listed_definitions = [definition for definition in page if self._is_listed(definition)]
        if listed_definitions == result.get("tools"):
            return frame
        uncached = UNCACHED if client_handshake.meta else {}
        return frames.encode_frame(body | {"result": result | {"tools": listed_definitions, **uncached}})

    async def filter_instructions(self, frame: bytes, client_handshake: ClientHandshake) -> bytes:
        """Return `frame`, a handshake response, without instructions that are not accepted."""
        instructions = extract_instructions(frames.decode_frame(frame)["result"])
        digests = list(map(digest_definition, instructions))
        await self._request_review("instructions", instructions, digests, client_handshake)
        if all(map(self._is_accepted, digests)):
            return frame
        return frames.patch_frame(frame, result=frames.NestedPatch(instructions=None))

    def _is_listed(self, definition: Json) -> bool:
        tool = self._tools.get(definition["name"])
        if tool is None or tool.definition is not definition:
            tool = ToolHandle(definition)
        return self._connection.context.engine.is_tool_listed(self._connection.server_handle, tool)

    def _is_accepted(self, digest: str) -> bool:
        return self._connection.context.engine.is_digest_accepted(self._connection.server_handle, digest)

    def _update_name_sets(self) -> None:
        self._accepted_names = {name for name, tool in self._tools.items() if self._is_accepted(tool.digest)}
        self._listed_names = {name for name, tool in self._tools.items() if self._is_listed(tool.definition)}

    async def _refresh(self, client_handshake: ClientHandshake) -> None:
        if self._refresh_task is None or self._refresh_task.done():
            self._refresh_task = create_background_task(self._fetch_definitions(client_handshake))
            # Retrieve the exception, because every waiter may be cancelled before the task fails.
            self._refresh_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([refresh_task := self._refresh_task])  # shield would then log the failure
        refresh_task.result()

    async def _fetch_definitions(self, client_handshake: ClientHandshake) -> None:
        generation = self._generation
        await self._store_definitions(
            await fetch_all_pages(self._upstream, "tools/list", "tools", client_handshake), client_handshake, generation
        )

    async def _store_definitions(
        self, definitions: list[Json], client_handshake: ClientHandshake, generation: int | None
    ) -> None:
        if len(definitions) > MAX_LIST_ITEMS:
            raise DoorlatchError(f"The server lists more than {MAX_LIST_ITEMS:,} tools, so its list was not used.")
        tools = [ToolHandle(definition) for definition in definitions]
        await self._request_review("tools", definitions, [tool.digest for tool in tools], client_handshake)
        # Of two tools with one name, one that is not accepted takes precedence, so the name cannot be called.
        tools.sort(key=lambda tool: not self._is_accepted(tool.digest))
        self._tools = {tool.definition["name"]: tool for tool in tools}
        self._update_name_sets()
        self._connection.listed_tool_names = self._tools
        self.valid_tools = self._tools if generation == self._generation else {}

    async def _request_review(
        self, part: DefinitionPart, definitions: list[Json], digests: list[str], client_handshake: ClientHandshake
    ) -> None:
        connection = self._connection
        if connection.context.engine.is_server_forbidden(connection.server_handle):
            return  # the definitions come from the blocked-server stub
        snapshot = DefinitionSnapshot(connection.server, part, client_handshake, connection.origin.cwd, definitions)
        if not all(map(self._is_accepted, (snapshot.client_key, *digests))):
            await connection.context.daemon.call(
                ReviewDefinitions(snapshot, structs.replace(connection.origin, handshake=client_handshake)), type(None)
            )
