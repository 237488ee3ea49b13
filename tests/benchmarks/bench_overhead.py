"""What Doorlatch, and any --peer, adds to a direct stdio connection (Linux).

A peer's command must front echo_server.py, with its audit log on and `query` under a read-only SQL policy. Rounds are
interleaved, so drift in the machine's speed affects all alike. Each figure is a median less the direct one.
"""

import argparse
import itertools
import shlex
import statistics
import sys
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from doorlatch_core.install.locations import get_shim_path
from tests.benchmarks.scratch import open_scratch_gateway
from tests.benchmarks.timing_client import TimingClient
from tests.support.gateway import build_server_settings
from tests.support.keyring import run_keyring

ECHO_SERVER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("echo_server.py"))]
RULES = 'tools.query = { policy = "sql-read-only" }'
START_COUNT, ROUND_COUNT, BURST_COUNT, BURST_SIZE = 5, 7, 3, 500
LARGE_TEXT = "a line of a file that the agent writes\n" * 6722
SQL = "SELECT c.name, sum(o.total) FROM orders o JOIN customers c ON c.id = o.customer_id WHERE o.id > {} GROUP BY 1"
# Row name: calls per round, tool, the arguments of the nth call, and the expected length of the result.
WORKLOADS = {
    "small call": (300, "get_echo", lambda n: {"text": f"hello {n}"}, lambda arguments: len(arguments["text"])),
    "SQL call": (100, "query", lambda n: {"sql": SQL.format(n)}, lambda arguments: len(arguments["sql"])),
    "64 KiB result": (40, "get_blob", lambda n: {"size": 1 << 16}, lambda arguments: arguments["size"]),
    "4 MiB result": (3, "get_blob", lambda n: {"size": 1 << 22}, lambda arguments: arguments["size"]),
    "256 KiB argument": (10, "get_length", lambda n: {"text": f"{n:08}{LARGE_TEXT}"}, lambda arguments: 6),
}


def measure_megabytes(pids):
    """Return the proportional set size of `pids` and their descendants, without the echo server."""
    roots = list(map(psutil.Process, pids))
    processes = {process for root in roots for process in (root, *root.children(recursive=True))}
    counted = [process for process in processes if not process.cmdline()[-1].endswith("echo_server.py")]
    return sum(process.memory_full_info().pss for process in counted) / (1 << 20)


def measure_gateways(commands, background_pids):
    """Return the median seconds by row and gateway, and the megabytes by gateway."""
    samples = defaultdict(lambda: defaultdict(list))
    for _round, (name, command) in itertools.product(range(START_COUNT), commands.items()):
        with closing(TimingClient(command)) as client:
            samples["start"][name].append(client.start_seconds)
    with ExitStack() as stack:
        clients = {name: stack.enter_context(closing(TimingClient(command))) for name, command in commands.items()}
        megabytes = {
            name: measure_megabytes([client.process.pid, *background_pids.get(name, ())])
            for name, client in clients.items()
        }
        call_numbers = itertools.count()
        for _round, row, (name, client) in itertools.product(range(ROUND_COUNT), WORKLOADS, clients.items()):
            call_count, tool, build_arguments, get_expected_length = WORKLOADS[row]
            for arguments in map(build_arguments, itertools.islice(call_numbers, call_count)):
                samples[row][name].append(client.time_call(tool, arguments, get_expected_length(arguments)))
        for _round, (name, client) in itertools.product(range(BURST_COUNT), clients.items()):
            samples["call in a burst"][name].append(client.time_burst(BURST_SIZE))
    medians = {row: {name: statistics.median(times) for name, times in cells.items()} for row, cells in samples.items()}
    return medians, megabytes


def print_table(medians, megabytes):
    names = [name for name in megabytes if name != "direct"]
    print(f"{'':22}{'direct':>12}" + "".join(f"{'+' + name:>12}" for name in names))
    for row, cells in medians.items():
        values = [cells["direct"], *(cells[name] - cells["direct"] for name in names)]
        print(f"{row + ' (µs)':22}" + "".join(f"{seconds * 1e6:12,.0f}" for seconds in values))
    print(f"{'memory (MB)':22}{'':12}" + "".join(f"{megabytes[name]:12.0f}" for name in names))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--with-daemon", action="store_true", help="count the terminal daemon's memory too")
    options = parser.parse_args()
    with open_scratch_gateway() as gateway, run_keyring(Path.home()), ExitStack() as stack:
        stack.callback(gateway.stop)
        for index in range(3):  # so that every result is searched for stored secrets
            gateway.run("secret", "set", f"token{index}", input=f"{index}Zq7-benchmark-Kd83nX0pLw{index}")
        status = gateway.start(build_server_settings("echo", ECHO_SERVER, RULES)).get_daemon_status()
        commands = {"direct": ECHO_SERVER, "doorlatch": [get_shim_path(), "echo"]}
        commands |= {name: shlex.split(command) for name, command in (peer.split("=", 1) for peer in options.peer)}
        background_pid = status.daemon_pid if options.with_daemon else status.bridge_pid
        print_table(*measure_gateways(commands, {"doorlatch": [background_pid]}))


if __name__ == "__main__":
    main()
