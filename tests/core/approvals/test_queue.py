"""No order of answers, timeouts, retries, replays and restarts runs a call twice or without an approval."""

import copy
import itertools
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec import structs

from doorlatch_core.approvals.grants import can_grant, create_grant
from doorlatch_core.approvals.queue import INBOX_SECONDS, RETRY_SECONDS, ApprovalAnswer, ApprovalQueue
from doorlatch_core.approvals.quotas import MAX_WAITING
from doorlatch_core.approvals.request import ApprovalRequest, ApprovalState
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.decision import PolicyDecision, RuleKind
from doorlatch_core.policy.paths.resolver import PathContext, resolve_argument_paths

APPROVE, DENY = ApprovalAnswer(True, "you"), ApprovalAnswer(False, "you")
ASK = PolicyDecision("ask", RuleKind.SERVER_POLICY, "reason", grantable=True)


def build_request(number, text="a", **changes):
    request = ApprovalRequest(
        number, "one", "Claude", "notes", {"name": "write"}, {"text": text}, ASK, ClientContext("/", {}), "launch"
    )
    return structs.replace(request, **changes)


class RecordingHandler:
    def __init__(self):
        self.decisions = []
        self.disk = {}

    def present_request(self, record):
        record.preview_digest = "as previewed"

    def verify_preview(self, record):
        pass

    def on_decision(self, decision):
        self.decisions.append(decision)

    def save_to_inbox(self, record):
        self.disk[record.request.id] = copy.deepcopy(record)

    def remove_from_inbox(self, record):
        del self.disk[record.request.id]

    def get_outcome(self, call):
        return next((decision.outcome for decision in self.decisions if decision.call_id == call), None)


class ApprovalMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.handler, self.now, self.ids = RecordingHandler(), 0, itertools.count(1)
        self.queue = ApprovalQueue(self.handler)
        self.requests, self.approvals, self.forbidden = {}, Counter(), set()

    def pick_call(self, index):
        return list(self.requests)[-1 - index % len(self.requests)]

    def submit_request(self, request):
        self.requests[request.id] = request
        self.queue.submit_request(request, self.now, 50)

    @rule(text=st.sampled_from("ab"))
    def call_or_retry(self, text):
        self.submit_request(build_request(next(self.ids), text))

    @precondition(lambda self: self.requests)
    @rule(index=st.integers(0, 3))
    def replay_call(self, index):
        original = self.requests[self.pick_call(index)]
        self.submit_request(structs.replace(original, id=next(self.ids), replay_of=original.id))

    @precondition(lambda self: self.requests)
    @rule(index=st.integers(0, 3), allow=st.sampled_from([True, True, False]), revision=st.integers(0, 1))
    def answer_call(self, index, allow, revision):
        call = self.pick_call(index)
        if self.queue.submit_answer(call, revision, APPROVE if allow else DENY, self.now):
            self.approvals.update([call]) if allow else self.forbidden.add(call)

    @rule(preview_digest=st.sampled_from(["as previewed", "as previewed", "changed"]))
    def finish_checking(self, preview_digest):
        for call, record in list(self.queue.records.items()):
            if record.state is ApprovalState.VERIFYING and preview_digest != record.preview_digest:
                self.approvals[call] = 0
                self.forbidden.add(record.consumed_approval_id)
                self.queue.finish_verification(call, preview_digest, self.now)
                assert self.handler.get_outcome(call) != "allowed"
            else:
                self.queue.finish_verification(call, preview_digest, self.now)

    @precondition(lambda self: self.requests)
    @rule(index=st.integers(0, 3))
    def cancel_call(self, index):
        if self.handler.get_outcome(call := self.pick_call(index)) is None:
            self.forbidden.add(call)
        self.queue.withdraw_request(call, self.now)

    @rule(seconds=st.sampled_from([1, 51, 51, 51, RETRY_SECONDS, INBOX_SECONDS, -3600]))
    def advance_time(self, seconds):
        self.now += seconds
        self.queue.process_deadlines(self.now)

    @rule()
    def restart_daemon(self):
        self.queue = ApprovalQueue(self.handler)
        self.queue.restore_records(copy.deepcopy(list(self.handler.disk.values())))

    @invariant()
    def check_every_run_has_a_distinct_approval(self):
        assert max(Counter(item.call_id for item in self.handler.decisions).values(), default=0) <= 1
        runs = [item for item in self.handler.decisions if item.outcome == "allowed"]
        consumed = [run.call_id if self.approvals[run.call_id] else run.approval_call_id for run in runs]
        assert len(set(consumed)) == len(consumed)
        for run, approval in zip(runs, consumed, strict=True):
            assert self.approvals[approval] and not {approval, run.call_id} & self.forbidden
            assert self.requests[approval].arguments == self.requests[run.call_id].arguments


