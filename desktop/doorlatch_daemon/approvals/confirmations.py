"""Prompts that are not calls, such as changed tools, edited settings or a lost key."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from doorlatch_bridge.ipc.rpc import run_handler
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.cards.card import Card
from doorlatch_daemon.messages.view import NOT_NOW, Prompt
from doorlatch_daemon.runtime.events import Notifier, Signal


class ConfirmationAction(NamedTuple):
    """A button label and the function that it runs."""

    label: str
    run: Callable[[ApprovalAnswer], object]  # may be a coroutine function


class _Confirmation(NamedTuple):
    approve: ConfirmationAction | None
    deny: ConfirmationAction | None
    subject: object


class ConfirmationQueue:
    """Holds the open confirmations by key, and runs the action that the user chooses."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier
        self.changed = Signal[()]()
        self._revisions = itertools.count()
        self._confirmations: dict[str, _Confirmation] = {}
        self.prompts: dict[str, Prompt] = {}

    def request(
        self,
        key: str,
        card: Card,
        approve: ConfirmationAction | None,
        deny: ConfirmationAction | None = None,
        server: str = "",
        subject: object = None,
    ) -> None:
        """Open a confirmation, replacing any with the same `key`. If `deny` is None, denying only postpones it.

        If the card, the labels and `subject` are unchanged, the prompt keeps its revision and takes the new actions.
        `subject` is the value that an answer approves, for cases in which different values give equal cards.
        """
        prompt, previous = self.prompts.get(key), self._confirmations.get(key)
        self._confirmations[key] = _Confirmation(approve, deny, subject)
        labels = (approve.label if approve else None, deny.label if deny else NOT_NOW)
        if prompt and previous and previous.subject == subject:
            updated = Prompt(key, "question", card, prompt.revision, *labels, server)
            if structs.replace(prompt, postponed=False) == updated:
                return
        self.prompts[key] = Prompt(key, "question", card, next(self._revisions), *labels, server)
        self.changed.emit()

    def withdraw(self, key: str) -> None:
        if self.prompts.pop(key, None):
            del self._confirmations[key]
            self.changed.emit()

    def postpone(self, key: str) -> None:
        if prompt := self.prompts.get(key):
            self.prompts[key] = structs.replace(prompt, postponed=True)
            self.changed.emit()

    def submit_answer(self, key: str, revision: int, answer: ApprovalAnswer) -> bool:
        prompt = self.prompts.get(key)
        if prompt is None or prompt.revision != revision:
            return False
        confirmation = self._confirmations[key]
        if action := confirmation.approve if answer.allow else confirmation.deny:
            self.withdraw(key)
            create_background_task(self._run_action(action, answer, prompt, confirmation))
        else:
            self.postpone(key)
        return True

    async def _run_action(
        self, action: ConfirmationAction, answer: ApprovalAnswer, prompt: Prompt, confirmation: _Confirmation
    ) -> None:
        try:
            await run_handler(action.run, answer)
        except DoorlatchError as error:
            self._notifier.notify_user(str(error))
            if prompt.id not in self.prompts:
                self.request(
                    prompt.id, prompt.card, confirmation.approve, confirmation.deny, prompt.server, confirmation.subject
                )
                self.postpone(prompt.id)
