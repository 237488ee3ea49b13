"""The forms for Slack and for audit export."""

from typing import NamedTuple

from msgspec import structs

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.masking import is_secret_value
from doorlatch_core.settings.model import SlackSettings
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.gui.actions.settings import split_items

COLLECTOR_SECRET_NAME = "log-collector"


class SlackForm(NamedTuple):
    """The values of the Slack form's fields."""

    channel: str
    approvers: str
    after_seconds: float
    previews: bool
    bot_token: str
    app_token: str


def save_slack_form(api: DaemonApi, form: SlackForm) -> None:
    approvers = tuple(split_items(form.approvers))
    if not form.channel.strip() or not approvers:
        raise SettingsError(_("Fill in the channel, and at least one person who may answer."))
    slack = structs.replace(
        api.settings.current.slack or SlackSettings("", ()),
        channel=form.channel.strip(),
        approvers=approvers,
        after_seconds=form.after_seconds,
        previews=form.previews,
    )
    api.team.set_up_slack(slack, form.bot_token, form.app_token)


async def save_audit_export_form(api: DaemonApi, file: str, endpoint: str, header: str, token: str) -> None:
    """Save the audit export settings. An empty `token` keeps the stored one."""
    if is_secret_value("", endpoint) and endpoint != api.settings.current.audit.otlp_endpoint:
        raise SettingsError(_("That address holds a token or password. Put that in the field for the token instead."))
    changes: dict[tuple[str, ...], object] = {
        ("audit", "file"): file.strip() or None,
        ("audit", "otlp_endpoint"): endpoint.strip() or None,
    }
    if not endpoint.strip():
        changes["audit", "otlp_headers"] = None
    elif token.strip():
        await api.secrets.store_token(COLLECTOR_SECRET_NAME, token)
        changes["audit", "otlp_headers", header.strip() or "Authorization"] = f"${{secret:{COLLECTOR_SECRET_NAME}}}"
    api.settings.update(changes)
