"""View models of the rules for a server and its tools."""

from typing import NamedTuple

from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.sentence import sanitize_label
from doorlatch_core.policy.decision import ACTIONS, PolicyAction
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.settings.model import ArgumentRule, Policy
from doorlatch_core.tool import Json
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.api.rules import ToolRuleSummary

SERVER_POLICIES: tuple[Policy, ...] = ("approve-writes", "approve", "read-only", "allow", "log-only", "block")
TOOL_POLICIES: dict[Policy, str] = {
    "allow": _("Allow"),
    "approve": _("Ask me"),
    "block": _("Block"),
    "hidden": _("Hide"),
}
DEFAULT_ACTION_LABELS: dict[PolicyAction, str] = {
    "pass": _("Usual: allow"),
    "ask": _("Usual: ask me"),
    "block": _("Usual: block"),
}


class ToolRow(NamedTuple):
    """One tool with its rule, formatted for the server page."""

    name: str
    title: str
    description: str  # untrusted text from the server
    effect: str  # read, change, delete, sql or shell
    policy: Policy | None
    default_label: str  # the action that applies if `policy` is None
    limits: tuple[str, ...]
    managed_limits: tuple[str, ...]
    is_disabled: bool  # regardless of `policy`


def format_tool_title(name: str) -> str:
    return sanitize_label(" ".join(split_words(name)).capitalize() or name, 64)


async def load_tool_rows(api: DaemonApi, name: str, definitions: list[Json]) -> list[ToolRow]:
    summaries = await api.rules.summarize_tool_rules(name, definitions)
    return sorted(map(_build_tool_row, summaries), key=lambda row: (row.effect == "read", row.title))


def _build_tool_row(summary: ToolRuleSummary) -> ToolRow:
    tool = summary.tool
    return ToolRow(
        tool.name,
        format_tool_title(tool.name),
        sanitize_label(" ".join(tool.description[:400].split()).split(". ")[0], 160),
        summary.effect,
        summary.settings.policy,
        _format_default_action(summary.server_policy, summary.effect),
        tuple(_format_limit(argument, rule) for argument, rule in summary.settings.arguments.items()),
        summary.managed_limits,
        summary.is_disabled,
    )


def _format_default_action(policy: Policy, effect: str) -> str:
    reads, changes = ACTIONS[policy]
    if effect == "sql" and reads != changes:
        return _("Usual: ask for changes") if changes == "ask" else _("Usual: only reading")
    return DEFAULT_ACTION_LABELS[reads if effect == "read" else changes]


def _format_limit(argument: str, rule: ArgumentRule) -> str:
    parts = [
        rule.inside and _("inside {directories}").format(directories=format_list(list(rule.inside))),
        rule.one_of and _("one of {values}").format(values=", ".join(map(str, rule.one_of))),
        rule.at_most is not None and _("at most {number:g}").format(number=rule.at_most),
    ]
    text = (
        _("Only while “{argument}” is {limit}. Otherwise it asks you.")
        if rule.otherwise == "approve"
        else _("Only while “{argument}” is {limit}. Otherwise it is blocked.")
    )
    return sanitize_label(text.format(argument=argument, limit=format_list([part for part in parts if part])), 300)
