"""Operations that contact a configured server."""

import os

from doorlatch_bridge.ipc.messages import ReadLog
from doorlatch_core.origin import ClientContext
from doorlatch_core.tool import Json
from doorlatch_daemon.api.base import OperationGroup


class ServerOperations(OperationGroup):
    """Lists a server's tools, reads its log, and signs in to it."""

    async def list_tools(self, server: str) -> list[Json]:
        """Return the pinned tool definitions or, if there are none, those that `server` offers now."""
        return await self._daemon.policy_checker.list_tools(server, build_local_context())

    async def read_log(self, server: str) -> str:
        return await self._daemon.bridge.call(ReadLog(server), str)

    def is_signed_in(self, server: str) -> bool:
        return self._daemon.oauth.is_signed_in(server)

    async def sign_in(self, server: str) -> None:
        """Open the browser, and return when the user has signed in."""
        await self._daemon.oauth.sign_in(server)

    async def sign_out(self, server: str) -> bool:
        """Return whether the service confirmed the revocation."""
        return await self._daemon.oauth.sign_out(server)


def build_local_context() -> ClientContext:
    """Return the context for a request that no AI app made: the home directory and this process's environment."""
    return ClientContext(os.path.expanduser("~"), dict(os.environ))
