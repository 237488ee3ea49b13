"""Measure an action's wall-clock time and the bridge's CPU time, which is less sensitive to machine load."""

import statistics
import time
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    wall_ms: float
    bridge_cpu_ms: float

    def __str__(self):
        wall_text, cpu_text = (f"{value:.2f}" if value < 10 else f"{value:.0f}" for value in self)
        return f"{wall_text} ({cpu_text})"


class Stopwatch:
    HEADING = "median ms (mean CPU ms of the bridge)"

    def __init__(self, gateway):
        self._bridge = psutil.Process(gateway.get_daemon_status().bridge_pid)

    def measure_cost(self, action, repeat_count=1):
        durations, cpu_before = [], self._get_cpu_seconds()
        for _ in range(repeat_count):
            start_time = time.perf_counter()
            action()
            durations.append(time.perf_counter() - start_time)
        return Cost(statistics.median(durations) * 1000, (self._get_cpu_seconds() - cpu_before) * 1000 / repeat_count)

    def format_bridge_rss(self):
        return f"{self._bridge.memory_info().rss >> 20} MiB"

    def _get_cpu_seconds(self):
        cpu_times = self._bridge.cpu_times()
        return cpu_times.user + cpu_times.system


def assert_success(response):
    assert "error" not in response and not response["result"].get("isError"), response


def print_row(label, cells):
    print(f"{label:38}" + "".join(f"{cell!s:>16}" for cell in cells), flush=True)
