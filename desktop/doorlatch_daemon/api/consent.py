"""Operations on the consent workspace. They run in subprocesses, so that the daemon never imports its libraries."""

from collections.abc import Iterable

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.naming import generate_name_candidates
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings
from doorlatch_daemon.api.base import USER_ACTOR, OperationGroup
from doorlatch_daemon.runtime.jobs import run_subprocess_job
from doorlatch_daemon.state.keys import UNLOCK_TIMEOUT_SECONDS


class ConsentOperations(OperationGroup):
    """Reads the consent workspace, manages its tokens, and adds it as a server."""

    async def read_workspace[T](self, result_type: type[T]) -> T:
        """Return the sites, the audit log and the tokens, converted to the tuple type `result_type`."""
        return await run_subprocess_job("read_workspace", result_type)

    async def create_token(self, name: str, scopes: list[str], site: str | None, environment: str | None) -> str:
        if not name.strip() or not scopes:
            raise SettingsError(_("A token needs a name, and at least one thing that it may do."))
        return await run_subprocess_job("create_token", str, name.strip(), scopes, site, environment)

    async def revoke_token(self, name_or_id: str) -> str:
        return await run_subprocess_job("revoke_token", str, name_or_id)

    async def add_server(self, scopes: list[str], apps: list[str], used_token_names: Iterable[str]) -> SetupOutcome:
        """Add the consent server to `apps` with a new token, which is stored in the vault and never displayed."""
        setup, keys = self._daemon.app_setup, self._daemon.keys
        await keys.load(UNLOCK_TIMEOUT_SECONDS)
        setup.require_default_settings()
        if error_message := keys.vault.error_message:
            raise DoorlatchError(error_message)
        servers = self._daemon.settings.current.servers
        server_name = next(name for name in generate_name_candidates("consent") if name not in servers)
        secret_name = next(name for name in generate_name_candidates(server_name) if name not in keys.vault.values)
        used_names = {name.casefold() for name in used_token_names}
        token_name = next(name for name in generate_name_candidates("Doorlatch") if name.casefold() not in used_names)
        token = await self.create_token(token_name, scopes, None, None)
        server = ServerSettings(builtin="consent", env={"DOORLATCH_CONSENT_TOKEN": f"${{secret:{secret_name}}}"})
        try:
            return await setup.add_server(server_name, server, {secret_name: token}, apps, USER_ACTOR)
        except DoorlatchError:
            await self.revoke_token(token_name)
            raise
