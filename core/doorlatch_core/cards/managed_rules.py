"""Display text for managed rules."""

from collections.abc import Iterable, Iterator

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.card import CardField
from doorlatch_core.policy.managed import ManagedRules, ManagedServerRule
from doorlatch_core.secrets.masking import mask_text
from doorlatch_core.settings.model import Policy, ServerSettings


def format_managed_rules(managed: ManagedRules) -> Iterator[CardField]:
    global_rule = ManagedServerRule(policy=managed.policy, reason=managed.reason, tools=managed.tools)
    subjects = [(_("Every server"), global_rule), *managed.servers.items()]
    subjects.append((_("Any other server"), ManagedServerRule(policy=managed.other_servers)))
    for subject, rule in subjects:
        if lines := format_limits([rule]):
            yield CardField(sanitize_line(subject), "\n".join(lines))
    for destination in filter(None, (managed.audit.file, managed.audit.otlp_endpoint)):
        yield CardField(_("A copy of the history goes to"), sanitize_line(mask_text(destination)))
    if managed.contact:
        yield CardField(_("Who to ask"), sanitize_line(managed.contact))


def format_limits(rules: Iterable[ManagedServerRule | ServerSettings]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(sanitize_line(line) for rule in rules for line in _format_rule_limits(rule)))


def _format_rule_limits(rule: ManagedServerRule | ServerSettings) -> Iterator[str]:
    if rule.policy != "allow":
        yield _append_reason(_format_policy(rule.policy), rule.reason)
    if rule.known_tools is not None:
        yield _("Only these tools can be used: {tools}.").format(tools=format_list(list(rule.known_tools)) or _("none"))
    for name, tool in rule.tools.items():
        sentences = [_format_policy(tool.policy)] if tool.policy else []
        if tool.arguments:
            sentences.append(_("There is a limit on {names}.").format(names=format_list(list(tool.arguments))))
        if sentences:
            yield _append_reason(f"{name}: {' '.join(sentences)}", tool.reason)


def _format_policy(policy: Policy) -> str:
    return {
        "allow": _("Your own rule applies."),
        "log-only": _("Every use is flagged in the history."),
        "approve-writes": _("Every change needs a yes."),
        "read-only": _("Only reading is allowed."),
        "approve": _("Every use needs a yes."),
    }.get(policy.removeprefix("sql-"), _("Switched off."))


def _append_reason(text: str, reason: str | None) -> str:
    return f"{text} ({reason})" if reason else text
