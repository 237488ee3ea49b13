"""Measure the overhead of large arguments, and memory over 50 connections and a million calls (Linux)."""

import json
import statistics
import sys
import threading
import time

import psutil

from doorlatch_core.install.locations import get_shim_path
from tests.benchmarks.scratch import open_scratch_gateway
from tests.support.gateway import RawClient, build_server_settings, is_error

# Responds without decoding JSON, so that a timing measures only the gateway.
SERVER_SOURCE = r"""
import re, sys
for line in sys.stdin.buffer:
    if match := re.search(rb'"id": ?("[^"]*"|\d+)', line[:80]):
        sys.stdout.buffer.write(b'{"jsonrpc":"2.0","id":%s,"result":{"tools":[{"name":"get_it"}]}}\n' % match[1])
        sys.stdout.buffer.flush()
"""
SERVER_COMMAND = [sys.executable, "-I", "-S", "-c", SERVER_SOURCE]
BATCH_SIZE = 2000


def measure_megabytes(*pids):
    return sum(psutil.Process(pid).memory_full_info().pss for pid in pids) / (1 << 20)


def generate_sample_arguments(directory):
    yield "one path", {"path": str(directory / "Documents" / "Offer.txt")}
    for count in (100, 1000):
        yield f"{count} paths", {"paths": [str(directory / "src" / f"module{n}.py") for n in range(count)]}
    for count in (1000, 10_000):
        yield (
            f"{count} rows",
            {"rows": [{"id": n, "name": f"name {n}", "url": f"https://a.example/{n}"} for n in range(count)]},
        )
    for count in (5000, 50_000):
        yield (
            f"{count} lines of code",
            {"source_code": "".join(f'x{n} = load("data/{n}.csv") / 2\n' for n in range(count))},
        )


def measure_median_ms(client, arguments):
    frame = json.dumps({"id": 0, "method": "tools/call", "params": {"name": "get_it", "arguments": arguments}}).encode()
    times = []
    for _ in range(200 if len(frame) < 1000 else 5):
        start_time = time.perf_counter()
        client.send(frame)
        assert not is_error(client.wait_for_response(0))
        times.append((time.perf_counter() - start_time) * 1000)
    return statistics.median(times)


def main():
    with open_scratch_gateway() as gateway:
        status = gateway.start(build_server_settings("fast", SERVER_COMMAND)).get_daemon_status()
        client = RawClient([get_shim_path(), "fast"], cwd=gateway.directory).initialize()
        direct_client = RawClient(SERVER_COMMAND)
        for label, arguments in generate_sample_arguments(gateway.directory):
            added_ms = measure_median_ms(client, arguments) - measure_median_ms(direct_client, arguments)
            print(f"{label:22} adds {added_ms:7.2f} ms")

        megabytes_before = measure_megabytes(status.daemon_pid, status.bridge_pid, client.process.pid)
        extra_clients = [RawClient([get_shim_path(), "fast"]).initialize() for _ in range(50)]
        assert not any(is_error(extra_client.call("get_it")) for extra_client in extra_clients)
        megabytes_after = measure_megabytes(
            status.daemon_pid, status.bridge_pid, *(connection.process.pid for connection in (client, *extra_clients))
        )
        print(f"PSS per additional connection: {(megabytes_after - megabytes_before) / 50:.1f} MB")
        for connection in (*extra_clients, direct_client):
            connection.close()

        call_template = b'{"id":%d,"method":"tools/call","params":{"name":"get_it","arguments":{"text":"hello"}}}'
        frames = b"\n".join(call_template % request_id for request_id in range(BATCH_SIZE))
        start_time = time.perf_counter()
        for call_count in range(BATCH_SIZE, 1_000_001, BATCH_SIZE):
            threading.Thread(target=client.send, args=(frames,)).start()
            assert all(b"isError" not in client.read_next_line() for _ in range(BATCH_SIZE))
            if call_count in (10_000, 100_000, 1_000_000):
                bridge_megabytes, daemon_megabytes = map(measure_megabytes, (status.bridge_pid, status.daemon_pid))
                memory = f"bridge {bridge_megabytes:.1f} MB, daemon {daemon_megabytes:.1f} MB"
                print(f"after {call_count:9,} calls ({time.perf_counter() - start_time:.0f} s): {memory}")
        start_time = time.perf_counter()
        print(f"{gateway.run('history', '--verify').stdout.strip()} ({time.perf_counter() - start_time:.1f} s)")
        client.close()


if __name__ == "__main__":
    main()
