"""Keep a Slack channel in sync with the approval requests, within Slack's rate limits, and receive answers."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import SlackSettings
from doorlatch_core.tool import Json
from doorlatch_daemon.approvals.calls import ApprovalService
from doorlatch_daemon.messages.team import SLACK_FRONTEND, SlackConnectionState
from doorlatch_daemon.messages.view import Prompt
from doorlatch_daemon.runtime.events import FrontendRegistry, Notifier
from doorlatch_daemon.services.slack.clicks import handle_click
from doorlatch_daemon.services.slack.client import SlackClient
from doorlatch_daemon.services.slack.errors import SlackError
from doorlatch_daemon.services.slack.posted_messages import (
    MAX_OPEN_MESSAGES_PER_SERVER,
    RenderedMessage,
    SlackMessage,
    SlackMessageStore,
    render_greeting,
)
from doorlatch_daemon.services.slack.sender import RateLimitedSender

# Slack allows a message a second in a channel, 50 updates a minute, and 100 private replies a minute.
POST_SECONDS, UPDATE_SECONDS, REPLY_SECONDS = 1.0, 1.2, 0.6
PREVIEW_TIMEOUT_SECONDS = 2  # a card waits this long for its preview, so that it seldom changes under the reader
CLOSE_TIMEOUT_SECONDS = 3
MAX_PENDING_REPLIES = 20  # ephemeral replies; the oldest are dropped
# Slack reads the notification's text as markup, so it holds nothing of the agent's.
PLAIN_TEXT_OPTIONS: Json = {"parse": "none", "link_names": False}


class SlackFrontend:
    """Posts and updates one Slack message per approval request, and handles clicks on them."""

    def __init__(
        self,
        approvals: ApprovalService,
        frontends: FrontendRegistry,
        notifier: Notifier,
        signing_key: bytes,
        settings: SlackSettings,
        bot_token: str,
        app_token: str,
        report_state: Callable[[SlackConnectionState, str], object],
    ) -> None:
        self._approvals = approvals
        self._frontends = frontends
        self._notifier = notifier
        self._settings = settings
        self._report_state = report_state
        self._messages = SlackMessageStore(approvals, signing_key, settings.previews)
        self._messages.refresh()
        # Calls that get no message, starting with those already in the inbox.
        self._skipped_calls = {call for call, prompt in self._messages.prompts.items() if prompt.kind != "call"}
        self._replies: deque[Json] = deque(maxlen=MAX_PENDING_REPLIES)
        self._errors: dict[str, str | None] = {}
        self._is_connected = False
        self._is_answerable = True
        self._is_greeting_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._client = SlackClient(settings.api_url, bot_token, app_token, self._on_click, self._on_connection_changed)
        self._senders = [
            RateLimitedSender(self._post_next_message, POST_SECONDS, partial(self._set_error, "posts")),
            RateLimitedSender(self._update_next_message, UPDATE_SECONDS, partial(self._set_error, "updates")),
            RateLimitedSender(self._send_next_reply, REPLY_SECONDS, partial(self._set_error, "replies")),
        ]
        self._approvals.decision_made.connect(self._messages.on_decision)
        report_state("connecting", "")
        self.schedule_sync()

    def schedule_sync(self) -> None:
        for sender in self._senders:
            sender.wake()

    def schedule_greeting(self) -> None:
        """Post a first message, which verifies the bot token and the channel at once."""
        self._is_greeting_due = True
        self.schedule_sync()

    def stop_accepting_answers(self) -> None:
        self._is_answerable = False

    async def close(self, is_permanent: bool) -> None:
        """Messages that cannot be updated within CLOSE_TIMEOUT_SECONDS are updated at the next start."""
        self._is_answerable = False
        messages = self._messages
        messages.refresh()
        for message in messages.open_messages.values() if is_permanent else ():
            message.final_status = message.final_status or _("It can no longer be answered in Slack.")
        self.schedule_sync()
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
        while (
            any(candidate.final_status and candidate.ts for candidate in messages.open_messages.values())
            and time.monotonic() < deadline
        ):
            await asyncio.sleep(0.05)
        for sender in self._senders:
            sender.stop()
        self._client.close()
        self._approvals.decision_made.disconnect(messages.on_decision)
        messages.save()

    async def _post_next_message(self) -> bool:
        messages = self._messages
        messages.refresh()
        for unsent in [
            candidate for candidate in messages.open_messages.values() if candidate.final_status and not candidate.ts
        ]:
            messages.remove(unsent)
        if not (self._is_connected and self._is_answerable):  # nobody could answer it there
            return False
        channel = self._settings.channel.strip()
        if self._is_greeting_due:
            await self._client.call("chat.postMessage", channel=channel, blocks=render_greeting(), text="Doorlatch")
            self._is_greeting_due = False
            return True
        message = next((candidate for candidate in messages.open_messages.values() if not candidate.ts), None)
        if message is None and (prompt := self._find_due_prompt()):
            message = messages.add(prompt)
        if not (message and (rendered := messages.render(message))):
            return False
        quiet = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        if sent := await self._send("chat.postMessage", message, rendered, channel=channel, **quiet):
            message.channel, message.ts = sent["channel"], sent["ts"]
            messages.save()
            self.schedule_sync()
        return True

    def _find_due_prompt(self) -> Prompt | None:
        """If no prompt is due yet, schedule a sync for when the first one is."""
        if self._timer:
            self._timer.cancel()
        delays = []
        for prompt in self._list_unposted():
            if (delay_seconds := self._get_seconds_until_due(prompt)) <= 0:
                return prompt
            delays.append(delay_seconds)
        self._timer = asyncio.get_running_loop().call_later(min(delays), self.schedule_sync) if delays else None
        return None

    def _list_unposted(self) -> list[Prompt]:
        """Pending calls come first. At most MAX_OPEN_MESSAGES_PER_SERVER of each server and kind are posted at once."""
        prompts = self._messages.prompts
        self._skipped_calls &= self._approvals.queue.records.keys()
        posted = {candidate.call for candidate in self._messages.open_messages.values() if not candidate.final_status}
        open_counts = Counter((prompts[call].server, prompts[call].kind) for call in posted if call in prompts)
        unposted = [
            prompt
            for call, prompt in prompts.items()
            if call not in posted and call not in self._skipped_calls
            if prompt.approve_label and open_counts[prompt.server, prompt.kind] < MAX_OPEN_MESSAGES_PER_SERVER
        ]
        return sorted(unposted, key=lambda prompt: prompt.kind != "call")

    def _get_seconds_until_due(self, prompt: Prompt) -> float:
        if prompt.kind == "missed" or prompt.revision:
            return 0
        is_attended = bool(self._frontends.names - {SLACK_FRONTEND})
        delay = self._settings.after_seconds if is_attended else 0
        if prompt.card.preview and prompt.card.preview.state == "loading":
            delay = max(delay, PREVIEW_TIMEOUT_SECONDS)
        return self._messages.get_record(prompt).changed_at + delay - time.time()

    async def _update_next_message(self) -> bool:
        messages = self._messages
        messages.refresh()
        for message in sorted(messages.open_messages.values(), key=lambda candidate: candidate.final_status is None):
            rendered = messages.render(message) if message.ts else None
            if rendered is None or rendered.blocks_digest == message.sent_digest:
                continue
            is_finished = message.final_status is not None
            try:
                sent = await self._send("chat.update", message, rendered, channel=message.channel, ts=message.ts)
                is_finished = is_finished and sent is not None
            except SlackError as error:
                if error.is_retryable:
                    raise
                # The message or its channel is gone. Retrying would delay every other message.
                is_finished = True
                self._skipped_calls.add(message.call)
            if is_finished:
                messages.remove(message)
                messages.save()
            return True
        return False

    async def _send(
        self, method: str, message: SlackMessage, rendered: RenderedMessage, **arguments: object
    ) -> Json | None:
        """Return None if Slack rejects the full card. The message is then rendered in its short form."""
        text = _("A request in Doorlatch is settled.") if message.final_status else _("Doorlatch needs an answer.")
        try:
            sent = await self._client.call(method, blocks=rendered.blocks, text=text, **PLAIN_TEXT_OPTIONS, **arguments)
        except SlackError as error:
            if not error.is_blocks_error or message.is_full_card_rejected:
                raise
            message.is_full_card_rejected = True
            return None
        message.sent_digest = rendered.blocks_digest
        return sent

    async def _send_next_reply(self) -> bool:
        if not self._replies:
            return False
        try:
            await self._client.call("chat.postEphemeral", **self._replies.popleft(), **PLAIN_TEXT_OPTIONS)
        except SlackError as error:  # a late reply would only confuse, so it is not tried again
            await asyncio.sleep(error.retry_after)
        return True

    def _on_click(self, payload: Json) -> None:
        if self._is_answerable:
            self._messages.refresh()
            if reply := handle_click(self._approvals, self._notifier, self._settings, self._messages, payload):
                self._replies.append(reply)
            self.schedule_sync()

    def _on_connection_changed(self, error_message: str | None) -> None:
        self._is_connected = error_message is None
        self._errors["connection"] = error_message
        self._publish_state()
        self.schedule_sync()

    def _set_error(self, sender: str, error_message: str | None) -> None:
        if self._errors.get(sender) != error_message:
            self._errors[sender] = error_message
            self._publish_state()

    def _publish_state(self) -> None:
        error_message = next(filter(None, self._errors.values()), "")
        self._report_state(
            "failed" if error_message else "connected" if self._is_connected else "connecting", error_message
        )
