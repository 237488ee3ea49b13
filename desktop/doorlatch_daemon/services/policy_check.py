"""Evaluate a call with the bridge's policy, without running or pinning anything."""

from collections.abc import Callable

from msgspec import structs

from doorlatch_bridge.ipc.messages import InspectServer, ServerListing
from doorlatch_core import __version__
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.origin import ClientContext, ClientHandshake
from doorlatch_core.policy.engine import ServerHandle, ToolHandle
from doorlatch_core.tool import Json
from doorlatch_daemon.approvals.pin_review import PinReviewer
from doorlatch_daemon.messages import CheckCall, CheckResult
from doorlatch_daemon.runtime.bridge_supervisor import BridgeSupervisor
from doorlatch_daemon.state.bridge_config import ConfigPublisher
from doorlatch_daemon.state.pins import PinStore

INTERNAL_HANDSHAKE = ClientHandshake(
    {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "Doorlatch", "version": __version__}}
)


class PolicyChecker:
    """Answers `doorlatch check`, and lists a server's tools for the GUI."""

    def __init__(
        self,
        config: ConfigPublisher,
        pins: PinStore,
        pin_reviewer: PinReviewer,
        bridge: BridgeSupervisor,
        has_unaccepted_edit: Callable[[], bool],
    ) -> None:
        self._config = config
        self._pins = pins
        self._pin_reviewer = pin_reviewer
        self._bridge = bridge
        self._has_unaccepted_edit = has_unaccepted_edit

    async def list_tools(self, server: str, origin: ClientContext) -> list[Json]:
        """Return the pinned tools of `server` or, if it has none, the tools that it lists now."""
        inspect = InspectServer(server, structs.replace(origin, handshake=INTERNAL_HANDSHAKE))
        return self._pins.get_pinned_tools(server) or (await self._bridge.call(inspect, ServerListing)).tools

    async def check_call(self, message: CheckCall) -> CheckResult:
        engine = self._config.get_engine()
        servers = engine.snapshot.settings.servers
        notes = []
        if self._has_unaccepted_edit():
            notes.append(_("The settings file has an edit that you have not accepted, so that does not count here."))
        if message.server not in servers:
            names = ", ".join(servers) or _("none")
            text = _("There is no server called {server}. The settings have: {names}.")
            raise SettingsError(" ".join([text.format(server=message.server, names=names), *notes]))
        server, arguments = ServerHandle(message.server, message.origin), message.arguments
        definition = {"name": message.tool, "inputSchema": {"properties": {name: {} for name in arguments}}}
        withheld = self._pin_reviewer.find_withheld(message.server, message.tool)
        if not (engine.snapshot.halt_reason or withheld):  # in those cases the server need not be started
            try:
                tools = await self.list_tools(message.server, message.origin)
                if listed := next((tool for tool in tools if tool["name"] == message.tool), None):
                    definition = listed
                else:
                    notes.append(_("The server does not list this tool now, so a real call would be refused."))
            except DoorlatchError as error:
                notes.append(_("Judged without the server's own description of the tool. {why}").format(why=error))
        tool = ToolHandle(withheld or definition, assume_accepted=not withheld)
        decision = engine.evaluate_call(server, tool, arguments)
        if engine.can_pass_after_probe(server, tool, arguments, decision):
            notes.append(_("A real call first asks the database which kind it is, and may then pass as a read."))
        return CheckResult(decision, notes)
