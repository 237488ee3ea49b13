"""Detect changes to files, including atomic replacement and changes through symbolic links."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver
from watchdog.observers.polling import PollingObserverVFS

from doorlatch_bridge.system.retry import FailureTracker
from doorlatch_core.base.i18n import _

DEBOUNCE_SECONDS = 0.15
# macOS reports every change at any depth, so a watch on the home directory would fire for every app's files.
USES_POLLING = sys.platform == "darwin"
POLL_SECONDS = 1
HEALTH_CHECK_SECONDS = 60
WATCHED_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,  # the system's queue overflowed, so anything may have changed
]


class FileWatcher(events.FileSystemEventHandler):
    """Calls `on_change` on the event loop, once per burst of writes. A file and its directory need not exist yet."""

    def __init__(self, files: Iterable[Path], on_change: Callable[[], object]) -> None:
        self._files = list(files)
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._relevant_paths: set[str] = set()
        self._directories: set[Path] = set()
        self._uses_polling = USES_POLLING
        self._observer: BaseObserver | None = None
        self._is_closed = False
        self._failures = FailureTracker(_("An edit to a settings file may not have been noticed."))
        self._health_timer = self._loop.call_later(HEALTH_CHECK_SECONDS, self._check_health)
        self._run_with_retry(self._update_watches)

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if not self._relevant_paths.isdisjoint((os.fsdecode(event.src_path), os.fsdecode(event.dest_path))):
            with suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._debounce, event.is_directory)

    def close(self) -> None:
        self._is_closed = True
        self._health_timer.cancel()
        self._failures.record_success()
        self._stop_observer()

    def _scan_relevant_entries(self, directory: str | None) -> Iterator[os.DirEntry[str]]:
        with os.scandir(directory) as entries:
            yield from (entry for entry in entries if entry.path in self._relevant_paths)

    def _update_watches(self) -> None:
        """Watch the nearest existing directory above each file, and above its link target."""
        paths = {variant for file in self._files for variant in (file.parent.resolve() / file.name, file.resolve())}
        self._relevant_paths = {str(ancestor) for path in paths for ancestor in (path, *path.parents)}
        directories = {next(parent for parent in path.parents if parent.is_dir()) for path in paths}
        if directories != self._directories:
            try:
                self._schedule_watches(directories)
            except OSError as error:  # for example, the user's inotify limit is reached
                if self._uses_polling:
                    raise
                logging.getLogger(__name__).info("File notifications are unavailable, so files are polled: %s", error)
                self._uses_polling = True
                self._stop_observer()
                self._schedule_watches(directories)

    def _schedule_watches(self, directories: set[Path]) -> None:
        if self._observer is None:
            observer = (
                PollingObserverVFS(os.stat, self._scan_relevant_entries, polling_interval=POLL_SECONDS)
                if self._uses_polling
                else Observer()
            )
            observer.start()
            self._observer = observer
        self._directories = set()
        self._observer.unschedule_all()
        for directory in directories:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # the health check retries these
                self._observer.schedule(self, str(directory), event_filter=WATCHED_EVENTS)
        self._directories = directories

    def _stop_observer(self) -> None:
        observer, self._observer, self._directories = self._observer, None, set()
        if observer:
            observer.stop()

    def _check_health(self) -> None:
        """Replace an observer that has lost a thread, and report a change, since events may have been missed."""
        self._health_timer = self._loop.call_later(HEALTH_CHECK_SECONDS, self._check_health)
        if observer := self._observer:
            live_emitter_count = sum(emitter.is_alive() for emitter in tuple(observer.emitters))
            if not observer.is_alive() or live_emitter_count < len(self._directories):
                self._stop_observer()
                self._fire()

    def _debounce(self, is_directory: bool) -> None:
        if is_directory:  # a watch ends with its directory, even if another takes the name at once
            self._directories = set()
        self._fire_after(DEBOUNCE_SECONDS)

    def _fire_after(self, delay_seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(delay_seconds, self._fire)

    def _fire(self) -> None:
        if not self._is_closed:
            self._run_with_retry(self._update_watches, self._on_change)

    def _run_with_retry(self, *steps: Callable[[], object]) -> None:
        """Every step runs even if an earlier one fails, so `on_change` is called while no watch can be set up."""
        last_error = None
        for step in steps:
            try:
                step()
            except Exception as error:
                last_error = error
        if last_error:
            self._fire_after(self._failures.record_failure(last_error))
        else:
            self._failures.record_success()
