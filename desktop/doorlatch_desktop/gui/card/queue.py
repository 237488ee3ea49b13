"""Selects the prompt that the popup displays, and routes its answer."""

from collections.abc import Callable

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QApplication

from doorlatch_daemon.messages.view import Prompt
from doorlatch_desktop.gui.card.popup import CardPopup
from doorlatch_desktop.gui.daemon_thread import DaemonThread
from doorlatch_desktop.gui.status import is_popup_prompt

DENY_ALL_THRESHOLD = 3


class CardQueue(QObject):
    """Shows the pending prompts in the popup, one at a time."""

    def __init__(self, daemon: DaemonThread) -> None:
        super().__init__()
        self._daemon = daemon
        self._practice: tuple[Prompt, Callable[[bool], object]] | None = None
        self.popup = popup = CardPopup()
        popup.footer.answered.connect(self._on_answered)
        popup.footer.denied_all.connect(self._deny_all)
        popup.footer.postponed.connect(self._on_dismissed)
        popup.dismissed.connect(self._on_dismissed)
        daemon.view_changed.connect(self._update_popup)

    def activate_popup(self) -> bool:
        """Give the popup keyboard focus, at the user's request. Return whether it has a prompt."""
        if self.popup.prompt:
            self.popup.showNormal()
            self.popup.raise_()
            self.popup.activateWindow()
        return self.popup.prompt is not None

    def show_practice_prompt(self, prompt: Prompt, owner: QObject, on_answered: Callable[[bool], object]) -> None:
        """Show `prompt` until it is answered or `owner` is destroyed.

        The answer goes to `on_answered`, not to the daemon.
        """
        self._practice = (prompt, on_answered)
        owner.destroyed.connect(self._end_practice)
        self._update_popup()

    def _end_practice(self) -> None:
        self._practice = None
        self._update_popup()

    def _update_popup(self) -> None:
        pending = [prompt for prompt in self._daemon.view.prompts if is_popup_prompt(prompt)]
        pending += [self._practice[0]] if self._practice else []
        displayed = self.popup.prompt
        if not pending:
            self.popup.hide_prompt()
            return
        # A call stays until it is resolved, even if an older one is retried. A call replaces a question.
        is_pinned = displayed is not None and displayed.deadline is not None
        prompt = next(
            (candidate for candidate in pending if displayed and is_pinned and candidate.id == displayed.id), pending[0]
        )
        same_server_count = len(self._list_same_server_calls(prompt))
        self.popup.set_queue_counts(
            len(pending), same_server_count if same_server_count >= DENY_ALL_THRESHOLD else 0, prompt.server
        )
        if prompt != displayed:
            self.popup.show_prompt(prompt)
        if displayed is None and self._daemon.view.settings.approvals.sound:
            QApplication.beep()

    def _list_same_server_calls(self, prompt: Prompt) -> list[Prompt]:
        calls = self._daemon.view.prompts if prompt.kind == "call" else ()
        return [candidate for candidate in calls if candidate.kind == "call" and candidate.server == prompt.server]

    def _on_answered(self, allow: bool) -> None:
        prompt, footer = self.popup.prompt, self.popup.footer
        if prompt is None:
            return
        footer.allow_button.disarm()
        if self._practice and prompt == self._practice[0]:
            on_answered = self._practice[1]
            self._end_practice()
            on_answered(allow)
        elif allow:
            self._daemon.submit_answer(prompt, True, grant=footer.duration_box.value)
        else:
            self._daemon.submit_answer(prompt, False, footer.note_field.text().strip())

    def _deny_all(self) -> None:
        if displayed := self.popup.prompt:
            self._daemon.deny_all(self._list_same_server_calls(displayed), self.popup.footer.note_field.text().strip())

    def _on_dismissed(self) -> None:
        prompt = self.popup.prompt
        if prompt and prompt.kind == "question":
            self._daemon.run_operation(lambda api: api.approvals.postpone_confirmation(prompt.id))
        else:
            self._on_answered(False)
