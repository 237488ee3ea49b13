"""Compare HTTP listeners and upstreams with stdio: the first response, a small call, and large payloads."""

from tests.benchmarks.scratch import open_scratch_gateway
from tests.benchmarks.stopwatch import Stopwatch, assert_success, print_row
from tests.support.gateway import MODERN_META
from tests.support.remote_server import run_remote_server
from tests.support.web import HttpClient, build_remote_settings

MB = 10**6
CALLS = {  # label: (arguments, repeat count)
    "call": ({"size": 10}, 500),
    "2 MB result": ({"size": 2 * MB}, 15),
    "20 MB result": ({"size": 20 * MB}, 5),
    "2 MB argument": ({"size": 10, "text": "some words " * (2 * MB // 11)}, 15),
}


def measure_route(stopwatch, connect):
    clients = []

    def call_tool(arguments):
        assert_success(clients[0].call("get_size", arguments))

    def connect_and_call():
        clients.append(connect())
        call_tool({"size": 10})

    first_call_cost = stopwatch.measure_cost(connect_and_call)
    return [
        first_call_cost,
        *(
            stopwatch.measure_cost(lambda arguments=arguments: call_tool(arguments), repeat_count)
            for arguments, repeat_count in CALLS.values()
        ),
    ]


def main():
    with run_remote_server() as remote, open_scratch_gateway() as gateway:
        gateway.start(gateway.build_scripted_settings() + build_remote_settings(remote.url), "--port", "0")

        def connect_modern_shim(server):
            client = gateway.connect(server)
            client.meta = MODERN_META
            return client

        routes = {
            "shim to stdio server": lambda: gateway.connect("notes").initialize(),
            "HTTP client, no Doorlatch": lambda: HttpClient(remote.url, "none").initialize(),
            "shim to HTTP server, legacy": lambda: gateway.connect("remote").initialize(),
            "shim to HTTP server, modern": lambda: connect_modern_shim("remote"),
            "HTTP client to stdio server, legacy": lambda: HttpClient.from_gateway(gateway, "/notes").initialize(),
            "HTTP client to stdio server, modern": lambda: HttpClient.from_gateway(gateway, "/notes"),
            "HTTP client to HTTP server, modern": lambda: HttpClient.from_gateway(gateway, "/remote"),
        }
        stopwatch = Stopwatch(gateway)
        print_row(Stopwatch.HEADING, ["first call", *CALLS])
        for label, connect in routes.items():
            print_row(label, measure_route(stopwatch, connect))
        print(f"Bridge RSS: {stopwatch.format_bridge_rss()}")


if __name__ == "__main__":
    main()
