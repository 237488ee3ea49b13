import asyncio
import os
import shutil
from contextlib import closing

import pytest

from doorlatch_daemon.runtime import file_watcher
from doorlatch_daemon.runtime.file_watcher import FileWatcher
from tests.support.waiting import wait_until
from tests.support.wine import IS_WINE

pytestmark = pytest.mark.anyio


def try_remove_directory(directory):
    """Windows deletes a directory only after the watcher has released it."""
    shutil.rmtree(directory, ignore_errors=True)
    return directory.name not in os.listdir(directory.parent)


@pytest.fixture(params=[False, True], ids=["told by the system", "polling"])
async def watched(request, tmp_path, monkeypatch):
    """A file, and a function that waits until the watch has seen it hold some text."""
    if not request.param and IS_WINE:
        pytest.skip("Wine 8 does not delete a directory while it is watched")
    monkeypatch.setattr(file_watcher, "USES_POLLING", request.param)
    monkeypatch.setattr(file_watcher, "POLL_SECONDS", 0.02)
    file, contents = tmp_path / "app" / "user" / "mcp.json", asyncio.Queue()
    file.parent.mkdir(parents=True)

    async def wait_for_text(text):
        async with asyncio.timeout(20):
            while await contents.get() != text:
                pass
        return True

    with closing(FileWatcher([file], lambda: contents.put_nowait(file.read_text() if file.exists() else None))):
        yield file, wait_for_text


async def test_a_file_is_watched_after_its_directory_is_replaced(watched):
    file, wait_for_text = watched
    file.write_text("first")
    assert await wait_for_text("first")
    wait_until(lambda: try_remove_directory(file.parent))
    file.parent.mkdir()
    file.write_text("restored")
    assert await wait_for_text("restored")
    file.write_text("edited since")
    assert await wait_for_text("edited since")


async def test_a_file_is_watched_after_its_directories_are_removed_and_recreated(watched):
    file, wait_for_text = watched
    file.write_text("first")
    assert await wait_for_text("first")
    wait_until(lambda: try_remove_directory(file.parent.parent))
    assert await wait_for_text(None)
    file.parent.mkdir(parents=True)
    file.write_text("again")
    assert await wait_for_text("again")
