"""Apply a policy change to the requests that are already in the inbox."""

from doorlatch_core.approvals.request import ApprovalState
from doorlatch_core.policy.engine import PolicyEngine, ServerHandle, ToolHandle
from doorlatch_daemon.approvals.calls import ApprovalService


def expire_outdated_requests(approvals: ApprovalService, engine: PolicyEngine) -> None:
    """Expire the inbox records that the policy of `engine` makes obsolete.

    A retry that a rule passes does not consume a late approval, so that approval could run the same call a second time.
    A late approval that a block has overruled must not apply again when the block is lifted.
    """
    for record in approvals.list_inbox():
        request = record.request
        if request.server not in engine.snapshot.settings.servers:
            continue
        server = ServerHandle(request.server, request.origin)
        decision = engine.evaluate_rules(server, ToolHandle(request.tool), request.arguments)
        has_new_warning = decision.show_reason and decision.reason != request.policy_decision.reason
        is_overruled = engine.snapshot.halt_reason or decision.action == "block" or has_new_warning
        if decision.action == "pass" or (is_overruled and record.state is ApprovalState.APPROVED_LATE):
            approvals.expire(request.id)
