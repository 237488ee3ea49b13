"""Scripted conversations with an in-memory daemon: a fake bridge, front end, keyring and clock.

`>> event` is an input. Each `<< output` after it is expected, in order, and any other output fails the test.
"""

import asyncio
import os
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from doorlatch_bridge.ipc.messages import BridgeConfig
from doorlatch_bridge.ipc.rpc import run_handler
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.directories import get_settings_path
from doorlatch_core.secrets.keys import Keys
from doorlatch_core.secrets.vault import open_vault
from doorlatch_daemon import bootstrap
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.messages import DaemonRole
from doorlatch_daemon.runtime.bridge_supervisor import BridgeSupervisor

FRONTEND = "fake"


@dataclass
class Answer:
    """Input: the user answers the first prompt, as the front end last displayed it."""

    allow: bool
    grant: object = None


@dataclass
class AdvanceClock:
    """Input: time passes."""

    seconds: float


@dataclass
class EditSettingsFile:
    """Input: another program writes config.toml, and the file watcher reports it."""

    text: str


@dataclass
class Decided:
    """Output: the bridge receives an ApprovalDecision."""

    call_id: int
    outcome: str
    approval_call_id: int | None = None


@dataclass
class PolicyChanged:
    """Output: `policy_changed` is emitted."""


@dataclass(init=False)
class Displayed:
    """Output: the front end receives a view with different prompts, of these kinds."""

    kinds: tuple

    def __init__(self, *kinds):
        self.kinds = kinds


@dataclass(eq=False)
class Notified:
    """Output: the front end receives a notification that contains `text`."""

    text: str
    __hash__ = None

    def __eq__(self, actual):
        return isinstance(actual, Notified) and self.text in actual.text


class FakeBridge(BridgeSupervisor):
    """Keeps the last BridgeConfig, and appends each decision to `outputs`."""

    config = outputs = None

    def start(self):
        raise AssertionError("The daemon tried to start the bridge process.")

    def send_notification(self, message):
        if isinstance(message, BridgeConfig):
            self.config = message
        else:
            self.outputs.append(Decided(message.call_id, message.outcome, message.approval_call_id))


class FakeClockLoop(asyncio.SelectorEventLoop):
    """An event loop whose clock moves only when `now` is changed."""

    now = 0.0

    def time(self):
        return self.now


class Playbook:
    """An input is one of the classes above, a message from the bridge, or a function that takes the Daemon."""

    def __init__(self, settings_text):
        self._settings_text = settings_text
        self._steps = []
        self._outputs = []
        self._prompts = ()

    def __rshift__(self, event):
        self._steps.append((event, []))
        return self

    def __lshift__(self, output):
        self._steps[-1][1].append(output)
        return self

    def __bool__(self):
        """Play the conversation. Afterwards, `daemon` is the closed Daemon."""
        _write_settings_file(self._settings_text)
        loop, start_time = FakeClockLoop(), time.time()
        with patch.object(bootstrap, "BridgeSupervisor", FakeBridge), patch("time.time", lambda: start_time + loop.now):
            asyncio.run(self._play(), loop_factory=lambda: loop)
        return True

    async def _play(self):
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _loop, context: errors.append(context))
        async with bootstrap.open_daemon(DaemonRole.ONE_SHOT, attach=self._attach) as self.daemon:
            await _run_until_idle()
            for index, (event, expected) in enumerate(self._steps, 1):
                self._outputs.clear()
                await self._send_event(event)
                await _run_until_idle()
                assert not errors, errors
                assert expected == self._outputs, f"Input {index}, {event}: expected {expected}, got {self._outputs}"

    def _attach(self, daemon):
        keys = Keys("keyring", os.urandom(32), os.urandom(32), is_first_run=True)
        daemon.keys.unlock = lambda **_options: open_vault(keys)
        daemon.keys.finish_first_run = _run_until_idle  # it would write to the keyring
        daemon.bridge.outputs = self._outputs
        daemon.config.policy_changed.connect(lambda _snapshot: self._outputs.append(PolicyChanged()))
        DaemonApi(daemon).register_frontend(FRONTEND, self._on_view, lambda text: self._outputs.append(Notified(text)))

    def _on_view(self, view):
        if view.prompts != self._prompts:
            self._prompts = view.prompts
            self._outputs.append(Displayed(*(prompt.kind for prompt in view.prompts)))

    async def _send_event(self, event):
        match event:
            case Answer(allow, grant):
                prompt, answer = self._prompts[0], ApprovalAnswer(allow, "You", grant=grant)
                assert DaemonApi(self.daemon).submit_answer(prompt.id, prompt.revision, answer)
            case AdvanceClock(seconds):
                asyncio.get_running_loop().now += seconds
            case EditSettingsFile(text):
                _write_settings_file(text)
                self.daemon.settings_reviewer.review_settings()
            case _ if callable(event):
                await run_handler(event, self.daemon)
            case _:
                await run_handler(self.daemon.bridge.handlers[type(event)], event)


def _write_settings_file(text):
    path = Path(get_settings_path())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


async def _run_until_idle():
    """Return when every other task has finished and no callback or timer is due."""
    loop = asyncio.get_running_loop()
    await asyncio.sleep(0)  # yields for one iteration, in which due timers run
    while (tasks := asyncio.all_tasks() - {asyncio.current_task()}) or loop._ready:
        await (asyncio.gather(*tasks) if tasks else asyncio.sleep(0))
