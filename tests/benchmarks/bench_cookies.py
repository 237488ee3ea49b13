"""Measure the cookie audit: loopback scans and evidence files, through MCP, as a command and in process.

A page usually sets about 10 cookies, and a browser holds about 100 after a login. An audit accepts 1,000 at most.
The client sends raw frames, so that the times exclude a client SDK's overhead.
"""

import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from email.utils import formatdate
from functools import partial
from pathlib import Path

from doorlatch_core.cookies.results import build_audit_result
from doorlatch_core.cookies.settings import validate_policy
from tests.core.cookies.fixtures import SAFE, build_document, collect_cookies, run_site
from tests.support.gateway import DOORLATCH, RawClient, is_error

PROCESS_COUNT = 5
WARM_CALL_COUNT = 6
COOKIES_PER_RESPONSE = 250  # fits the 32 KiB limit on a response's headers
HOSTNAME = "app.example.localhost"  # a subdomain, so that the public suffix list is loaded
POLICY = {"authCookies": ["cookie0"]}


def build_varied_cookies(cookie_count):
    """Return `cookie_count` distinct Set-Cookie values, of which three in four violate several rules."""

    def build_attributes(n):
        expires = formatdate(time.time() + 9e6 + n, usegmt=True)
        variants = [SAFE, f"Max-Age={99_999_999 + n}", "Domain=example.localhost; SameSite=None", f"Expires={expires}"]
        return variants[n % 4]

    return [f"cookie{n}={n * 7919:032x}; {build_attributes(n)}" for n in range(cookie_count)]


def add_cookie_pages(site, cookie_count):
    """Add a page, or a redirect chain, that sets `cookie_count` cookies, and return its URL."""
    cookies = build_varied_cookies(cookie_count)
    path = f"/{cookie_count}"
    site.add_page(path, *cookies[:COOKIES_PER_RESPONSE])
    for offset in range(COOKIES_PER_RESPONSE, cookie_count, COOKIES_PER_RESPONSE):
        redirect_target, path = path, f"/{cookie_count}-{offset}"
        site.add_redirect(path, redirect_target, *cookies[offset : offset + COOKIES_PER_RESPONSE])
    return f"http://{HOSTNAME}:{site.port}{path}"


def measure_milliseconds(action):
    start_time = time.perf_counter()
    action()
    return (time.perf_counter() - start_time) * 1000


def print_result(label, warm_times, first_times=()):
    first_column = f"{statistics.median(first_times):8.1f}" if first_times else " " * 8
    print(
        f"{label:48}{first_column}{statistics.median(warm_times):8.1f}{max((*first_times, *warm_times)):8.1f}",
        flush=True,
    )


def run_audit(client, arguments):
    assert not is_error(client.call("cookieguard_audit", arguments))


def measure_over_mcp(label, arguments, environment):
    """Time calls in PROCESS_COUNT new servers, so that each first call is uncached. Return the startup times in ms."""
    startup_times, first_times, warm_times = [], [], []
    for _ in range(PROCESS_COUNT):
        with closing(RawClient([*DOORLATCH, "cookies", "mcp"], env=environment)) as client:
            startup_times.append(measure_milliseconds(lambda: client.initialize().list_tool_names()))
            call = partial(run_audit, client, arguments)
            first_times.append(measure_milliseconds(call))
            warm_times += [measure_milliseconds(call) for _ in range(WARM_CALL_COUNT)]
    print_result(f"{label}, through MCP", warm_times, first_times)
    return startup_times


def measure_command(label, arguments, environment):
    def run_scan():
        command = [*DOORLATCH, "cookies", "scan", *arguments, "--auth-cookie", "cookie0"]
        assert subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode == 0

    print_result(f"{label}, as a command", [measure_milliseconds(run_scan) for _ in range(PROCESS_COUNT)])


def measure_in_process(cookie_count):
    cookies, policy = build_varied_cookies(cookie_count), validate_policy(POLICY)
    times = [
        measure_milliseconds(lambda: build_audit_result(collect_cookies(*cookies, url=f"http://{HOSTNAME}"), policy))
        for _ in range(2 * WARM_CALL_COUNT + 1)
    ]
    print_result(f"{cookie_count:,} headers parsed and evaluated, in process", times[1:])


def main(site, directory):
    origin = f"http://{HOSTNAME}:{site.port}"
    options = {"allowedOrigins": [origin], "policy": POLICY, "evidenceDir": directory}
    home_variables = {"HOME": directory, "USERPROFILE": directory, "DOORLATCH_HOME": directory}
    environment = os.environ | home_variables | {"DOORLATCH_BUILTIN_OPTIONS": json.dumps(options)}
    print(f"{'milliseconds':48}{'first':>8}{'median':>8}{'max':>8}")
    startup_times = []
    site.add_page("/short", f"cookie0=v; {SAFE}", *(f"c{n}=v" for n in range(999)))
    pages = {
        "Scan of 10 cookies": add_cookie_pages(site, 10),
        "Scan of 100 cookies": add_cookie_pages(site, 100),
        "Scan of 1,000 short cookies": f"{origin}/short",
        "Scan of 1,000 over 4 responses": add_cookie_pages(site, 1000),
    }
    for label, url in pages.items():
        startup_times += measure_over_mcp(label, {"url": url}, environment)
        measure_command(label, [url], environment)
    for cookie_count in (100, 1000):
        label, evidence_path = f"Evidence of {cookie_count:,} cookies", Path(directory, f"{cookie_count}.json")
        evidence_path.write_text(
            json.dumps(build_document(*build_varied_cookies(cookie_count), url=origin) | {"findings": []})
        )
        startup_times += measure_over_mcp(label, {"evidenceFile": evidence_path.name}, environment)
        measure_command(label, ["--input", str(evidence_path)], environment)
    print_result("Server startup, until it lists its tools", startup_times)
    for cookie_count in (1000, 10_000):
        measure_in_process(cookie_count)


if __name__ == "__main__":
    with run_site() as site, tempfile.TemporaryDirectory() as scratch_directory:
        main(site, scratch_directory)
