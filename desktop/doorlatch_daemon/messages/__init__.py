"""The values that cross the daemon's boundary. This module holds the requests from commands, and their replies.

Any process of the user can send a request, so none approves a call or loosens policy.
"""

from enum import Enum, auto

import msgspec
from msgspec import Struct

from doorlatch_bridge.ipc.messages import ConnectionOpened, ServerState
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.decision import PolicyDecision
from doorlatch_core.secrets.keys import KeyBackend
from doorlatch_core.settings.model import Settings
from doorlatch_core.tool import Json


class DaemonRole(Enum):
    """How a daemon runs. A command that finds no daemon runs one in its process, for one request."""

    PERSISTENT = auto()  # listens for apps and commands until it quits
    ONE_SHOT = auto()  # handles one request
    READ_ONLY = auto()  # handles one request, and stores nothing


class Ping(Struct):
    """Liveness probe.

    The reply is False, and the daemon exits, if it has no front end and no D-Bus session bus while `has_session_bus` is
    True.
    """

    has_session_bus: bool


class StepAside(Struct):
    """Asks a headless daemon to exit. The reply is False if the daemon has a front end."""


class ShowWindow(Struct):
    """Asks the GUI to show its window. The reply is False if there is no GUI."""


class GetStatus(Struct):
    """Requests a DaemonStatus."""


class DaemonStatus(Struct):
    """The reply to GetStatus."""

    running: bool
    daemon_pid: int = msgspec.field(name="host_pid")
    bridge_pid: int | None
    settings_file: str
    settings: Settings
    key_backend: KeyBackend = msgspec.field(name="key_place")
    secret_names: list[str]
    stopped: bool
    health_issues: list[str] = msgspec.field(name="troubles")
    confirmations: list[str] = msgspec.field(name="questions")  # the headline of each
    connections: list[ConnectionOpened]
    servers: list[ServerState]
    cannot_redact: bool = False


class GetServerLog(Struct):
    """Requests the recent log output of `server`."""

    server: str


class SetSecret(Struct):
    """Stores a secret in the vault."""

    name: str
    value: str


class RemoveSecret(Struct):
    """Removes a secret from the vault."""

    name: str


class ListSecrets(Struct):
    """Requests the names of the stored secrets."""


class VerifyHistory(Struct):
    """Requests a HistoryVerification."""


class HistoryVerification(Struct):
    """The result of verifying the history's hash chain."""

    integrity_error: str | None = msgspec.field(name="fault")
    is_signature_checked: bool = msgspec.field(name="seal_checked")


class DescribeReplay(Struct):
    """Requests the card of a call that has a late approval."""

    call: int


class ReplayCall(Struct):
    """Runs a call that has a late approval."""

    call: int


class CheckCall(Struct):
    """Requests the policy decision for a call, without running it."""

    server: str
    tool: str
    arguments: Json
    origin: ClientContext


class CheckResult(Struct):
    """The reply to CheckCall."""

    decision: PolicyDecision = msgspec.field(name="verdict")
    notes: list[str]


class BeginSignIn(Struct):
    """Requests the SignInTarget of `server`."""

    server: str


class SignInTarget(Struct):
    """The parameters of an OAuth authorization flow."""

    url: str
    challenge: str
    scopes: list[str]
    client_id: str | None = None
    redirect_uri: str | None = None


class FinishSignIn(Struct):
    """Stores the token record that an authorization flow returned."""

    server: str
    record: str


class SignOut(Struct):
    """Revokes and removes the tokens of `server`."""

    server: str


class Quit(Struct):
    """Asks the daemon to exit; sent by an installer. It loosens no policy, because no call runs without a daemon."""
