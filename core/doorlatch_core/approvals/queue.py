"""The approval state machine. It is pure: time is an argument, and side effects go to an ApprovalHandler."""

from collections.abc import Iterable
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from doorlatch_core.approvals.grants import Grant, GrantDuration, can_grant, create_grant
from doorlatch_core.approvals.quotas import can_wait, select_evictions
from doorlatch_core.approvals.request import (
    INBOX_STATES,
    PENDING_STATES,
    TRANSITIONS,
    ApprovalEvent,
    ApprovalRequest,
    ApprovalState,
)
from doorlatch_core.cards.card import Card

RETRY_SECONDS = 10 * 60
INBOX_SECONDS = 24 * 60 * 60
DENIAL_MEMORY_SECONDS = 60


class ApprovalAnswer(Struct, frozen=True):
    """A user's approval or denial of a request."""

    allow: bool
    by: str
    note: str = ""  # for the agent, with a denial
    grant: GrantDuration | None = None


class ApprovalDecision(Struct, frozen=True):
    """The final outcome of a call that awaited approval. Only "allowed" runs it."""

    call_id: int
    outcome: Literal["allowed", "denied", "denied just now", "timed-out", "nobody to ask", "refused"]
    by: str
    note: str = ""
    approval_call_id: int | None = None  # the call whose late approval was consumed


class ApprovalRecord(Struct):
    """An approval request with its state, deadline, card and answer."""

    request: ApprovalRequest
    identity: str
    deadline: float
    state: ApprovalState = ApprovalState.WAITING
    changed_at: float = msgspec.field(default=0, name="since")
    card: Card | None = None
    preview_digest: str | None = msgspec.field(default=None, name="seen_state")  # of the state that the preview showed
    revision: int = 0  # incremented when the user is asked again, which invalidates an earlier approval
    answer: ApprovalAnswer | None = None
    consumed_approval_id: int | None = msgspec.field(default=None, name="spent")


class ApprovalHandler(Protocol):
    """The side effects of an ApprovalQueue."""

    def present_request(self, record: ApprovalRecord) -> None:
        """Show a new request to the user."""

    def verify_preview(self, record: ApprovalRecord) -> None:
        """Fetch the previewed state again, then call `ApprovalQueue.finish_verification`."""

    def on_decision(self, decision: ApprovalDecision) -> None: ...

    def save_to_inbox(self, record: ApprovalRecord) -> None:
        """Persist a record that entered the inbox or changed there."""

    def remove_from_inbox(self, record: ApprovalRecord) -> None:
        """Delete `record` from the inbox and persist its final state.

        Raise DoorlatchError if CONSUMED cannot be persisted; the caller must then not run the call.
        """


