"""Pin the definitions that a server first offers, and ask the user about those that appear or change later."""

from msgspec import structs

from doorlatch_bridge.ipc.messages import InspectServer, ReviewDefinitions, ServerListing
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.sentence import compose_spans, format_server_title
from doorlatch_core.policy import injection
from doorlatch_core.policy.pins import DefinitionSnapshot
from doorlatch_core.tool import Json
from doorlatch_daemon.approvals.calls import ApprovalService
from doorlatch_daemon.approvals.confirmations import ConfirmationAction, ConfirmationQueue
from doorlatch_daemon.runtime.bridge_supervisor import BridgeSupervisor
from doorlatch_daemon.runtime.events import Notifier
from doorlatch_daemon.state.connections import ConnectionRegistry
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.pins import PinStore


class PinReviewer:
    """Decides whether listed definitions are pinned automatically or need a confirmation."""

    def __init__(
        self,
        pins: PinStore,
        keys: KeyStore,
        bridge: BridgeSupervisor,
        confirmations: ConfirmationQueue,
        approvals: ApprovalService,
        connection_registry: ConnectionRegistry,
        notifier: Notifier,
    ) -> None:
        self._pins = pins
        self._keys = keys
        self._bridge = bridge
        self._confirmations = confirmations
        self._approvals = approvals
        self._connection_registry = connection_registry
        self._notifier = notifier
        self._pending: dict[str, DefinitionSnapshot] = {}  # by confirmation key

    def find_withheld(self, server: str, tool: str) -> Json | None:
        """Return the definition of `tool` that awaits a confirmation, if there is one."""
        for snapshot in self._pending.values():
            if (snapshot.server, snapshot.part) == (server, "tools"):
                for definition in self._pins.current.list_unaccepted(snapshot):
                    if definition["name"] == tool:
                        return definition
        return None

    async def review_definitions(self, message: ReviewDefinitions) -> None:
        snapshot, pins = message.snapshot, self._pins.current
        key = f"{snapshot.server}: {snapshot.context_key}"
        pending_snapshots = (pending for pending in self._pending.values() if pending.server == snapshot.server)
        if any(pending.digests == snapshot.digests for pending in pending_snapshots):
            return
        earlier = pins.list_pinned_snapshots(snapshot)
        is_first_listing = not earlier and not pins.is_distrusted(snapshot.server)
        if not is_first_listing and pins.list_unaccepted(snapshot) and not await self._is_context_variation(message):
            self._request_confirmation(key, snapshot, earlier)
            return
        flagged = [
            definition
            for definition in pins.list_unaccepted(snapshot)
            if _find_injection_warnings(snapshot, [definition])
        ]
        self._accept(
            structs.replace(
                snapshot, definitions=[definition for definition in snapshot.definitions if definition not in flagged]
            )
        )
        if flagged:
            self._request_confirmation(key, snapshot, earlier)

    async def _is_context_variation(self, message: ReviewDefinitions) -> bool:
        """New definitions in a new client context are not a change if the pinned contexts are unchanged."""
        pins = self._pins.current
        waiting = [definition for pending in self._pending.values() for definition in pins.list_unaccepted(pending)]
        if any(definition in waiting for definition in pins.list_unaccepted(message.snapshot)):
            return False
        references = pins.get_reference_snapshots(message.snapshot)
        try:
            for reference in references:
                origin = structs.replace(message.origin, handshake=reference.handshake, cwd=reference.cwd)
                listed = await self._bridge.call(InspectServer(reference.server, origin), ServerListing)
                if pins.list_unaccepted(structs.replace(reference, definitions=getattr(listed, reference.part))):
                    return False
        except DoorlatchError:
            return False
        return bool(references)

    def _request_confirmation(self, key: str, snapshot: DefinitionSnapshot, earlier: list[DefinitionSnapshot]) -> None:
        from doorlatch_core.cards.changes import describe_tool_changes

        changed = self._pins.current.list_unaccepted(snapshot)
        after = {definition["name"]: definition for definition in changed}
        before = {
            definition["name"]: definition
            for pinned in earlier
            for definition in pinned.definitions
            if definition["name"] in after
        }
        warnings = _find_injection_warnings(snapshot, changed)
        if snapshot.part == "tools":
            card = describe_tool_changes(snapshot.server, before, after, None, None, warnings)
        else:
            old_text, new_text = (
                str(definition["instructions"]["text"]) if definition else None for definition in (before, after)
            )
            card = describe_tool_changes(snapshot.server, {}, {}, old_text, new_text, warnings)
        if not before and (sentence := self._explain_unchanged(snapshot, changed)):
            card = structs.replace(card, sentence=compose_spans(sentence, server=format_server_title(snapshot.server)))
        label = _("Accept the change") if before else _("Use it anyway") if warnings else _("Accept")
        self._pending[key] = snapshot
        for grant in list(self._approvals.queue.grants.values()):
            if grant.server == snapshot.server and grant.tool in after:
                self._approvals.revoke_grant(grant.id)
        self._confirmations.withdraw(key)
        accept = ConfirmationAction(label, lambda answer: self._on_accepted(answer, snapshot))
        self._confirmations.request(key, card, accept, server=snapshot.server)

    def _explain_unchanged(self, snapshot: DefinitionSnapshot, withheld: list[Json]) -> str | None:
        """Return the sentence for definitions that are withheld although they did not change."""
        if all(_find_injection_warnings(snapshot, [definition]) for definition in withheld):
            return _("The server {server} tells the AI something suspicious, so Doorlatch is holding that back.")
        if not self._pins.current.list_pinned_snapshots(snapshot):
            return _("Doorlatch lost its record of the server {server}, so its tools wait until you accept them.")
        return None

    def _on_accepted(self, answer: ApprovalAnswer, snapshot: DefinitionSnapshot) -> None:
        self._keys.require_signing_key()
        self._accept(snapshot)
        self._notifier.record_note(
            _("{who} accepted a change to the server {server}.").format(who=answer.by, server=snapshot.server)
        )
        if apps := self._connection_registry.list_apps(snapshot.server):
            self._notifier.notify_user(
                _("Restart {apps} so that it sees the change to {server}.").format(
                    apps=format_list(apps), server=snapshot.server
                )
            )

    def _accept(self, snapshot: DefinitionSnapshot) -> None:
        self._pins.accept_snapshot(snapshot)
        for key, pending in list(self._pending.items()):
            is_replaced = pending.server == snapshot.server and pending.context_key == snapshot.context_key
            if is_replaced or not self._pins.current.list_unaccepted(pending):
                del self._pending[key]
                self._confirmations.withdraw(key)


def _find_injection_warnings(snapshot: DefinitionSnapshot, definitions: list[Json]) -> list[str]:
    if snapshot.part == "instructions":
        return [
            warning
            for definition in definitions
            for warning in injection.find_instruction_warnings(str(definition["text"]))
        ]
    return [
        f"{sanitize_line(definition['name'], 64)}: {warning}"
        for definition in definitions
        for warning in injection.find_definition_warnings(definition)
    ]
