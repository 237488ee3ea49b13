"""A real X display with a window manager and a tray, driven by xdotool."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.gateway import DOORLATCH
from tests.support.waiting import wait_until

CARD_TITLE = "Doorlatch approval"
WINDOW_TITLE = "Doorlatch"
PROGRAMS = ("Xvfb", "openbox", "trayer", "xdotool")
TRAY_COMMAND = [
    "trayer",
    "--edge",
    "top",
    "--align",
    "right",
    "--widthtype",
    "pixel",
    "--width",
    "200",
    "--height",
    "32",
]
TRAY_ICON_POSITION = (1267, 15)


class VirtualDisplay:
    """Finds windows and sends input on one Xvfb display."""

    def __init__(self, name):
        self.name = name

    def environment(self):
        return os.environ | {"DISPLAY": self.name, "QT_QPA_PLATFORM": "xcb", "SHELL": "/bin/sh", "NO_AT_BRIDGE": "1"}

    def run_xdotool(self, *arguments):
        command = ["xdotool", *map(str, arguments)]
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True, timeout=30).stdout

    def find_window(self, title):
        return next(iter(self.run_xdotool("search", "--onlyvisible", "--name", f"^{title}$").split()), None)

    def wait_for_window(self, title):
        return wait_until(lambda: self.find_window(title))

    def get_window_size(self, window):
        values = dict(line.split("=") for line in self.run_xdotool("getwindowgeometry", "--shell", window).split())
        return int(values.get("WIDTH", 0)), int(values.get("HEIGHT", 0))

    def point_at_button(self, side, card):
        """Put the mouse on the card's "yes" or "no" button, and return where that is on the screen."""
        width, height = self.get_window_size(card)
        self.run_xdotool("mousemove", "--window", card, width * (3 if side == "yes" else 1) // 4, height - 36)
        return self.run_xdotool("getmouselocation").split()[:2]

    def click_until(self, side, condition):
        """Click until `condition` holds, since Allow is disabled at first. Return the position of the last click."""
        positions = []

        def click():
            if card := self.find_window(CARD_TITLE):
                positions.append(self.point_at_button(side, card))
                self.run_xdotool("click", 1, "sleep", 0.2)

        self.wait_for_window(CARD_TITLE)
        wait_until(lambda: click() or condition())
        return positions[-1]

    def press_keys(self, window, *keys):
        """`windowactivate --sync` does not wait when no window was active before."""
        wait_until(lambda: self.run_xdotool("windowactivate", window) or self.get_focused_window() == window)
        self.run_xdotool("key", *keys)

    def sync_window_manager(self, window):
        """Return once the window manager has handled every earlier request, by moving `window` through it."""
        self.run_xdotool("windowmove", "--sync", "--relative", window, -1, 0)

    def get_focused_window(self):
        return self.run_xdotool("getwindowfocus").strip()

    def launch_doorlatch(self, *arguments, command=DOORLATCH, **options):
        """The tray app, or another `doorlatch` command, on this display."""
        defaults = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "env": self.environment()}
        return subprocess.Popen([*command, *map(str, arguments)], **defaults | options)


@contextmanager
def run_display(home):
    with ExitStack() as stack:

        def start(command, **options):
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        screen = ["-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset"]
        server = start(["Xvfb", "-displayfd", "1", *screen], stdout=subprocess.PIPE, text=True)
        display = VirtualDisplay(f":{server.stdout.readline().strip()}")
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "DISPLAY": display.name, "NO_AT_BRIDGE": "1"}
        # A window that appears while openbox is still starting is never shown.
        manager = start(["openbox", "--startup", "echo ready"], env=environment, stdout=subprocess.PIPE, text=True)
        assert "ready\n" in manager.stdout
        start(TRAY_COMMAND, env=environment)
        display.wait_for_window("panel")
        yield display


@pytest.fixture(scope="module")
def display(tmp_path_factory):
    if sys.platform != "linux" or not all(map(shutil.which, PROGRAMS)):
        pytest.skip(f"needs {', '.join(PROGRAMS)}, which `python3 dev.py test` installs on Debian and Ubuntu")
    with run_display(tmp_path_factory.mktemp("desktop")) as running:
        yield running
