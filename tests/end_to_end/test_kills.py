"""Kill the shim, bridge, daemon and server at random moments under load. `dev.py faults` is the long run."""

import itertools
import json
import os
import queue
import random
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil

from doorlatch_daemon.client import DaemonNotRunningError
from tests.support.gateway import has_exited, is_error
from tests.support.waiting import wait_until

SEED = int(os.environ.get("FAULT_SEED", "1"))

KILLED = (-9, 15)  # the second is psutil's exit code on Windows
# Off Linux, a shim replaces a dead daemon with the tray app, whose cards this test cannot answer.
VICTIMS = ["shim", "bridge", *(["host"] if sys.platform == "linux" else []), "server"]


class AppThread(threading.Thread):
    """Keeps several calls open, and insists on an answer to each for as long as its shim lives."""

    def __init__(self, gateway, names, changes):
        super().__init__(daemon=True)
        self.gateway, self.names = gateway, names
        self.client = gateway.connect().initialize()
        self.changes = itertools.cycle(changes)
        self.worked_at = 0
        self.succeeded, self.not_done, self.fault = set(), set(), None
        self.running = True

    def run(self):
        try:
            while self.running:
                self._run_round()
        except BaseException as fault:
            self.fault = fault

    def _run_round(self):
        client, start_time = self.client, time.monotonic()
        tools = ("get_echo", "get_slowly", "get_size", next(self.changes), "get_echo")
        calls = {}
        try:
            for tool in tools:
                name = f"call-{next(self.names)}-"
                calls[client.begin_call(tool, {"text": name, "size": 200_000, "seconds": 0.01})] = name
            self._collect(client, calls, start_time)
        except OSError, AssertionError:
            assert client.process.wait(10) in KILLED, "the connection closed although its shim was not killed"
            self.client = self.gateway.connect()
            while "error" in self.client.initialize().initialized:
                pass

    def _collect(self, client, calls, start_time):
        while calls:
            try:
                answer = json.loads(client.read_next_line())
            except queue.Empty:
                raise RuntimeError(f"never answered: {calls}") from None
            except ValueError:
                continue  # a frame torn by the kill; its request is answered again
            name = calls.pop(answer.get("id"), None)
            if name and not is_error(answer):
                self.succeeded.add(name)
                self.worked_at = max(self.worked_at, start_time)
            elif name and "unknown" not in str(answer):
                self.not_done.add(name)


class ApproverThread(threading.Thread):
    """Allows every write and denies every deletion, at the terminal."""

    def __init__(self, gateway):
        super().__init__(daemon=True)
        self.gateway, self.running = gateway, True

    def run(self):
        while self.running:
            time.sleep(0.02)
            card = self.gateway.output[-3000:].rpartition("== Doorlatch approval")[2]
            with suppress(OSError, ValueError):
                # Deny a replaced card, which rejects approval at first and would delay the run.
                self.gateway.type_line("y" if "write_note" in card and "answer again" not in card else "n")


def test_no_kill_runs_a_call_twice_without_an_approval_or_unrecorded(gateway, request):
    choose = random.Random(SEED)
    gateway.write_default_settings(gateway.build_scripted_settings())
    gateway.start()
    names = itertools.count()
    apps, user = (
        [AppThread(gateway, names, ["get_echo"]), AppThread(gateway, names, ["write_note", "delete_note"])],
        ApproverThread(gateway),
    )
    for thread in (*apps, user):
        thread.start()
    recoveries = []
    for _ in range(request.config.getoption("kills")):
        time.sleep(choose.random() * 0.15)
        victim = choose.choice(VICTIMS)
        with suppress(psutil.NoSuchProcess, DaemonNotRunningError):
            status = gateway.get_daemon_status()
            servers = [child.pid for child in psutil.Process(status.bridge_pid).children()]
            pids = {
                "shim": [app.client.process.pid for app in apps],
                "bridge": [status.bridge_pid],
                "host": [status.daemon_pid],
            }
            psutil.Process(choose.choice(pids.get(victim) or servers or [status.bridge_pid])).kill()
        killed_at = time.monotonic()
        wait_until(lambda at=killed_at: all(app.worked_at > at or app.fault for app in apps), 60)
        recoveries.append((victim, time.monotonic() - killed_at))
        assert [app.fault for app in apps] == [None, None], victim
        if victim == "host":
            assert "Traceback" not in gateway.output, gateway.output
            gateway.start()
    wait_until(
        lambda: b"write_note" in b"".join(gateway.read_received_frames())
    )  # a short run may not have had an approval yet
    for thread in (*apps, user):
        thread.running = False
        thread.join()
    gateway.close()

    ran = Counter(call["arguments"]["text"] for call in gateway.read_received_calls())
    history = {call.arguments["text"]: call for call in gateway.read_history()}
    assert [app.fault for app in apps] == [None, None] and max(ran.values()) == 1 and ran.keys() <= history.keys()
    changes = [history[name] for name in ran if not history[name].tool.startswith("get_")]
    assert changes and {call.decided_by for call in changes} == {"You, in the terminal"}
    assert {history[name].outcome for name in ran} <= {"ran", "unknown"}
    assert {name for app in apps for name in app.not_done & ran.keys()} == set()
    assert {name for app in apps for name in app.succeeded - ran.keys()} == set()
    assert gateway.run("history", "--verify").returncode == 0
    test_pids = [
        process.pid
        for process in psutil.process_iter(["cmdline"])
        if str(gateway.directory) in str(process.info["cmdline"])
    ]
    assert wait_until(lambda: all(map(has_exited, test_pids)))
    for victim in dict(recoveries):
        seconds = sorted(duration for killed, duration in recoveries if killed == victim)
        median, worst = seconds[len(seconds) // 2], seconds[-1]
        print(f"{victim}: {len(seconds)} kills, working again in {median:.2f} s, at worst {worst:.2f} s")
    print(f"{len(ran)} calls ran, {len(changes)} of them approved changes")