TestApprovalMachine = ApprovalMachine.TestCase
TestApprovalMachine.settings = settings(max_examples=250, stateful_step_count=30)


def create_late_approval(at=100):
    queue = ApprovalQueue(handler := RecordingHandler())
    queue.submit_request(build_request(1), 0, 50)
    assert queue.submit_answer(1, 0, APPROVE, at) and handler.get_outcome(1) == "timed-out"
    return queue, handler


def is_approved(queue, handler, request, now):
    queue.submit_request(request, now, 50)
    queue.finish_verification(request.id, "as previewed", now)
    return handler.get_outcome(request.id) == "allowed"


def test_a_retry_may_consume_a_late_approval_for_ten_minutes_and_a_replay_for_a_day():
    assert is_approved(*create_late_approval(), build_request(2), 100 + RETRY_SECONDS - 1)
    assert not is_approved(*create_late_approval(), build_request(2), 100 + RETRY_SECONDS)
    assert is_approved(*create_late_approval(), build_request(2, replay_of=1), 100 + INBOX_SECONDS - 1)
    assert not is_approved(*create_late_approval(), build_request(2, replay_of=1), 100 + INBOX_SECONDS)


def test_a_late_approval_is_only_for_the_same_call_in_the_same_context():
    others = [
        {"arguments": {}},
        {"origin": ClientContext("/other", {})},
        {"launch_digest": "x"},
        {"tool": {"name": "write", "a": 1}},
    ]
    others += [
        {"origin": ClientContext("/", {"PGDATABASE": "production"})},
        {"origin": ClientContext("/", {}, roots=[{"uri": "a"}])},
    ]
    assert not any(is_approved(*create_late_approval(), build_request(2, **other), 101) for other in others)


def test_a_grant_ends_with_time_the_connection_or_a_change(tmp_path):
    def grant_tool(duration="15 minutes"):
        queue = ApprovalQueue(handler := RecordingHandler())
        queue.submit_request(build_request(1, paths=(str(tmp_path / "a" / "one"),)), 1000, 50)
        queue.submit_answer(1, 0, ApprovalAnswer(True, "you", grant=duration), 1000)
        queue.finish_verification(1, "as previewed", 1000)
        return queue, handler

    inside = build_request(2, "b", paths=(str(tmp_path / "a" / "two"),))
    assert is_approved(*grant_tool(), inside, 1899)
    assert is_approved(*grant_tool("until the app closes"), inside, 99_999)
    assert not is_approved(*grant_tool(), inside, 1900) and not is_approved(*grant_tool(), inside, 999)
    for change in (
        {"paths": (str(tmp_path / "ab"),)},
        {"paths": ()},
        {"connection": "two"},
        {"tool": {"name": "write", "description": "new"}},
        {"policy_decision": structs.replace(ASK, grantable=False)},
    ):
        assert not is_approved(*grant_tool(), structs.replace(inside, **change), 1001)
    queue, _ = grant_tool("until the app closes")
    queue.remove_connection("one", 1001)
    assert not queue.grants


def test_a_grant_for_a_directory_covers_no_relative_path_that_may_leave_it(tmp_path):
    def build_move_request(number, **paths):
        arguments = {"path": str(tmp_path / "Drafts" / "a"), **paths}
        return build_request(
            number,
            arguments=arguments,
            paths=tuple(resolve_argument_paths(arguments, PathContext([str(tmp_path)], {}))),
        )

    grant = create_grant(build_move_request(1, into=str(tmp_path / "Drafts" / "b")), "until the app closes", 0)
    assert grant.covers(build_move_request(2, into="./Drafts/c", note="and/or"), 1)
    for paths in ({"into": "Taxes/2026.pdf"}, {"target": ".bashrc"}, {"other": "./Taxes"}):
        assert not grant.covers(build_move_request(2, **paths), 1)
    assert can_grant(build_move_request(2)) and not can_grant(build_move_request(2, target="Drafts/b"))


def test_past_the_limit_of_waiting_requests_more_are_refused():
    queue = ApprovalQueue(handler := RecordingHandler())
    for number in range(MAX_WAITING + 1):
        queue.submit_request(build_request(number, str(number)), 0, 50)
    assert [(item.call_id, item.outcome) for item in handler.decisions] == [(MAX_WAITING, "refused")]