class ApprovalQueue:
    """Holds every open approval request and moves it through its states."""

    def __init__(self, handler: ApprovalHandler) -> None:
        self._handler = handler
        self._denials: dict[str, tuple[float, ApprovalAnswer]] = {}
        self.records: dict[int, ApprovalRecord] = {}
        self.grants: dict[int, Grant] = {}

    def restore_records(self, stored: Iterable[ApprovalRecord]) -> None:
        self.records |= {record.request.id: record for record in stored if record.state in INBOX_STATES} | self.records

    def submit_request(self, request: ApprovalRequest, now: float, timeout: float) -> None:
        self.process_deadlines(now)
        record = ApprovalRecord(request, request.compute_identity(), deadline=now + timeout, changed_at=now)
        if late_approval := self._consume_late_approval(record, now):
            record.answer, record.card, record.preview_digest = (
                late_approval.answer,
                late_approval.card,
                late_approval.preview_digest,
            )
            record.consumed_approval_id = late_approval.request.id
            self.records[request.id] = record
            self._apply_event(record, ApprovalEvent.APPROVE, now)
        elif refusal := self._find_refusal(record, now):
            self._handler.on_decision(refusal)
        elif grant := next((candidate for candidate in self.grants.values() if candidate.covers(request, now)), None):
            self._handler.on_decision(
                ApprovalDecision(request.id, "allowed", f"the longer yes given with call {grant.id}")
            )
        else:
            self.records[request.id] = record
            self._handler.present_request(record)

    def submit_answer(self, call_id: int, revision: int, answer: ApprovalAnswer, now: float) -> bool:
        """Return whether `answer` was accepted. Only the first answer is."""
        self.process_deadlines(now)
        record = self.records.get(call_id)
        event = ApprovalEvent.APPROVE if answer.allow else ApprovalEvent.DENY
        if record is None or event not in TRANSITIONS[record.state] or (answer.allow and revision != record.revision):
            return False
        record.answer = answer
        if not answer.allow:
            self._denials[record.identity] = (now, answer)
        self._apply_event(record, event, now)
        return True

    def finish_verification(self, call_id: int, preview_digest: str | None, now: float) -> None:
        self.process_deadlines(now)
        if (record := self.records.get(call_id)) and record.state is ApprovalState.VERIFYING:
            unchanged = record.preview_digest in (None, preview_digest)
            record.preview_digest = preview_digest
            self._apply_event(record, ApprovalEvent.UNCHANGED if unchanged else ApprovalEvent.CHANGED, now)

    def withdraw_request(self, call_id: int, now: float) -> None:
        if record := self.records.get(call_id):
            self._apply_event(record, ApprovalEvent.WITHDRAW, now)

    def move_to_inbox(self, call_id: int, now: float) -> None:
        """Time out a waiting call at once, because no front end can ask the user."""
        if (record := self.records.get(call_id)) and record.state is ApprovalState.WAITING:
            self._apply_event(record, ApprovalEvent.TIME_OUT, now, "nobody to ask")

    def expire_request(self, call_id: int, now: float) -> None:
        self._apply_event(self.records[call_id], ApprovalEvent.EXPIRE, now)

    def remove_connection(self, connection: str, now: float) -> None:
        self.grants = {key: grant for key, grant in self.grants.items() if grant.connection != connection}
        for record in self._list_in_states(*PENDING_STATES):
            if record.request.connection == connection:
                self._apply_event(record, ApprovalEvent.WITHDRAW, now)

    def refuse_all(self, reason: str, now: float) -> None:
        for record in self._list_in_states(*PENDING_STATES):
            self._apply_event(record, ApprovalEvent.WITHDRAW, now)
            self._handler.on_decision(ApprovalDecision(record.request.id, "refused", "Doorlatch", reason))

    def process_deadlines(self, now: float) -> None:
        for record in self._list_in_states(*PENDING_STATES):
            if now >= record.deadline:
                self._apply_event(record, ApprovalEvent.TIME_OUT, now)
        for record in self._list_in_states(*INBOX_STATES):
            if not _is_within(INBOX_SECONDS, record.changed_at, now):
                self._apply_event(record, ApprovalEvent.EXPIRE, now)
        # A request that the user has approved late is evicted after the unanswered ones.
        inbox = [
            record.request
            for state in (ApprovalState.TIMED_OUT, ApprovalState.APPROVED_LATE)
            for record in self._list_in_states(state)
        ]
        for request in select_evictions(inbox):
            self._apply_event(self.records[request.id], ApprovalEvent.EXPIRE, now)
        self.grants = {key: grant for key, grant in self.grants.items() if grant.is_current(now)}
        self._denials = {
            key: denial for key, denial in self._denials.items() if _is_within(DENIAL_MEMORY_SECONDS, denial[0], now)
        }

    def get_next_deadline(self) -> float | None:
        deadlines = [
            record.deadline if record.state in PENDING_STATES else record.changed_at + INBOX_SECONDS
            for record in self.records.values()
        ]
        return min(
            (*deadlines, *(grant.expires_at for grant in self.grants.values() if grant.expires_at)), default=None
        )

    def _list_in_states(self, *states: ApprovalState) -> list[ApprovalRecord]:
        return [record for record in self.records.values() if record.state in states]

    def _consume_late_approval(self, record: ApprovalRecord, now: float) -> ApprovalRecord | None:
        """Earlier copies of the call leave the inbox, so that approving both cannot run it twice."""
        replay_of = record.request.replay_of
        late_approval = None
        for earlier in self._list_in_states(*INBOX_STATES):
            if earlier.identity != record.identity or replay_of not in (None, earlier.request.id):
                continue
            if earlier.state is ApprovalState.TIMED_OUT:
                if replay_of is None:
                    self._apply_event(earlier, ApprovalEvent.REPEAT, now)
            elif late_approval is None and (replay_of is not None or _is_timely_retry(record, earlier, now)):
                self._apply_event(earlier, ApprovalEvent.REPEAT, now)
                late_approval = earlier
            else:
                self._apply_event(earlier, ApprovalEvent.EXPIRE, now)
        return late_approval

    def _find_refusal(self, record: ApprovalRecord, now: float) -> ApprovalDecision | None:
        call_id = record.request.id
        if record.request.replay_of is not None:
            return ApprovalDecision(
                call_id, "refused", "Doorlatch", "The yes was already used, or the server or tool has changed."
            )
        if denial := self._denials.get(record.identity):
            return ApprovalDecision(call_id, "denied just now", denial[1].by, denial[1].note)
        if not can_wait(record.request, [waiting.request for waiting in self._list_in_states(*PENDING_STATES)]):
            return ApprovalDecision(
                call_id, "refused", "Doorlatch", "Too many calls already wait for the user. Try again later."
            )
        return None

    def _apply_event(
        self,
        record: ApprovalRecord,
        event: ApprovalEvent,
        now: float,
        timeout_outcome: Literal["timed-out", "nobody to ask"] = "timed-out",
    ) -> None:
        previous_state, next_state = record.state, TRANSITIONS[record.state].get(event)
        if next_state is None:
            return
        request, answer = record.request, record.answer
        record.state, record.changed_at = next_state, now
        if next_state not in TRANSITIONS:
            del self.records[request.id]
        if next_state is ApprovalState.TIMED_OUT:
            record.answer = None
            note = "What it would change is no longer as it was when they said yes." if record.revision else ""
            self._handler.on_decision(ApprovalDecision(request.id, timeout_outcome, "nobody", note))
        if next_state in INBOX_STATES:
            self._handler.save_to_inbox(record)
        elif previous_state in INBOX_STATES:
            self._handler.remove_from_inbox(record)
        elif next_state is ApprovalState.VERIFYING:
            self._handler.verify_preview(record)
        elif next_state is ApprovalState.WAITING:
            record.answer = None
            record.revision += 1
        elif next_state is ApprovalState.DENIED and answer:
            self._handler.on_decision(ApprovalDecision(request.id, "denied", answer.by, answer.note))
        elif next_state is ApprovalState.APPROVED and answer:
            if answer.grant and record.consumed_approval_id is None and can_grant(request):
                self.grants[request.id] = create_grant(request, answer.grant, now)
            self._handler.on_decision(
                ApprovalDecision(request.id, "allowed", answer.by, approval_call_id=record.consumed_approval_id)
            )


def _is_timely_retry(record: ApprovalRecord, earlier: ApprovalRecord, now: float) -> bool:
    """With a different environment or roots, the same arguments may reach another database or directory."""
    retry_context, earlier_context = record.request.origin, earlier.request.origin
    return _is_within(RETRY_SECONDS, earlier.changed_at, now) and (retry_context.env, retry_context.roots) == (
        earlier_context.env,
        earlier_context.roots,
    )


def _is_within(seconds: float, since: float, now: float) -> bool:
    """Also False if the clock was set back by more than `seconds`."""
    return abs(now - since) < seconds
