"""Starting Doorlatch repairs the login item of an installation that has moved."""

import sys

import pytest

from doorlatch_core.install import autostart


@pytest.mark.skipif(sys.platform == "win32", reason="the Run key is the real user's, whatever the home folder")
def test_the_login_item_follows_the_installation_that_starts(gateway, monkeypatch):
    (path,) = autostart.list_autostart_paths()
    autostart.set_enabled(True)
    expected = path.read_bytes()
    with monkeypatch.context() as previous:
        previous.setattr(sys, "frozen", True, raising=False)
        previous.setattr(sys, "executable", "/previous/doorlatch")
        autostart.set_enabled(True)
    assert path.read_bytes() != expected
    gateway.start()
    assert path.read_bytes() == expected
