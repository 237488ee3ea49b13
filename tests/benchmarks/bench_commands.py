"""Measure each command's run time, from launch to exit."""

import statistics
import time

from doorlatch_desktop.cli import COMMANDS
from tests.benchmarks.scratch import open_scratch_gateway

TIMED_COMMANDS = (
    ["history"],
    ["history", "--verify"],
    ["check", "notes", "get_echo"],
    ["secret", "list"],
    ["init", "--dry-run"],
    ["doctor"],
)


def measure_milliseconds(gateway, arguments):
    def time_one_run():
        start_time = time.perf_counter()
        gateway.run(*arguments)
        return (time.perf_counter() - start_time) * 1000

    return statistics.median(time_one_run() for _ in range(5))


def main():
    with open_scratch_gateway() as gateway:
        for arguments in (["--help"], *([name, "--help"] for name in COMMANDS)):
            print(f"{' '.join(arguments):24} {measure_milliseconds(gateway, arguments):5.0f} ms")
        gateway.write_default_settings(gateway.build_scripted_settings())
        start_time = time.perf_counter()
        gateway.start()
        print(f"{'start, until ready':24} {(time.perf_counter() - start_time) * 1000:5.0f} ms")
        gateway.connect().initialize().call("get_echo")
        times_with_daemon = [measure_milliseconds(gateway, arguments) for arguments in TIMED_COMMANDS]
        gateway.close()
        for arguments, with_daemon_ms in zip(TIMED_COMMANDS, times_with_daemon, strict=True):
            without_daemon_ms = measure_milliseconds(gateway, arguments)
            print(
                f"{' '.join(arguments):24} {with_daemon_ms:5.0f} ms with a daemon, {without_daemon_ms:.0f} ms without"
            )


if __name__ == "__main__":
    main()
