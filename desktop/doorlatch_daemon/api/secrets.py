"""Operations on the stored secrets. None returns a secret's value."""

from collections.abc import Callable

from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.vault import UnlockedVault
from doorlatch_daemon.api.base import OperationGroup
from doorlatch_daemon.state.keys import UNLOCK_TIMEOUT_SECONDS


class SecretOperations(OperationGroup):
    """Unlocks the vault, and stores and removes secrets on behalf of the user."""

    @property
    def vault_error(self) -> str | None:
        """The reason why secrets can be neither read nor stored, if there is one."""
        return self._daemon.keys.vault.error_message

    def set_unlocker(self, unlock: Callable[..., UnlockedVault]) -> None:
        """Use `unlock` instead of `unlock_vault`. Call this before the daemon loads its keys."""
        self._daemon.keys.unlock = unlock

    async def unlock_keys(self) -> None:
        """Wait for the user to unlock the keyring. Raise DoorlatchError if it stays locked."""
        await self._daemon.keys.load(UNLOCK_TIMEOUT_SECONDS)
        self._daemon.keys.require_signing_key()

    async def store_token(self, name: str, value: str) -> None:
        await self._daemon.keys.load(UNLOCK_TIMEOUT_SECONDS)
        self._daemon.keys.set_secret(name.strip(), value.strip())
        self._daemon.history.record_note(_("You stored the token {name}.").format(name=name.strip()))

    async def remove_token(self, name: str) -> None:
        await self._daemon.app_setup.remove_secret(name)
        self._daemon.history.record_note(_("You removed the token {name}.").format(name=name))
