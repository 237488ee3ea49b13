"""Start, restart and stop the Slack front end when its settings or tokens change."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from doorlatch_bridge.system.retry import retry_until_success
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import SlackSettings
from doorlatch_daemon.approvals.calls import ApprovalService
from doorlatch_daemon.messages.team import SLACK_FRONTEND, SlackConnectionState, SlackState
from doorlatch_daemon.runtime.events import FrontendRegistry, HealthIssues, Notifier, Signal
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.secret_references import resolve_secrets
from doorlatch_daemon.state.settings import SettingsStore

if TYPE_CHECKING:
    from doorlatch_daemon.services.slack.frontend import SlackFrontend


class _SlackConfig(Struct, frozen=True):
    """The arguments of SlackFrontend, or the reason why it cannot start."""

    settings: SlackSettings
    bot_token: str = ""
    app_token: str = ""
    error_message: str | None = None


class SlackService:
    """Manages the lifetime of the SlackFrontend, and reports its state."""

    def __init__(
        self,
        settings: SettingsStore,
        keys: KeyStore,
        approvals: ApprovalService,
        frontends: FrontendRegistry,
        notifier: Notifier,
        health_issues: HealthIssues,
        quitting: asyncio.Event,
    ) -> None:
        self._settings = settings
        self._keys = keys
        self._approvals = approvals
        self._frontends = frontends
        self._notifier = notifier
        self._health_issues = health_issues
        self._quitting = quitting
        self.changed = Signal[()]()
        self._lock = asyncio.Lock()
        self._desired_config: _SlackConfig | None = None  # None while Slack is off
        self._frontend: SlackFrontend | None = None
        self.state = SlackState()
        self.is_greeting_due = False

    def reconcile(self) -> None:
        """Sync the Slack messages, and restart the front end if its settings or tokens have changed."""
        if self._frontend:
            self._frontend.schedule_sync()
        config = self._build_config()
        if config != self._desired_config and not self._quitting.is_set():
            self._desired_config = config
            if self._frontend:
                self._frontend.stop_accepting_answers()
            create_background_task(retry_until_success(self._restart, _("Requests are not reaching Slack.")))
        elif self._frontend and self.is_greeting_due:
            self.is_greeting_due = False
            self._frontend.schedule_greeting()

    def _build_config(self) -> _SlackConfig | None:
        if (settings := self._settings.current.slack) is None:
            return None
        fill = partial(resolve_secrets, self._keys, self._settings)
        try:
            return _SlackConfig(settings, fill(settings.bot_token), fill(settings.app_token))
        except DoorlatchError as error:
            return _SlackConfig(settings, error_message=str(error))

    async def _restart(self) -> None:
        async with self._lock:
            # Closing the front end can take seconds, during which no call should wait for Slack.
            if self._desired_config is None or self._desired_config.error_message:
                self._frontends.unregister(SLACK_FRONTEND)
            await self._close_frontend(is_permanent=self._desired_config is None)
            config = self._desired_config
            if config is None or self._quitting.is_set():
                self._report_state("off")
            elif config.error_message:
                self._report_state("failed", config.error_message)
            else:
                from doorlatch_daemon.services.slack.frontend import SlackFrontend

                try:
                    self._frontend = SlackFrontend(
                        self._approvals,
                        self._frontends,
                        self._notifier,
                        self._keys.require_signing_key(),
                        config.settings,
                        config.bot_token,
                        config.app_token,
                        self._report_state,
                    )
                except DoorlatchError as error:
                    self._report_state("failed", str(error))
                except Exception:
                    self._frontends.unregister(SLACK_FRONTEND)
                    raise

    async def close(self) -> None:
        async with self._lock:
            await self._close_frontend(is_permanent=False)

    async def _close_frontend(self, is_permanent: bool) -> None:
        frontend, self._frontend = self._frontend, None
        if frontend:
            await frontend.close(is_permanent)

    def _report_state(self, state: SlackConnectionState, reason: str = "") -> None:
        text = {
            "off": "",
            "connecting": _("Connecting to Slack…"),
            "connected": _("Requests can be answered in Slack."),
            "failed": _("Requests are not reaching Slack, so answer them on this computer. {why}").format(why=reason),
        }[state]
        self.state = SlackState(state, self._keys.redactor.redact_text(text))
        # A call that arrives during the first moments waits for Slack, rather than going to the inbox.
        if state in ("connecting", "connected"):
            self._frontends.register(SLACK_FRONTEND)
        else:
            self._frontends.unregister(SLACK_FRONTEND)
        self._health_issues.set_issue(SLACK_FRONTEND, self.state.text if state == "failed" else None)
        self.changed.emit()
