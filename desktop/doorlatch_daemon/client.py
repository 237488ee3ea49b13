"""How a command reaches the daemon: by a request to the running one, or by running one in its own process."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import BaseFileLock, FileLock, Timeout

from doorlatch_bridge.ipc.rpc import decode_reply, encode_message, get_message_name, run_handler
from doorlatch_bridge.system.addresses import DAEMON_SOCKET, connect
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import make_private_directory
from doorlatch_core.secrets.keys import SESSION_BUS
from doorlatch_daemon.messages import DaemonRole, Ping, StepAside

if TYPE_CHECKING:
    from doorlatch_daemon.api.interface import DaemonApi

LOCK_TIMEOUT_SECONDS = 30
LOCK_POLL_SECONDS = 0.03


class DaemonNotRunningError(DoorlatchError):
    """No daemon is listening on the command socket."""


def call_running_daemon[T](message: object, result_type: type[T]) -> T:
    """Send `message` and return the reply. Raise DaemonNotRunningError if no daemon is listening."""
    try:
        connection = connect(DAEMON_SOCKET)
    except OSError:
        raise DaemonNotRunningError("Doorlatch is not running. Start it, then try again.") from None
    parts = [b""]
    with closing(connection):
        try:
            connection.sendall(b" " + encode_message(0, get_message_name(type(message)), message))
            while not parts[-1].endswith(b"\n"):
                parts.append(connection.recv(1 << 16))
                if not parts[-1]:
                    raise ConnectionError
        except OSError:
            # Ping and StepAside are idempotent, so the caller may retry them.
            error_type = DaemonNotRunningError if isinstance(message, Ping | StepAside) else DoorlatchError
            raise error_type(
                "Doorlatch stopped before it answered. See `doorlatch history` for what was done."
            ) from None
    _, name, content = json.loads(b"".join(parts))
    return decode_reply(name, content, result_type)


def call_daemon[T](message: object, result_type: type[T], role: DaemonRole) -> T:
    """Send `message` to the running daemon. If there is none, handle it in this process with `role`."""
    lock = acquire_daemon_lock()
    if lock is None:
        return call_running_daemon(message, result_type)
    try:
        return asyncio.run(call_in_process(message, result_type, role))
    finally:
        lock.release()


async def call_in_process[T](
    message: object, result_type: type[T], role: DaemonRole, config_file: Path | None = None
) -> T:
    from doorlatch_daemon.bootstrap import open_daemon

    async with open_daemon(role, config_file) as daemon:
        reply: T = await run_handler(daemon.commands[type(message)], message)
        return reply


@asynccontextmanager
async def open_daemon_api(
    config_file: Path | None = None, attach: Callable[[DaemonApi], object] | None = None
) -> AsyncIterator[DaemonApi]:
    """Run the persistent daemon in this process. The caller must hold the daemon lock.

    `attach` is called before the daemon loads its state, so that a front end which it registers misses no event.
    """
    from doorlatch_daemon.api.interface import DaemonApi
    from doorlatch_daemon.bootstrap import open_daemon

    async with open_daemon(
        DaemonRole.PERSISTENT, config_file, lambda daemon: attach and attach(DaemonApi(daemon))
    ) as daemon:
        yield DaemonApi(daemon)


async def run_headless_daemon(idle_timeout_seconds: float) -> None:
    """Run a daemon with no front end until it is idle or another replaces it. The caller must hold the daemon lock.

    Reads pass, and changes go to the inbox.
    """
    from doorlatch_daemon.bootstrap import open_daemon, wait_until_idle

    async with open_daemon(DaemonRole.PERSISTENT) as daemon:
        await wait_until_idle(daemon, idle_timeout_seconds)


def sign_in_with_browser(server: str, on_url: Callable[[str], object]) -> None:
    """Sign in to `server`. `on_url` receives the authorization URL just before the browser opens it."""
    from doorlatch_daemon.messages import BeginSignIn, FinishSignIn, SignInTarget
    from doorlatch_daemon.services.oauth.service import (
        authorize_in_browser,
        open_browser,
    )

    async def open_url(url: str) -> None:
        on_url(url)
        await open_browser(url)

    target = call_daemon(BeginSignIn(server), SignInTarget, DaemonRole.ONE_SHOT)
    # Wait outside the daemon: a one-shot daemon would hold the daemon lock for minutes.
    record = asyncio.run(authorize_in_browser(target, open_url))
    call_daemon(FinishSignIn(server, record), type(None), DaemonRole.ONE_SHOT)


def acquire_daemon_lock(replace_headless: bool = False) -> BaseFileLock | None:
    """Return the daemon lock, or None if a daemon is running. It is held until it is released or this process ends."""
    try:
        directory = make_private_directory(Path(get_state_path()))
        os.chmod(directory, 0o700)
        lock = FileLock(directory / "host.lock", mode=0o600, thread_local=False)
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                lock.acquire(timeout=LOCK_POLL_SECONDS, poll_interval=0.005)
                return lock
            except Timeout:
                if _is_daemon_staying(replace_headless):
                    return None
    except OSError as error:
        raise DoorlatchError(f"Doorlatch cannot use its folder ({error}). Check its permissions.") from error
    raise DoorlatchError("Another Doorlatch is busy and does not answer. Close it, then try again.")


def _is_daemon_staying(replace_headless: bool) -> bool:
    """A daemon that holds the lock and does not listen is starting, exiting, or handling one command."""
    try:
        if replace_headless:
            return not call_running_daemon(StepAside(), bool)
        return call_running_daemon(Ping(SESSION_BUS in os.environ), bool)
    except DaemonNotRunningError:
        return False
