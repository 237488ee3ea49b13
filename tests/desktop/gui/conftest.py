import pytest

from doorlatch_desktop.gui.card import allow
from doorlatch_desktop.gui.widgets.theme import follow_system_theme
from tests.desktop.gui.driver import GuiDriver


@pytest.fixture(scope="session")
def themed(qapp):
    follow_system_theme(qapp)
    qapp.setQuitOnLastWindowClosed(False)


@pytest.fixture
def start(themed, qtbot, gateway, monkeypatch):
    """Starts the app. Allow wakes sooner here; test_card.py checks the real second."""
    monkeypatch.setattr(allow, "ACTIVATION_DELAY_MS", 50)
    running = []

    def launch(settings=None):
        while running:
            running.pop().close()
        if settings is not None:
            gateway.write_default_settings(settings)
        running.append(GuiDriver())
        return running[0]

    yield launch
    for app in running:
        app.close()


@pytest.fixture
def connected(start, gateway):
    """The app with the scripted server, and a client of it."""

    def launch(extra="", before=""):
        app = start(before + gateway.build_scripted_settings(extra))
        return app, gateway.connect().initialize()

    return launch
