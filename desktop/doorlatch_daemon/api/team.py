"""Operations on the team features: Slack, audit export and managed rules."""

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import SlackSettings
from doorlatch_core.settings.parse import parse_settings
from doorlatch_core.settings.placeholders import PLACEHOLDER
from doorlatch_daemon.api.base import OperationGroup
from doorlatch_daemon.messages.team import TeamView
from doorlatch_resources import RESOURCES


class TeamOperations(OperationGroup):
    """Reports the state of the team features, and sets up Slack."""

    def get_view(self) -> TeamView:
        """The daemon publishes a new DaemonView whenever this changes."""
        return TeamView(
            self._daemon.slack.state,
            self._daemon.audit_export.get_states(),
            self._daemon.managed_rules.get_view(),
        )

    def set_up_slack(self, slack: SlackSettings, bot_token: str = "", app_token: str = "") -> None:
        """An empty token keeps the stored one. Invalid input raises DoorlatchError before anything is changed."""
        from doorlatch_core.settings.edit import set_value

        text = set_value(self._daemon.settings.text, ("slack",), slack)
        parse_settings(text)
        tokens = {}
        for placeholder, token, prefix, name in (
            (slack.bot_token, bot_token.strip(), "xoxb-", _("Bot User OAuth Token")),
            (slack.app_token, app_token.strip(), "xapp-", _("App-Level Token")),
        ):
            secret = PLACEHOLDER.findall(placeholder)[0][1]
            if token.startswith(prefix):
                tokens[secret] = token
            elif token or secret not in self._daemon.keys.vault.values:
                advice = _("The {name} starts with {start}. Copy it from your app's page in Slack.")
                raise SettingsError(advice.format(name=name, start=prefix))
        for secret, token in tokens.items():
            self._daemon.keys.set_secret(secret, token)
        self._daemon.settings.replace(text)
        self._daemon.slack.is_greeting_due = True
        self._daemon.history.record_note(
            _("Approvals in Slack were set up for the channel {channel}.").format(channel=slack.channel)
        )

    def turn_off_slack(self) -> None:
        """The tokens stay stored."""
        from doorlatch_core.settings.edit import remove_value

        self._daemon.settings.replace(remove_value(self._daemon.settings.text, ("slack",)))
        self._daemon.history.record_note(_("Approvals in Slack were turned off."))


def read_slack_manifest() -> str:
    """Return the JSON to paste into Slack's "Create an app from a manifest"."""
    return (RESOURCES / "slack" / "manifest.json").read_text("utf-8")
