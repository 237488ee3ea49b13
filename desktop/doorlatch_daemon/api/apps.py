"""Operations that edit the AI apps' config files."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.importers.from_file import read_source
from doorlatch_core.app_setup.plan import SetupPlan, list_installed_apps, plan_addition
from doorlatch_core.app_setup.status import AppStatus, get_app_statuses
from doorlatch_core.settings.model import ServerSettings
from doorlatch_daemon.api.base import USER_ACTOR, OperationGroup
from doorlatch_daemon.services.app_setup.probe_cache import ProbeCache

if TYPE_CHECKING:
    from doorlatch_core.app_setup.importers.snippet import PastedServer


class AppOperations(OperationGroup):
    """Plans, applies and undoes the set-up of the AI apps, on behalf of the user."""

    def subscribe_to_statuses(self, callback: Callable[[], object]) -> None:
        """Call `callback` whenever the result of `get_statuses` may have changed."""
        self._daemon.app_setup.statuses_changed.connect(callback)

    async def get_statuses(self) -> list[AppStatus]:
        return await self._daemon.app_setup.get_statuses()

    async def list_installed_apps(self) -> list[str]:
        return await asyncio.to_thread(list_installed_apps)

    async def plan_protection(self) -> SetupPlan:
        return await self._daemon.app_setup.build_plan()

    async def plan_import(self, path: str) -> SetupPlan:
        source = await asyncio.to_thread(read_source, Path(path))
        return await self._daemon.app_setup.build_plan_from_source(source)

    async def apply_plan(self, plan: SetupPlan) -> SetupOutcome:
        return await self._daemon.app_setup.apply_plan(plan, USER_ACTOR)

    async def parse_snippet(self, text: str) -> list[PastedServer]:
        """Return the servers that `text` defines. Nothing is stored."""
        from doorlatch_core.app_setup.importers.snippet import parse_snippet

        stores = self._daemon.app_setup.create_stores()
        return await asyncio.to_thread(parse_snippet, text, self._daemon.settings.current, stores)

    async def add_server(
        self, name: str, server: ServerSettings, secrets: Mapping[str, str], apps: Iterable[str]
    ) -> SetupOutcome:
        """Store `server` and `secrets`, and add an entry to each of `apps`."""
        return await self._daemon.app_setup.add_server(name, server, secrets, apps, USER_ACTOR)

    async def add_to_apps(self, server: str, apps: Iterable[str]) -> SetupOutcome:
        return await self.apply_plan(await asyncio.to_thread(plan_addition, server, apps))

    async def remove_server(self, name: str) -> SetupOutcome:
        return await self._daemon.app_setup.remove_server(name, USER_ACTOR)

    async def preview_undo(self) -> SetupOutcome:
        return await self._daemon.app_setup.preview_undo()

    async def undo_setup(self) -> SetupOutcome:
        return await self._daemon.app_setup.undo(USER_ACTOR)


def probe_app_statuses(servers: Mapping[str, ServerSettings]) -> list[AppStatus]:
    """Return the apps' statuses, probing remote servers for sign-in. This blocks, and needs no running daemon."""
    return get_app_statuses(servers, ProbeCache().probe_server)
