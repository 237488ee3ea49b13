"""Operations on the loopback HTTP listener."""

from typing import NamedTuple

from doorlatch_daemon.api.base import OperationGroup


class HttpAccessStatus(NamedTuple):
    """The state of the HTTP listener, with what a client needs to connect."""

    is_enabled: bool
    url: str | None  # of the merged server, while listening
    token: str  # empty unless `is_enabled`
    is_token_from_environment: bool
    error_message: str | None


class HttpOperations(OperationGroup):
    """Enables HTTP access and manages its bearer token."""

    def get_status(self) -> HttpAccessStatus:
        http = self._daemon.http_access
        token = http.token if http.is_enabled else ""
        return HttpAccessStatus(http.is_enabled, http.url, token, bool(http.environment_token), http.error_message)

    def set_enabled(self, is_enabled: bool) -> None:
        self._daemon.http_access.set_enabled(is_enabled)

    def replace_token(self) -> None:
        self._daemon.http_access.replace_token()

    async def start_listening(self, port: int | None) -> HttpAccessStatus:
        """Listen on `port` for this run only or, if it is None, as the settings specify."""
        await self._daemon.http_access.serve(port)
        return self.get_status()
