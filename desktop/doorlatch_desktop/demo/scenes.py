"""The calls that the demo's scripted client makes through the real shim, and the expected result of each."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mcp import Client, StdioServerParameters
from mcp_types import CallToolResult, Implementation

from doorlatch_bridge.ipc.messages import FLUSH_DELAY_SECONDS
from doorlatch_core.history.reader import OUTCOME_LABELS, CallRecord, open_history
from doorlatch_core.install.locations import build_command, get_shim_path
from doorlatch_core.settings.edit import add_server
from doorlatch_core.settings.model import ServerSettings, ToolSettings
from doorlatch_core.tool import Json
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.demo.cookie_audit import CookieAuditStep, serve_demo_site
from doorlatch_desktop.terminal.console import print_text

OFFER = "Dear Ms Example,\n\nWe can deliver 200 chairs by 1 March.\nThe price is 48 euros a chair.\n\nKind regards\n"
NEW_OFFER = OFFER.replace("1 March", "15 February").replace("48", "45")


class DemoScene(NamedTuple):
    """One scripted tool call, with its expected outcome."""

    title: str
    server: str
    tool: str
    arguments: Json
    expected_outcome: str  # when the answers are automatic
    check_result: Callable[[CallToolResult], bool]  # must hold whether or not the call ran


@contextmanager
def prepare_scenes(home: Path) -> Iterator[tuple[Path, list[DemoScene]]]:
    """Create the demo's files under `home`, and yield the settings file and the scenes."""
    documents = home / "Documents"
    documents.mkdir()
    offer, customers = documents / "Offer.txt", documents / "Customers.txt"
    offer.write_text(OFFER, encoding="utf-8")
    customers.write_text("Everyone who has ever ordered.\n", encoding="utf-8")
    settings = home / "settings" / "demo.toml"
    settings.parent.mkdir()
    scenes = [
        DemoScene("A read passes without asking", "files", "read_text_file", {"path": str(offer)}, "ran",
              lambda result: result.structured_content == {"result": OFFER}),
        DemoScene("An edit waits for a yes", "files", "write_file", {"path": str(offer), "content": NEW_OFFER}, "ran",
              lambda result: offer.read_text(encoding="utf-8") == (OFFER if result.is_error else NEW_OFFER)),
        DemoScene("A deletion happens only on a yes", "files", "delete_file", {"path": str(customers)}, "denied",
              lambda result: customers.exists() == result.is_error),
        DemoScene("Doorlatch's own settings are out of reach", "files", "read_text_file", {"path": str(settings)},
              "blocked", lambda result: result.is_error),
    ]  # fmt: skip
    with serve_demo_site(home) as (options, steps):
        command, *arguments = build_command("sample", str(documents))
        text = add_server("", "files", ServerSettings(command=command, args=tuple(arguments)))
        # The audit may visit only the demo's own site, so its scans need not ask.
        rules = {tool: ToolSettings(policy="allow") for tool in ("cookieguard_scan", "cookieguard_audit")}
        text = add_server(text, "cookies", ServerSettings(builtin="cookies", options=options, tools=rules))
        settings.write_text(text, encoding="utf-8")
        yield settings, [*scenes, *map(_build_cookie_scene, steps)]


def _build_cookie_scene(step: CookieAuditStep) -> DemoScene:
    def check_result(result: CallToolResult) -> bool:
        return not result.is_error and step.check(result.structured_content)

    return DemoScene(step.title, "cookies", step.tool, step.arguments, "ran", check_result)


async def run_scenes(
    api: DaemonApi, scenes: list[DemoScene], before_scene: Callable[[DemoScene], None] | None = None
) -> bool:
    """Run `scenes` and return whether every check passed.

    If `before_scene` is given, the answers are automatic, so each outcome must also equal `expected_outcome`.
    """
    results = []
    for server in dict.fromkeys(scene.server for scene in scenes):
        shim = StdioServerParameters(command=get_shim_path(), args=[server], env=dict(os.environ))
        async with Client(shim, client_info=Implementation(name="Demo app", version="1")) as client:
            for scene in (candidate for candidate in scenes if candidate.server == server):
                if before_scene:
                    before_scene(scene)
                results.append(scene.check_result(await client.call_tool(scene.tool, scene.arguments)))
    calls = await _read_recorded_calls()
    all_passed = len(calls) == len(scenes)
    for scene, check_passed, call in zip(scenes, results, calls, strict=False):
        passed = (
            check_passed
            and call.tool == scene.tool
            and (before_scene is None or call.outcome == scene.expected_outcome)
        )
        outcome = f"{OUTCOME_LABELS[call.outcome].lower()} ({call.decided_by})"
        print_text(f"{'ok    ' if passed else 'FAILED'}  {scene.title}: {outcome}")
        all_passed &= passed
    integrity_error = await api.history.verify()
    print_text(
        f"FAILED  {integrity_error}"
        if integrity_error
        else f"ok      All {len(calls)} calls are in the history, which is intact"
    )
    return all_passed and not integrity_error


async def _read_recorded_calls() -> list[CallRecord]:
    await asyncio.sleep(10 * FLUSH_DELAY_SECONDS)  # the last outcome is written just after its reply
    with open_history() as history:
        return [call for call in history.iter_calls() if call.via != "preview"]
