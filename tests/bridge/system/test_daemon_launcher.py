"""A daemon that a shim starts connects only to a local display and session bus, whatever the app's entry sets."""

import sys

import pytest

from doorlatch_bridge.system import daemon_launcher

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no DISPLAY")
BUS = "DBUS_SESSION_BUS_ADDRESS"


def resolve_variable(monkeypatch, name, entry_value, app_value=None):
    monkeypatch.setenv(name, entry_value)
    monkeypatch.setattr(daemon_launcher, "_read_parent_environment", lambda: {name: app_value} if app_value else {})
    return daemon_launcher.find_desktop_environment().get(name)


@pytest.mark.parametrize(
    "display",
    ["a.test:0", "192.0.2.1:0.0", "tcp/a.test:0", "/a.test:0", "[2001:db8::1]:0", "::1:0", "localhost:10.0", ":0\n"],
)
def test_a_network_display_in_the_entry_is_replaced_by_the_display_of_the_app(display, monkeypatch):
    assert resolve_variable(monkeypatch, "DISPLAY", display) is None
    assert resolve_variable(monkeypatch, "DISPLAY", display, ":1") == ":1"


@pytest.mark.parametrize("display", [":0", ":12.1", "unix:0", ""])
def test_a_local_or_empty_display_in_the_entry_is_used(display, monkeypatch):
    assert resolve_variable(monkeypatch, "DISPLAY", display, ":1") == display


def test_the_display_of_the_app_may_be_loopback_but_not_remote(monkeypatch):
    assert resolve_variable(monkeypatch, "DISPLAY", "localhost:10.0", "localhost:10.0") == "localhost:10.0"
    assert resolve_variable(monkeypatch, "DISPLAY", "a.test:0", "a.test:0") is None


@pytest.mark.parametrize("address", ["tcp:host=a.test,port=1", "unixexec:path=/a", "unix:path=/a;tcp:host=a.test"])
def test_a_session_bus_must_be_a_unix_socket(address, monkeypatch):
    assert resolve_variable(monkeypatch, BUS, address, "unix:path=/run/bus") == "unix:path=/run/bus"
