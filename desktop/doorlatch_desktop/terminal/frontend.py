"""The terminal front end."""

import asyncio
import math
import os
import threading
import time
from contextlib import suppress

from doorlatch_core.approvals.grants import GrantDuration
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.i18n import _
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.messages.view import DaemonView, Prompt
from doorlatch_desktop.terminal.console import format_card, format_details, format_headline, format_preview, print_text

FRONTEND_NAME = "terminal"
TERMINAL_ACTOR = "You, in the terminal"
ACTIVATION_DELAY_SECONDS = 1.0
# Delay before the next queued prompt is displayed, so that a repeated "y" cannot approve it.
NEXT_PROMPT_DELAY_SECONDS = 0.5
REACTION_SECONDS = 3
DENY_ALL_THRESHOLD = 5
GRANT_KEYS: dict[str, GrantDuration] = {"t": "15 minutes", "s": "until the app closes"}


class TerminalFrontend:
    """A front end that prints one prompt at a time and reads its answer from standard input."""

    def __init__(self, api: DaemonApi) -> None:
        self._api = api
        self._loop = asyncio.get_running_loop()
        self._view = DaemonView()
        self._displayed_prompt: Prompt | None = None
        self._displayed_at = 0.0
        self._approval_disabled_until = 0.0
        self._is_answered = False
        self._answered_at = self._withdrawn_at = -math.inf
        api.register_frontend(FRONTEND_NAME, self._on_view, on_notification=print_text)
        threading.Thread(target=self._read_input, daemon=True).start()

    def _on_view(self, view: DaemonView) -> None:
        for health_issue in view.health_issues:
            if health_issue not in self._view.health_issues:
                print_text(health_issue)
        self._view = view
        previous = self._displayed_prompt
        current = next(filter(_can_display, view.prompts), None)
        if (
            current
            and previous
            and self._is_answered
            and (delay := self._answered_at + NEXT_PROMPT_DELAY_SECONDS - time.monotonic()) > 0
        ):
            self._loop.call_later(delay, lambda: self._on_view(self._view))
            return
        self._displayed_prompt = current
        if previous and not self._is_answered and all(prompt.id != previous.id for prompt in view.prompts):
            print_text(_("That request needs no answer any more."))
            self._withdrawn_at = time.monotonic()
        if current is None:
            return
        if previous and (previous.id, previous.revision) == (current.id, current.revision):
            self._print_changes(previous, current)
            return
        self._displayed_at = time.monotonic()
        # The user may be about to answer the prompt that this one replaces.
        is_replacement = self._displayed_at < self._withdrawn_at + REACTION_SECONDS
        if previous and not self._is_answered:
            is_replacement = not _is_retry_of(current, previous)
        self._approval_disabled_until = self._displayed_at + (ACTIVATION_DELAY_SECONDS if is_replacement else 0)
        self._is_answered = False
        pending_count = sum(prompt.kind == "call" for prompt in view.prompts)
        title = _("Doorlatch approval") + (
            _(" (1 of {count})").format(count=pending_count) if pending_count > 1 else ""
        )
        print_text(f"\n== {title} ==\n{format_card(current.card)}\n{self._format_options(current)}")

    def _print_changes(self, previous: Prompt, current: Prompt) -> None:
        if current.card != previous.card and current.card.preview:
            new_headline = (
                [format_headline(current.card)]
                if format_headline(current.card) != format_headline(previous.card)
                else []
            )
            warnings = [f"! {warning}" for warning in current.card.warnings if warning not in previous.card.warnings]
            print_text(
                "\n".join(
                    [*new_headline, *warnings, format_preview(current.card.preview), _("Type y or n, and Enter.")]
                )
            )
        if current.kind != previous.kind:
            print_text(self._format_options(current))

    def _format_options(self, prompt: Prompt) -> str:
        options = [f"y: {prompt.approve_label}"] if prompt.approve_label else []
        options.append(f"n: {prompt.deny_label}" + (_(" (add a note after it)") if prompt.kind == "call" else ""))
        if len(self._list_same_server_calls(prompt)) >= DENY_ALL_THRESHOLD:
            options.append(
                _("a: Deny all {count} from {server}").format(
                    count=len(self._list_same_server_calls(prompt)), server=prompt.server
                )
            )
        lines = [" · ".join([*options, _("d: Details")])]
        if prompt.grant_scope:
            lines.append(
                _("Allow {scope} · t: for 15 minutes · s: until the app closes").format(scope=prompt.grant_scope)
            )
        if prompt.kind == "missed":
            lines.insert(0, _("Call {id} timed out and was not done. You can still answer it.").format(id=prompt.call))
        return "\n".join([*lines, _("Type your answer and press Enter [y/n]")])

    def _list_same_server_calls(self, prompt: Prompt) -> list[Prompt]:
        return [
            candidate
            for candidate in self._view.prompts
            if candidate.kind == "call" and candidate.server == prompt.server
        ]

    def _read_input(self) -> None:
        unfinished = b""
        with suppress(RuntimeError):  # the loop has ended
            with suppress(OSError):
                while data := os.read(0, 4096):
                    typed_at = time.monotonic()
                    *lines, unfinished = (unfinished + data).split(b"\n")
                    for line in lines:
                        self._loop.call_soon_threadsafe(self._on_input_line, line.decode(errors="replace"), typed_at)
            self._loop.call_soon_threadsafe(self._api.unregister_frontend, FRONTEND_NAME)

    def _on_input_line(self, line: str, typed_at: float) -> None:
        prompt = self._displayed_prompt
        command, _space, note = line.strip().partition(" ")
        command = command.lower()
        if prompt is None or self._is_answered or typed_at < self._displayed_at or not command:
            return
        grant = GRANT_KEYS.get(command) if prompt.grant_scope else None
        if command in ("n", "no"):
            self._submit_answer(prompt, ApprovalAnswer(False, TERMINAL_ACTOR, note.strip()), prompt.deny_label)
        elif command == "a" and prompt.kind == "call":
            for pending in self._list_same_server_calls(prompt):
                self._api.submit_answer(pending.id, pending.revision, ApprovalAnswer(False, TERMINAL_ACTOR))
            self._is_answered = True
            print_text(_("Denied all."))
        elif command == "d":
            print_text(f"{format_details(prompt.card)}\n{self._format_options(prompt)}")
        elif not (prompt.approve_label and (command in ("y", "yes") or grant) and not note):
            print_text(self._format_options(prompt))
        elif typed_at < self._approval_disabled_until:
            print_text(_("The question changed just now. Read it, then answer again."))
        elif (
            self._submit_answer(prompt, ApprovalAnswer(True, TERMINAL_ACTOR, grant=grant), prompt.approve_label)
            and prompt.kind == "missed"
        ):
            text = _("The app may now repeat the call, or you can run it with: doorlatch replay {id}")
            print_text(text.format(id=prompt.call))

    def _submit_answer(self, prompt: Prompt, answer: ApprovalAnswer, label: str) -> bool:
        self._is_answered = self._api.submit_answer(prompt.id, prompt.revision, answer)
        self._answered_at = time.monotonic()
        if self._is_answered:
            print_text(
                _("You chose: {choice}.").format(choice=f"{_('Allow')}, {answer.grant}" if answer.grant else label)
            )
        return self._is_answered


def _can_display(prompt: Prompt) -> bool:
    return not (prompt.postponed or prompt.kind == "allowed late" or prompt.card.is_placeholder)


def _is_retry_of(prompt: Prompt, earlier: Prompt) -> bool:
    return earlier.kind == "missed" and (prompt.card.raw, prompt.card.fields) == (earlier.card.raw, earlier.card.fields)
