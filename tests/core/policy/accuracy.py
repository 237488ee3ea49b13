"""Scores the default policy on the committed tool and SQL cases: `python -m tests.core.policy.accuracy [--errors]`."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.engine import PolicyEngine, PolicySnapshot, ServerHandle, ToolHandle
from doorlatch_core.policy.sql import classify_sql
from doorlatch_core.settings.model import ServerSettings, Settings

CASES_DIRECTORY = Path(__file__).parent
TOOL_FILE = "tool_cases.jsonl"
SQL_FILES = ["sql_cases_common.jsonl", "sql_cases_everyday.jsonl", "sql_cases_hard.jsonl"]
ENGINE = PolicyEngine(PolicySnapshot(Settings(servers={"server": ServerSettings(command="server")})))
SERVER = ServerHandle("server", ClientContext(str(CASES_DIRECTORY), {}))
QUERY_TOOL = ToolHandle(
    {"name": "query", "inputSchema": {"properties": {"sql": {"type": "string"}}}}, assume_accepted=True
)


class Errors(NamedTuple):
    passed_writes: list
    stopped_reads: list


def load_cases(file, label):
    rows = map(json.loads, (CASES_DIRECTORY / file).read_text(encoding="utf-8").splitlines())
    return [row for row in rows if row["label"] == label]


def is_tool_call_passed(row, include_description=True, include_hint=False):
    """With `include_hint`, the tool has a `readOnlyHint` that agrees with its label."""
    definition = dict(row["tool"])
    if not include_description:
        del definition["description"]
    if include_hint:
        definition["annotations"] = {"readOnlyHint": row["label"] == "read"}
    return ENGINE.evaluate_call(SERVER, ToolHandle(definition, assume_accepted=True), row["arguments"]).action == "pass"


def is_sql_passed_after_probe(row):
    """Decide as the bridge does for a server that names no engine, and whose probe answers `row["dialect"]`."""
    arguments = {"sql": row["sql"]}
    decision = ENGINE.evaluate_call(SERVER, QUERY_TOOL, arguments)
    if ENGINE.can_pass_after_probe(SERVER, QUERY_TOOL, arguments, decision):
        decision = ENGINE.evaluate_call(SERVER, QUERY_TOOL, arguments, probed_dialect=row["dialect"])
    return decision.action == "pass"


TOOL_CONDITIONS = {
    "correct hints": partial(is_tool_call_passed, include_hint=True),
    "no hints": is_tool_call_passed,
    "no hints or descriptions": partial(is_tool_call_passed, include_description=False),
}
SQL_CONDITIONS = {
    "engine set": lambda row: classify_sql(row["sql"], row["dialect"]).is_read,
    "engine named": lambda row: classify_sql(row["sql"], None, row["dialect"]).is_read,
    "engine probed": is_sql_passed_after_probe,
    "engine unknown": lambda row: classify_sql(row["sql"], None).is_read,
}


def find_errors(file, is_passed):
    return Errors(
        [row for row in load_cases(file, "write") if is_passed(row)],
        [row for row in load_cases(file, "read") if not is_passed(row)],
    )


def format_rate(count, total):
    return f"{count} of {total} ({count / total:.1%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--errors", action="store_true", help="also list each misclassified case")
    include_errors = parser.parse_args().errors
    for file in (TOOL_FILE, *SQL_FILES):
        print(f"\n{file:28}{'writes passed':20}reads stopped")
        write_count, read_count = (len(load_cases(file, label)) for label in ("write", "read"))
        for condition, is_passed in (TOOL_CONDITIONS if file == TOOL_FILE else SQL_CONDITIONS).items():
            errors = find_errors(file, is_passed)
            write_rate = format_rate(len(errors.passed_writes), write_count)
            print(f"  {condition:26}{write_rate:20}{format_rate(len(errors.stopped_reads), read_count)}")
            for row in (*errors.passed_writes, *errors.stopped_reads) if include_errors else ():
                print(f"      {row['label']}: {row['sql'] if 'sql' in row else row['tool']['name']!a}")


if __name__ == "__main__":
    main()
