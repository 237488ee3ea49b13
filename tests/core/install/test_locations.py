import io
import json
import os
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from doorlatch_core.base import directories
from doorlatch_core.install import locations

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="the shim is a shell script only on POSIX")
needs_distlib = pytest.mark.skipif(not find_spec("distlib"), reason="distlib is installed only on Windows")
ARGUMENTS = ["a b", "", "$HOME", "it's"]


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def run_shim():
    return subprocess.run([locations.get_shim_path(), *ARGUMENTS], env={}, capture_output=True, text=True)


def test_the_command_runs_this_installation_from_any_directory(tmp_path):
    (tmp_path / "doorlatch_desktop.py").write_text("print('planted')")
    result = subprocess.run(locations.build_command("--version"), cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.startswith("Doorlatch ")


def test_installation_directories_hold_only_doorlatch():
    result = locations.list_installation_directories()
    assert [Path(directory).name for directory in result[: len(locations.PACKAGES)]] == list(locations.PACKAGES)
    assert sys.base_prefix not in result
    assert str(Path(__file__).parents[3]) not in result


@posix_only
def test_the_shim_starts_isolated_with_its_arguments_and_home(tmp_path, monkeypatch):
    package = tmp_path / "it's é" / "doorlatch_bridge"
    report = "[sys.argv[1:], os.environ['DOORLATCH_HOME'], sys.flags.isolated, sys.flags.no_site]"
    write_executable(
        package / "shim" / "main.py", f"import json, os, sys\ndef main(): print(json.dumps({report})); return 3"
    )
    monkeypatch.setattr(locations, "_list_package_directories", lambda: [str(package)])
    locations.install_shim()
    result = run_shim()
    assert (json.loads(result.stdout), result.returncode) == ([ARGUMENTS, directories.get_home_directory(), 1, 1], 3)
    written = os.stat(locations.get_shim_path())
    locations.install_shim()
    assert os.stat(locations.get_shim_path()).st_ino == written.st_ino


@posix_only
def test_the_shim_follows_a_moved_bundle_but_not_into_a_temporary_location(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    bundle = write_executable(tmp_path / "old" / "doorlatch-shim", '#!/bin/sh\necho "$0 $# $DOORLATCH_HOME"').parent
    monkeypatch.setattr(sys, "executable", str(bundle / "doorlatch"))
    locations.install_shim()
    bundle = bundle.rename(tmp_path / "new place")
    assert run_shim().stderr.startswith("Doorlatch has been moved or removed.")
    for directory in (bundle, tmp_path / "AppTranslocation" / "x"):
        monkeypatch.setattr(sys, "executable", str(directory / "doorlatch"))
        locations.install_shim()
        assert run_shim().stdout.strip() == f"{bundle}/doorlatch-shim 4 {directories.get_home_directory()}"


@needs_distlib
def test_the_windows_launcher_is_a_windowed_program_with_the_script_inside():
    content = locations._build_windows_launcher()
    header = int.from_bytes(content[0x3C:0x40], "little")
    assert (content[:2], content[header + 92]) == (b"MZ", 2)  # IMAGE_SUBSYSTEM_WINDOWS_GUI
    assert b"doorlatch_bridge.shim.main" in zipfile.ZipFile(io.BytesIO(content)).read("__main__.py")
    assert content == locations._build_windows_launcher()


@needs_distlib
def test_the_windows_launcher_of_a_bundle_leads_to_its_shim(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "doorlatch"))
    assert f'#!"{tmp_path / "doorlatch-shim"}'.encode() in locations._build_windows_launcher()
    for before in ([], [locations.LAUNCHER_OPTION, locations.get_shim_path()]):
        monkeypatch.setattr(sys, "argv", ["doorlatch-shim", *before, "files"])
        assert locations.get_shim_arguments() == ["files"]
