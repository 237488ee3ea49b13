import subprocess
import sys

import pytest

from tests.support.waiting import TIMEOUT_SECONDS

BUSY_DAEMON = """
import asyncio, signal
from doorlatch_daemon.bootstrap import quit_on_signals

async def main():
    quit_on_signals(quitting := asyncio.Event())
    for _ in range(10_000):
        asyncio.get_running_loop().call_soon_threadsafe(int)
    signal.raise_signal(signal.SIGTERM)
    await quitting.wait()

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
def test_a_signal_during_a_burst_of_messages_still_ends_the_daemon():
    ended = subprocess.run([sys.executable, "-c", BUSY_DAEMON], capture_output=True, timeout=TIMEOUT_SECONDS)
    assert (ended.returncode, ended.stderr) == (0, b"")
