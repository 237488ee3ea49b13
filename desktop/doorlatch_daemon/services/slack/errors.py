"""Classify Slack API errors, and give the remediation for each."""

from http import HTTPStatus

from slack_sdk.errors import SlackApiError
from slack_sdk.web import SlackResponse

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _

DEFAULT_RETRY_SECONDS = 30  # slack-sdk's default, for a rate limit without Retry-After

# The codes are those of the pages for chat.postMessage, chat.update and apps.connections.open.
_NO_RESPONSE = ""
_BAD_TOKEN = frozenset({"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"})
_WRONG_TOKEN = frozenset({"not_allowed_token_type", "missing_scope"})
_BAD_CHANNEL = frozenset({"channel_not_found", "not_in_channel", "is_archived"})
_BAD_BLOCKS = frozenset({"msg_blocks_too_long", "msg_too_long", "invalid_blocks", "invalid_blocks_format"})
_TEMPORARY = frozenset(
    "ratelimited rate_limited message_limit_exceeded service_unavailable internal_error fatal_error request_timeout "
    "accesslimited external_channel_migrating org_login_required team_added_to_org".split()
)


class SlackError(DoorlatchError):
    """A failed Slack call, with Slack's error `code` and a message for the user."""

    def __init__(self, cause: Exception) -> None:
        self.code, self.retry_after = _NO_RESPONSE, 0
        reply = cause.response if isinstance(cause, SlackApiError) else None
        if isinstance(reply, SlackResponse) and isinstance(reply.data, dict) and reply.status_code < 500:
            self.code = sanitize_line(str(reply.data.get("error", _NO_RESPONSE)), 80)
            if reply.status_code == HTTPStatus.TOO_MANY_REQUESTS or self.code == "ratelimited":
                retry_after_header = {name.lower(): str(value) for name, value in reply.headers.items()}.get(
                    "retry-after", ""
                )
                self.code, self.retry_after = (
                    "ratelimited",
                    int(retry_after_header) if retry_after_header.isdecimal() else DEFAULT_RETRY_SECONDS,
                )
        super().__init__(_get_remediation(self.code))

    @property
    def is_configuration_error(self) -> bool:
        """Whether the configuration is wrong, so that retrying will not help."""
        return self.code in _BAD_TOKEN | _WRONG_TOKEN | _BAD_CHANNEL

    @property
    def is_retryable(self) -> bool:
        """Whether the same call could succeed later, or with another token."""
        return self.code == _NO_RESPONSE or self.code in _TEMPORARY | _BAD_TOKEN | _WRONG_TOKEN

    @property
    def is_blocks_error(self) -> bool:
        return self.code in _BAD_BLOCKS


def _get_remediation(code: str) -> str:
    if code in _BAD_TOKEN:
        return _("Slack does not accept a token. Copy both again from your app's page in Slack.")
    known = {
        _NO_RESPONSE: _("Slack cannot be reached. Check the network; Doorlatch keeps trying."),
        "not_allowed_token_type": _(
            "The two tokens may be swapped. The bot's starts with xoxb-, the app's with xapp-."
        ),
        "missing_scope": _("A token lacks a permission: the bot's needs chat:write, the app's connections:write."),
        "channel_not_found": _("Slack has no such channel for this app. Check it, and type /invite @Doorlatch there."),
        "not_in_channel": _("The app is not in the channel. Type /invite @Doorlatch there."),
        "is_archived": _("The channel is archived. Choose another."),
        "ratelimited": _("Slack asked Doorlatch to slow down. It will go on shortly."),
    }
    return known.get(code, _("Slack answered “{code}”. Ask whoever looks after your Slack.").format(code=code))
