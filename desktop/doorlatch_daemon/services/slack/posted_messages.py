"""The open Slack messages and their desired content. They persist across restarts, as the inbox does."""

import secrets
from collections import Counter
from contextlib import suppress

from msgspec import Struct, field

from doorlatch_core.approvals.queue import ApprovalDecision, ApprovalRecord
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import TextSpan
from doorlatch_core.history.exporters.records import get_machine_identity
from doorlatch_core.history.reader import open_history
from doorlatch_core.secrets.signed_files import EncryptedFile
from doorlatch_core.tool import Json
from doorlatch_daemon.approvals.calls import ApprovalService
from doorlatch_daemon.messages.view import Prompt
from doorlatch_daemon.services.slack.blocks import (
    ALLOW,
    DENY,
    DENY_ALL,
    render_buttons,
    render_full_card,
    render_remark,
    render_sentence_only,
    truncate_sentence,
)

IN_SLACK = ", in Slack"
MAX_OPEN_MESSAGES_PER_SERVER = 5  # also the pending count at which "Deny all" is offered


class SlackMessage(Struct):
    """One card in Slack. Its buttons carry `token`, and it is stored until `final_status` has been sent."""

    call: int
    identity: str  # of the request, since ids start again when the history does
    server: str
    sentence: tuple[TextSpan, ...]
    token: str = field(default_factory=lambda: secrets.token_hex(12))
    channel: str = ""
    ts: str = ""  # empty until Slack has confirmed the message
    sent_digest: str = field(default="", name="sent")  # digest of the blocks that Slack has
    is_full_card_rejected: bool = field(default=False, name="refused")  # Slack rejected the blocks
    final_status: str | None = field(default=None, name="ending")


class RenderedMessage:
    """The desired blocks of a SlackMessage."""

    def __init__(self, blocks: list[Json], content_digest: str | None = None) -> None:
        self.blocks = blocks
        self.blocks_digest = compute_digest(blocks)
        self.content_digest = content_digest  # an approval must carry this; None if it cannot be approved


