"""Applies the configured and managed rules to one request. Only PolicyEngine calls this module."""

from collections.abc import Sequence
from functools import cached_property, partial

from msgspec import structs

from doorlatch_core.policy.argument_rules import find_rule_violation, has_uncovered_path, is_excluded_from_allow_rule
from doorlatch_core.policy.classifier.name_grammar import NameEffect, classify_name, tokenize_name
from doorlatch_core.policy.classifier.profile import DRY_RUN, CallEffect, ToolProfile
from doorlatch_core.policy.decision import (
    ACTIONS,
    CONTAINS_MARKER,
    SENSITIVE_PATH,
    UNCOVERED_PATH,
    PolicyAction,
    PolicyDecision,
    RuleKind,
)
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.policy.managed import ManagedPolicy
from doorlatch_core.policy.paths.protected import PathViolation, ProtectedPaths
from doorlatch_core.policy.paths.resolver import PathContext
from doorlatch_core.policy.sql_engine import NO_EVIDENCE, EngineEvidence
from doorlatch_core.secrets.marker import contains_marker
from doorlatch_core.settings.model import NO_TOOL_SETTINGS, Dialect, ServerSettings
from doorlatch_core.tool import Json, Tool

VIOLATION_ACTIONS: dict[PathViolation, tuple[PolicyAction, str]] = {
    "own files": ("block", "it names one of Doorlatch's own files, which no AI app may read or change"),
    "too many paths": ("block", "it names too many paths to check; send fewer at a time"),
    "app settings": ("ask", "it may change which servers an AI app uses, and so get around Doorlatch"),
    "folder above": ("ask", "it may move or delete a folder that holds Doorlatch's files or an AI app's settings"),
}
_SWITCH_VERBS = frozenset({"connect", "reconnect", "disconnect", "switch", "use", "select", "open", "attach", "login"})
# Any other method may store its params.
READ_METHODS = frozenset(
    """resources/read resources/subscribe prompts/get completion/complete sampling/createMessage elicitation/create
    roots/list""".split()
)


