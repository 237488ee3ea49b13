"""Measure the merged server's startup, tool listing and calls at each of SIZES."""

import json
import sys

from tests.benchmarks.scratch import open_scratch_gateway
from tests.benchmarks.stopwatch import Stopwatch, assert_success, print_row
from tests.support.gateway import SCRIPTED_SERVER, build_server_settings

SIZES = ((10, 1000), (10, 10_000), (100, 10_000))  # (server count, total tool count)
COMMON_TOOL_COUNT = 15  # every scripted server has these, so their names collide
CALL_COUNT, BURST_SIZE = 2000, 200


def build_settings(gateway, server_index, tool_count):
    directory = gateway.directory / f"server{server_index}"
    directory.mkdir()
    definition = {"description": "Finds the records that match, and returns them with their owners and dates. " * 4}
    tools = {f"get_record_{server_index}_{index}": definition for index in range(tool_count - COMMON_TOOL_COUNT)}
    (directory / "script.json").write_text(json.dumps({"tools": tools}))
    return build_server_settings(f"s{server_index}", [sys.executable, "-I", "-S", SCRIPTED_SERVER, str(directory)])


def measure_calls(stopwatch, client, prefix):
    def send_burst():
        for request_id in [client.begin_call(f"{prefix}get_echo") for _ in range(BURST_SIZE)]:
            assert_success(client.wait_for_response(request_id))

    return {
        "call": stopwatch.measure_cost(lambda: assert_success(client.call(f"{prefix}get_echo")), CALL_COUNT),
        f"{BURST_SIZE} concurrent calls": stopwatch.measure_cost(send_burst, 9),
        "20 MB result": stopwatch.measure_cost(
            lambda: assert_success(client.call(f"{prefix}get_size", {"size": 20 * 10**6})), 3
        ),
    }


def measure_merged_server(server_count, tool_count):
    with open_scratch_gateway() as gateway:
        gateway.start(
            "".join(build_settings(gateway, index, tool_count // server_count) for index in range(server_count))
        )
        stopwatch, clients = Stopwatch(gateway), []

        def list_all_tools():
            while len(clients[-1].list_tool_names()) < tool_count:
                pass

        def start_and_list():
            clients.append(gateway.connect(None).initialize())
            list_all_tools()

        rows = {"start and list, first run": stopwatch.measure_cost(start_and_list)}
        clients[-1].close()
        rows["start and list, later run"] = stopwatch.measure_cost(start_and_list)
        rows["list again"] = stopwatch.measure_cost(list_all_tools, 9)
        rows["bridge RSS"] = stopwatch.format_bridge_rss()
        (gateway.directory / "server0" / "script.json").unlink()  # otherwise the server reads it on every call
        routes = {"merged": (clients[-1], "s0__"), "one-to-one": (gateway.connect("s0").initialize(), "")}
        for route, (client, prefix) in routes.items():
            rows |= {f"{label}, {route}": cost for label, cost in measure_calls(stopwatch, client, prefix).items()}
        return rows


def main():
    columns = [measure_merged_server(*size) for size in SIZES]
    print(Stopwatch.HEADING)
    print_row("servers; tools", (f"{server_count}; {tool_count}" for server_count, tool_count in SIZES))
    for label in columns[0]:
        print_row(label, (column[label] for column in columns))


if __name__ == "__main__":
    main()