class SlackMessageStore:
    """Stores the open SlackMessages, and renders each from its approval request."""

    def __init__(self, approvals: ApprovalService, signing_key: bytes, with_previews: bool) -> None:
        self._approvals = approvals
        self._with_previews = with_previews
        self._key = signing_key
        self._file = EncryptedFile("slack-cards", list[SlackMessage])
        self._pending_counts: Counter[str] = Counter()
        self._render_cache: dict[str, tuple[object, RenderedMessage]] = {}  # by token, with the inputs
        self.prompts: dict[int, Prompt] = {}
        self.open_messages = {message.token: message for message in self._file.read(self._key).content or ()}

    def refresh(self) -> None:
        records = self._approvals.queue.records
        self.prompts = {prompt.call: prompt for prompt in self._approvals.list_prompts() if prompt.call}
        self._pending_counts = Counter(prompt.server for prompt in self.prompts.values() if prompt.kind == "call")
        for message in self.open_messages.values():
            record = records.get(message.call)
            if message.final_status is None and record is None:
                message.final_status = _read_final_status(message.call)
            elif message.final_status is None and record and record.identity != message.identity:
                message.final_status = _("It needs no answer any more.")

    def get_record(self, prompt: Prompt) -> ApprovalRecord:
        """For one of `prompts`, just after `refresh`."""
        return self._approvals.queue.records[prompt.call or 0]

    def add(self, prompt: Prompt) -> SlackMessage:
        record = self.get_record(prompt)
        message = SlackMessage(
            record.request.id, record.identity, prompt.server, truncate_sentence(prompt.card.sentence)
        )
        self.open_messages[message.token] = message
        return message

    def remove(self, message: SlackMessage) -> None:
        del self.open_messages[message.token]
        self._render_cache.pop(message.token, None)

    def save(self) -> None:
        with suppress(DoorlatchError):  # then, after a restart, a click on one of them says that it is not open
            self._file.write(self._key, [message for message in self.open_messages.values() if message.ts])

    def on_decision(self, decision: ApprovalDecision) -> None:
        final_statuses = {
            "allowed": _("Allowed {by_whom}."),
            "denied": _("Denied {by_whom}. Nothing was done."),
            "refused": _("Doorlatch blocked it. Nothing was done."),
        }
        for message in self.open_messages.values():
            if message.call == decision.call_id and message.final_status is None and decision.outcome in final_statuses:
                message.final_status = final_statuses[decision.outcome].format(by_whom=_format_actor(decision.by))

    def render(self, message: SlackMessage) -> RenderedMessage | None:
        """Return None while a late approval is being checked, when the message does not change."""
        if message.final_status:
            return RenderedMessage([*render_sentence_only(message.sentence), _render_status(message.final_status)])
        if (prompt := self.prompts.get(message.call)) is None:
            return None
        is_flood = prompt.kind == "call" and self._pending_counts[prompt.server] >= MAX_OPEN_MESSAGES_PER_SERVER
        inputs = (prompt, is_flood, message.is_full_card_rejected)
        if message.token not in self._render_cache or self._render_cache[message.token][0] != inputs:
            self._render_cache[message.token] = (inputs, self._render_open(message, prompt, is_flood))
        return self._render_cache[message.token][1]

    def _render_open(self, message: SlackMessage, prompt: Prompt, is_flood: bool) -> RenderedMessage:
        message.sentence = truncate_sentence(prompt.card.sentence)
        full_card = None if message.is_full_card_rejected else render_full_card(prompt.card, self._with_previews)
        blocks = full_card or render_sentence_only(message.sentence)
        content_digest = (
            compute_digest([full_card, prompt.revision])[:16] if full_card and prompt.approve_label else None
        )
        labels = (
            {ALLOW: prompt.approve_label, DENY: prompt.deny_label}
            if content_digest and prompt.approve_label
            else {DENY: prompt.deny_label}
        )
        if is_flood:
            labels[DENY_ALL] = _("Deny all from this server")
        status_text = self._format_state(prompt)
        if prompt.approve_label and not full_card:
            status_text = (
                _("This is too long to show in Slack, so it can be allowed only on the computer.") + " " + status_text
            )
        return RenderedMessage(
            [
                *blocks,
                _render_status(status_text),
                render_buttons(labels, f"{message.token}:{content_digest or ''}"),
            ],
            content_digest,
        )

    def _format_state(self, prompt: Prompt) -> str:
        record = self._approvals.queue.records.get(prompt.call or 0)
        if prompt.kind == "allowed late" and record and record.answer:
            text = _(
                "Allowed late {by_whom}. It runs once, if the app repeats it within ten minutes, "
                "or with this on the computer: doorlatch replay {id}"
            )
            return text.format(by_whom=_format_actor(record.answer.by), id=prompt.call)
        if prompt.kind == "missed":
            return _("Nobody answered in time, so it was not done. It can still be answered.")
        return _("It waits for an answer.")


def render_greeting() -> list[Json]:
    return [_render_status(_("Doorlatch will ask here before an AI app changes anything."))]


def _render_status(status_text: str) -> Json:
    source_text = _("From {user} on {computer}.").format_map(
        {key: sanitize_line(name, 64) for key, name in get_machine_identity().items()}
    )
    return render_remark(f"{status_text} {source_text}")


def _format_actor(by: str) -> str:
    return _("by {who}").format(who=by.removesuffix(IN_SLACK)) if by.endswith(IN_SLACK) else _("on the computer")


def _read_final_status(call: int) -> str:
    history_call = None
    with suppress(DoorlatchError), open_history() as history:
        history_call = history.get_call(call)
    final_statuses = {
        "denied": _("Denied {by_whom}. Nothing was done."),
        "spent": _("Allowed late {by_whom}. That yes has been used."),
        "superseded": _("The app asked again, and that request took its place."),
        "expired": _("It has expired. Nothing was done."),
    }
    if history_call and history_call.late in final_statuses:
        return final_statuses[history_call.late].format(by_whom=_format_actor(history_call.decided_by))
    return _("It needs no answer any more.")
