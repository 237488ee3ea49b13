"""Runs the daemon on a separate thread, and carries all communication between it and the widgets."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal
from shiboken6 import isValid

from doorlatch_bridge.ipc.rpc import run_handler
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.approvals.grants import GrantDuration
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.vault import unlock_vault
from doorlatch_daemon.api.base import USER_ACTOR
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.client import open_daemon_api
from doorlatch_daemon.messages.view import DaemonView, Prompt
from doorlatch_desktop.gui.memory import Unlocker

FRONTEND_NAME = "tray"


class DaemonThread(QObject):
    """The daemon's thread, with Qt signals that are all emitted on the GUI thread."""

    ready = Signal()
    ended = Signal()
    view_changed = Signal()  # read the new value from `view`
    notification_received = Signal(str)
    operation_failed = Signal(str)  # carries the error message
    history_appended = Signal()
    history_indexed = Signal()
    apps_changed = Signal()
    page_requested = Signal(str)
    _callback_posted = Signal(object)

    def __init__(self, config_file: Path | None = None, unlock: Unlocker = unlock_vault) -> None:
        super().__init__()
        self.config_file = config_file
        self._unlock = unlock
        self.view = DaemonView()
        self.is_ready = False
        self.failure: Exception | None = None
        self._latest_view = self.view
        self._is_append_pending = False
        self._api: DaemonApi | None = None
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._callback_posted.connect(self._on_callback_posted, Qt.ConnectionType.QueuedConnection)

    def start(self, startup_task: Callable[[DaemonApi], Awaitable[object]] | None = None) -> None:
        self._thread = threading.Thread(target=self._run_event_loop, args=(startup_task,), name="daemon")
        self._thread.start()

    def stop(self) -> None:
        self._post_to_daemon(self._stopping.set)
        self._thread.join()

    def run_operation(
        self,
        operation: Callable[[DaemonApi], object],
        on_success: Callable[[Any], object] | None = None,
        on_failure: Callable[[str], object] | None = None,
        owner: QObject | None = None,
    ) -> Callable[[], None]:
        """Run `operation` on the daemon's event loop, and return a function that cancels it.

        `on_success` is skipped if `owner` has been destroyed. A failure is always reported: to `on_failure` if `owner`
        still exists, or else through `operation_failed`.
        """

        async def run_and_report() -> None:
            try:
                result = await run_handler(operation, self._api)
            except Exception as error:
                reason = _format_error(error)
                self.post_to_gui(
                    lambda: (on_failure if on_failure and _is_alive(owner) else self.operation_failed.emit)(reason)
                )
            else:
                if on_success:
                    self.post_to_gui(lambda: on_success(result), owner)

        tasks: list[asyncio.Task[None]] = []
        self._post_to_daemon(lambda: tasks.append(create_background_task(run_and_report())))
        return lambda: self._post_to_daemon(lambda: tasks[0].cancel())

    def post_to_gui(self, callback: Callable[[], object], owner: QObject | None = None) -> None:
        """Schedule `callback` on the GUI thread, unless `owner` has been destroyed by then. Thread-safe."""
        self._callback_posted.emit(lambda: _is_alive(owner) and callback())

    def submit_answer(self, prompt: Prompt, allow: bool, note: str = "", grant: GrantDuration | None = None) -> None:
        self.run_operation(
            lambda api: api.submit_answer(prompt.id, prompt.revision, ApprovalAnswer(allow, USER_ACTOR, note, grant))
        )

    def set_stopped(self, stopped: bool) -> None:
        self.run_operation(lambda api: api.settings.set_stopped(stopped))

    def deny_all(self, prompts: list[Prompt], note: str = "") -> None:
        self.run_operation(
            lambda api: [
                api.submit_answer(prompt.id, prompt.revision, ApprovalAnswer(False, USER_ACTOR, note))
                for prompt in prompts
            ]
        )

    def _post_to_daemon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(callback)

    def _on_callback_posted(self, callback: Callable[[], Any]) -> None:
        callback()

    def _emit_view_changed(self) -> None:
        if self.view is not self._latest_view:  # a burst of views is drawn once
            self.view = self._latest_view
            self.view_changed.emit()

    def _emit_history_appended(self) -> None:
        self._is_append_pending = False
        self.history_appended.emit()

    def _emit_ready(self) -> None:
        self.is_ready = True
        self.ready.emit()

    # The remaining methods run on the daemon's thread.

    def _run_event_loop(self, startup_task: Callable[[DaemonApi], Awaitable[object]] | None) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._run_daemon(startup_task))
        except Exception as error:
            self.failure = error
        self.post_to_gui(self.ended.emit)

    async def _run_daemon(self, startup_task: Callable[[DaemonApi], Awaitable[object]] | None) -> None:
        async with open_daemon_api(self.config_file, self._attach) as api:
            api.apps.subscribe_to_statuses(lambda: self.post_to_gui(self.apps_changed.emit))
            api.history.subscribe_to_index_updates(lambda: self.post_to_gui(self.history_indexed.emit))
            self._on_view(api.get_view())
            self.post_to_gui(self._emit_ready)
            exit_conditions = [
                create_background_task(self._stopping.wait()),
                create_background_task(api.wait_until_quitting()),
            ]
            if startup_task:
                create_background_task(self._run_startup_task(startup_task(api)))
            await asyncio.wait(exit_conditions, return_when=asyncio.FIRST_COMPLETED)
            api.unregister_all_frontends()

    async def _run_startup_task(self, startup_task: Awaitable[object]) -> None:
        try:
            await startup_task
        except Exception as error:
            self.failure = error
            self._stopping.set()

    def _attach(self, api: DaemonApi) -> None:
        self._api = api
        api.secrets.set_unlocker(self._unlock)
        api.register_frontend(
            FRONTEND_NAME,
            self._on_view,
            on_notification=lambda text: self.post_to_gui(lambda: self.notification_received.emit(text)),
            on_window_requested=lambda: self.post_to_gui(lambda: self.page_requested.emit("")),
        )
        api.history.subscribe_to_appends(self._on_history_appended)

    def _on_view(self, view: DaemonView) -> None:
        self._latest_view = view
        self.post_to_gui(self._emit_view_changed)

    def _on_history_appended(self) -> None:
        if not self._is_append_pending:
            self._is_append_pending = True
            self.post_to_gui(self._emit_history_appended)


def _is_alive(owner: QObject | None) -> bool:
    return owner is None or isValid(owner)


def _format_error(error: Exception) -> str:
    if isinstance(error, DoorlatchError):
        return str(error)
    logging.getLogger(__name__).error("An action failed", exc_info=error)
    return _("That did not work, because of a fault in Doorlatch ({error}). Try again.").format(error=repr(error))
