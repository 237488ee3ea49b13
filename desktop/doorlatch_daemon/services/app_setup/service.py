"""Protect the AI apps' servers and undo that, for the GUI and the set-up commands.

File I/O runs on a worker thread. Changes to the daemon's stores run on the event loop.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence

from doorlatch_core.app_setup import dependents
from doorlatch_core.app_setup.apply import OUT_OF_DATE, SetupOutcome, apply_plan
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry
from doorlatch_core.app_setup.formatting import format_outcome
from doorlatch_core.app_setup.importers.from_file import ImportSource, plan_from_source
from doorlatch_core.app_setup.plan import SetupPlan, plan_addition, plan_removal
from doorlatch_core.app_setup.planner import plan_protection
from doorlatch_core.app_setup.status import AppStatus, get_app_statuses
from doorlatch_core.app_setup.undo import UndoContext, preview_undo, undo_setup
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.secrets.keys import BACKEND_ERRORS, get_system_keyring
from doorlatch_core.settings.model import ServerSettings
from doorlatch_daemon.runtime.events import Notifier, Signal
from doorlatch_daemon.services.app_setup.probe_cache import ProbeCache
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore

OTHER_SETTINGS = _("Doorlatch is running with the settings in {file}. Quit it, then try again.")


class ThreadSafeStores:
    """Gives a worker thread access to the daemon's vault and accepted settings."""

    def __init__(self, keys: KeyStore, settings: SettingsStore) -> None:
        self._keys = keys
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._text = self._settings.text

    @property
    def error_message(self) -> str | None:
        keys = self._keys
        if keys.current.backend == "none yet":  # a dry run creates no key, so predict a real run
            return None if get_system_keyring() else BACKEND_ERRORS["file"]
        return keys.vault.error_message

    def get(self, name: str) -> str | None:
        return self._keys.vault.get(name)

    def set(self, name: str, value: str) -> None:
        self._run_on_loop(lambda: self._keys.set_secret(name, value, is_detected=True))

    def get_text(self) -> str:
        return self._text

    def replace_text(self, text: str) -> None:
        def replace() -> None:
            if self._settings.text != self._text:
                raise DoorlatchError(OUT_OF_DATE)
            self._settings.replace(text)

        self._run_on_loop(replace)

    def _run_on_loop(self, work: Callable[[], None]) -> None:
        async def run() -> None:
            work()

        asyncio.run_coroutine_threadsafe(run(), self._loop).result()


