"""Operations on the rules for servers and tools."""

import asyncio
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from doorlatch_core.cards.managed_rules import format_limits
from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.policy.decision import ACTIONS
from doorlatch_core.policy.engine import ServerHandle, ToolHandle
from doorlatch_core.settings.model import NO_TOOL_SETTINGS, ArgumentRule, Policy, ToolSettings
from doorlatch_core.tool import Json, Tool
from doorlatch_daemon.api.base import OperationGroup
from doorlatch_daemon.api.settings import SettingsOperations

if TYPE_CHECKING:
    from doorlatch_daemon.api.suggestions import RuleSuggestion


class ToolRuleSummary(NamedTuple):
    """A tool with the user's and the organisation's rules for it."""

    tool: Tool
    effect: str  # read, change, delete, sql or shell
    server_policy: Policy
    settings: ToolSettings
    managed_limits: tuple[str, ...]  # formatted, without those that apply to the whole server
    is_disabled: bool  # whatever policy the user chooses


class RuleOperations(OperationGroup):
    """Reads, edits and suggests rules."""

    async def summarize_tool_rules(self, server_name: str, definitions: list[Json]) -> list[ToolRuleSummary]:
        """Return a summary for each of `definitions`, or an empty list if `server_name` is not configured."""
        server = self._daemon.settings.current.servers.get(server_name)
        if server is None:
            return []
        engine, server_handle = self._daemon.config.get_engine(), ServerHandle(server_name)
        managed_policies = engine.get_managed_policies(server_handle)
        server_limits = format_limits(structs.replace(policy.settings, tools={}) for policy in managed_policies)

        def summarize_tool(definition: Json) -> ToolRuleSummary:
            tool = Tool(definition)
            managed = [settings for policy in managed_policies for settings in policy.list_tool_settings(tool.name)]
            return ToolRuleSummary(
                tool,
                ToolProfile(tool, server).classify_call({}).kind,
                server.policy,
                server.tools.get(tool.name, NO_TOOL_SETTINGS),
                tuple(limit for limit in format_limits(managed) if limit not in server_limits),
                engine.is_tool_forbidden(server_handle, ToolHandle(definition)),
            )

        return await asyncio.to_thread(lambda: [summarize_tool(definition) for definition in definitions])

    async def list_suggestions(self, declined: Collection[tuple[str, str]] = ()) -> list[RuleSuggestion]:
        """Return allow rules for tools that the user keeps approving, except the (server, tool) pairs in `declined`."""
        from doorlatch_daemon.api.suggestions import find_suggestions

        engine = self._daemon.config.get_engine()
        pinned_tools = {name: self._daemon.pins.get_pinned_tools(name) for name in engine.snapshot.settings.servers}
        return await asyncio.to_thread(find_suggestions, engine, pinned_tools, declined)

    def accept_suggestion(self, suggestion: RuleSuggestion) -> None:
        limits = {
            name: ArgumentRule(inside=(directory,), otherwise="approve") for name, directory in suggestion.directories
        }
        rule = ToolSettings(policy="allow", arguments=limits, ask_for_sensitive_paths=not limits)
        SettingsOperations(self._daemon).update({("servers", suggestion.server, "tools", suggestion.tool): rule})

    def set_server_policy(self, server: str, policy: Policy) -> None:
        SettingsOperations(self._daemon).update({("servers", server, "policy"): policy})

    def set_tool_policy(self, server: str, tool: str, policy: Policy | None) -> None:
        path = ("servers", server, "tools", tool)
        tool_settings = self._daemon.settings.current.servers[server].tools.get(tool, NO_TOOL_SETTINGS)
        has_only_policy = tool_settings == ToolSettings(
            policy=tool_settings.policy, ask_for_sensitive_paths=tool_settings.ask_for_sensitive_paths
        )
        SettingsOperations(self._daemon).update({path if has_only_policy else (*path, "policy"): policy})

    def remove_tool_limits(self, server: str, tool: str) -> None:
        """Remove `tool`'s argument rules, and its policy too if that allows writes, so that the result is never more
        permissive.
        """
        path = ("servers", server, "tools", tool)
        allows = is_write_allowed(self._daemon.settings.current.servers[server].tools[tool].policy)
        SettingsOperations(self._daemon).update(
            {(*path, "arguments"): None} | ({(*path, "policy"): None} if allows else {})
        )


def is_write_allowed(policy: Policy | None) -> bool:
    return policy is not None and ACTIONS[policy][1] == "pass"
