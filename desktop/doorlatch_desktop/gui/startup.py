"""Definitions that the GUI's start-up needs both before and after Qt is imported."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from doorlatch_core.base.i18n import _

if TYPE_CHECKING:
    from doorlatch_daemon.api.interface import DaemonApi

# Runs on the daemon's event loop once it is ready. The second argument opens a page, such as "history".
type StartupTask = Callable[[DaemonApi, Callable[[str], object]], Awaitable[object]]
NO_DISPLAY_MESSAGE = _("Doorlatch finds no screen to show itself on. To run it in this terminal, use: doorlatch start")
