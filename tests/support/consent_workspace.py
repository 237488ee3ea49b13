"""A consent workspace on each database, and an agent that calls its tools."""

import base64
import os
import socket
import sys
import time
from contextlib import closing

import pytest
from sqlalchemy import select

from doorlatch_consent import audit_log, clock, tokens
from doorlatch_consent.browser.launcher import find_browser
from doorlatch_consent.constants import SCOPES
from doorlatch_consent.operator_settings import DATABASE_VARIABLE, OperatorSettings, load_settings
from doorlatch_consent.store.models import ConsentModel
from doorlatch_consent.store.vault import KEY_VARIABLE
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_consent.tools.runner import ToolRunner
from doorlatch_consent.worker.job_worker import JobWorker
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.addresses import is_loopback_host

DOORLATCH = [sys.executable, "-m", "doorlatch_desktop"]
NO_BROWSER = "no-such-browser"
BROWSER = find_browser(OperatorSettings())
needs_browser = pytest.mark.usefixtures("installed_browser")


def dump_tables(workspace):
    with workspace.connect() as connection:
        return {
            name: sorted(map(repr, connection.execute(select(table))))
            for name, table in ConsentModel.metadata.tables.items()
        }


class ConsentAgent:
    """Calls the consent tools in process, with its own token."""

    def __init__(self, workspace, scopes=tuple(SCOPES), name="Helper", **limits):
        self.workspace = workspace
        with workspace.begin_write() as session:
            self.token = tokens.create_token(session, audit_log.ChangeAuthor("a test"), name, scopes, **limits)
        self.caller = ToolRunner(workspace, self.token, "test client")

    def __call__(self, tool, /, **arguments):
        return self.caller.run_tool(tool, arguments, with_screenshot=False).result

    def write(self, tool, /, **arguments):
        """Preview and then confirm `tool`, asserting that the preview changes nothing and matches the result."""
        before = dump_tables(self.workspace)
        preview = self(tool, **arguments)
        assert self(tool, **arguments, confirm=False) == preview
        assert dump_tables(self.workspace) == before
        assert preview["diff"].startswith("--- before\n+++ after\n@@") and not preview["applied"]
        done = self(tool, **arguments, confirm=True)
        assert (done["diff"], done["summary"], done["applied"]) == (preview["diff"], preview["summary"], True)
        assert len(dump_tables(self.workspace)["trail"]) == len(before["trail"]) + 1
        return done

    def expect_refusal(self, tool, /, **arguments):
        with pytest.raises(DoorlatchError) as raised:
            self(tool, **arguments)
        return str(raised.value)

    def add_site(self, domain="shop.localhost", **arguments):
        return self("create_site", domain=domain, confirm=True, **arguments)["site"]["id"]

    def publish(self, **arguments):
        return self("push_config", **{"environment": "production", "note": "Go live", "confirm": True} | arguments)

    def run_pending_jobs(self):
        return JobWorker(self.workspace).run_until_idle()

    def scan(self, **arguments):
        queued = self("scan_site", wait_seconds=0, **arguments)
        self.run_pending_jobs()
        return self("get_scan", scan=queued["scan"]["id"])


def get_issue_keys(report):
    return {(issue["code"], issue["from_page"].get("name")) for issue in report["issues"]}


async def fetch_preview_image(client, tool, **arguments):
    """Call `tool` until its result has an image. Under load, the first previews have none."""
    for _ in range(20):
        if pictures := (await client.call_tool(tool, arguments)).content[1:]:
            return base64.b64decode(pictures[0].data)
    pytest.fail("no picture was drawn")


def build_server_parameters(token, **variables):
    from mcp import StdioServerParameters

    environment = {**os.environ, **({"DOORLATCH_CONSENT_TOKEN": token} if token else {}), **variables}
    return StdioServerParameters(command=DOORLATCH[0], args=[*DOORLATCH[1:], "consent", "mcp"], env=environment)


@pytest.fixture(autouse=True)
def no_lookups(monkeypatch):
    """Everything here is on loopback, so a name that needs DNS is a leak: of a test's, or of the browser's."""
    leaked, getaddrinfo = [], socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **options):
        name = host.decode() if isinstance(host, bytes) else host
        if name and not is_loopback_host(name):
            leaked.append(name)
            raise socket.gaierror
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    yield
    assert leaked == []


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, monkeypatch):
    """A test that never touches the database's particulars can ask for one, with `only_sqlite`."""
    if request.param == "postgresql":
        monkeypatch.setenv(DATABASE_VARIABLE, request.getfixturevalue("postgres_url"))
        monkeypatch.setenv(KEY_VARIABLE, "the key that every instance is given")
    return request.param


only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def workspace(database):
    """Its scans read headers only, which is quick, until a test sets `settings.browser` to None."""
    settings = load_settings()
    settings.browser = NO_BROWSER
    with closing(ConsentWorkspace(settings)) as opened:
        yield opened


@pytest.fixture
def agent(workspace):
    return ConsentAgent(workspace)


@pytest.fixture
def pass_time(monkeypatch):
    offset_seconds = 0

    def advance(seconds):
        nonlocal offset_seconds
        offset_seconds += seconds

    monkeypatch.setattr(clock, "now", lambda: time.time() + offset_seconds)
    return advance
