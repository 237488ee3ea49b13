"""Measure the tray app on an X display: idle CPU and memory, card latency, and the window with a large history.

python tests/benchmarks/bench_window.py [CALL_COUNT]      the default is 1,000,000, which takes minutes to index
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from doorlatch_core.history.database import get_history_path
from doorlatch_core.history.index import get_index_path
from doorlatch_daemon.client import DaemonNotRunningError
from tests.support.display import CARD_TITLE, WINDOW_TITLE, run_display
from tests.support.gateway import Gateway
from tests.support.keyring import run_keyring
from tests.support.waiting import wait_until

IDLE_SECONDS = 10
SEARCH_QUERIES = (
    "",
    "report",
    "report 31415",
    "claude asked read report files 31415",
    "r 7",
    "needle",
    "nothing matches this",
    "delete every row",
    "zq",
)


def print_result(label, value):
    print(f"{label:62} {value}", flush=True)


def measure_idle(display, gateway):
    def get_daemon_status():
        with suppress(DaemonNotRunningError):
            return gateway.get_daemon_status()

    def report_memory(label):
        """Count each page once: PSS discounts pages shared with other programs, and summed RSS repeats libpython."""
        anonymous_bytes, file_backed_bytes = 0, Counter()
        for region in (region for process in processes for region in process.memory_maps()):
            anonymous_bytes += region.anonymous
            file_backed_bytes[region.path] = max(file_backed_bytes[region.path], region.rss - region.anonymous)
        memory_infos = [process.memory_full_info() for process in processes]
        totals = (
            anonymous_bytes + file_backed_bytes.total(),
            sum(info.pss for info in memory_infos),
            sum(info.rss for info in memory_infos),
        )
        print_result(f"{label}: unique pages, PSS, sum of RSS", ", ".join(f"{total / 1e6:.0f} MB" for total in totals))

    start_time = time.perf_counter()
    app = display.launch_doorlatch("background", stderr=None)
    wait_until(get_daemon_status)
    client = gateway.connect().initialize()
    client.call("get_echo")
    print_result("From launch to the first call's response", f"{time.perf_counter() - start_time:.2f} s")
    processes = [psutil.Process(pid) for pid in (app.pid, get_daemon_status().bridge_pid, client.process.pid)]
    time.sleep(3)
    cpu_before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(IDLE_SECONDS)
    cpu_seconds = sum(sum(process.cpu_times()[:2]) for process in processes) - cpu_before
    print_result(f"CPU in {IDLE_SECONDS} idle seconds", f"{cpu_seconds * 1000:.0f} ms")
    report_memory("Tray app, bridge and shim")
    request_id = client.begin_call("write_note", {"text": "hello"})
    display.press_keys(display.wait_for_window(CARD_TITLE), "Escape")
    client.wait_for_response(request_id)
    time.sleep(3)
    report_memory("After a card")
    display.launch_doorlatch().communicate()
    window = display.wait_for_window(WINDOW_TITLE)
    for page_number in range(7, 0, -1):
        display.press_keys(window, f"ctrl+{page_number}", "sleep", 1)
    display.press_keys(window, "ctrl+w", "sleep", 3)
    report_memory("After the window")
    client.close()
    gateway.stop()


def measure_until_painted(get_widget, is_ready, action):
    """Return the wall-clock and CPU seconds from `action` until `is_ready()` is true and the widget is painted."""
    from PySide6.QtCore import QEventLoop, QTimer

    start_time, cpu_start, loop = time.perf_counter(), time.process_time(), QEventLoop()
    action()
    timer = QTimer(interval=4)
    timer.timeout.connect(
        lambda: get_widget() and get_widget().windowHandle().isExposed() and is_ready() and loop.quit()
    )
    timer.start()
    loop.exec()
    timer.stop()
    get_widget().repaint()
    return time.perf_counter() - start_time, time.process_time() - cpu_start


def format_durations(durations):
    return f"{durations[0] * 1000:.0f} ms ({durations[1] * 1000:.0f} ms CPU)"


def measure_cards(app, gateway):
    from tests.desktop.gui.driver import process_events, wait_until

    client = app.run_in_thread(lambda: gateway.connect().initialize())
    app.run_in_thread(client.list_tool_names)
    process_events(2)

    def measure_card(arguments):
        request = {"jsonrpc": "2.0", "id": f"call {time.time_ns()}", "method": "tools/call"}
        frame = json.dumps(request | {"params": {"name": "write_note", "arguments": arguments}}).encode()
        start_time = time.perf_counter()
        durations = measure_until_painted(
            lambda: app.popup.isVisible() and app.popup, lambda: True, lambda: client.send(frame)
        )
        if app.popup.prompt.card.is_placeholder:
            wait_until(lambda: not app.popup.prompt.card.is_placeholder)
            print_result(
                "The full card replaces the placeholder after", f"{(time.perf_counter() - start_time) * 1000:.0f} ms"
            )
        app.popup.dismissed.emit()
        wait_until(app.popup.isHidden)
        process_events(0.3)
        return durations

    times = [measure_card({"path": f"/notes/{n}.txt", "text": "hello"}) for n in range(11)]
    print_result(
        "Call to card on screen: first, then the median",
        f"{format_durations(times[0])}, {format_durations(statistics.median_low(times[1:]))}",
    )
    print_result("With 200 fields", format_durations(measure_card({f"field{n}": n for n in range(200)})))
    print_result("With 45 kB of prose", format_durations(measure_card({"text": "word " * 9_000})))
    print_result("With a 5 MB argument", format_durations(measure_card({"text": "word " * 1_000_000})))


def measure_window(app):
    from tests.desktop.gui.driver import process_events, wait_until

    def get_visible_window():
        return app.frontend.window and app.frontend.window.isVisible() and app.frontend.window

    for attempt in ("first", "repeated"):
        durations = measure_until_painted(
            get_visible_window, lambda: "by rule" in app.get_text(), app.frontend.open_window
        )
        print_result(f"The window opens on Home, with its chart ({attempt})", format_durations(durations))
        process_events(0.5)
        durations = measure_until_painted(
            get_visible_window, lambda: app.page.model.rows, lambda: app.frontend.open_window("history")
        )
        print_result(f"History opens ({attempt})", format_durations(durations))
        start_time = time.perf_counter()
        wait_until(lambda: "History is intact" in app.get_text(), timeout_seconds=600)
        if attempt == "first":
            print_result("Hash chain verification", f"{time.perf_counter() - start_time:.1f} s")
            app.frontend.window.close()
            process_events(0.5)
    for text in SEARCH_QUERIES:
        app.page.model.set_rows([], False, append=False)
        app.page.empty_state.set_content(None)
        durations = measure_until_painted(
            get_visible_window,
            lambda: app.page.model.rows or app.page.empty_state.content,
            lambda text=text: (app.page.search_field.setText(text), app.page.search_field.returnPressed.emit()),
        )
        assert app.page.indexing_banner.content is None
        print_result(f"Search for {text!r}: {len(app.page.model.rows)} rows", format_durations(durations))
        process_events(0.3)


def populate_history(call_count):
    from doorlatch_core.history.indexing import update_index
    from tests.desktop.gui.driver import build_answered_call, record_calls

    rng, first_call_time = random.Random(1), time.time() - 90 * 86_400

    def build_call(index):
        name = "needle" if index == 17 else f"{rng.choice(('report', 'invoice', 'notes'))} {rng.randrange(10**6)}"
        fields = {
            "time": first_call_time + 90 * 86_400 * index / call_count,
            "arguments": {"path": f"/work/files/{name}.txt"},
        }
        if index % 20:
            return fields | {"outcome": "running", "then": [{"outcome": "ran", "duration_ms": 1.0}]}
        return build_answered_call("ran" if index % 100 else "denied", **fields)

    record_calls(map(build_call, range(call_count)))
    start_time = time.process_time()
    update_index()
    file_sizes = f"{get_history_path().stat().st_size / 1e6:.0f} MB, {get_index_path().stat().st_size / 1e6:.0f} MB"
    print_result(
        f"Indexing {call_count:,} calls into an empty index (CPU)", f"{time.process_time() - start_time:.0f} s"
    )
    print_result("File sizes: history, index", file_sizes)


def measure_in_process(part, gateway):
    from PySide6.QtWidgets import QApplication

    from doorlatch_desktop.gui.widgets.theme import follow_system_theme
    from tests.desktop.gui.driver import GuiDriver, process_events

    follow_system_theme(application := QApplication([]))
    app = GuiDriver()
    process_events(1)
    measure_cards(app, gateway) if part == "cards" else measure_window(app)
    app.close()
    application.quit()


def main():
    if sys.argv[1:2] == ["--part"]:  # in a fresh process, so that import time is included
        measure_in_process(sys.argv[2], Gateway(Path.home()))
        return
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {"HOME": directory, "DOORLATCH_HOME": f"{directory}/doorlatch"}
        gateway = Gateway(Path(directory))
        gateway.write_default_settings(gateway.build_scripted_settings())
        with run_display(directory) as display, run_keyring(Path(directory)):
            try:
                measure_idle(display, gateway)
                gateway.run("secret", "set", "mail", input="a stored token")
                print_result("The same with a stored token", "")
                measure_idle(display, gateway)
            finally:
                gateway.close()
            subprocess.run([sys.executable, __file__, "--part", "cards"], env=display.environment(), check=True)
            populate_history(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
            subprocess.run([sys.executable, __file__, "--part", "window"], env=display.environment(), check=True)


if __name__ == "__main__":
    main()
