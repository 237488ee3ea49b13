"""Measure the export of a history backlog, and the time that a managed policy adds to one decision."""

import os
import tempfile
import time
import timeit
from contextlib import closing
from functools import partial
from pathlib import Path

from doorlatch_core.history.database import STARTED
from doorlatch_core.history.exporters.cursor import ExportCursor, read_batch
from doorlatch_core.history.exporters.file import append_records
from doorlatch_core.history.exporters.otlp import encode_records
from doorlatch_core.history.writer import HistoryWriter
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.engine import PolicyEngine, PolicySnapshot, ServerHandle, ToolHandle
from doorlatch_core.policy.managed import ManagedRules
from doorlatch_core.settings.model import ServerSettings, Settings

CALL_RECORD = {
    "time": 1.0,
    "app": "Claude",
    "server": "files",
    "tool": "read",
    "outcome": "running",
    "decided_by": "a rule",
}


def measure_backlog(directory, call_count):
    os.environ["DOORLATCH_HOME"] = f"{directory}/{call_count}"
    with closing(HistoryWriter()) as writer:
        writer.append(
            [(None, CALL_RECORD | {"arguments": {"path": f"/notes/{index}.txt"}}) for index in range(call_count)]
        )
        writer.append([(index + 1, {"time": 2.0, "outcome": "ran"}) for index in range(call_count)])
        writer.append([(STARTED, {"time": 3.0})])
    for label, export_records in (
        ("file", lambda records: append_records(Path(directory, "a.jsonl"), records)),
        ("OTLP", encode_records),
    ):
        start_time, cpu_start, batch = time.perf_counter(), time.process_time(), None
        while not (batch and batch.is_last):
            batch = read_batch(batch.end if batch else ExportCursor())
            export_records(batch.records)
        wall_seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - cpu_start
        cpu_microseconds = cpu_seconds / call_count * 1e6
        print(f"{call_count:>7,} calls to {label:<5}{wall_seconds:7.2f} s{cpu_microseconds:7.0f} µs of CPU per call")


def measure_decisions(directory):
    settings = Settings(servers={"notes": ServerSettings(command="notes")})
    server = ServerHandle("notes", ClientContext(directory, {}))
    tool = ToolHandle({"name": "get_note", "inputSchema": {"properties": {"id": {}}}}, assume_accepted=True)
    for label, managed_rules in (("no managed rule", None), ("a managed rule", ManagedRules(policy="read-only"))):
        engine = PolicyEngine(PolicySnapshot(settings, managed_rules=managed_rules))
        min_seconds = min(timeit.repeat(partial(engine.evaluate_call, server, tool, {"id": 1}), number=1000, repeat=20))
        print(f"one decision with {label:<16}{min_seconds * 1000:6.1f} µs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        os.environ["HOME"] = os.environ["USERPROFILE"] = scratch_directory
        for backlog_size in (5000, 50_000):
            measure_backlog(scratch_directory, backlog_size)
        measure_decisions(scratch_directory)
