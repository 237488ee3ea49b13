"""The headless demo, which prints each card and answers it automatically."""

import asyncio
from pathlib import Path

from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.client import open_daemon_api
from doorlatch_daemon.messages.view import DaemonView
from doorlatch_desktop.demo.scenes import DemoScene, run_scenes
from doorlatch_desktop.terminal.console import format_card, print_text

FRONTEND_NAME = "the demo"


class AutomaticFrontend:
    """A front end that gives each approval request the answer that the current scene expects."""

    def __init__(self, api: DaemonApi) -> None:
        self._api = api
        self._should_approve = False
        api.register_frontend(FRONTEND_NAME, self._on_view)

    def prepare_answer(self, scene: DemoScene) -> None:
        self._should_approve = scene.expected_outcome == "ran"

    def _on_view(self, view: DaemonView) -> None:
        for prompt in view.prompts:
            if prompt.kind == "call" and not (prompt.card.preview and prompt.card.preview.state == "loading"):
                label = prompt.approve_label if self._should_approve else prompt.deny_label
                print_text(f"{format_card(prompt.card)}\nThe demo answers: {label}\n")
                self._api.submit_answer(prompt.id, prompt.revision, ApprovalAnswer(self._should_approve, FRONTEND_NAME))


def run_demo(settings: Path, scenes: list[DemoScene]) -> bool:
    async def run_with_daemon() -> bool:
        async with open_daemon_api(settings) as api:
            return await run_scenes(api, scenes, AutomaticFrontend(api).prepare_answer)

    return asyncio.run(run_with_daemon())
