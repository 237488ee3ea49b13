"""The classifier must not fall below the figures in docs/reads-and-changes.md. Do not tune it to these cases."""

import pytest

from tests.core.policy.accuracy import TOOL_CONDITIONS, TOOL_FILE, find_errors


@pytest.mark.parametrize(
    ("condition", "max_passed_writes", "max_stopped_reads"),
    [("correct hints", 0, 2), ("no hints", 2, 39), ("no hints or descriptions", 3, 41)],
)
def test_error_counts_do_not_exceed_the_documented_ones(condition, max_passed_writes, max_stopped_reads):
    errors = find_errors(TOOL_FILE, TOOL_CONDITIONS[condition])
    assert len(errors.passed_writes) <= max_passed_writes, errors.passed_writes
    assert len(errors.stopped_reads) <= max_stopped_reads, errors.stopped_reads
