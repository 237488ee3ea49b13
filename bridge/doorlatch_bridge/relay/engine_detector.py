"""Probes for the database engine behind a SQL tool, and caches the result for one connection."""

import asyncio
from collections.abc import Iterable

from cachetools import LRUCache, TTLCache

from doorlatch_bridge.relay.approval_client import ApprovalClient
from doorlatch_bridge.relay.call import ToolCall
from doorlatch_bridge.relay.catalogue import ToolCatalogue
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.policy.sql_probe import EngineProbe, build_database_key
from doorlatch_core.settings.model import Dialect

MAX_DATABASES = 256
PROBE_RETRY_SECONDS = 60
DatabaseKey = tuple[str, str]  # the digest of the tool's definition, and the call's other arguments


class SqlEngineDetector:
    """Detects and caches the SQL dialect of each database that a connection's tools reach."""

    def __init__(
        self, connection: ConnectionContext, catalogue: ToolCatalogue, approval_client: ApprovalClient
    ) -> None:
        self._connection = connection
        self._catalogue = catalogue
        self._approval_client = approval_client
        self._dialects: LRUCache[DatabaseKey, Dialect] = LRUCache(MAX_DATABASES)
        # A finished probe stays here, so that one with an unclear result is not repeated for every call.
        self._probes: TTLCache[DatabaseKey, asyncio.Task[None]] = TTLCache(MAX_DATABASES, PROBE_RETRY_SECONDS)
        self.is_active = False  # whether there is anything to clear
        catalogue.invalidation_callbacks.append(self.clear)

    def clear(self) -> None:
        self._dialects.clear()
        self._probes.clear()
        self.is_active = False

    def on_call_allowed(self, call: ToolCall) -> None:
        """Clear the cache if `call` can switch the database."""
        if self._can_switch_database(call):
            self.clear()

    def get_dialect(self, call: ToolCall) -> Dialect | None:
        key = self._build_key(call)
        return self._dialects.get(key) if key else None

    async def detect_dialect(self, call: ToolCall, open_calls: Iterable[ToolCall]) -> None:
        """Send a probe, or wait for the one in flight. On any failure the engine stays unknown."""
        key, sql_arg = self._build_key(call), self._get_sql_argument(call)
        if key is None or sql_arg is None or key in self._dialects:
            return
        if any(other.is_forwarded and self._can_switch_database(other) for other in open_calls):
            return

        async def run_probe() -> None:
            probe = EngineProbe()
            try:
                result = await self._approval_client.run_internal_read(
                    self._connection.build_handshake(call.meta), call.name, call.arguments | {sql_arg: probe.sql}
                )
            except DoorlatchError:
                return
            is_current = self._probes.get(key) is asyncio.current_task()  # False after clear()
            if is_current and (engine := probe.parse_engine(result)):
                self._dialects[key] = engine

        if (task := self._probes.get(key)) is None:
            self._probes[key] = task = create_background_task(run_probe())
            self.is_active = True
        await asyncio.wait([task])  # cancelling this call must not cancel a probe that others wait for

    def _can_switch_database(self, call: ToolCall) -> bool:
        engine, server = self._connection.context.engine, self._connection.server_handle
        tool = self._catalogue.valid_tools.get(call.name)
        return call.is_tool_call and (tool is None or engine.can_switch_database(server, tool, call.arguments))

    def _get_sql_argument(self, call: ToolCall) -> str | None:
        engine, server = self._connection.context.engine, self._connection.server_handle
        return engine.get_sql_argument(server, call.tool) if call.tool else None

    def _build_key(self, call: ToolCall) -> DatabaseKey | None:
        sql_arg = self._get_sql_argument(call)
        database_key = build_database_key(call.arguments, sql_arg) if sql_arg else None
        return (call.target_digest, database_key) if database_key else None
