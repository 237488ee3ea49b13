"""The single entry point for policy decisions, shared by the bridge and the daemon."""

import os
from functools import cached_property
from typing import Final, NamedTuple, get_args

from msgspec import Struct

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.decision import (
    CONTAINS_MARKER,
    UNACCEPTED_TOOL,
    UNKNOWN_SERVER,
    UNKNOWN_TOOL,
    PolicyDecision,
    RuleKind,
)
from doorlatch_core.policy.definitions import digest_definition
from doorlatch_core.policy.managed import ManagedPolicy, ManagedRules, match_managed_policies
from doorlatch_core.policy.paths.protected import ProtectedPaths
from doorlatch_core.policy.paths.resolver import PathContext, convert_file_url
from doorlatch_core.policy.rules import ToolRules, evaluate_request, restrict_unredactable
from doorlatch_core.policy.sql_engine import NO_EVIDENCE, EngineEvidence, find_address_engines
from doorlatch_core.secrets.marker import contains_marker
from doorlatch_core.settings.launch import expand_without_secrets, get_app_variables, get_working_directory
from doorlatch_core.settings.model import Dialect, ServerSettings, Settings, is_fully_blocked
from doorlatch_core.settings.placeholders import expand_placeholders
from doorlatch_core.tool import Json, Tool

_REMOVED_SERVER = ServerSettings(policy="hidden")
_NO_CLIENT = ClientContext(cwd="", env={})
# These carry no content: they keep the connection alive, or follow a request that was already checked.
_UNCHECKED_SERVER_METHODS = frozenset(("ping", "tasks/get", "tasks/result", "tasks/list", "tasks/cancel"))


class PolicySnapshot(Struct, frozen=True):
    """Every input to a policy decision except the request itself."""

    settings: Settings = Settings()
    accepted_digests: dict[str, frozenset[str]] = {}  # by server, from `Pins.get_accepted_digests`
    managed_rules: ManagedRules | None = None
    secrets: dict[str, str] = {}  # a stored URL can match a managed rule, or name the SQL dialect
    protected_files: tuple[str, ...] = ()  # in addition to Doorlatch's standard directories
    halt_reason: str | None = None  # why every request is blocked
    is_unverified: bool = False  # the settings' signature cannot be verified, so every change needs approval
    redaction_error: str | None = None  # why the stored secrets cannot be read, and therefore not redacted


_EMPTY_SNAPSHOT = PolicySnapshot()


class _RuleInputs(NamedTuple):
    """The arguments of ToolRules that all of a server's tools share."""

    settings: ServerSettings
    protected_paths: ProtectedPaths
    is_unverified: bool
    managed_policies: list[ManagedPolicy]
    evidence: EngineEvidence


class _ResolvedServer:
    """What one snapshot implies for one server and client."""

    def __init__(self, snapshot: PolicySnapshot, name: str, client_context: ClientContext) -> None:
        self.snapshot = snapshot
        self._client_context = client_context
        self.is_configured = name in snapshot.settings.servers
        self.settings = snapshot.settings.servers.get(name, _REMOVED_SERVER)
        self.accepted_digests = snapshot.accepted_digests.get(name, frozenset())
        self.rule_inputs: _RuleInputs | None = None
        self.managed_policies: list[ManagedPolicy] = []
        if snapshot.managed_rules is not None and self.is_configured:
            self.managed_policies = match_managed_policies(
                snapshot.managed_rules, name, self.settings, snapshot.secrets, client_context.env
            )

    def is_accepted(self, digest: str) -> bool:
        # A built-in server changes only when Doorlatch does, so it is not pinned.
        return digest in self.accepted_digests or self.settings.builtin is not None

    def collect_sql_evidence(self) -> EngineEvidence:
        """The result holds dialect names only, and no part of a secret."""
        try:
            expanded = expand_placeholders(
                self.settings, self.snapshot.secrets, get_app_variables(self._client_context)
            )
        except DoorlatchError, KeyError:  # a placeholder has no value, so the server does not start either
            return NO_EVIDENCE
        return EngineEvidence(find_address_engines(expanded))

    @cached_property
    def path_context(self) -> PathContext:
        """A server may resolve a relative path against its working directory, one in its settings, or a root."""
        client_context = self._client_context
        expanded = expand_without_secrets(self.settings, client_context)
        cwd = get_working_directory(self.settings, expanded, client_context)
        values = filter(None, (*expanded.args, *expanded.env.values()))
        configured = (os.path.join(cwd, os.path.expanduser(value.rpartition("=")[2])) for value in values)
        roots = (convert_file_url(str(root.get("uri"))) for root in client_context.roots or ())
        return PathContext([cwd, *filter(os.path.isdir, (*configured, *roots))], client_context.env)


