"""Expands a leading ~/ in a server's arguments, except in those that name a path on another machine."""

import os
import re
from collections.abc import Sequence

from doorlatch_bridge.upstream.command_line import get_program_name
from doorlatch_core.settings.model import ServerSettings

WRAPPERS = frozenset("cmd env sudo doas sshpass timeout nice nohup stdbuf".split())
SSH_CLIENTS = frozenset("ssh autossh".split())
SSH_OPTION_WITH_VALUE = re.compile(r"-[46AaCfGgKkNnqsTtVvXxYy]*[BbcDEeFIiJLlmOoPpQRSWw]")
# Every argument of these is read on the other machine.
REMOTE_SHELLS = frozenset("wsl plink mosh orb lima".split())
# Arguments after one of REMOTE_SUBCOMMANDS are read in a container or on another machine.
REMOTE_CLIENTS = frozenset(
    """docker docker-compose podman nerdctl finch container kubectl oc lxc incus limactl multipass vagrant distrobox
    toolbox devcontainer tailscale tsh gcloud gh fly flyctl""".split()
)
REMOTE_SUBCOMMANDS = frozenset("run exec ssh shell enter --".split())
LOCAL_PATH_OPTIONS = frozenset("--env-file --cidfile --label-file --kubeconfig --workspace-folder".split())
VOLUME_OPTIONS = frozenset(("-v", "--volume"))


def expand_arguments(server: ServerSettings) -> list[str]:
    if server.literal_args:
        return list(server.args)
    argv = [server.command or "", *server.args]
    remote_indexes = _find_remote_indexes(argv)
    return [
        os.path.expanduser(argument) if argument.startswith(("~/", "~\\")) and index not in remote_indexes else argument
        for index, argument in enumerate(server.args, start=1)
    ]


def _find_remote_indexes(argv: Sequence[str]) -> set[int]:
    names = list(map(get_program_name, argv))
    for index, name in enumerate(names if names[0] in WRAPPERS else names[:1]):
        following = range(index + 1, len(argv))
        if name in REMOTE_SHELLS:
            return set(following)
        if name in SSH_CLIENTS:
            return set(range(_find_ssh_command_index(argv, index + 1), len(argv)))
        if name in REMOTE_CLIENTS:
            start = next((position for position in following if argv[position] in REMOTE_SUBCOMMANDS), len(argv))
            return {
                position
                for position in range(start, len(argv))
                if not _is_local_path(argv[position - 1], argv[position])
            }
    return set()


def _find_ssh_command_index(argv: Sequence[str], index: int) -> int:
    """The index of the second operand from `index` on. The first is the destination, which options may follow."""
    has_destination = False
    while index < len(argv):
        if not argv[index].startswith("-"):
            if has_destination:
                break
            has_destination = True
        index += 2 if SSH_OPTION_WITH_VALUE.fullmatch(argv[index]) else 1
    return index


def _is_local_path(option: str, value: str) -> bool:
    return option in LOCAL_PATH_OPTIONS or (option in VOLUME_OPTIONS and ":" in value)
