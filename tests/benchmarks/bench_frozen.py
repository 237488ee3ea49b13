"""Measure the Linux bundle from `dev.py package`: the tray app's startup time and the shim's connection overhead."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from doorlatch_core.install.locations import get_shim_path
from tests.benchmarks.scratch import open_scratch_gateway
from tests.support.display import run_display
from tests.support.gateway import ROOT, SCRIPTED_SERVER, RawClient
from tests.support.keyring import run_keyring
from tests.support.waiting import wait_until

BUNDLE = ROOT / "build/linux/frozen/doorlatch"
START_COUNT, CONNECTION_COUNT = 7, 40


def evict_page_cache():
    """Drop the bundle's files from the page cache, so that the next start reads them from disk."""
    os.sync()
    for file in (path for path in BUNDLE.rglob("*") if path.is_file()):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_startup(gateway, display):
    """Return the seconds until the tray app has built its icon and card, and its bridge accepts connections."""
    socket_path = Path(os.environ["DOORLATCH_HOME"], "state/bridge.sock")
    socket_path.unlink(missing_ok=True)
    start_time = time.perf_counter()
    gateway.daemon_process = subprocess.Popen(
        [BUNDLE / "doorlatch", "background"], stdin=subprocess.PIPE, env=display.environment()
    )
    wait_until(socket_path.exists)
    return time.perf_counter() - start_time


def measure_connection(command):
    start_time = time.perf_counter()
    with closing(RawClient(command)) as client:
        client.initialize()
        return time.perf_counter() - start_time


def print_result(label, seconds):
    print(f"{label:44} {statistics.median(seconds) * 1000:7.0f} {min(seconds) * 1000:7.0f} {max(seconds) * 1000:7.0f}")


def main():
    if not BUNDLE.exists():
        print("There is no bundle to time. Run `python3 dev.py package` on Linux first.")
        return
    print(f"{'ms':44} {'median':>7} {'min':>7} {'max':>7}")
    with ExitStack() as stack:
        gateway = stack.enter_context(open_scratch_gateway())
        display = stack.enter_context(run_display(Path.home()))
        stack.enter_context(run_keyring(Path.home()))
        stack.callback(gateway.stop)
        gateway.write_default_settings(gateway.build_scripted_settings())
        for label, prepare in (("cold page cache", evict_page_cache), ("warm page cache", lambda: None)):
            startup_times = []
            for _ in range(START_COUNT):
                gateway.stop()
                prepare()
                startup_times.append(measure_startup(gateway, display))
            print_result(f"tray ready, {label}", startup_times)
        server_command = [sys.executable, "-I", "-S", SCRIPTED_SERVER, str(gateway.directory / "server")]
        connection_times = [
            (measure_connection(server_command), measure_connection([get_shim_path(), "notes"]))
            for _ in range(CONNECTION_COUNT)
        ]
        print_result("connection, direct", [direct for direct, _ in connection_times])
        print_result(
            "connection, added by the shim and bridge", [via_shim - direct for direct, via_shim in connection_times]
        )


if __name__ == "__main__":
    main()
