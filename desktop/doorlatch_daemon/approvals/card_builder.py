"""Build the card and the preview for a call that awaits approval."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable

from msgspec import structs

from doorlatch_bridge.ipc.messages import ReadForPreview, RequestApproval
from doorlatch_core.approvals.queue import ApprovalRecord
from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card, CardPreview
from doorlatch_core.cards.describe import build_placeholder_card, describe_call
from doorlatch_core.cards.requests import describe_request
from doorlatch_core.policy.decision import RuleKind
from doorlatch_core.previews.fetch import can_preview, fetch_preview, is_slow_to_describe
from doorlatch_core.secrets.redaction import SecretRedactor
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import list_placeholder_names
from doorlatch_core.tool import Json, Tool
from doorlatch_daemon.runtime.bridge_supervisor import BridgeSupervisor
from doorlatch_daemon.state.keys import KeyStore

PLACEHOLDER_RENDER_SECONDS = 0.1  # lets the placeholder render before a worker thread competes for the GIL
# Limits concurrent preview reads per server, so a server that hangs delays only its own previews.
_preview_semaphores: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(4))


class CardBuilder:
    """Builds the card and fetches the preview for one approval request."""

    def __init__(
        self,
        message: RequestApproval,
        server: ServerSettings,
        keys: KeyStore,
        bridge: BridgeSupervisor,
        on_card_changed: Callable[[], object],
    ) -> None:
        self._keys = keys
        self._bridge = bridge
        self._on_card_changed = on_card_changed
        self._request = request = message.request
        self._server = server
        if request.policy_decision.rule_kind is RuleKind.MANAGED:  # user overrides must not soften its card
            self._server = structs.replace(self._server, tools={}, preset=None)
        self._tool = Tool(request.tool)
        redactor = SecretRedactor(
            self._keys.vault.values, list_placeholder_names(self._server, "secret"), self._keys.vault.unconfirmed
        )
        self._redacted_arguments = redactor.redact_value(request.arguments)
        self.has_secret = self._redacted_arguments != request.arguments
        self._card: Card | None = None  # without the preview
        self._placeholder_record: ApprovalRecord | None = None
        self._tools = {definition["name"]: Tool(definition) for definition in message.tools}

    def assign_card(self, record: ApprovalRecord) -> bool:
        """Set `record.card`. Return True if `load_preview` will complete it."""
        if self._keys.redaction_error:  # the arguments may hold a stored secret
            card = build_placeholder_card(self._request.app, self._request.server, self._tool.name)
            record.card = structs.replace(card, preview=CardPreview("failed", self._keys.redaction_error))
            return False
        if not self._request.policy_decision.method and is_slow_to_describe(
            self._server, self._tool, self._request.arguments
        ):
            record.card = build_placeholder_card(self._request.app, self._request.server, self._tool.name)
            self._placeholder_record = record
            return True
        record.card = self._card = self.build_card()
        return record.card.preview is not None

    async def load_preview(self) -> tuple[Card, str | None]:
        """Return the complete card, and a digest of the previewed state if there is one."""
        request = self._request
        try:
            card = self._card = self._card or await self._replace_placeholder()
            if card.preview is None:
                return card, None
            async with _preview_semaphores[request.server]:
                return await fetch_preview(
                    card, request.app, self._server, self._tool, request.arguments, self._tools, self._call_read_tool
                )
        except Exception:
            logging.getLogger(__name__).exception("A preview failed")
            card = self._card or build_placeholder_card(request.app, request.server, self._tool.name)
            return structs.replace(card, preview=CardPreview("failed", _("Doorlatch could not look first."))), None

    @staticmethod
    def prepend_warning(card: Card, warning: str) -> Card:
        return structs.replace(card, warnings=(warning, *card.warnings))

    async def _replace_placeholder(self) -> Card:
        await asyncio.sleep(PLACEHOLDER_RENDER_SECONDS)
        card = await asyncio.to_thread(self.build_card)
        if self._placeholder_record:
            self._placeholder_record.card, self._placeholder_record = card, None
            self._on_card_changed()
        return card

    def build_card(self) -> Card:
        request, decision = self._request, self._request.policy_decision
        if decision.method:
            card = describe_request(request.app, request.server, decision.method, self._redacted_arguments)
        else:
            card = describe_call(request.app, request.server, self._server, self._tool, self._redacted_arguments)
        if self.has_secret:
            card = self.prepend_warning(card, _("This call carries one of your stored tokens. It is not shown here."))
        if decision.show_reason:
            card = self.prepend_warning(
                card, _("Doorlatch asks because {why}.").format(why=escape_invisible(decision.reason))
            )
        # A preview made from the real arguments could bring the stored secret in them onto the card.
        if (
            self._tools
            and not self.has_secret
            and can_preview(self._server, self._tool, request.arguments, self._tools)
        ):
            card = structs.replace(card, preview=CardPreview("loading", _("Looking at what would change…")))
        return card

    async def _call_read_tool(self, tool: str, arguments: Json) -> Json:
        return await self._bridge.call(ReadForPreview(self._request.id, tool, arguments), Json)
