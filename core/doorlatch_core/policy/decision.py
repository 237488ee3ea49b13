"""The result of a policy evaluation: pass, ask or block, and the rule that decided."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct, field, structs

from doorlatch_core.settings.model import Policy

# Part of the reason for refusing a statement that may be a read once the SQL engine is known.
DEPENDS_ON_ENGINE = "on some kinds of database, and the server has no sql_dialect set"
PolicyAction = Literal["pass", "ask", "block"]
# What each policy does with a read, and with a change.
ACTIONS: dict[Policy, tuple[PolicyAction, PolicyAction]] = {
    "allow": ("pass", "pass"),
    "log-only": ("pass", "pass"),
    "approve-writes": ("pass", "ask"),
    "sql-approve-writes": ("pass", "ask"),
    "read-only": ("pass", "block"),
    "sql-read-only": ("pass", "block"),
    "approve": ("ask", "ask"),
    "block": ("block", "block"),
    "hidden": ("block", "block"),
}


class RuleKind(StrEnum):
    """The kind of rule that made a decision. Each value is the stored `decided_by` text, or its first words."""

    SERVER_POLICY = "server policy"
    TOOL_POLICY = "tool policy"
    ARGUMENT_RULE = "argument rule"
    KNOWN_TOOLS = "known_tools"
    MANAGED = "managed"
    SELF_PROTECTION = "self-protection"
    SENSITIVE_PATH = "sensitive path"
    CHANGED_TOOL = "changed tool"
    REDACTION_MARKER = "redaction marker"
    UNVERIFIED = "locked keyring"
    UNREDACTABLE = "stored tokens unavailable"
    HALTED = "all calls stopped"
    UNKNOWN_SERVER = "unknown server"
    UNKNOWN_TOOL = "unknown tool"
    RATE_LIMIT = "rate limit"
    SIZE_LIMIT = "size limit"
    ALTERED_RETRY = "altered retry"
    MALFORMED = "not understood"
    UNDECIDED = "nobody"
    OTHER = ""  # stored text that names no rule, such as an approver


def parse_rule_kind(decided_by: str) -> RuleKind:
    """Return the kind of a stored `decided_by` text, from the history or from an inbox file that has no kind."""
    return next((kind for kind in RuleKind if f"{decided_by} ".startswith(f"{kind} ")), RuleKind.OTHER)


class PolicyDecision(Struct, frozen=True):
    """The result of evaluating the policy for one request."""

    action: PolicyAction
    rule_kind: RuleKind = RuleKind.OTHER
    reason: str = field(default="", name="why")
    is_read: bool = False
    flagged: bool = False
    grantable: bool = False  # a grant may cover the call
    show_reason: bool = field(default=False, name="warning")  # the card shows `reason`
    is_dry_run: bool = field(default=False, name="is_trial")  # the call only previews a change
    method: str | None = None  # set if the request is not a tools/call
    decided_by: str = field(default="", name="rule")  # for display and the history; by default `rule_kind.value`

    def __post_init__(self) -> None:
        if not self.decided_by:
            structs.force_setattr(self, "decided_by", self.rule_kind.value)
        elif self.rule_kind is RuleKind.OTHER:
            structs.force_setattr(self, "rule_kind", parse_rule_kind(self.decided_by))

    @property
    def is_dialect_dependent(self) -> bool:
        """Whether the call's SQL might be a read if the database's dialect were known."""
        return DEPENDS_ON_ENGINE in self.reason


UNACCEPTED_TOOL = PolicyDecision(
    "block", RuleKind.CHANGED_TOOL, "this tool is new or has changed, and the user has not accepted that yet"
)

CONTAINS_MARKER = PolicyDecision(
    "block",
    RuleKind.REDACTION_MARKER,
    "it contains the text that Doorlatch shows in place of a stored secret, and saving that would destroy the secret",
)
SENSITIVE_PATH = PolicyDecision(
    "ask",
    RuleKind.SENSITIVE_PATH,
    "it may change a start-up file, a file that runs later, or a file of passwords or keys",
    show_reason=True,
)
UNCOVERED_PATH = PolicyDecision(
    "ask",
    RuleKind.SENSITIVE_PATH,
    "it names a file or folder, and your rule for this tool covers none",
    show_reason=True,
)
UNKNOWN_SERVER = PolicyDecision("block", RuleKind.UNKNOWN_SERVER, "this server is no longer in Doorlatch's settings")
UNKNOWN_TOOL = PolicyDecision("block", RuleKind.UNKNOWN_TOOL, "the server does not list a tool of this name")