class ToolRules:
    """The precomputed, argument-independent part of evaluating one tool's calls."""

    def __init__(
        self,
        server: ServerSettings,
        tool: Tool,
        protected_paths: ProtectedPaths,
        is_unverified: bool = False,
        managed_policies: Sequence[ManagedPolicy] = (),
        evidence: EngineEvidence = NO_EVIDENCE,
    ) -> None:
        """With `is_unverified` (the settings' signature cannot be verified), every change needs approval."""
        self._settings = settings = server.tools.get(tool.name, NO_TOOL_SETTINGS)
        self._protected_paths = protected_paths
        self._is_unverified = is_unverified
        self._server, self._tool = server, tool
        self._evidence = evidence
        self._build_variant = partial(ToolRules, server, tool, protected_paths, is_unverified, managed_policies)
        self._rules_by_engine: dict[Dialect, ToolRules] = {}
        self._policy = settings.policy or server.policy
        kind = RuleKind.TOOL_POLICY if settings.policy else RuleKind.SERVER_POLICY
        self._build_decision = partial(PolicyDecision, rule_kind=kind, decided_by=f"{kind} {self._policy}")
        self._last_policy_decision: tuple[CallEffect, PolicyDecision] | None = None
        self._reason = settings.reason or (None if settings.policy else server.reason)
        self._is_unknown = server.known_tools is not None and tool.name not in server.known_tools
        self._managed_rules: list[tuple[ManagedPolicy, ToolRules]] = [
            (managed_policy, ToolRules(entry, tool, protected_paths, evidence=evidence))
            for managed_policy in managed_policies
            for entry in managed_policy.list_tool_settings(tool.name)
        ]
        managed_tool_rules = [rules for _, rules in self._managed_rules]
        self.is_listed: bool = (
            self._policy != "hidden" and not self._is_unknown and all(entry.is_listed for entry in managed_tool_rules)
        )
        self.is_callable: bool = (
            self.is_listed and self._policy != "block" and all(entry.is_callable for entry in managed_tool_rules)
        )

    @cached_property
    def _profile(self) -> ToolProfile:
        """A tool with a SQL policy takes SQL in `sql`, unless another argument is configured or detected."""
        profile = ToolProfile(self._tool, self._server, self._evidence)
        if profile.sql_arg or not (self._settings.policy or "").startswith("sql-"):
            return profile
        tools = {self._tool.name: structs.replace(self._settings, sql_arg="sql")}
        return ToolProfile(self._tool, structs.replace(self._server, tools=tools), self._evidence)

    @property
    def sql_arg(self) -> str | None:
        return self._profile.sql_arg

    def specialize_for_engine(self, engine: Dialect) -> ToolRules:
        """Return these rules for a database that a probe has identified as `engine`."""
        if engine not in self._rules_by_engine:
            self._rules_by_engine[engine] = self._build_variant(self._evidence._replace(probed_engine=engine))
        return self._rules_by_engine[engine]

    def can_switch_database(self, arguments: Json) -> bool:
        """Whether the call may connect the server to another engine. No SQL statement can."""
        if self.sql_arg and arguments.get(self.sql_arg):
            return False
        return not (
            self._profile.classify_call(arguments).is_read and _SWITCH_VERBS.isdisjoint(split_words(self._tool.name))
        )

    def evaluate_call(self, arguments: Json, path_context: PathContext) -> PolicyDecision:
        if not self.is_callable:
            return self.build_refusal()
        effect = self._profile.classify_call(arguments)
        decision = self._apply_policy(effect)
        if violation := self._protected_paths.find_violation(arguments, effect, path_context):
            action, reason = VIOLATION_ACTIONS[violation]
            decision = _select_stricter(
                decision, PolicyDecision(action, RuleKind.SELF_PROTECTION, reason, show_reason=True)
            )
        if self._settings.arguments:
            decision = self._apply_argument_rules(decision, arguments, path_context)
        is_allowed_change = not effect.is_read and decision.action == "pass" and self._settings.policy == "allow"
        if is_allowed_change and is_excluded_from_allow_rule(self._tool.name, self._settings, arguments, path_context):
            decision = SENSITIVE_PATH
        elif is_allowed_change and has_uncovered_path(self._settings, arguments, path_context):
            decision = UNCOVERED_PATH
        for managed_policy, rules in self._managed_rules:
            # The user's settings can make a read count as a change, but never the reverse.
            managed_decision = rules._apply_policy(
                rules._profile.classify_call(arguments) if effect.is_read else effect
            )
            decision = _apply_managed_decision(
                managed_policy, rules._apply_argument_rules(managed_decision, arguments, path_context), decision
            )
        if not effect.is_read and decision.action != "block" and contains_marker(arguments):
            return CONTAINS_MARKER
        return decision

    def build_refusal(self) -> PolicyDecision:
        for managed_policy, rules in self._managed_rules:
            if not rules.is_callable:
                return _attribute_to_organisation(managed_policy, rules.build_refusal())
        if self._is_unknown:
            return PolicyDecision("block", RuleKind.KNOWN_TOOLS, "this tool is not one of those listed for this server")
        return self._build_decision("block", reason=self._append_configured_reason("this tool is switched off"))

    def _apply_argument_rules(
        self, decision: PolicyDecision, arguments: Json, path_context: PathContext
    ) -> PolicyDecision:
        for name, rule in self._settings.arguments.items():
            if violation := find_rule_violation(name, rule, arguments, path_context):
                action: PolicyAction = "ask" if rule.otherwise == "approve" else "block"
                reason = self._append_configured_reason(f"it goes outside a rule: {violation}")
                decision = _select_stricter(
                    decision,
                    PolicyDecision(
                        action,
                        RuleKind.ARGUMENT_RULE,
                        reason,
                        decided_by=f"{RuleKind.ARGUMENT_RULE} on {name}",
                        show_reason=True,
                    ),
                )
        return decision

    def _apply_policy(self, effect: CallEffect) -> PolicyDecision:
        """Most calls have the tool's default effect, so the last result is cached."""
        cached = self._last_policy_decision
        if cached is None or cached[0] is not effect:
            cached = self._last_policy_decision = effect, self._build_policy_decision(effect)
        return cached[1]

    def _build_policy_decision(self, effect: CallEffect) -> PolicyDecision:
        action = ACTIONS[self._policy][not effect.is_read]
        if action == "pass" and (effect.is_read or not self._is_unverified):
            flagged = self._policy == "log-only"
            return self._build_decision(
                action, reason=effect.reason, is_read=effect.is_read, flagged=flagged, is_dry_run=effect is DRY_RUN
            )
        if action == "pass":
            return PolicyDecision(
                "ask", RuleKind.UNVERIFIED, "every change needs a yes until the keyring is unlocked", show_reason=True
            )
        if action == "block":
            return self._build_decision(
                action, reason=self._append_configured_reason(f"only reading is allowed here, and {effect.reason}")
            )
        grantable = effect.kind in ("read", "change") and not self._is_unverified
        return self._build_decision(
            action, reason=self._append_configured_reason(effect.reason), is_read=effect.is_read, grantable=grantable
        )

    def _append_configured_reason(self, reason: str) -> str:
        return f"{reason} ({self._reason})" if self._reason else reason


