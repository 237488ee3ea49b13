"""A flood of requests is charged only to its source."""

import pytest

from doorlatch_core.approvals import quotas
from doorlatch_core.approvals.queue import ApprovalQueue
from doorlatch_core.approvals.request import ApprovalState
from doorlatch_core.origin import ClientContext
from tests.core.approvals.test_queue import APPROVE, RecordingHandler, build_request


@pytest.fixture
def handler(monkeypatch):
    limits = {"MAX_WAITING": 10, "MAX_TOTAL_WAITING": 20, "RESERVED_WAITING": 2, "MAX_INBOX": 10, "MAX_TOTAL_INBOX": 20}
    for name, limit in limits.items():
        monkeypatch.setattr(quotas, name, limit)
    return RecordingHandler()


def submit_timed_out(queue, call_id, **fields):
    queue.submit_request(build_request(call_id, str(call_id), **fields), 0, 50)
    queue.move_to_inbox(call_id, 0)
    queue.process_deadlines(0)


@pytest.mark.parametrize(("connection_count", "expected_waiting_count"), [(1, 10), (5, 26)])
def test_a_flood_refuses_no_call_of_another_connection(handler, connection_count, expected_waiting_count):
    queue = ApprovalQueue(handler)
    for call_id in range(30 * connection_count):
        queue.submit_request(build_request(call_id, str(call_id), connection=f"flood {call_id // 30}"), 0, 50)
    assert len(queue.records) == expected_waiting_count
    queue.submit_request(build_request(999, connection="other"), 0, 50)
    assert queue.records[999].state is ApprovalState.WAITING


@pytest.mark.parametrize(
    "build_source",
    [
        lambda index: {"connection": "flood"},
        lambda index: {"connection": f"flood {index // 30}"},
        lambda index: {"connection": f"flood {index}", "app": "Other"},
        lambda index: {"connection": f"flood {index}", "app": f"App {index}", "server": "other"},
        lambda index: {"connection": f"flood {index}", "app": f"App {index}", "origin": ClientContext("/other", {})},
        lambda index: {"connection": f"flood {index}", "app": "Other", "server": f"server {index % 3}"},
    ],
)
def test_a_flood_evicts_no_request_of_another_source(handler, build_source):
    queue = ApprovalQueue(handler)
    for call_id in range(100):
        submit_timed_out(queue, call_id, **({} if call_id in (0, 1, 70) else build_source(call_id)))
    assert {0, 1, 70} <= handler.disk.keys() == queue.records.keys()
    assert len(queue.records) <= quotas.MAX_TOTAL_INBOX


def test_a_late_approval_outlasts_its_connections_unanswered_requests(handler):
    queue = ApprovalQueue(handler)
    submit_timed_out(queue, 0)
    assert queue.submit_answer(0, 0, APPROVE, 0)
    for call_id in range(1, 30):
        submit_timed_out(queue, call_id)
    assert list(queue.records) == [0, *range(21, 30)]
