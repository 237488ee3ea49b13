"""A real daemon and bridge, with the daemon's event loop on a thread of the test process."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from doorlatch_bridge.ipc.rpc import run_handler
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.bootstrap import open_daemon
from doorlatch_daemon.messages import DaemonRole
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


class FakeDesktopFrontend:
    """Takes the place of the tray app."""

    def __init__(self, daemon, notices):
        self.daemon = daemon
        self.notices = notices
        self._loop = asyncio.get_running_loop()

    def run_on_daemon(self, work):
        return asyncio.run_coroutine_threadsafe(run_handler(work, self.daemon), self._loop).result(TIMEOUT_SECONDS)

    def get_team_view(self):
        return self.run_on_daemon(lambda daemon: DaemonApi(daemon).team.get_view())

    def get_view(self):
        return self.run_on_daemon(lambda daemon: daemon.views.get_view())

    def wait_for_prompt(self, kind="call"):
        return wait_until(lambda: [prompt for prompt in self.get_view().prompts if prompt.kind == kind])[0]

    def answer_prompt(self, allow, kind="call", **more):
        prompt = self.wait_for_prompt(kind)
        assert self.run_on_daemon(
            lambda daemon: DaemonApi(daemon).submit_answer(
                prompt.id, prompt.revision, ApprovalAnswer(allow, "You", **more)
            )
        )
        return prompt


@contextmanager
def run_threaded_daemon(config_file=None, attended=True):
    started, notices = Future(), []

    def attach(daemon):
        daemon.notifier.notified.connect(notices.append)
        if attended:
            daemon.frontends.register("desktop")

    async def run():
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        try:
            async with open_daemon(DaemonRole.PERSISTENT, config_file, attach) as daemon:
                started.set_result((FakeDesktopFrontend(daemon, notices), errors))
                await daemon.quitting.wait()
        except Exception as error:
            errors.append(error) if started.done() else started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
    thread.start()
    desktop, errors = started.result(TIMEOUT_SECONDS)
    try:
        yield desktop
    finally:
        desktop._loop.call_soon_threadsafe(desktop.daemon.quitting.set)
        thread.join(TIMEOUT_SECONDS)
    assert not errors and not thread.is_alive(), errors
