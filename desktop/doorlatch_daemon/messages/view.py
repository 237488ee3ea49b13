"""The daemon's state as front ends display it, in immutable values that can cross threads."""

from typing import Literal

from msgspec import Struct

from doorlatch_bridge.ipc.messages import ConnectionOpened, ServerState
from doorlatch_core.approvals.grants import Grant
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card
from doorlatch_core.settings.model import Settings

NOT_NOW = _("Not now")  # the `deny_label` of a confirmation that can only be postponed


class Prompt(Struct, frozen=True):
    """A call or confirmation that the user can answer. An answer names the `id` and the displayed `revision`."""

    id: str
    kind: Literal["call", "missed", "allowed late", "question"]
    card: Card
    revision: int
    approve_label: str | None  # None if the prompt cannot be approved
    deny_label: str
    server: str = ""
    call: int | None = None
    deadline: float | None = None  # as time.time()
    grant_scope: str | None = None  # display text, if a grant may be offered
    postponed: bool = False  # a confirmation that stays in the inbox without requesting attention
    since: float | None = None  # the time of the timeout or late approval


class DaemonView(Struct, frozen=True):
    """A snapshot of everything that a front end displays."""

    settings: Settings = Settings()
    prompts: tuple[Prompt, ...] = ()  # pending calls, oldest first; confirmations; then the inbox, newest first
    grants: tuple[Grant, ...] = ()
    connections: tuple[ConnectionOpened, ...] = ()
    servers: tuple[ServerState, ...] = ()
    secret_names: tuple[str, ...] = ()
    health_issues: tuple[str, ...] = ()
    is_stopped: bool = False
    cannot_redact: bool = False  # the stored secrets cannot be read, so no call runs
    is_key_unavailable: bool = False
