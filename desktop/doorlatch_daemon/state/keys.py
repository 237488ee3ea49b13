"""The keys and the secret vault. The keyring is called only on a dedicated thread."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from msgspec import structs

from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base import codec
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.base.threads import submit_to_daemon_thread
from doorlatch_core.secrets.keys import BACKEND_ERRORS, Keys, finish_first_run
from doorlatch_core.secrets.redaction import SecretRedactor
from doorlatch_core.secrets.vault import UNREADABLE_MESSAGE, UnlockedVault, Vault, open_vault, unlock_vault
from doorlatch_core.settings.placeholders import PLACEHOLDER
from doorlatch_daemon.runtime.events import Notifier, Signal

# A locked keyring blocks on its prompt. The daemon continues without keys, and applies them when they arrive.
LOAD_TIMEOUT_SECONDS = 4
UNLOCK_TIMEOUT_SECONDS = 30  # time for the user to answer that prompt
RETRY_INTERVAL_SECONDS = 60


class KeyStore:
    """Loads the keys from the keyring, and holds the decrypted secrets."""

    def __init__(self, notifier: Notifier, is_read_only: bool) -> None:
        self._notifier = notifier
        self._is_read_only = is_read_only
        self.replaced = Signal[bool]()  # with `skip_verification`; a listener must load the other stores again
        self.secrets_changed = Signal[()]()
        self._loading: asyncio.Future[UnlockedVault] | None = None
        self._last_attempt_time = 0.0
        self.unlock: Callable[..., UnlockedVault] = unlock_vault  # the GUI substitutes one that uses less memory
        self.current = Keys("locked")
        self.vault = Vault(open_vault(self.current))
        self.redactor = SecretRedactor({})

    @property
    def can_verify_signatures(self) -> bool:
        return self.current.backend not in ("locked", "lost")

    @property
    def redaction_error(self) -> str | None:
        """The reason why existing stored secrets cannot be read, or None."""
        if not self.vault.is_unreadable:
            return None
        return (
            UNREADABLE_MESSAGE.format(file=self.vault.path)
            if self.can_verify_signatures
            else BACKEND_ERRORS[self.current.backend]
        )

    def require_signing_key(self) -> bytes:
        if self.current.signing_key is None:
            raise DoorlatchError(BACKEND_ERRORS[self.current.backend])
        return self.current.signing_key

    async def load(self, timeout_seconds: float = LOAD_TIMEOUT_SECONDS, replace_lost: bool = False) -> None:
        """Load the keys, unless the keyring is already open.

        After `timeout_seconds`, loading continues in the background.
        """
        if self.current.backend == "keyring" and not self.vault.is_unreadable:
            return
        loading = self._loading = self._loading or self._start_loading(replace_lost)
        await asyncio.wait([loading], timeout=timeout_seconds)
        if loading.done():
            loading.result()

    def retry_if_locked(self) -> None:
        if self.current.backend == "locked" and time.monotonic() - self._last_attempt_time > RETRY_INTERVAL_SECONDS:
            self._loading = self._loading or self._start_loading(replace_lost=False)

    async def replace_lost_key(self, answer: ApprovalAnswer) -> None:
        """Create a new key and sign the stored state with it. The user has confirmed that state in `answer`."""
        await self.load(timeout_seconds=60, replace_lost=True)
        self.require_signing_key()
        if self.vault.is_unreadable and self.current.vault_key:  # the card said that they must be entered again
            self.archive_vault(answer)
        self._notifier.record_note(_("{who} accepted the settings again after the key was lost.").format(who=answer.by))

    async def finish_first_run(self) -> None:
        """Clear the first-run flag once all signed files are written. A missing one then counts as tampering."""
        if self.current.is_first_run and self.current.signing_key and not self._is_read_only:
            self.current = structs.replace(self.current, is_first_run=False)
            try:
                await asyncio.wait_for(
                    asyncio.wrap_future(submit_to_daemon_thread(partial(finish_first_run, self.current))),
                    LOAD_TIMEOUT_SECONDS,
                )
            except Exception:  # each keyring backend has its own errors
                logging.getLogger(__name__).exception("The first-run flag was not cleared; the next start tries again")

    def set_secret(self, name: str, value: str, is_detected: bool = False) -> None:
        self.vault.set(name, value, is_detected)
        self._on_secrets_changed()

    def remove_secret(self, name: str) -> None:
        self.vault.remove_secret(name)
        self._on_secrets_changed()

    def archive_vault(self, answer: ApprovalAnswer) -> None:
        if self.vault.is_unreadable:
            text = _("{who} went on without the stored tokens. Their file was kept as {file}.")
            self._notifier.notify_and_record(text.format(who=answer.by, file=self.vault.archive_unreadable()))
            self.replaced.emit(False)

    def _on_secrets_changed(self) -> None:
        self.redactor = SecretRedactor(self.vault.values)
        self.secrets_changed.emit()

    def _start_loading(self, replace_lost: bool) -> asyncio.Future[UnlockedVault]:
        loading = asyncio.wrap_future(
            submit_to_daemon_thread(partial(self.unlock, create=not self._is_read_only, replace_lost=replace_lost))
        )
        loading.add_done_callback(lambda _done: self._on_loaded(loading, replace_lost))
        return loading

    def _on_loaded(self, loading: asyncio.Future[UnlockedVault], replaced_lost: bool) -> None:
        self._loading, self._last_attempt_time = None, time.monotonic()
        if loading.exception():
            return
        unlocked = loading.result()
        if (unlocked.keys.backend, unlocked.is_unreadable) == (self.current.backend, self.vault.is_unreadable):
            self.current = structs.replace(
                self.current, is_first_run=unlocked.keys.is_first_run and unlocked.keys.signing_key is None
            )
            return
        self.current, self.vault = unlocked.keys, Vault(unlocked)
        if self.vault.needs_classification:
            self.vault.classify_values(_list_detected_secrets())
        self.redactor = SecretRedactor(self.vault.values)
        self.replaced.emit(replaced_lost)


def _list_detected_secrets() -> list[str]:
    """Return the names of the secrets that set-up took from apps' entries, according to its journal."""
    from doorlatch_core.app_setup.journal import read_journal

    try:
        entries = codec.dump_json([record.original for record in read_journal().records], ensure_ascii=False)
    except DoorlatchError:  # then every value stays a confirmed secret
        return []
    return [name for kind, name in PLACEHOLDER.findall(entries) if kind == "secret"]
