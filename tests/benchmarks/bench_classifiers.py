"""Measure the time to classify a call as a read or a change."""

import time

from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.tool import Tool

JOIN_QUERY = "SELECT c.name, sum(o.total) FROM orders o JOIN customers c ON c.id = o.customer_id WHERE {} GROUP BY 1"
CALLS = {
    "plain read": ("get_page", "url", lambda n: f"page {n}"),
    "SQL, only a number differs": ("query", "sql", lambda n: JOIN_QUERY.format(f"o.id > {n}")),
    "SQL, uncached": ("query", "sql", lambda n: JOIN_QUERY.format(f"o.column_{n} = 'paid'")),
    "SQL, uncached, with a cast": ("query", "sql", lambda n: JOIN_QUERY.format(f"o.column_{n}::date > now()")),
    "SQL, uncached, with EXTRACT": ("query", "sql", lambda n: JOIN_QUERY.format(f"extract(year FROM o.at_{n}) = 2026")),
    "SQL, uncached, needs sqlglot": ("query", "sql", lambda n: JOIN_QUERY.format(f"substring(o.at_{n} FROM 2) = 'a'")),
    "SQL, a change": ("query", "sql", lambda n: f"DELETE FROM orders_{n} WHERE id = 1"),
}


def measure_microseconds(tool_name, parameter, build_value, dialect):
    definition = {"name": tool_name, "inputSchema": {"properties": {parameter: {"type": "string"}}}}
    profile = ToolProfile(Tool(definition), ServerSettings(command="server", sql_dialect=dialect))
    round_microseconds = []
    for first_index in range(0, 1000, 100):
        calls = [{parameter: build_value(n)} for n in range(first_index, first_index + 100)]
        start_time = time.perf_counter()
        for arguments in calls:
            profile.classify_call(arguments)
        round_microseconds.append((time.perf_counter() - start_time) * 1e4)
    return min(round_microseconds)


if __name__ == "__main__":
    print(f"{'µs per call':34}{'postgres':>10}{'no dialect':>12}")
    for label, call in CALLS.items():
        print(f"{label:34}{measure_microseconds(*call, 'postgres'):10.1f}{measure_microseconds(*call, None):12.1f}")