class ServerHandle:
    """A server as one client starts it. It is valid with any engine, which caches its per-server work here."""

    __slots__ = ("_resolved", "_rule_inputs", "client_context", "name")

    def __init__(self, name: str, client_context: ClientContext = _NO_CLIENT) -> None:
        self.name: Final = name
        self.client_context: Final = client_context
        self._resolved: _ResolvedServer | None = None
        self._rule_inputs: _RuleInputs | None = None  # outlives `_resolved` while it is unchanged


class ToolHandle:
    """A tool definition. It is valid with any engine, which caches its per-tool work here.

    With `assume_accepted`, the definition is evaluated as if it were pinned.
    """

    def __init__(self, definition: Json, *, assume_accepted: bool = False) -> None:
        self.definition: Final = definition
        self.assume_accepted: Final = assume_accepted
        self._cached_rules: tuple[_RuleInputs, ToolRules] | None = None
        # Set once nothing but these rules can affect a call under this _ResolvedServer.
        self._fast_path: tuple[_ResolvedServer, ToolRules] | None = None

    @cached_property
    def digest(self) -> str:
        return digest_definition(self.definition)


class PolicyEngine:
    """Decides requests under one immutable PolicySnapshot. Rate limits, which have state, are RateLimiter's job."""

    def __init__(self, snapshot: PolicySnapshot = _EMPTY_SNAPSHOT) -> None:
        self.snapshot: Final = snapshot
        self._protected_paths: ProtectedPaths | None = None

    def with_snapshot(self, snapshot: PolicySnapshot) -> PolicyEngine:
        """Return an engine for `snapshot`. Handles keep their cached rules if their server's inputs are unchanged."""
        engine = PolicyEngine(snapshot)
        if snapshot.protected_files == self.snapshot.protected_files:
            engine._protected_paths = self._protected_paths
        return engine

    def evaluate_call(
        self,
        server: ServerHandle,
        tool: ToolHandle,
        arguments: Json,
        input_responses: object = None,
        probed_dialect: Dialect | None = None,
    ) -> PolicyDecision:
        """Decide a tools/call.

        `input_responses` is the `inputResponses` parameter of a call that continues another. `probed_dialect` is the
        result of a probe, for a second evaluation after a decision that `is_dialect_dependent`.
        """
        resolved, fast_path = self._resolve_server(server), tool._fast_path
        if fast_path and fast_path[0] is resolved and input_responses is None and probed_dialect is None:
            return fast_path[1].evaluate_call(arguments, resolved.path_context)
        if refusal := self._find_refusal(resolved, input_responses):
            return refusal
        rules = self._get_tool_rules(server, resolved, tool)
        if rules.is_callable and not (tool.assume_accepted or resolved.is_accepted(tool.digest)):
            return UNACCEPTED_TOOL
        if not self.snapshot.redaction_error:
            tool._fast_path = resolved, rules
        if probed_dialect:
            rules = rules.specialize_for_engine(probed_dialect)
        decision = rules.evaluate_call(arguments, resolved.path_context)
        if self.snapshot.redaction_error and rules.is_callable:
            return restrict_unredactable(decision, self.snapshot.redaction_error)
        return decision

    def evaluate_unknown_tool(self, server: ServerHandle, tool_name: str) -> PolicyDecision:
        """Return the reason for blocking a call of a tool that `server` does not list."""
        resolved = self._resolve_server(server)
        if refusal := self._find_refusal(resolved, None):
            return refusal
        rules = self._get_tool_rules(server, resolved, ToolHandle({"name": tool_name}))
        return UNKNOWN_TOOL if rules.is_callable else rules.build_refusal()

    def evaluate_content(
        self, server: ServerHandle, method: str, params: Json, input_responses: object = None
    ) -> PolicyDecision:
        """Decide a request other than tools/call, in either direction, under the server's policy."""
        resolved = self._resolve_server(server)
        if refusal := self._find_refusal(resolved, input_responses):
            return refusal
        decision = evaluate_request(
            resolved.settings,
            method,
            params,
            resolved.path_context,
            self._get_protected_paths(),
            resolved.managed_policies,
        )
        error = self.snapshot.redaction_error
        return restrict_unredactable(decision, error) if error else decision

    def evaluate_server_request(self, server: ServerHandle, method: str, params: Json) -> PolicyDecision | None:
        """Decide a server's request to the client. Return None if it passes without a record."""
        # A server requests the roots as it starts, and needs them again after calls were halted.
        if method in _UNCHECKED_SERVER_METHODS or (method == "roots/list" and not self.is_server_blocked(server)):
            return None
        return self.evaluate_content(server, method, params)

    def evaluate_client_response(self, server: ServerHandle, method: str, result: object) -> PolicyDecision | None:
        """Return the decision that blocks `result`, the client's response to a server's `method`, or None."""
        if contains_marker(result):  # the server may store the response instead of the original text
            return CONTAINS_MARKER
        decision = self.evaluate_server_request(server, method, {})
        return decision if decision and decision.action == "block" else None

    def evaluate_task_request(self, server: ServerHandle, method: str, params: Json) -> PolicyDecision | None:
        """Return the decision that blocks a client's tasks/* request, or None.

        tasks/update continues a call, so it is blocked with the server. Polling is blocked only while results cannot
        be redacted, and cancellation never.
        """
        if method == "tasks/update":
            if contains_marker(params):
                return CONTAINS_MARKER
            is_blocked = bool(self.snapshot.halt_reason) or self.is_server_blocked(server)
        else:
            is_blocked = bool(self.snapshot.redaction_error) and method != "tasks/cancel"
        return self.evaluate_content(server, method, {}) if is_blocked else None

    def evaluate_rules(self, server: ServerHandle, tool: ToolHandle, arguments: Json) -> PolicyDecision:
        """Like `evaluate_call`, but ignoring `halt_reason`, `redaction_error` and the pins.

        It is for reviewing the inbox and suggesting rules. Its result must never be used to forward a call.
        """
        resolved = self._resolve_server(server)
        return self._get_tool_rules(server, resolved, tool).evaluate_call(arguments, resolved.path_context)

    def is_tool_listed(self, server: ServerHandle, tool: ToolHandle) -> bool:
        """Whether the client sees `tool` in tools/list: it is accepted, and no rule hides it."""
        resolved = self._resolve_server(server)
        return self.is_tool_accepted(server, tool) and self._get_tool_rules(server, resolved, tool).is_listed

    def is_tool_callable(self, server: ServerHandle, tool: ToolHandle) -> bool:
        """Whether `tool` is accepted, and no rule blocks all of its calls."""
        resolved = self._resolve_server(server)
        return self.is_tool_accepted(server, tool) and self._get_tool_rules(server, resolved, tool).is_callable

    def is_tool_accepted(self, server: ServerHandle, tool: ToolHandle) -> bool:
        return tool.assume_accepted or self.is_digest_accepted(server, tool.digest)

    def is_digest_accepted(self, server: ServerHandle, digest: str) -> bool:
        """`digest` is that of a tool or of instructions, or a `DefinitionSnapshot.client_key`."""
        return self._resolve_server(server).is_accepted(digest)

    def is_tool_forbidden(self, server: ServerHandle, tool: ToolHandle) -> bool:
        """Whether a managed rule or `known_tools` blocks `tool`, whatever policy the user chooses."""
        resolved = self._resolve_server(server)
        settings = ServerSettings(known_tools=resolved.settings.known_tools)
        rules = ToolRules(
            settings, Tool(tool.definition), self._get_protected_paths(), managed_policies=resolved.managed_policies
        )
        return not rules.is_callable

    def is_server_forbidden(self, server: ServerHandle) -> bool:
        """Whether a managed rule blocks all of `server`, which must then not be started."""
        return any(policy.is_fully_blocked for policy in self.get_managed_policies(server))

    def is_server_blocked(self, server: ServerHandle) -> bool:
        """Whether `server` is forbidden, not configured, or blocked by the user with no tool excepted."""
        return is_fully_blocked(self._resolve_server(server).settings) or self.is_server_forbidden(server)

    def is_server_hidden(self, server: ServerHandle) -> bool:
        """Whether the user hides `server` with no tool excepted, so that the merged server does not start it."""
        settings = self._resolve_server(server).settings
        return settings.policy == "hidden" and not settings.tools

    def can_pass_after_probe(
        self, server: ServerHandle, tool: ToolHandle, arguments: Json, decision: PolicyDecision
    ) -> bool:
        """Whether the call that got `decision` would pass if a probe identified the right SQL dialect."""
        return decision.is_dialect_dependent and any(
            self.evaluate_call(server, tool, arguments, probed_dialect=dialect).action == "pass"
            for dialect in get_args(Dialect)
        )

    def can_switch_database(self, server: ServerHandle, tool: ToolHandle, arguments: Json) -> bool:
        """Whether the call may connect `server` to another database, which invalidates the result of a probe."""
        return self._get_tool_rules(server, self._resolve_server(server), tool).can_switch_database(arguments)

    def get_sql_argument(self, server: ServerHandle, tool: ToolHandle) -> str | None:
        return self._get_tool_rules(server, self._resolve_server(server), tool).sql_arg

    def get_managed_policies(self, server: ServerHandle) -> list[ManagedPolicy]:
        return self._resolve_server(server).managed_policies

    def get_path_context(self, server: ServerHandle) -> PathContext:
        return self._resolve_server(server).path_context

    def _find_refusal(self, resolved: _ResolvedServer, input_responses: object) -> PolicyDecision | None:
        if self.snapshot.halt_reason:
            return PolicyDecision("block", RuleKind.HALTED, self.snapshot.halt_reason)
        if not resolved.is_configured:
            return UNKNOWN_SERVER
        return CONTAINS_MARKER if input_responses is not None and contains_marker(input_responses) else None

    def _resolve_server(self, server: ServerHandle) -> _ResolvedServer:
        resolved = server._resolved
        if resolved is None or resolved.snapshot is not self.snapshot:
            resolved = server._resolved = _ResolvedServer(self.snapshot, server.name, server.client_context)
        return resolved

    def _get_tool_rules(self, server: ServerHandle, resolved: _ResolvedServer, tool: ToolHandle) -> ToolRules:
        inputs = resolved.rule_inputs
        if inputs is None:
            inputs = _RuleInputs(
                resolved.settings,
                self._get_protected_paths(),
                self.snapshot.is_unverified,
                resolved.managed_policies,
                resolved.collect_sql_evidence(),
            )
            if server._rule_inputs is not None and server._rule_inputs == inputs:
                inputs = server._rule_inputs
            resolved.rule_inputs = server._rule_inputs = inputs
        cached = tool._cached_rules
        if cached is None or cached[0] is not inputs:
            cached = tool._cached_rules = inputs, ToolRules(inputs.settings, Tool(tool.definition), *inputs[1:])
        return cached[1]

    def _get_protected_paths(self) -> ProtectedPaths:
        if self._protected_paths is None:
            self._protected_paths = ProtectedPaths(self.snapshot.protected_files)
        return self._protected_paths
