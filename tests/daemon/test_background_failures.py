"""A background component that fails is shown, retried, and no longer shown once it works."""

import asyncio
import errno
import threading
from contextlib import closing

import pytest

from doorlatch_bridge.system import retry
from doorlatch_daemon.runtime import bridge_supervisor, file_watcher
from doorlatch_daemon.runtime.file_watcher import FileWatcher
from doorlatch_daemon.services import consent_scheduler
from doorlatch_daemon.state.history import HistoryStore
from tests.support.gateway import is_error
from tests.support.threaded_daemon import run_threaded_daemon
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_DELAY_SECONDS", 0.01)


def raise_os_error(*_arguments, **_options):
    raise OSError(errno.EMFILE, "Too many open files")


def test_the_bridge_a_scheduled_task_and_history_signing_recover_from_an_os_error(gateway, monkeypatch):
    gateway.write_default_settings(gateway.build_scripted_settings())
    failures = [
        (bridge_supervisor, "_spawn_bridge", lambda daemon: daemon.bridge.restart(), "No call can run"),
        (
            consent_scheduler,
            "load_settings",
            lambda daemon: daemon.consent_scheduler.poll_task.schedule_within(0),
            "Scheduled website",
        ),
        (
            HistoryStore,
            "_save_checkpoint",
            lambda daemon: daemon.history.record_note("A note."),
            "not protected against changes",
        ),
    ]
    with run_threaded_daemon() as desktop:
        for owner, function_name, trigger, summary in failures:
            with monkeypatch.context() as patch:
                patch.setattr(owner, function_name, raise_os_error)
                desktop.run_on_daemon(trigger)
                (message,) = wait_until(lambda: desktop.get_view().health_issues)
                assert summary in message and "Too many open files" in message
            wait_until(lambda: not desktop.get_view().health_issues)
        assert not is_error(gateway.connect().initialize().call("get_echo"))


@pytest.mark.anyio
async def test_delays_double_up_to_the_limit_and_an_unexpected_error_reaches_the_exception_handler(monkeypatch):
    messages, contexts = [], []
    monkeypatch.setattr(retry, "status_listeners", [lambda _key, message: messages.append(message)])
    monkeypatch.setattr(asyncio.get_running_loop(), "call_exception_handler", contexts.append)
    tracker = retry.FailureTracker("It stopped.", 0.05)
    assert [tracker.record_failure(KeyError("private")) for _ in range(4)] == [0.01, 0.02, 0.04, 0.05]
    tracker.record_success()
    assert len(contexts) == 1 and "KeyError" in messages[0] and "private" not in messages[0] and messages[-1] is None


@pytest.mark.anyio
@pytest.mark.parametrize("failure", ["callback raises", "notifications unavailable", "observer thread ends"])
async def test_a_file_watch_recovers(tmp_path, monkeypatch, failure):
    file, contents = tmp_path / "config.toml", asyncio.Queue()
    errors = [OSError(errno.EIO, "I/O error")] if failure == "callback raises" else []

    def on_change():
        if errors:
            raise errors.pop()
        contents.put_nowait(file.read_text())

    monkeypatch.setattr(file_watcher, "POLL_SECONDS", 0.02)
    if failure == "notifications unavailable":
        monkeypatch.setattr(file_watcher, "Observer", raise_os_error)
    elif failure == "observer thread ends":
        monkeypatch.setattr(file_watcher, "HEALTH_CHECK_SECONDS", 0.05)
    earlier_threads = set(threading.enumerate())
    with closing(FileWatcher([file], on_change)):
        if failure == "observer thread ends":
            (observer,) = (
                thread for thread in set(threading.enumerate()) - earlier_threads if hasattr(thread, "emitters")
            )
            observer.stop()
            observer.join()
        for text in ("first", "second edit"):
            file.write_text(text)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while await contents.get() != text:
                    pass
