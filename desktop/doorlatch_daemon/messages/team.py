"""The state of the team features, in immutable values that can cross threads."""

from typing import Literal

from msgspec import Struct

from doorlatch_core.cards.card import CardField

SLACK_FRONTEND = "slack"  # its key among the front ends and the health issues

SlackConnectionState = Literal["off", "connecting", "connected", "failed"]


class SlackState(Struct, frozen=True):
    """The state of the connection to Slack."""

    state: SlackConnectionState = "off"
    text: str = ""  # for the user; after a failure it names the cause and the next step


class AuditDestination(Struct, frozen=True):
    """A file or OTLP endpoint that receives the history."""

    kind: Literal["file", "otlp"]
    address: str  # a path or a URL, with its placeholders unresolved
    headers: dict[str, str]
    required: bool


class AuditExportState(Struct, frozen=True):
    """The state of one audit exporter."""

    kind: Literal["file", "otlp"]
    location: str
    required: bool  # by the managed rules, so the user cannot turn it off
    error_message: str | None = None


class ManagedRulesView(Struct, frozen=True):
    """The managed rules, as read-only display text."""

    name: str
    file: str
    error_message: str | None  # why every call is blocked
    rules: tuple[CardField, ...]  # every rule
    limits: dict[str, tuple[str, ...]]  # for each of the user's servers that has any


class TeamView(Struct, frozen=True):
    """The state of Slack, the audit exporters and the managed rules."""

    slack: SlackState = SlackState()
    exports: tuple[AuditExportState, ...] = ()
    managed_rules: ManagedRulesView | None = None
