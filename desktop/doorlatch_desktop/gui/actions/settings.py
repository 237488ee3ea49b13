"""The view model of the tokens, and parsers for form fields."""

from typing import NamedTuple

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import Settings
from doorlatch_core.settings.placeholders import PLACEHOLDER, list_placeholder_names
from doorlatch_daemon.api.interface import DaemonApi


class TokenUsage(NamedTuple):
    """A secret's name, whether it is stored, and the features that refer to it."""

    name: str
    is_stored: bool
    users: tuple[str, ...]


def list_tokens(api: DaemonApi) -> list[TokenUsage]:
    """Return the secrets that are stored or that the settings refer to."""
    users = _map_token_users(api.settings.current)
    stored = set(api.get_view().secret_names)
    return [TokenUsage(name, name in stored, tuple(users.get(name, ()))) for name in sorted(stored | users.keys())]


def split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def split_items(text: str) -> list[str]:
    """Split `text` at commas, semicolons and whitespace."""
    return text.replace(",", " ").replace(";", " ").split()


def parse_positive_integer(text: str, name: str) -> int | None:
    if not text.strip():
        return None
    if not (text.strip().isdecimal() and 0 < len(text.strip()) < 10 and int(text) > 0):
        raise SettingsError(_("{name} must be a whole number above 0, such as 30.").format(name=name))
    return int(text)


def _map_token_users(settings: Settings) -> dict[str, list[str]]:
    names = {
        server: list_placeholder_names(server_settings, "secret")
        for server, server_settings in settings.servers.items()
    }
    slack = (settings.slack.bot_token, settings.slack.app_token) if settings.slack else ()
    audit_values = (settings.audit.otlp_endpoint or "", *settings.audit.otlp_headers.values())
    users: dict[str, list[str]] = {}
    for user, used in (
        *names.items(),
        ("Slack", _find_placeholder_names(slack)),
        (_("the history's copy"), _find_placeholder_names(audit_values)),
    ):
        for name in used:
            users.setdefault(name, []).append(user)
    return users


def _find_placeholder_names(texts: tuple[str, ...]) -> set[str]:
    return {name for text in texts for _kind, name in PLACEHOLDER.findall(text)}
