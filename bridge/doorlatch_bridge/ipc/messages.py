"""IPC messages between the daemon and the bridge. The bridge also receives the approval queue's decisions."""

from typing import Literal

from msgspec import Struct

from doorlatch_core.approvals.request import ApprovalRequest
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.engine import PolicySnapshot
from doorlatch_core.policy.managed import ManagedRules
from doorlatch_core.policy.pins import DefinitionSnapshot
from doorlatch_core.settings.model import Settings
from doorlatch_core.tool import Json

HTTP_TOKEN_VARIABLE = "DOORLATCH_HTTP_TOKEN"
APP_VARIABLE = "DOORLATCH_APP"  # overrides the name that a client reports
FLUSH_DELAY_SECONDS = 0.03  # the maximum delay before the bridge writes a call's outcome to the history

# From the daemon.


class BearerToken(Struct, frozen=True):
    """An OAuth access token that is valid only for `url`."""

    url: str
    token: str
    renew_at: float | None


class HttpListenerConfig(Struct, frozen=True):
    """The port and bearer token of the bridge's HTTP listener."""

    port: int  # 0 selects any free port
    token: str


class BridgeConfig(Struct, frozen=True):
    """An immutable snapshot of the settings, secrets, pins and managed rules that the bridge applies."""

    settings: Settings = Settings()
    secrets: dict[str, str] = {}
    secrets_error: str | None = None  # why no secret may be given to a server now
    pins: dict[str, frozenset[str]] = {}
    protected_files: tuple[str, ...] = ()
    is_unverified: bool = False
    halt_reason: str | None = None  # why every call is refused
    bearer_tokens: dict[str, BearerToken] = {}
    http: HttpListenerConfig | None = None
    managed: ManagedRules | None = None
    unconfirmed_secrets: frozenset[str] = frozenset()  # names of values that are only possibly secrets
    redaction_error: str | None = None  # why the stored secrets cannot be read, if there are any

    def build_policy_snapshot(self) -> PolicySnapshot:
        return PolicySnapshot(
            settings=self.settings,
            accepted_digests=self.pins,
            managed_rules=self.managed,
            secrets=self.secrets,
            protected_files=self.protected_files,
            halt_reason=self.halt_reason,
            is_unverified=self.is_unverified,
            redaction_error=self.redaction_error,
        )


class StartListening(Struct):
    """Start accepting shims."""


class ReadForPreview(Struct):
    """Run a read-only tool for the preview of a pending call, and reply with its result."""

    call: int
    tool: str
    arguments: Json


class InspectServer(Struct):
    """Start a server, and reply with its ServerListing."""

    server: str
    origin: ClientContext


class ServerListing(Struct):
    """The tool definitions and instructions that a server offers."""

    tools: list[Json]
    instructions: list[Json]


class RunReplay(Struct):
    """Run the call in `request` again, and reply with its result."""

    request: ApprovalRequest


class ReadLog(Struct):
    """Reply with the redacted stderr log of `server`."""

    server: str


# From the bridge.


class RequestApproval(Struct):
    """Ask the user to approve `request`. The daemon sends the decision as a separate message."""

    request: ApprovalRequest
    tools: list[Json]  # definitions of the tools that a preview may call


class UnlockKeys(Struct):
    """Retry the keyring, to start a server or to redact a result. A BridgeConfig precedes the reply."""


class WithdrawApproval(Struct):
    """Cancel the approval request for a call that no longer waits."""

    call: int
    timed_out: bool = False  # the bridge's timer expired, so the agent was told that the call is in the inbox


class ReviewDefinitions(Struct):
    """Pin a server's definitions, or ask the user to review the difference. A BridgeConfig precedes the reply."""

    snapshot: DefinitionSnapshot
    origin: ClientContext


class ConnectionOpened(Struct, frozen=True):
    """An app sent its first request on a connection to `server`."""

    connection: str
    app: str
    server: str


class ConnectionClosed(Struct):
    """An app's connection to a server was closed."""

    connection: str


class ServerState(Struct, frozen=True):
    """The run state of an upstream server changed."""

    server: str
    state: Literal["running", "stopped", "failed", "needs sign-in"]
    detail: str = ""


class RenewSignIn(Struct):
    """Refresh an OAuth token, and reply with whether one is available. A BridgeConfig precedes the reply."""

    server: str
    url: str
    rejected: str | None = None
    challenge: str = ""  # the server's WWW-Authenticate


class GetPinnedNames(Struct):
    """Reply with the names of each server's accepted tools."""


class HttpState(Struct):
    """The HTTP listener's requested port, bound port and start-up error."""

    requested_port: int | None = None
    port: int | None = None
    error_message: str | None = None


class ProcessState(Struct):
    """A server process started or exited. The daemon terminates those that outlive a killed bridge."""

    pid: int
    is_running: bool


class HistoryAppended(Struct):
    """The bridge appended entries to the history."""


class HistoryFailed(Struct):
    """A write to the history failed."""

    message: str
    damaged: bool
