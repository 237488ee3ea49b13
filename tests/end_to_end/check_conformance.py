"""The official conformance suite: on the reference server alone, then through Doorlatch in each arrangement.

`python -m tests.end_to_end.check_conformance SUITE REFERENCE`, where SUITE is the `conformance` program and REFERENCE
is the folder `examples/servers/everything-server` of the Python SDK.
"""

import argparse
import itertools
import json
import re
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import httpx2

from tests.benchmarks.scratch import open_scratch_gateway
from tests.support.gateway import build_server_settings
from tests.support.waiting import wait_until
from tests.support.web import HttpClient, build_remote_settings, find_free_port, is_listening

REVISIONS = ("2025-11-25", "2026-07-28")
SCENARIO_SECONDS = 300  # one starts many servers, which a busy machine does not do in the usual 30 s
ALLOW = 'policy = "allow"'


class TokenInjectingProxy(socketserver.StreamRequestHandler):
    """The suite cannot send a token. This adds it, puts Doorlatch's port for its own, and alters nothing else."""

    disable_nagle_algorithm = True

    def handle(self):
        server = self.server
        with socket.create_connection(("127.0.0.1", server.port)) as onward, suppress(OSError):
            threading.Thread(target=self.copy_responses, args=(onward,), daemon=True).start()
            while head := b"".join(iter(lambda: self.rfile.readline().removeprefix(b"\r\n"), b"")):
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                head = head.replace(b":%d\r\n" % server.server_address[1], b":%d\r\n" % server.port)
                body = self.rfile.read(int(length[1])) if length else b""
                onward.sendall(b"%sAuthorization: %s\r\n\r\n%s" % (head, server.authorization.encode(), body))
            onward.shutdown(socket.SHUT_RDWR)

    def copy_responses(self, onward):
        with suppress(OSError):
            while data := onward.recv(65536):
                self.connection.sendall(data)
            self.connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def run_token_proxy(client):
    """Yields an address that needs none."""
    url = httpx2.URL(client.url)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), TokenInjectingProxy) as proxy:
        proxy.port, proxy.authorization, proxy.daemon_threads = url.port, client.http.headers["authorization"], True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield str(url.copy_with(port=proxy.server_address[1]))
        proxy.shutdown()


def build_reference_command(directory, statement):
    return [sys.executable, "-c", f"import sys; sys.path.insert(0, {json.dumps(directory)}); {statement}"]


@contextmanager
def run_reference_server(directory):
    port = find_free_port()
    command = build_reference_command(directory, "from mcp_everything_server.server import main; main()")
    with subprocess.Popen([*command, f"--port={port}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port), SCENARIO_SECONDS)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


def run_conformance_suite(suite, arrangement, url, revision):
    command = [suite, "server", "--url", url, "--requirements", revision, "--timeout", str(SCENARIO_SECONDS * 1000)]
    run = subprocess.run(command, capture_output=True, encoding="utf-8")
    summary = run.stdout.rpartition("=== SUMMARY ===")[2]
    passed = {name: mark == "✓" for mark, name in re.findall(r"(?m)^([✓✗]) (\S+):", summary)}
    unscored = [passed.pop(name) for name in re.findall(r"(?m)^ +[✓✗] (\S+) \(", summary)]
    scores = f"{sum(passed.values())} of {len(passed)} required, {sum(unscored)} of {len(unscored)} unscored"
    print(f"{arrangement:36}{revision}  {scores}", flush=True)
    if run.returncode:
        print(run.stdout, run.stderr)
    return run.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", metavar="SUITE")
    parser.add_argument("reference", metavar="REFERENCE")
    options = parser.parse_args()
    over_stdio = build_reference_command(options.reference, "from mcp_everything_server.server import mcp; mcp.run()")

    with run_reference_server(options.reference) as url:
        results = [
            run_conformance_suite(options.suite, "The reference server alone", url, revision) for revision in REVISIONS
        ]
        behind = {
            "HTTP": build_remote_settings(url, ALLOW, "reference"),
            "stdio": build_server_settings("reference", over_stdio, ALLOW),
        }
        for transport, path in itertools.product(behind, ("/reference", "")):
            with open_scratch_gateway() as gateway:
                gateway.start(behind[transport], "--port", "0")
                with run_token_proxy(HttpClient.from_gateway(gateway, path)) as address:
                    arrangement = f"/mcp{path}, server over {transport}"
                    results += [
                        run_conformance_suite(options.suite, arrangement, address, revision) for revision in REVISIONS
                    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
