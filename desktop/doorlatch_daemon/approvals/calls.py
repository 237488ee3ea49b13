"""Connect the approval queue to the bridge, the cards and the inbox."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import structs

from doorlatch_bridge.ipc.messages import BridgeConfig, RequestApproval, RunReplay, WithdrawApproval
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.approvals import inbox
from doorlatch_core.approvals.queue import ApprovalAnswer, ApprovalDecision, ApprovalQueue, ApprovalRecord
from doorlatch_core.approvals.request import INBOX_STATES, ApprovalRequest, ApprovalState
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.history.database import HistoryError
from doorlatch_core.tool import Json
from doorlatch_daemon.approvals.prompts import build_prompt, explain_not_replayable
from doorlatch_daemon.messages.view import Prompt
from doorlatch_daemon.runtime.bridge_supervisor import BridgeSupervisor
from doorlatch_daemon.runtime.events import FrontendRegistry, HealthIssues, Notifier, Signal
from doorlatch_daemon.state.history import HistoryStore
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore

if TYPE_CHECKING:
    from doorlatch_daemon.approvals.card_builder import CardBuilder

MAX_TIMER_SECONDS = 60  # the clock may jump, or the computer sleep


class ApprovalService:
    """Runs the ApprovalQueue: feeds it bridge messages, answers and time, and performs its side effects."""

    def __init__(
        self,
        settings: SettingsStore,
        keys: KeyStore,
        history: HistoryStore,
        bridge: BridgeSupervisor,
        frontends: FrontendRegistry,
        notifier: Notifier,
        health_issues: HealthIssues,
    ) -> None:
        self._settings = settings
        self._keys = keys
        self._history = history
        self._bridge = bridge
        self._frontends = frontends
        self._notifier = notifier
        self._health_issues = health_issues
        self.changed = Signal[()]()
        self._card_builders: dict[int, CardBuilder] = {}
        self._timer: asyncio.TimerHandle | None = None
        self.queue = ApprovalQueue(self)
        self.decision_made = Signal[ApprovalDecision]()

    def load(self) -> None:
        if key := self._keys.current.signing_key:
            try:
                self.queue.restore_records(inbox.load_inbox(key))
            except HistoryError:  # HistoryStore reports the error
                return
            except DoorlatchError as error:
                self._health_issues.set_issue("inbox", str(error))
                return
            for record in self.list_inbox():
                if (record.card is None or record.card.is_placeholder) and not self._keys.redaction_error:
                    self._rebuild_card(record)
            self._reschedule_timer()

    def list_prompts(self) -> list[Prompt]:
        return [
            build_prompt(record)
            for record in self.queue.records.values()
            if record.card and record.state is not ApprovalState.VERIFYING
        ]

    def request_approval(self, message: RequestApproval) -> None:
        request = message.request
        self._keys.retry_if_locked()
        if self._keys.redaction_error and self._has_late_approval(request):  # the approval is kept for a later retry
            self.on_decision(ApprovalDecision(request.id, "refused", "Doorlatch", self._keys.redaction_error))
            return
        try:
            self._card_builders[request.id] = builder = self._create_card_builder(message)
            if builder.has_secret:  # a grant's scope text would display its directory
                request = structs.replace(
                    request, policy_decision=structs.replace(request.policy_decision, grantable=False)
                )
            self.queue.submit_request(request, time.time(), self._settings.current.approvals.timeout_seconds)
        except Exception as error:
            logging.getLogger(__name__).exception("A request could not be shown")
            self.queue.withdraw_request(request.id, time.time())
            reason = str(error) if isinstance(error, DoorlatchError) else "Doorlatch could not show it to the user."
            self.on_decision(ApprovalDecision(request.id, "refused", "Doorlatch", reason))
        self._reschedule_timer()

    def submit_answer(self, call: int, revision: int, answer: ApprovalAnswer) -> bool:
        if answer.allow and (record := self.queue.records.get(call)) and record.card and record.card.is_placeholder:
            return False  # a placeholder card does not say what the call does
        is_applied = self.queue.submit_answer(call, revision, answer, time.time())
        self._reschedule_timer()
        return is_applied

    def withdraw(self, message: WithdrawApproval) -> None:
        if message.timed_out:
            self.queue.move_to_inbox(message.call, time.time())
        self.queue.withdraw_request(message.call, time.time())
        self._reschedule_timer()

    def disconnect(self, connection: str) -> None:
        self.queue.remove_connection(connection, time.time())
        self._reschedule_timer()

    def on_bridge_lost(self) -> None:
        for connection in {record.request.connection for record in self.queue.records.values()}:
            self.disconnect(connection)

    def on_config_published(self, config: BridgeConfig) -> None:
        if config.halt_reason:
            self.refuse_all(f"Doorlatch blocked this call: {config.halt_reason}.")

    def on_frontend_unregistered(self) -> None:
        for record in list(self.queue.records.values()):
            self._time_out_if_unattended(record)
        self._reschedule_timer()

    def revoke_grant(self, grant_id: int) -> None:
        self.queue.grants.pop(grant_id, None)
        self._reschedule_timer()

    def refuse_all(self, reason: str) -> None:
        self.queue.refuse_all(reason, time.time())
        self._reschedule_timer()

    def list_inbox(self) -> list[ApprovalRecord]:
        return [record for record in self.queue.records.values() if record.state in INBOX_STATES]

    def expire(self, call: int) -> None:
        self.queue.expire_request(call, time.time())
        self._reschedule_timer()

    def clear_inbox(self) -> None:
        for record in self.list_inbox():
            del self.queue.records[record.request.id]
        inbox.clear_inbox()
        self._reschedule_timer()

    def get_replayable(self, call: int) -> ApprovalRecord:
        self.queue.process_deadlines(time.time())
        record = self.queue.records.get(call)
        if record is None or record.state is not ApprovalState.APPROVED_LATE:
            raise DoorlatchError(explain_not_replayable(call, record))
        if record.request.server not in self._settings.current.servers:
            raise DoorlatchError(_("The server of that call is no longer in the settings, so it cannot be run."))
        if self._keys.redaction_error:
            raise DoorlatchError(self._keys.redaction_error)
        return record

    async def replay(self, call: int) -> Json:
        """Run a call that has a late approval, and return its result."""
        return await self._bridge.call(RunReplay(self.get_replayable(call).request), Json)

    # The ApprovalHandler protocol.

    def present_request(self, record: ApprovalRecord) -> None:
        builder = self._card_builders[record.request.id]
        if builder.assign_card(record):
            create_background_task(self._attach_preview(record, builder))
        else:
            self._time_out_if_unattended(record)

    def verify_preview(self, record: ApprovalRecord) -> None:
        if record.preview_digest is None:
            self.queue.finish_verification(record.request.id, None, time.time())
        else:
            create_background_task(self._recheck_preview(record, self._card_builders[record.request.id]))

    def on_decision(self, decision: ApprovalDecision) -> None:
        self._bridge.send_notification(decision)
        self.decision_made.emit(decision)

    def save_to_inbox(self, record: ApprovalRecord) -> None:
        if not record.request.policy_decision.method:
            self._store_record(record)
        if record.answer:
            with suppress(DoorlatchError):  # HistoryStore reports the error
                self._history.append_record(record.request.id, late="allowed", decided_by=record.answer.by)
        if record.state is ApprovalState.TIMED_OUT and record.card:
            text = _("You missed a request, so it was not done: {what}")
            if self._keys.redaction_error:
                text = _("A request was not done, because Doorlatch cannot open its stored tokens: {what}")
            self._notifier.notify_user(text.format(what=record.card.headline))

    def remove_from_inbox(self, record: ApprovalRecord) -> None:
        inbox.remove_record(record)
        by = {"decided_by": record.answer.by} if record.answer and record.state is ApprovalState.DENIED else {}
        try:
            self._history.append_record(record.request.id, late=record.state.value, **by)
        except DoorlatchError:
            if record.state is ApprovalState.CONSUMED:
                raise

    def _create_card_builder(self, message: RequestApproval) -> CardBuilder:
        from doorlatch_daemon.approvals.card_builder import CardBuilder  # slow to import

        server = self._settings.current.servers[message.request.server]
        return CardBuilder(message, server, self._keys, self._bridge, self.changed.emit)

    def _has_late_approval(self, request: ApprovalRequest) -> bool:
        return request.compute_identity() in {
            record.identity for record in self.list_inbox() if record.state is ApprovalState.APPROVED_LATE
        }

    def _rebuild_card(self, record: ApprovalRecord) -> None:
        """Build the card of a request that timed out while its arguments could not be redacted."""
        if record.request.server in self._settings.current.servers:
            record.card = self._create_card_builder(RequestApproval(record.request, [])).build_card()
            self._store_record(record)

    def _store_record(self, record: ApprovalRecord) -> None:
        try:
            if not inbox.store_record(self._keys.current.signing_key, record):
                self._notifier.notify_user(
                    _("While the keyring is locked, that request is kept only until Doorlatch quits.")
                )
        except DoorlatchError as error:
            self._notifier.notify_user(str(error))

    async def _attach_preview(self, record: ApprovalRecord, builder: CardBuilder) -> None:
        card, preview_digest = await builder.load_preview()
        if record.state is ApprovalState.WAITING:
            record.card, record.preview_digest = card, preview_digest
            self._time_out_if_unattended(record)
        elif record.state in INBOX_STATES:
            record.card, record.preview_digest = card, preview_digest
            self._store_record(record)
        self._reschedule_timer()

    def _time_out_if_unattended(self, record: ApprovalRecord) -> None:
        if not self._frontends.names or self._keys.redaction_error:
            self.queue.move_to_inbox(record.request.id, time.time())

    async def _recheck_preview(self, record: ApprovalRecord, builder: CardBuilder) -> None:
        card, preview_digest = await builder.load_preview()
        if preview_digest != record.preview_digest:
            record.card = builder.prepend_warning(
                card, _("This changed after you said yes. Look again before you allow it.")
            )
        self.queue.finish_verification(record.request.id, preview_digest, time.time())
        self._time_out_if_unattended(record)
        self._reschedule_timer()

    def _reschedule_timer(self) -> None:
        for record in self.list_inbox():
            if record.request.policy_decision.method:  # only a tool call can be run later
                self.queue.expire_request(record.request.id, time.time())
        live = {
            call
            for call, record in self.queue.records.items()
            if record.state in (ApprovalState.WAITING, ApprovalState.VERIFYING)
        }
        self._card_builders = {call: builder for call, builder in self._card_builders.items() if call in live}
        if self._timer:
            self._timer.cancel()
        if (deadline := self.queue.get_next_deadline()) is not None:
            self._timer = asyncio.get_running_loop().call_later(
                min(deadline - time.time(), MAX_TIMER_SECONDS), self._on_timer
            )
        self.changed.emit()

    def _on_timer(self) -> None:
        try:
            self.queue.process_deadlines(time.time())
        finally:
            self._reschedule_timer()
