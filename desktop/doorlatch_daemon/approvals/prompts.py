"""Convert an approval record to a prompt, and explain why a call cannot be replayed."""

from msgspec import structs

from doorlatch_core.approvals.grants import can_grant, format_scope
from doorlatch_core.approvals.queue import ApprovalRecord
from doorlatch_core.approvals.request import ApprovalState
from doorlatch_core.base.i18n import _
from doorlatch_core.history.reader import open_history
from doorlatch_daemon.messages.view import Prompt


def build_prompt(record: ApprovalRecord) -> Prompt:
    request = record.request
    assert record.card
    approve_label = None if record.card.is_placeholder else _("Allow once")
    prompt = Prompt(
        str(request.id), "call", record.card, record.revision, approve_label, _("Deny"), request.server, request.id
    )
    if record.state is ApprovalState.TIMED_OUT:
        return structs.replace(prompt, kind="missed", since=record.changed_at)
    if record.state is ApprovalState.APPROVED_LATE:
        return structs.replace(
            prompt, kind="allowed late", since=record.changed_at, approve_label=None, deny_label=_("Take back")
        )
    scope = format_scope(request) if approve_label and can_grant(request) else None
    return structs.replace(prompt, deadline=record.deadline, grant_scope=scope)


def explain_not_replayable(call: int, record: ApprovalRecord | None) -> str:
    if record:
        return _("Nobody has allowed call {id} yet. Answer it in Doorlatch first.").format(id=call)
    with open_history() as history:
        history_call = history.get_call(call)
    if history_call is None:
        return _("There is no call {id}. `doorlatch history` lists the calls.").format(id=call)
    reasons = {
        "spent": _("Its yes was already used."),
        "expired": _("It has expired."),
        "superseded": _("The app asked again, and that request took its place."),
        "denied": _("It was denied."),
        "withdrawn": _("It was withdrawn."),
        "blocked": _("It was blocked."),
        "timed-out": _("It is not in the inbox, or the keyring is locked."),
    }
    reason = reasons.get(
        history_call.late or history_call.outcome, _("It has already run, or is no longer in the inbox.")
    )
    return _("Call {id} cannot be replayed. {why} Ask the AI app to make it again.").format(id=call, why=reason)
