"""The log holds every uncaught exception of the daemon and its children, and no stored secret."""

import logging
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from doorlatch_core.log.entry import build_entry, format_entry
from doorlatch_core.log.file import MAX_FILE_BYTES, append_to_log, get_log_path
from tests.support.gateway import ROOT
from tests.support.waiting import TIMEOUT_SECONDS

SECRET = "plain words and a 'quote'"  # `mask_text` does not recognise it
FAILING_DAEMON = """
import asyncio, logging, sys, threading
from contextlib import suppress
import msgspec
from PySide6.QtCore import QCoreApplication, QTimer
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.log.capture import capture_daemon_logs
from doorlatch_core.log.file import get_log_path
from doorlatch_daemon.runtime.jobs import run_subprocess_job
from doorlatch_daemon.bootstrap import open_daemon
from doorlatch_daemon.messages import DaemonRole
from tests.support.waiting import wait_until_async

secret = sys.argv[1]

def raise_error(name, *_arguments):
    raise type(name, (Exception,), {})("message-with " + secret)

async def fail_in_task():
    raise_error("TaskError")

async def main():
    def attach(daemon):
        daemon.notifier.notified.connect(print)

    async with open_daemon(DaemonRole.PERSISTENT, attach=attach) as daemon:
        if daemon.keys.can_verify_signatures:
            daemon.keys.set_secret("stored", secret)
        threading.Thread(target=raise_error, args=("ThreadError",)).start()
        asyncio.get_running_loop().call_soon(raise_error, "CallbackError", secret * 9)
        create_background_task(fail_in_task())
        application = QCoreApplication([])
        QTimer.singleShot(0, lambda: raise_error("SlotError"))
        application.processEvents()
        logging.getLogger("library").warning(f"formatted {secret}")
        daemon.bridge.send_notification(msgspec.defstruct(secret, [])())
        with suppress(DoorlatchError):
            await run_subprocess_job(secret, int)
        expected_texts = ("ERROR bridge", "ERROR job", "TaskError")
        await wait_until_async(lambda: all(text in get_log_path().read_text() for text in expected_texts))

capture_daemon_logs()
asyncio.run(main())
"""


def run_failing_daemon():
    command = [sys.executable, "-c", FAILING_DAEMON, SECRET]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS * 2, check=True, cwd=ROOT)
    log = get_log_path().read_text()
    for error_name in ("ThreadError", "CallbackError", "TaskError", "SlotError", "KeyError"):
        assert error_name in log
    assert "plain words" not in log + result.stderr
    assert result.stderr.count("Traceback") >= 6  # the `gateway` fixture relies on this
    assert result.stdout.count(str(get_log_path())) == 1
    return log


def test_exceptions_are_logged_without_secrets_in_every_state_of_the_keyring(keyring):
    assert "message-with [secret removed by Doorlatch]" in run_failing_daemon()
    assert sys.platform == "win32" or get_log_path().stat().st_mode & 0o077 == 0
    get_log_path().unlink()
    keyring.lock()
    assert "Error: message-with" not in run_failing_daemon()


def test_a_daemon_that_a_shim_starts_logs_and_doctor_names_the_file(gateway):
    gateway.write_default_settings(gateway.build_scripted_settings())
    gateway.connect().initialize()
    assert "is starting" in get_log_path().read_text()
    assert str(get_log_path()) in gateway.run("doctor").stdout


def test_text_from_a_server_cannot_forge_an_entry_or_control_a_terminal():
    text = "a\n2027-01-01T00:00:00 ERROR forged\r\x1b[2J\u2028 ghp_" + "a1B2" * 9
    record = logging.LogRecord("doorlatch_bridge", logging.WARNING, "", 0, "Server said %s", (text,), None)
    _first_line, second_line = format_entry(build_entry(record, "bridge"), str).splitlines()
    assert second_line.startswith("    2027") and second_line.isprintable() and "a1B2" not in second_line


def test_concurrent_processes_rotate_without_losing_or_mixing_lines():
    lines = [f"{number:04}{'x' * 4000}" for number in range(400)]
    with ProcessPoolExecutor(3, get_context("spawn")) as executor:
        list(executor.map(append_to_log, lines))
    files = [get_log_path(), get_log_path().with_suffix(".log.1")]
    assert sorted(line.split()[1] for file in files for line in file.read_text().splitlines()) == lines
    assert all(file.stat().st_size <= MAX_FILE_BYTES for file in files)
