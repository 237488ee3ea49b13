"""What the build puts into the bundle, as far as that can be told without building."""

import shutil
import sys
from importlib import import_module

import pytest

from doorlatch_bridge.system.environment import get_process_environment
from doorlatch_desktop import cli
from tests.support.gateway import ROOT


@pytest.fixture
def contents(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "packaging")
    return import_module("contents")


def test_what_is_loaded_by_name_or_as_a_file_is_collected(contents):
    commands = {f"doorlatch_desktop.commands.{name}" for name in (*cli.COMMANDS, *cli.INTERNAL_COMMANDS)}
    assert commands | {"sqlglot.dialects.postgres", "pg8000"} <= set(contents.list_hidden_imports())
    sources = [source for source, _ in contents.list_data_files()]
    for ending in ("env.py", "logo.svg", "banner.js", "public_suffix_list.dat"):
        assert any(source.endswith(ending) for source in sources), ending


def test_development_tools_stay_out_and_every_library_that_we_import_is_declared(contents):
    excluded = set(contents.list_excluded_modules())
    assert {"pytest", "mypy", "readline"} <= excluded and excluded.isdisjoint({"mcp", "google", "doorlatch_core"})


def test_no_library_that_ships_is_under_the_gpl(contents):
    notices = import_module("notices")
    assert all(text for _, text in map(notices._build_library_section, contents.list_runtime_distributions()))
    for licence in ("GPL-3.0-or-later", "AGPL-3.0-only", "GNU General Public License v2 (GPLv2)", "MIT AND GPL-2.0"):
        assert notices.is_copyleft(licence)
    for licence in ("MIT", "LGPL-3.0-only OR GPL-2.0-only"):
        assert not notices.is_copyleft(licence)


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="it needs Debian's list of packages")
def test_a_system_library_of_unknown_licence_stops_the_build(contents, tmp_path):
    with pytest.raises(SystemExit, match="No licence text was found for libstray"):
        import_module("notices").write_notices(tmp_path, [("libstray.so.1", "/usr/lib/libstray.so.1", "BINARY")])


def test_unused_parts_of_qt_go_with_the_links_that_lead_to_them(contents):
    def parts(name):
        framework = f"PySide6/Qt/lib/Qt{name}.framework"
        return [
            (f"PySide6/Qt/lib/libQt6{name}.so.6", "/venv/lib", "BINARY"),
            (f"libQt6{name}.so.6", f"PySide6/Qt/lib/libQt6{name}.so.6", "SYMLINK"),
            (f"{framework}/Versions/A/Qt{name}", "/venv/lib", "BINARY"),
            (f"{framework}/Versions/Current", "A", "SYMLINK"),
            (f"Qt{name}", f"{framework}/Versions/A/Qt{name}", "SYMLINK"),
        ]

    kept = [*parts("Widgets"), ("PySide6/Qt/plugins/platforms/libqcocoa.dylib", "/venv/lib", "BINARY")]
    dropped = [*parts("VirtualKeyboard"), ("libreadline.so.8", "/lib/x86_64-linux-gnu/libreadline.so.8", "BINARY")]
    assert contents.filter_entries(kept + dropped) == kept


def test_a_bundles_library_paths_are_not_passed_on(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "doorlatch"))
    before = get_process_environment()
    monkeypatch.setenv("PATH", str(tmp_path / "_internal" / "PySide6"), prepend=";" if sys.platform == "win32" else ":")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "_internal"))
    monkeypatch.setenv("_PYI_ARCHIVE_FILE", sys.executable)
    assert get_process_environment() == before
