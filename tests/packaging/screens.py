"""The approval card, answered with the mouse on the system's own screen."""

import sys
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from tests.support.display import CARD_TITLE, run_display
from tests.support.waiting import wait_until


@contextmanager
def open_focused_window():
    """On Windows: another program's window, which has the keyboard."""
    import win32api
    import win32con
    import win32gui

    made = Future()

    def show():
        style = win32con.WS_OVERLAPPEDWINDOW | win32con.WS_VISIBLE
        made.set_result(win32gui.CreateWindow("EDIT", "A letter", style, 100, 100, 300, 200, 0, 0, 0, None))
        win32gui.PumpMessages()

    (thread := threading.Thread(target=show, daemon=True)).start()
    window = made.result(30)
    wait_until(lambda: click_on_windows(window, 50, 50) or win32gui.GetForegroundWindow() == window)
    try:
        yield
    finally:
        win32api.PostThreadMessage(thread.native_id, win32con.WM_QUIT)


def click_on_windows(window, x, y):
    import win32api
    import win32con
    import win32gui

    win32api.SetCursorPos(win32gui.ClientToScreen(window, (x, y)))
    for event in (win32con.MOUSEEVENTF_LEFTDOWN, win32con.MOUSEEVENTF_LEFTUP):
        win32api.mouse_event(event, 0, 0)
    time.sleep(0.3)


def allow_on_windows(condition):
    import win32gui

    def find():
        windows = []
        win32gui.EnumWindows(lambda window, _: windows.append(window), None)
        return [
            window
            for window in windows
            if win32gui.GetWindowText(window) == CARD_TITLE and win32gui.IsWindowVisible(window)
        ]

    def click():  # Allow is disabled at first
        for card in find():
            _, _, width, height = win32gui.GetClientRect(card)
            click_on_windows(card, width * 3 // 4, height - 36)

    wait_until(find)
    time.sleep(2)  # in which a card that takes the keyboard would have done so
    assert win32gui.GetForegroundWindow() not in find()
    wait_until(lambda: condition() or click())


@contextmanager
def real_screen(home, monkeypatch):
    """Yields a function that presses Allow until a condition holds; on macOS None, as that needs a user's consent."""
    monkeypatch.delenv("QT_QPA_PLATFORM")
    if sys.platform == "darwin":
        yield None
    elif sys.platform == "win32":
        with open_focused_window():
            yield allow_on_windows
    else:
        with run_display(home) as display:
            monkeypatch.setenv("DISPLAY", display.name)
            monkeypatch.setenv("SHELL", "/bin/sh")
            yield partial(display.click_until, "yes")
