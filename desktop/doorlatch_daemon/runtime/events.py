"""Signals, and the shared objects through which components report to the user. All run on the daemon's event loop."""

import logging
from collections.abc import Callable


class Signal[*Arguments]:
    """A typed event whose listeners run synchronously, in the order in which they were connected."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[*Arguments], object]] = []

    @property
    def has_listeners(self) -> bool:
        return bool(self._listeners)

    def connect(self, listener: Callable[[*Arguments], object]) -> None:
        self._listeners.append(listener)

    def disconnect(self, listener: Callable[[*Arguments], object]) -> None:
        self._listeners.remove(listener)

    def emit(self, *arguments: *Arguments) -> None:
        """Call each listener. An exception propagates to the caller, and the remaining listeners are not called."""
        for listener in tuple(self._listeners):
            listener(*arguments)


class IsolatedSignal[*Arguments](Signal[*Arguments]):
    """A Signal that logs a listener's exception and still calls the remaining listeners."""

    def emit(self, *arguments: *Arguments) -> None:
        for listener in tuple(self._listeners):
            try:
                listener(*arguments)
            except Exception:
                logging.getLogger(__name__).exception("A listener failed")


class Notifier:
    """Routes one-time messages to the front ends (`notified`) and to the history (`note_recorded`)."""

    def __init__(self) -> None:
        self.notified = Signal[str]()  # has no listeners in a headless daemon
        self.note_recorded = Signal[str]()

    def notify_user(self, text: str) -> None:
        self.notified.emit(text)

    def record_note(self, text: str) -> None:
        self.note_recorded.emit(text)

    def notify_and_record(self, text: str) -> None:
        self.record_note(text)
        self.notify_user(text)


class HealthIssues:
    """The warnings that stay on display until they are cleared, by key."""

    def __init__(self) -> None:
        self._messages: dict[str, str] = {}
        self.changed = Signal[()]()

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(self._messages.values())

    def set_issue(self, key: str, message: str | None) -> None:
        """Set the issue `key`, or clear it if `message` is None or empty."""
        if self._messages.get(key) == (message or None):
            return
        if message:
            self._messages[key] = message
        else:
            del self._messages[key]
        self.changed.emit()


class FrontendRegistry:
    """The front ends that can answer an approval request now, by name."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.unregistered = Signal[()]()
        self.window_requested = Signal[()]()  # only the GUI listens

    def register(self, name: str) -> None:
        self.names.add(name)

    def unregister(self, name: str) -> None:
        if name in self.names:
            self.names.remove(name)
            self.unregistered.emit()
