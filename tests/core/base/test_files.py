import io
import os
import stat
import subprocess
import sys

import pytest

from doorlatch_core.base import files
from doorlatch_core.base.files import open_atomically, remove_stale_temporary_files, write_atomically

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX locks and directory descriptors")


@pytest.fixture(params=["default", "no O_TMPFILE", "no hard links"])
def target(request, tmp_path, monkeypatch):
    def deny_link(*_arguments, **_options):
        raise PermissionError

    if request.param == "no O_TMPFILE":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", deny_link)
    path = tmp_path / "output" / "export.csv"
    write_atomically(path, b"old")
    return path


def run_killed_writer(path, function_name):
    script = f"""
import os, pathlib, sys
from doorlatch_core.base.files import write_atomically
os.{function_name} = lambda *arguments: os._exit(9)
write_atomically(pathlib.Path(sys.argv[1]), b"token")"""
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9


def test_content_is_replaced_only_when_the_block_ends(target):
    with open_atomically(target, 0o640) as file, io.TextIOWrapper(file, encoding="utf-8") as text_file:
        text_file.write("new")
        text_file.flush()
        remove_stale_temporary_files(target.parent)
        assert target.read_bytes() == b"old"
    assert target.read_bytes() == b"new"
    assert list(target.parent.iterdir()) == [target]
    assert sys.platform == "win32" or stat.S_IMODE(target.stat().st_mode) == 0o640


def test_an_exception_keeps_the_old_content_and_no_temporary_file(target):
    with pytest.raises(KeyboardInterrupt), open_atomically(target) as file:
        file.write(b"partial")
        raise KeyboardInterrupt
    assert target.read_bytes() == b"old"
    assert list(target.parent.iterdir()) == [target]


@posix_only
def test_the_file_is_synced_before_the_rename_and_the_directory_after(target, monkeypatch):
    syncs = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: syncs.append((os.fstat(descriptor).st_ino, target.read_bytes()))
    )
    write_atomically(target, b"new")
    assert syncs[-2:] == [(target.stat().st_ino, b"old"), (target.parent.stat().st_ino, b"new")]


@pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")
def test_a_kill_before_the_content_is_complete_leaves_no_file(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("the file system has no O_TMPFILE")
    run_killed_writer(tmp_path / "output" / "mcp.json", "fsync")
    assert list((tmp_path / "output").iterdir()) == []


def test_the_next_write_removes_a_stale_temporary_file_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "WINDOWS_STALE_SECONDS", -1)
    directory = tmp_path / "output"
    run_killed_writer(directory / "mcp.json", "replace")
    assert [path.read_bytes() for path in directory.iterdir()] == [b"token"]
    write_atomically(directory / ".mcp.json.original", b"user's copy")
    write_atomically(directory / "mcp.json", b"")
    assert sorted(path.name for path in directory.iterdir()) == [".mcp.json.original", "mcp.json"]
