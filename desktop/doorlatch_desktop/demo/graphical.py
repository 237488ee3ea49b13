"""The demo in the tray app: the user answers the cards, and then the history opens."""

from collections.abc import Callable
from pathlib import Path

from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.demo.scenes import DemoScene, run_scenes
from doorlatch_desktop.gui.app import run_tray_app
from doorlatch_desktop.terminal.console import print_text


def run_demo(settings: Path, scenes: list[DemoScene]) -> bool:
    results = []

    async def run_startup_task(api: DaemonApi, open_page: Callable[[str], object]) -> None:
        print_text("A pretend AI app is working in a scratch folder. Answer the two cards that appear as you like.")
        results.append(await run_scenes(api, scenes))
        open_page("history")
        print_text("The history is open. To end the demo, choose Quit in Doorlatch's tray menu, or press Ctrl+C here.")

    return run_tray_app(str(settings), show_window=False, startup_task=run_startup_task) == 0 and all(results)
