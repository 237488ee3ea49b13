"""The messages that tell an agent why its call did not run and what to do next."""

from doorlatch_core.approvals.queue import ApprovalDecision
from doorlatch_core.policy.decision import PolicyDecision, RuleKind

NO_WORKAROUND_TEXT = "Do not try to reach the same result another way"


def format_blocked(decision: PolicyDecision) -> str:
    if decision.rule_kind is RuleKind.RATE_LIMIT:
        return f"Doorlatch blocked this call: {decision.reason}, then try again. Nothing was done."
    if decision.rule_kind is RuleKind.UNREDACTABLE:
        return f"Not done. {decision.reason}. Tell the user."
    if decision.rule_kind is RuleKind.REDACTION_MARKER:
        return (
            f"Doorlatch blocked this call: {decision.reason}. Nothing was done. Make an edit that leaves those parts "
            "untouched, or ask the user to make the change. Do not drop or replace them."
        )
    is_user_configurable = decision.rule_kind not in (RuleKind.MANAGED, RuleKind.SELF_PROTECTION, RuleKind.HALTED)
    advice = ", who can change this in Doorlatch" if is_user_configurable else ""
    next_step = f"{NO_WORKAROUND_TEXT}; tell the user{advice}."
    return f"Doorlatch blocked this call: {decision.reason}. Nothing was done. {next_step}"


def format_not_approved(decision: ApprovalDecision, is_saved_to_inbox: bool = True) -> str:
    """`is_saved_to_inbox` is whether an unanswered request goes to the inbox."""
    note = f" Their note: {decision.note}" if decision.note else ""
    next_step = (
        f"{decision.note} It waits in Doorlatch's inbox. Tell the user; if they allow it there, repeat exactly the "
        f"same call within ten minutes, or they can run it themselves with: doorlatch replay {decision.call_id}"
    ).lstrip()
    next_step = next_step if is_saved_to_inbox else "Tell the user, and try again when they can answer."
    return {
        "denied": "The user denied this call, so nothing was done. "
        f"{NO_WORKAROUND_TEXT}; ask them what they want.{note}",
        "denied just now": f"The user denied this same call a moment ago, so it was not done. Do not repeat it.{note}",
        "timed-out": f"Not done: the request timed out before the user answered Doorlatch's question. {next_step}",
        "nobody to ask": "Not done: this call needs the user's approval, and Doorlatch has no screen to ask on. "
        f"Ask them to open Doorlatch, or to run `doorlatch start` in a terminal. {next_step}",
        "refused": format_not_done(decision.note),
    }[decision.outcome]


def format_keyring_locked(decision: PolicyDecision) -> str:
    next_step = "Tell the user. The call waits in Doorlatch's inbox, where they can then allow it."
    return f"Not done. {decision.reason}. {next_step}"


def format_not_done(cause: object) -> str:
    return f"Not done. {cause}"


def format_outcome_unknown(cause: str) -> str:
    return f"{cause} The outcome is unknown: the call may or may not have run. Check before you repeat a change."


def format_result_withheld(cause: str) -> str:
    return f"The server got this call, but Doorlatch withheld its answer. {cause} Check before you repeat a change."
