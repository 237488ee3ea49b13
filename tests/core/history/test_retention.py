"""Which entries expire, for clocks that are right and wrong."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.base.timeline import DAY_SECONDS
from doorlatch_core.history.database import SCHEMA
from doorlatch_core.history.retention import find_last_expired

EPOCH = 1_800_000_000


def count_expired(entry_days, today, keep_days, trust_clock=False):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(SCHEMA)
        bodies = [(json.dumps({"time": EPOCH + day * DAY_SECONDS}),) for day in entry_days]
        connection.executemany("INSERT INTO entries (body, hash) VALUES (?, x'')", bodies)
        position = find_last_expired(connection, keep_days, EPOCH + today * DAY_SECONDS, 1 << 62, trust_clock)
    return position.seq if position else 0


@pytest.mark.parametrize("keep_days", [1, 7, 30, 365])
@pytest.mark.parametrize(
    "entry_days",
    [
        pytest.param([0, 0, 730], id="one start ahead"),
        pytest.param([0, 0, 730, 730.01, 730.1], id="several starts ahead"),
        pytest.param([0, *[730, 0.01] * 20, 730], id="alternating"),
        pytest.param([0, 0, 730, 0.1], id="ahead, then corrected"),
        pytest.param([-20_000, -20_000, 0], id="recorded in the past"),
        pytest.param([-730, 0, 730], id="behind, then ahead"),
        pytest.param([0, 0, -730], id="set back"),
        pytest.param([0, 0, -1.2], id="set back by a day"),
    ],
)
def test_a_wrong_clock_expires_nothing(entry_days, keep_days):
    assert count_expired(entry_days, entry_days[-1], keep_days) == 0


@pytest.mark.parametrize(("interval_days", "keep_days"), [(1, 1), (1, 30), (1, 365), (3, 7), (7, 30)])
def test_regular_use_expires_exactly_the_older_entries(interval_days, keep_days):
    entry_days = range(0, 400, interval_days)
    today = entry_days[-1] + 0.01
    assert count_expired(entry_days, today, keep_days) == sum(day < today - keep_days for day in entry_days)


def test_entries_dated_in_the_future_do_not_block_retention():
    assert count_expired([730, 730, *range(41)], 40.5, 30) == 2 + 11


def test_rare_use_delays_retention_but_does_not_stop_it():
    assert count_expired(range(0, 361, 30), 360, 30) == 8


def test_a_confirmed_limit_applies_by_date():
    assert count_expired([0, 1, 39, 40], 40, 30, trust_clock=True) == 2


@given(st.lists(st.floats(0, 5), min_size=1, max_size=60), st.integers(1, 60), st.floats(9, 20_000), st.booleans())
def test_a_jump_expires_no_entry_before_its_time(gaps, keep_days, jump_days, is_forward):
    entry_days = [sum(gaps[: index + 1]) for index in range(len(gaps))]
    today = entry_days[-1]
    wrong_today = today + jump_days if is_forward else -jump_days
    expired_count = count_expired([*entry_days, wrong_today], wrong_today, keep_days)
    assert all(day <= today - keep_days + 1e-6 for day in entry_days[:expired_count])


@pytest.mark.parametrize("offset_days", [60, 730])
@pytest.mark.parametrize(("day_count", "expected_count"), [(16, 0), (29, 0), (32, 1)])
def test_an_alternating_clock_does_not_count_the_same_days_twice(offset_days, day_count, expected_count):
    entry_days = [0, 1, *(day + offset for day in range(2, day_count) for offset in (0, offset_days + 0.1))]
    assert min(count_expired(entry_days, entry_days[-1], 30), 1) == expected_count
