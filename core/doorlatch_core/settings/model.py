"""The schema of config.toml. Unknown keys are errors, so that a typo cannot loosen a rule."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

FORMAT_VERSION = 1
DEFAULT_PORT = 7777

Policy = Literal[
    "allow",
    "block",
    "approve",
    "approve-writes",
    "read-only",
    "log-only",
    "hidden",
    "sql-read-only",
    "sql-approve-writes",
]
Dialect = Literal["postgres", "mysql", "sqlite"]
Rate = Annotated[int, Meta(ge=1)]


class SettingsSection(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every settings table: frozen, with unknown keys rejected."""


class ArgumentRule(SettingsSection, frozen=True):
    """The conditions on one argument, and the action for a call that violates them."""

    inside: tuple[str, ...] | None = None
    one_of: tuple[str | int | float | bool, ...] | None = None
    at_most: float | None = None
    otherwise: Literal["block", "approve"] = "block"


class ToolSettings(SettingsSection, frozen=True):
    """The `[servers.NAME.tools.TOOL]` table."""

    policy: Policy | None = None
    reason: str | None = None
    sql_arg: str | None = None
    calls_per_minute: Rate | None = None
    arguments: dict[str, ArgumentRule] = {}
    # Declares that these arguments, such as {confirm = false}, make the call a dry run.
    preview_with: dict[str, bool | str] | None = None
    ask_for_sensitive_paths: bool = False  # with policy "allow": a change to a start-up or credential file still asks


NO_TOOL_SETTINGS = ToolSettings()


class ServerSettings(SettingsSection, frozen=True):
    """The `[servers.NAME]` table. command, args, env, cwd, url and headers may contain placeholders."""

    command: str | None = None
    args: tuple[str, ...] = ()
    literal_args: bool = False  # True: a leading ~/ in args is not expanded
    env: dict[str, str] = {}
    cwd: str | None = None
    pass_env: tuple[str, ...] = ()

    url: str | None = None
    headers: dict[str, str] = {}
    transport: Literal["http", "sse"] | None = None
    client_id: str | None = None  # a pre-registered public OAuth client
    redirect_uri: str | None = None  # the loopback URI registered for client_id, if it is not Doorlatch's default

    builtin: Literal["cookies", "consent"] | None = None
    options: dict[str, Any] = {}

    preset: str | None = None
    policy: Policy = "approve-writes"
    reason: str | None = None
    sql_arg: str | None = None
    sql_dialect: Dialect | None = None
    known_tools: tuple[str, ...] | None = None
    calls_per_minute: Rate | None = None
    tools: dict[str, ToolSettings] = {}


class ApprovalSettings(SettingsSection, frozen=True):
    """The `[approvals]` table."""

    timeout_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 50
    sound: bool = True


class AuditSettings(SettingsSection, frozen=True):
    """The `[audit]` table."""

    file: str | None = None
    otlp_endpoint: str | None = None
    otlp_headers: dict[str, str] = {}  # these and the endpoint may hold ${secret:NAME}


class SlackSettings(SettingsSection, frozen=True):
    """The `[slack]` table."""

    channel: str
    approvers: tuple[str, ...]  # member IDs, such as U012AB3CD
    after_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 0  # the delay before a request is posted
    previews: bool = False
    bot_token: str = "${secret:slack-bot}"
    app_token: str = "${secret:slack-app}"
    api_url: str = "https://slack.com/api/"


class HttpSettings(SettingsSection, frozen=True):
    """The `[http]` table."""

    port: Annotated[int, Meta(ge=1, le=65_535)] | None = None  # off unless set


class HistorySettings(SettingsSection, frozen=True):
    """The `[history]` table."""

    keep_days: Annotated[int, Meta(ge=1, le=36_500)] | None = None  # unlimited unless set


class Settings(SettingsSection, frozen=True):
    """The whole of config.toml."""

    version: int = FORMAT_VERSION
    calls_per_minute: Rate | None = None
    approvals: ApprovalSettings = ApprovalSettings()
    history: HistorySettings = HistorySettings()
    audit: AuditSettings = AuditSettings()
    slack: SlackSettings | None = None
    http: HttpSettings = HttpSettings()
    servers: dict[str, ServerSettings] = {}


def is_fully_blocked(server: ServerSettings) -> bool:
    """Whether the policy of `server` blocks every request, with no tool excepted."""
    policies = {server.policy, *(tool.policy for tool in server.tools.values() if tool.policy)}
    return policies <= {"block", "hidden"}