def _select_stricter(first: PolicyDecision, second: PolicyDecision) -> PolicyDecision:
    return first if first.action == "block" else second


def _apply_managed_decision(
    managed_policy: ManagedPolicy, managed_decision: PolicyDecision, user_decision: PolicyDecision
) -> PolicyDecision:
    """The policies have no total order, so the stricter action is selected for each call."""
    if managed_decision.action == "pass":
        return structs.replace(user_decision, flagged=True) if managed_decision.flagged else user_decision
    if managed_decision.action == "block":
        return _attribute_to_organisation(managed_policy, managed_decision)
    # If the user would be asked anyway, the managed reason is shown only if it adds information.
    has_new_reason = (managed_decision.show_reason and not user_decision.show_reason) or (
        user_decision.is_read and not managed_decision.is_read
    )
    if user_decision.action == "block" or (user_decision.action == "ask" and not has_new_reason):
        return structs.replace(user_decision, grantable=False)
    return structs.replace(_attribute_to_organisation(managed_policy, managed_decision), flagged=user_decision.flagged)


def _attribute_to_organisation(managed_policy: ManagedPolicy, decision: PolicyDecision) -> PolicyDecision:
    organisation = managed_policy.organisation or "the organisation"
    reason = (
        f"{organisation} requires a yes when {decision.reason}"
        if decision.action == "ask"
        else f"by {organisation}'s rules, {decision.reason}"
    )
    return PolicyDecision(
        decision.action,
        RuleKind.MANAGED,
        reason,
        decision.is_read,
        decided_by=f"{RuleKind.MANAGED} {decision.decided_by}",
        show_reason=True,
    )


def evaluate_request(
    server: ServerSettings,
    method: str,
    params: Json,
    path_context: PathContext,
    protected_paths: ProtectedPaths,
    managed_policies: Sequence[ManagedPolicy] = (),
) -> PolicyDecision:
    """Evaluate a request other than tools/call, in either direction, under the server's policy."""
    is_read = method in READ_METHODS or classify_name(tokenize_name(method.replace("/", "_"))) < NameEffect.CHANGE
    decision = _evaluate_server_policy(server, is_read)
    for managed_policy in managed_policies:
        decision = _apply_managed_decision(
            managed_policy, _evaluate_server_policy(managed_policy.settings, is_read), decision
        )
    if decision.action != "block" and (
        violation := protected_paths.find_violation(params, CallEffect(True, "read", "it reads"), path_context)
    ):
        decision = PolicyDecision("block", RuleKind.SELF_PROTECTION, VIOLATION_ACTIONS[violation][1])
    if decision.action == "ask" and method == "completion/complete":
        decision = PolicyDecision(
            "block",
            decision.rule_kind,
            "suggestions are requested on every keystroke, too often to ask about",
            decided_by=decision.decided_by,
        )
    if decision.action != "block" and method not in READ_METHODS and contains_marker(params):
        decision = CONTAINS_MARKER
    return structs.replace(decision, method=method)


def restrict_unredactable(decision: PolicyDecision, cause: str) -> PolicyDecision:
    """Restrict `decision` while secrets cannot be read: nothing runs, and a change that asks goes to the inbox."""
    is_sent_to_inbox = (
        decision.action == "ask"
        and decision.rule_kind is not RuleKind.UNVERIFIED
        and not (decision.is_read or decision.method)
    )
    reason = f"Doorlatch cannot keep stored tokens out of the result. {cause.removesuffix('.')}"
    return PolicyDecision("ask" if is_sent_to_inbox else "block", RuleKind.UNREDACTABLE, reason, method=decision.method)


def _evaluate_server_policy(server: ServerSettings, is_read: bool) -> PolicyDecision:
    reason = "it only reads" if is_read else "its name says that it changes something"
    if server.policy in ("block", "hidden"):
        reason = "this server is switched off"
    action = ACTIONS[server.policy][not is_read]
    return PolicyDecision(
        action,
        RuleKind.SERVER_POLICY,
        reason,
        is_read,
        flagged=server.policy == "log-only",
        decided_by=f"{RuleKind.SERVER_POLICY} {server.policy}",
    )
