"""Which directories of the app's PATH a server with a stored secret needs."""

import os
import shlex
import sys

import pytest

from doorlatch_bridge.upstream.launch import build_launch_spec
from doorlatch_bridge.upstream.launch_authorization import collect_inputs
from doorlatch_core.origin import ClientContext
from doorlatch_core.settings.launch import expand_without_secrets
from doorlatch_core.settings.model import ServerSettings

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The executables are shell scripts")


def write_executable(path, text="#!/bin/sh\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name in ("login/python", "login/npx", "login/sh", "login/env", "venv/python", "venv/notes-mcp"):
        write_executable(tmp_path / name)
    write_executable(tmp_path / "serve.py", "#!/usr/bin/env python\n")
    write_executable(tmp_path / "start.sh", "#!/bin/sh\nexec python -m notes\n")
    write_executable(tmp_path / "fixed.js", "#!/usr/bin/env node\n// python\n")
    (tmp_path / "link").symlink_to(tmp_path / "login")
    monkeypatch.setenv("PATH", str(tmp_path / "login"))
    return tmp_path.resolve()


def resolve_directories(root, line, app_directories=("venv", "login"), env=None):
    """The directories that need a card. Asserts that the launch adds exactly those to PATH."""
    command, *args = shlex.split(line)
    server = ServerSettings(
        command=command, args=tuple(args), env={"TOKEN": "${secret:a}"} | (env or {}), cwd=str(root)
    )
    origin = ClientContext(str(root), {"PATH": os.pathsep.join(str(root / name) for name in app_directories)})
    directories = [entry.value for entry in collect_inputs(server, origin) if entry.kind == "search_path"]
    launch = build_launch_spec(server, expand_without_secrets(server, origin), origin)
    assert launch.env["PATH"].split(os.pathsep) == [*directories, str(root / "login")]
    return directories


@pytest.mark.parametrize(
    "line",
    [
        "python -m notes",
        "notes-mcp",
        "env A=1 python x",
        "sh -c 'cd x&&python y'",
        "./serve.py",
        "./start.sh",
        "sh start.sh",
    ],
)
def test_a_directory_that_supplies_the_program_is_used_and_needs_a_card(line, root):
    assert resolve_directories(root, line) == [str(root / "venv")]


@pytest.mark.parametrize("line", ["npx some-server python", "login/python x", "./fixed.js"])
def test_a_directory_that_supplies_no_program_is_ignored(line, root):
    assert resolve_directories(root, line) == []


@pytest.mark.parametrize("app_directories", [("login", "venv"), ("link",), ("absent",), ()])
def test_a_program_from_the_login_path_needs_no_card(app_directories, root):
    assert resolve_directories(root, "python -m notes", app_directories) == []


def test_a_path_in_the_settings_takes_precedence(root):
    assert resolve_directories(root, "python -m notes", env={"PATH": str(root / "login")}) == []
