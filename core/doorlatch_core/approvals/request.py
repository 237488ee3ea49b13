"""An approval request, and the transitions of its state machine."""

from enum import Enum

import msgspec
from msgspec import Struct

from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.decision import PolicyDecision
from doorlatch_core.tool import Json


class ApprovalRequest(Struct, frozen=True):
    """A call that needs the user's approval."""

    id: int  # the call's id in the history
    connection: str  # made by the bridge, never by a client
    app: str
    server: str
    tool: Json  # its whole definition
    arguments: Json
    policy_decision: PolicyDecision = msgspec.field(name="verdict")
    origin: ClientContext
    launch_digest: str = msgspec.field(name="launch")  # a digest of how the server is started
    paths: tuple[str, ...] = ()
    replay_of: int | None = None

    def compute_identity(self) -> str:
        """Return a digest that is equal for requests with the same effect. Ids and `_meta` change on every retry."""
        return compute_digest(
            [self.app, self.server, self.launch_digest, self.origin.cwd, self.tool, self.arguments, self.paths]
        )


class ApprovalState(Enum):
    """The state of an approval request. The values are stored in the inbox."""

    WAITING = "waiting"
    VERIFYING = "checking"  # approved; verifying that the previewed state has not changed
    APPROVED = "released"  # the one state in which a call runs
    TIMED_OUT = "missed"
    APPROVED_LATE = "allowed"
    CONSUMED = "spent"  # another request used its late approval
    DENIED = "denied"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"
    SUPERSEDED = "superseded"


class ApprovalEvent(Enum):
    """An input to the approval state machine."""

    APPROVE = "yes"
    DENY = "no"
    UNCHANGED = "unchanged"
    CHANGED = "changed"
    TIME_OUT = "time out"
    WITHDRAW = "withdraw"
    REPEAT = "repeat"  # the same call arrived again, as a retry or a replay
    EXPIRE = "expire"


TRANSITIONS: dict[ApprovalState, dict[ApprovalEvent, ApprovalState]] = {
    ApprovalState.WAITING: {
        ApprovalEvent.APPROVE: ApprovalState.VERIFYING,
        ApprovalEvent.DENY: ApprovalState.DENIED,
        ApprovalEvent.TIME_OUT: ApprovalState.TIMED_OUT,
        ApprovalEvent.WITHDRAW: ApprovalState.WITHDRAWN,
    },
    ApprovalState.VERIFYING: {
        ApprovalEvent.UNCHANGED: ApprovalState.APPROVED,
        ApprovalEvent.CHANGED: ApprovalState.WAITING,
        ApprovalEvent.TIME_OUT: ApprovalState.TIMED_OUT,
        ApprovalEvent.WITHDRAW: ApprovalState.WITHDRAWN,
    },
    ApprovalState.TIMED_OUT: {
        ApprovalEvent.APPROVE: ApprovalState.APPROVED_LATE,
        ApprovalEvent.DENY: ApprovalState.DENIED,
        ApprovalEvent.REPEAT: ApprovalState.SUPERSEDED,
        ApprovalEvent.EXPIRE: ApprovalState.EXPIRED,
    },
    ApprovalState.APPROVED_LATE: {
        ApprovalEvent.DENY: ApprovalState.DENIED,
        ApprovalEvent.REPEAT: ApprovalState.CONSUMED,
        ApprovalEvent.EXPIRE: ApprovalState.EXPIRED,
    },
}
PENDING_STATES = (ApprovalState.WAITING, ApprovalState.VERIFYING)
INBOX_STATES = (ApprovalState.TIMED_OUT, ApprovalState.APPROVED_LATE)
