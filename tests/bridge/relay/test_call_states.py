"""Properties of the call state machine, under arbitrary sequences of events."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.protocol.frames import build_notification
from doorlatch_bridge.relay.call import TRANSITIONS, CallState, IllegalTransitionError, ToolCall
from tests.support.playbook import (
    DEFAULT_SETTINGS,
    DaemonConfigures,
    DaemonDecides,
    FromClient,
    FromServer,
    InOneIteration,
    Playbook,
    Recorded,
    ServerReads,
    TimePasses,
    ToServer,
    build_call,
    build_cancellation,
    build_result,
)

POLICIES = ["approve-writes", "approve", "allow", "read-only", "block"]
INDEXES = st.integers(0, 5)
STEPS = st.one_of(
    st.tuples(st.just("call"), st.sampled_from(["get_note", "write_note", "get_other"])),
    st.tuples(st.sampled_from(["allowed", "denied", "cancel", "respond"]), INDEXES),
    st.tuples(st.just("policy"), st.sampled_from(POLICIES)),
    st.tuples(st.just("read"), st.booleans()),
    st.tuples(st.just("wait"), st.sampled_from([1, 1000])),
    st.tuples(st.just("invalidate"), st.none()),
)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(CallState, repeat=2)))
def test_only_the_listed_transitions_are_possible(source, target):
    call = ToolCall("get_note", {})
    call.state = source
    if target in TRANSITIONS[source]:
        call.set_state(target)
        assert call.state is target
    else:
        with pytest.raises(IllegalTransitionError):
            call.set_state(target)
        assert call.state is source


class Conversation:
    """Delivers steps to a playbook, and checks each forwarded call against the outputs that preceded it."""

    def __init__(self, playbook):
        self.playbook = playbook
        self.policy = POLICIES[0]
        self.calls = []  # the index is the request id
        self.approved_ids = set()
        self.forwarded_ids = []
        self.outcomes = {}  # the latest, by history id

    def send_call(self, playbook, name):
        request_id = len(self.calls)
        FromClient(build_call(request_id, name, {"index": request_id}))(playbook)
        self.calls.append(playbook.connection.handler.calls.by_id.get(request_id))

    def build_event(self, kind, value):
        approval_requests, is_started = self.playbook.daemon.approval_requests, self.playbook.servers["notes"].events
        match kind:
            case "call":
                return lambda playbook: self.send_call(playbook, value)
            case "allowed" | "denied" if approval_requests:
                index = -1 - value % len(approval_requests)
                if kind == "allowed":
                    self.approved_ids.add(approval_requests[index].arguments["index"])
                return DaemonDecides(kind, index=index)
            case "cancel":
                return FromClient(build_cancellation(value))
            case "respond" if self.forwarded_ids:
                return FromServer(build_result(self.forwarded_ids[-1 - value % len(self.forwarded_ids)]))
            case "policy":
                self.policy = value
                return DaemonConfigures(f'{DEFAULT_SETTINGS}policy = "{value}"')
            case "read" if is_started:
                return ServerReads(value)
            case "wait":
                return TimePasses(value)
            case "invalidate" if is_started:
                return FromServer(build_notification("notifications/tools/list_changed"))
        return InOneIteration()

    def deliver(self, event):
        self.playbook.deliver(event)
        while self.playbook.outputs:
            output = self.playbook.outputs.popleft()
            if isinstance(output, Recorded):
                self.outcomes[output.fields["history_id"]] = output.fields["outcome"]
            elif isinstance(output, ToServer) and output.fields["method"] == "tools/call":
                self.check_forwarded(output.fields["id"], output.fields["params"]["name"])

    def check_forwarded(self, request_id, name):
        assert request_id not in self.forwarded_ids and name != "get_other"
        self.forwarded_ids.append(request_id)
        call = self.calls[request_id]
        assert self.outcomes[call.history_id] == "running"
        is_change = name == "write_note"
        assert self.policy != "block" and not (is_change and self.policy == "read-only")
        if self.policy == "approve" or (is_change and self.policy == "approve-writes"):
            assert request_id in self.approved_ids and call.state is CallState.FORWARDED_WITH_APPROVAL


@given(st.lists(STEPS, min_size=10, max_size=40))
def test_every_call_runs_at_most_once_under_the_current_policy_and_finishes_once(steps):
    with Playbook() as playbook:
        conversation = Conversation(playbook)
        for step in [*steps, ("read", True), ("wait", 1000)]:
            conversation.deliver(conversation.build_event(*step))
        for request_id in conversation.forwarded_ids:
            conversation.deliver(FromServer(build_result(request_id)))
        assert Counter(playbook.client.completed_ids) == Counter(range(len(conversation.calls)))
        assert all(call is None or call.state is CallState.FINISHED for call in conversation.calls)
        assert len(conversation.outcomes) == len(conversation.calls)
        assert not {"waiting", "running"} & set(conversation.outcomes.values())
