"""Record the real outcome of a call that the server answered with an MCP task."""

from cachetools import FIFOCache

from doorlatch_bridge.context.recorder import HistoryRecorder
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import Envelope, Message
from doorlatch_bridge.protocol.versions import TASK, get_result_type
from doorlatch_bridge.relay.call import ToolCall
from doorlatch_bridge.relay.records import build_outcome_record
from doorlatch_core.history.reader import CallOutcome
from doorlatch_core.tool import Json, as_object

MAX_TRACKED_TASKS = 10_000
STATUS_NOTIFICATIONS = frozenset(("notifications/tasks", "notifications/tasks/status"))
UNFINISHED_REASON = "the server runs it as a task, and has not reported how that ended"
CANCELLED_REASON = "its task was cancelled, and may have been done in part"


class TaskOutcomeTracker:
    """Tracks MCP tasks through the statuses that the client polls or receives. It sends no requests."""

    def __init__(self, recorder: HistoryRecorder) -> None:
        self._recorder = recorder
        self._calls: FIFOCache[str, tuple[int, float]] = FIFOCache(MAX_TRACKED_TASKS)  # history id and start time
        self._early_statuses: FIFOCache[str, Json] = FIFOCache(MAX_TRACKED_TASKS)

    def track(self, call: ToolCall, frame: bytes) -> None:
        """Start following the task in `frame`, a CreateTaskResult of either protocol generation."""
        result = as_object(frames.decode_frame(frame).get("result"))
        task = result if get_result_type(result) == TASK else as_object(result.get("task"))
        self._recorder.write_deferred(call.history_id, build_outcome_record("unknown") | {"reason": UNFINISHED_REASON})
        if isinstance(task_id := task.get("taskId"), str):
            self._calls[task_id] = (call.history_id, call.start_time)
            self._apply_status(self._early_statuses.pop(task_id, task))

    def on_notification(self, frame: bytes) -> None:
        task = as_object(frames.decode_frame(frame).get("params"))
        if not self._apply_status(task) and isinstance(task_id := task.get("taskId"), str):
            is_error = bool(as_object(task.get("result")).get("isError"))
            status = str(task.get("status"))[:20]
            self._early_statuses[task_id[:512]] = {"taskId": task_id, "status": status, "result": {"isError": is_error}}

    def on_response(self, request: Message, frame: bytes, envelope: Envelope) -> None:
        """`frame` answers one of the client's tasks/* requests."""
        if request.method == "tasks/result":
            if envelope.result is not None:  # an error may be about this request, and not about the task
                self._finish(request.params.get("taskId"), "failed" if envelope.result.is_error else "ran")
            return
        result = as_object(frames.decode_frame(frame).get("result"))
        tasks = result.get("tasks") if request.method == "tasks/list" else [result]
        for task in tasks if isinstance(tasks, list) else ():
            self._apply_status(as_object(task))

    def _apply_status(self, task: Json) -> bool:
        """Return whether `task` is being followed."""
        task_id, status = task.get("taskId"), task.get("status")
        if not (isinstance(task_id, str) and task_id in self._calls):
            return False
        if status == "failed" or (status == "completed" and as_object(task.get("result")).get("isError")):
            self._finish(task_id, "failed")
        elif status == "completed":
            self._finish(task_id, "ran", may_be_corrected="result" not in task)
        elif status == "cancelled":
            self._finish(task_id, "unknown", CANCELLED_REASON)
        return True

    def _finish(
        self, task_id: object, outcome: CallOutcome, reason: str | None = None, may_be_corrected: bool = False
    ) -> None:
        """`may_be_corrected` keeps following the task, since tasks/result can still report `isError`."""
        if isinstance(task_id, str) and (call := self._calls.get(task_id)):
            history_id, start_time = call
            self._recorder.write_deferred(history_id, build_outcome_record(outcome, start_time) | {"reason": reason})
            if not may_be_corrected:
                del self._calls[task_id]


def is_task_result(envelope: Envelope) -> bool:
    result = envelope.result
    return result is not None and (result.result_type == TASK or "taskId" in as_object(result.task))
