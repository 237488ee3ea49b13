"""Operations on the history. Front ends read its entries directly, with `doorlatch_core.history`."""

from collections.abc import Callable

from doorlatch_daemon.api.base import OperationGroup
from doorlatch_daemon.runtime.jobs import run_subprocess_job


class HistoryOperations(OperationGroup):
    """Verifies, rotates, indexes and exports the history."""

    def subscribe_to_appends(self, callback: Callable[[], object]) -> None:
        self._daemon.history.appended.connect(callback)

    def subscribe_to_index_updates(self, callback: Callable[[], object]) -> None:
        self._daemon.history_maintenance.indexed.connect(callback)

    def request_index_update(self) -> None:
        self._daemon.history_maintenance.index_task.schedule_within(0)

    async def verify(self) -> str | None:
        """Return the integrity error, or None if the history is intact."""
        return await self._daemon.history.verify()

    async def rotate(self) -> None:
        """Archive the history and start an empty one."""
        await self._daemon.history.rotate_history()

    async def export(self, path: str, export_format: str, on_progress: Callable[[float], object]) -> int:
        """Write every call to `path` and return their count. `on_progress` receives fractions from 0 to 1."""
        return await run_subprocess_job("export", int, path, export_format, on_progress=on_progress)
