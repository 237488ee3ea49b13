"""What the groups of operations share."""

from doorlatch_daemon.container import Daemon

USER_ACTOR = "You"  # the history's name for the user of the GUI


class OperationGroup:
    """The base class of `DaemonApi`'s groups of operations."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