class AppSetupService:
    """Plans, applies and undoes changes to the AI apps' config files. `actor` names who acted, for the history."""

    def __init__(self, keys: KeyStore, settings: SettingsStore, notifier: Notifier) -> None:
        self._keys = keys
        self._settings = settings
        self._notifier = notifier
        self._probes = ProbeCache()
        self.statuses_changed = Signal[()]()  # `get_statuses` may now return a different result

    def create_stores(self) -> ThreadSafeStores:
        return ThreadSafeStores(self._keys, self._settings)

    async def get_statuses(self) -> list[AppStatus]:
        return await asyncio.to_thread(get_app_statuses, self._settings.current.servers, self._probes.get_last_result)

    async def build_plan(
        self,
        config_files: Iterable[AppConfigFile] | None = None,
        is_selected: Callable[[ServerEntry], bool] = lambda entry: True,
    ) -> SetupPlan:
        stores = self.create_stores()
        return await asyncio.to_thread(
            plan_protection, stores, stores, config_files, is_selected, self._probes.probe_server
        )

    async def build_plan_from_source(self, source: ImportSource) -> SetupPlan:
        stores = self.create_stores()
        return await asyncio.to_thread(plan_from_source, source, stores, stores, self._probes.probe_server)

    def require_default_settings(self) -> None:
        """Raise DoorlatchError unless the next start will use these settings and they can be signed."""
        if not self._settings.uses_default_file:
            raise DoorlatchError(OTHER_SETTINGS.format(file=self._settings.file))
        if not self._keys.can_verify_signatures:
            raise DoorlatchError(_("Nothing was changed. {problem}").format(problem=self._keys.vault.error_message))
        if self._keys.current.signing_key:
            self._settings.require_replaceable()

    async def apply_plan(self, plan: SetupPlan, actor: str) -> SetupOutcome:
        await self._keys.load()
        self.require_default_settings()
        stores, previous_text = self.create_stores(), self._settings.text
        try:
            outcome = await asyncio.to_thread(apply_plan, plan, stores, stores)
        finally:
            if self._settings.text != previous_text:
                changed = format_list([*plan.servers, *(".".join(keys) for keys in plan.other_settings)])
                self._notifier.record_note(
                    sanitize_line(_("{by} set up {changed} in Doorlatch's settings.").format(by=actor, changed=changed))
                )
            self.statuses_changed.emit()
        return self._record_outcome(outcome, _("{by} changed entries").format(by=actor))

    async def add_server(
        self, name: str, server: ServerSettings, tokens: Mapping[str, str], apps: Iterable[str], actor: str
    ) -> SetupOutcome:
        """Add `server` to the settings, with an entry in each of `apps`."""
        if name in self._settings.current.servers:
            raise DoorlatchError(
                _("There is a server called {name} already. Choose another name.").format(name=sanitize_line(name))
            )
        plan = await asyncio.to_thread(plan_addition, name, apps)
        plan.servers, plan.previous_servers, plan.secrets = {name: server}, {name: None}, dict(tokens)
        return await self.apply_plan(plan, actor)

    async def remove_server(self, name: str, actor: str) -> SetupOutcome:
        """Remove the server's entries, then the server.

        Its secrets stay, because undoing the set-up restores the entries.
        """
        from doorlatch_core.settings.edit import remove_server

        await asyncio.to_thread(dependents.restore_records, self._settings.current.servers)
        plan = await asyncio.to_thread(plan_removal, name)
        outcome = await self.apply_plan(plan, actor)
        if outcome.error_messages:
            text = _("The server {name} was not removed, because an app still has an entry for it.")
            raise DoorlatchError(" ".join([text.format(name=sanitize_line(name)), *outcome.error_messages]))
        outcome.error_messages += [
            *plan.error_messages,
            *(
                _("{name} in {app} stays. {why}").format(name=entry.name, app=entry.config_file.app.name, why=reason)
                for entry, reason in plan.skipped_entries
            ),
        ]
        self._settings.replace(remove_server(self._settings.text, name))
        self._notifier.record_note(sanitize_line(_("{by} removed the server {name}.").format(by=actor, name=name)))
        return outcome

    async def remove_secret(self, name: str) -> None:
        """Raise DoorlatchError if an app's entry needs the secret."""
        await asyncio.to_thread(dependents.release_secret, name, self._settings.current.servers)
        self._keys.remove_secret(name)

    async def preview_undo(
        self, without_tokens: bool = False, extra_config_files: Sequence[AppConfigFile] = ()
    ) -> SetupOutcome:
        without_tokens, context = without_tokens or self._is_key_lost, self._build_undo_context(extra_config_files)
        return await asyncio.to_thread(preview_undo, self.create_stores(), without_tokens, context)

    async def undo(
        self, actor: str, without_tokens: bool = False, extra_config_files: Sequence[AppConfigFile] = ()
    ) -> SetupOutcome:
        await self._keys.load()
        without_tokens, context = without_tokens or self._is_key_lost, self._build_undo_context(extra_config_files)
        try:
            outcome = await asyncio.to_thread(undo_setup, self.create_stores(), without_tokens, context)
        finally:
            self.statuses_changed.emit()
        return self._record_outcome(outcome, _("{by} undid the set-up").format(by=actor))

    @property
    def _is_key_lost(self) -> bool:
        return self._keys.current.backend == "lost"

    def _build_undo_context(self, extra_config_files: Sequence[AppConfigFile]) -> UndoContext:
        settings = self._settings
        # A rebuilt entry gets stored secrets, so it may come only from settings that are verified and may have them.
        is_trusted = (
            settings.uses_default_file and self._keys.can_verify_signatures and not settings.is_withholding_secrets
        )
        servers = settings.current.servers if is_trusted else {}
        return UndoContext(servers, extra_config_files, is_keyring_open=self._keys.current.backend == "keyring")

    def _record_outcome(self, outcome: SetupOutcome, action: str) -> SetupOutcome:
        for line in format_outcome(SetupOutcome(outcome.changed), action):
            self._notifier.record_note(line)
        return outcome
