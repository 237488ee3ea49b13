"""Accept a click in Slack as an answer only if a listed approver made it on the current revision of the card."""

import msgspec
from msgspec import Struct

from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import SlackSettings
from doorlatch_core.tool import Json
from doorlatch_daemon.approvals.calls import ApprovalService
from doorlatch_daemon.runtime.events import Notifier
from doorlatch_daemon.services.slack.blocks import ALLOW, DENY, DENY_ALL
from doorlatch_daemon.services.slack.posted_messages import IN_SLACK, SlackMessageStore


class _User(Struct):
    id: str
    username: str = ""


class _Channel(Struct):
    id: str


class _Action(Struct):
    action_id: str
    value: str


class _Click(Struct):
    type: str
    user: _User
    channel: _Channel
    actions: tuple[_Action]


def handle_click(
    approvals: ApprovalService, notifier: Notifier, settings: SlackSettings, messages: SlackMessageStore, payload: Json
) -> Json | None:
    """Apply the click in `payload`. If it is rejected, return the ephemeral reply that gives the reason."""
    try:
        click = msgspec.convert(payload, _Click)
    except msgspec.ValidationError:
        return None
    if click.type != "block_actions" or click.actions[0].action_id not in (ALLOW, DENY, DENY_ALL):
        return None
    if click.user.id in {approver.strip().upper() for approver in settings.approvers}:
        rejection_reason = _submit_answer(approvals, notifier, messages, click.user, click.actions[0])
    else:
        rejection_reason = _(
            "You are not one of the people who may answer this. Ask whoever set up Doorlatch to add you."
        )
    return {"channel": click.channel.id, "user": click.user.id, "text": rejection_reason} if rejection_reason else None


def _submit_answer(
    approvals: ApprovalService, notifier: Notifier, messages: SlackMessageStore, user: _User, action: _Action
) -> str | None:
    token, _colon, content_digest = action.value.partition(":")
    if (message := messages.open_messages.get(token)) is None:
        # Slack hands a click to any one of an app's connections.
        return _(
            "That request is not open on the computer that got your click. If the card still has its buttons, "
            "click again, and give each computer a Slack app of its own."
        )
    prompt, rendered = messages.prompts.get(message.call), messages.render(message)
    too_late = _("That request has already been answered, or needs no answer any more.")
    allow = action.action_id == ALLOW
    if message.final_status or prompt is None or rendered is None or (allow and not prompt.approve_label):
        return too_late
    if allow and content_digest != rendered.content_digest:
        return _("That request changed just now. Read it, then answer again.")
    name = f"{sanitize_line(user.username, 80)} ({user.id})" if user.username else user.id
    answer = ApprovalAnswer(allow, name + IN_SLACK)
    if not approvals.submit_answer(message.call, prompt.revision, answer):
        return too_late
    for call, other in messages.prompts.items() if action.action_id == DENY_ALL else ():
        if other.kind == "call" and other.server == prompt.server:
            approvals.submit_answer(call, other.revision, answer)
    template = _("{who} allowed this in Slack: {what}") if allow else _("{who} denied this in Slack: {what}")
    notifier.notify_user(template.format(who=name, what=prompt.card.headline))
    return None
