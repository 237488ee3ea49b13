"""Resolve secret placeholders for Slack and the OTLP collector. Only accepted settings may use secrets."""

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.placeholders import PLACEHOLDER
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore


def resolve_secrets(keys: KeyStore, settings: SettingsStore, text: str, is_managed: bool = False) -> str:
    """Replace the placeholders in `text`. Raise DoorlatchError, with the remediation, if a secret is unavailable."""
    vault = keys.vault
    for kind, name in PLACEHOLDER.findall(text):
        if vault.error_message:
            raise DoorlatchError(_("It needs a stored token. {why}").format(why=vault.error_message))
        if settings.is_withholding_secrets and not is_managed:
            raise DoorlatchError(_("You have not accepted these settings yet. Answer Doorlatch's question first."))
        if kind.lower() != "secret" or name not in vault.values:
            advice = _("Its token is not stored. Enter it in Doorlatch's window, or run: doorlatch secret set {name}")
            raise DoorlatchError(advice.format(name=sanitize_line(name)))
    return PLACEHOLDER.sub(lambda placeholder: vault.values[placeholder[2]].strip(), text).strip()
