"""A leading ~/ is expanded only where it names a path on this computer."""

import json
import os
import sys

import pytest

from doorlatch_bridge.upstream.home_expansion import expand_arguments
from doorlatch_core.settings.model import ServerSettings
from tests.support.gateway import build_server_settings


@pytest.mark.parametrize(
    "line",
    [
        "npx -y server-filesystem ~/local",
        "npx some-server ssh ~/local",
        "ssh host ~/remote",
        "/usr/bin/ssh -T -i ~/local -p 22 host -F ~/local node -i ~/remote",
        "ssh -Ti ~/local -oBatchMode=yes host -- ~/remote",
        "sshpass -f ~/local ssh host ~/remote",
        "docker --config ~/local run -i --env-file ~/local -v ~/local:/data -w ~/remote image -v ~/remote",
        "sudo podman exec -i box ~/remote",
        "docker compose -f ~/local run server ~/remote",
        "kubectl exec --kubeconfig ~/local -i pod -- ~/remote",
        r"C:\Windows\System32\WSL.EXE --cd ~/remote ~/remote",
        "cmd /c wsl node ~/remote",
    ],
)
def test_only_local_paths_are_expanded(line):
    command, *args = line.split()
    expected = [argument.replace("~/local", os.path.expanduser("~/local")) for argument in args]
    assert expand_arguments(ServerSettings(command=command, args=tuple(args))) == expected


def test_a_server_with_literal_args_receives_them_unchanged(gateway):
    output = gateway.directory / "arguments.json"
    source = f"import json, sys, pathlib; pathlib.Path({str(output)!r}).write_text(json.dumps(sys.argv[1:]))"
    gateway.start(build_server_settings("notes", [sys.executable, "-c", source, "~/notes"], "literal_args = true"))
    gateway.connect().request("ping")
    assert json.loads(output.read_text()) == ["~/notes"]
