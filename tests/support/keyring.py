"""A real GNOME Keyring, on a session bus of its own. On Windows, the scratch home's entry in Credential Manager."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from unittest import mock

import pytest

from doorlatch_core.base.directories import get_home_override
from doorlatch_core.secrets.keys import SERVICE
from tests.support.waiting import wait_until

PASSWORD = b"a test keyring"
# No service directories, so that the bus activates nothing.
BUS_CONFIG = """<busconfig><type>session</type><listen>unix:path={directory}/bus</listen>
<policy context="default"><allow send_destination="*"/>
<allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""


class GnomeKeyring:
    """Controls a gnome-keyring-daemon process."""

    def __init__(self, directory):
        self._environment = os.environ | {"XDG_RUNTIME_DIR": directory}
        self._daemon = None

    def unlock(self):
        """With no display for a prompt, the way to unlock is to start the daemon again with the password."""
        self.stop()
        command = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._daemon = subprocess.Popen(command, stdin=subprocess.PIPE, env=self._environment, **quiet)
        self._daemon.stdin.write(PASSWORD)
        self._daemon.stdin.close()
        wait_until(self._is_open)

    def lock(self):
        self._call_with_collection(lambda collection: collection.lock())

    def delete_entries(self):
        self._call_with_collection(lambda collection: [item.delete() for item in collection.get_all_items()])

    def read_entries(self):
        return self._call_with_collection(lambda collection: [item.get_secret() for item in collection.get_all_items()])

    def stop(self):
        if self._daemon:
            self._daemon.terminate()
            self._daemon.wait()

    def _is_open(self):
        from secretstorage import SecretStorageException

        try:
            return not self._call_with_collection(lambda collection: collection.is_locked())
        except SecretStorageException:
            return False

    @staticmethod
    def _call_with_collection(function):
        import secretstorage

        with secretstorage.dbus_init() as connection:
            return function(secretstorage.Collection(connection))


class WindowsCredentials:
    """The scratch home's entry in Credential Manager, with the interface of `GnomeKeyring`."""

    def __init__(self):
        from keyring.backends.Windows import WinVaultKeyring

        self._store, self._account = WinVaultKeyring(), get_home_override()

    def lock(self):
        pytest.skip("Windows' credential store has no locked state")

    def delete_entries(self):
        if self.read_entries():
            self._store.delete_password(SERVICE, self._account)

    def read_entries(self):
        entry = self._store.get_password(SERVICE, self._account)
        return [entry.encode()] if entry else []


def is_installed():
    return bool(shutil.which("gnome-keyring-daemon") and shutil.which("dbus-daemon"))


@contextmanager
def run_keyring(home):
    with tempfile.TemporaryDirectory() as directory:
        (home / "bus.conf").write_text(BUS_CONFIG.format(directory=directory))
        command = ["dbus-daemon", "--nofork", "--print-address", f"--config-file={home / 'bus.conf'}"]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as bus,
            mock.patch.dict(os.environ, DBUS_SESSION_BUS_ADDRESS=bus.stdout.readline().strip()),
        ):
            running = GnomeKeyring(directory)
            try:
                running.unlock()
                yield running
            finally:
                running.stop()
                bus.terminate()


@pytest.fixture
def keyring(home, monkeypatch):
    """A real keyring. Request it before `gateway`, so that it outlives the daemon."""
    if sys.platform == "win32":
        monkeypatch.delenv("PYTHON_KEYRING_BACKEND")
        yield (credentials := WindowsCredentials())
        credentials.delete_entries()
        return
    if not is_installed():
        pytest.skip("GNOME Keyring is not installed")
    with run_keyring(home) as running:
        yield running
