"""Suggests an allow rule for a tool whose calls the user has approved repeatedly."""

import os
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from doorlatch_core.cards.describe import describe_call
from doorlatch_core.history.reader import CallRecord
from doorlatch_core.history.search import HistoryQuery, search_history
from doorlatch_core.policy.classifier.parameters import list_nested_parameters
from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.policy.decision import RuleKind
from doorlatch_core.policy.engine import PolicyEngine, ServerHandle, ToolHandle
from doorlatch_core.policy.paths.resolver import (
    collect_strings,
    is_path_argument,
    is_possible_path_key,
    resolve_argument_paths,
)
from doorlatch_core.policy.paths.sensitive import can_reach_sensitive_path, contains_home
from doorlatch_core.tool import Json, Tool, as_object
from doorlatch_daemon.api.base import USER_ACTOR
from doorlatch_daemon.api.servers import build_local_context

MIN_APPROVAL_COUNT = 3
MAX_EXAMINED_CALLS = 100
ArgumentDirectories = tuple[tuple[str, str], ...]  # (argument name, common parent directory) pairs


class RuleSuggestion(NamedTuple):
    """A proposed allow rule for one tool, limited to `directories`."""

    server: str
    tool: str
    approval_count: int
    directories: ArgumentDirectories


def find_suggestions(
    engine: PolicyEngine, pinned_tools: Mapping[str, list[Json]], declined: Collection[tuple[str, str]]
) -> list[RuleSuggestion]:
    """Search the history for suggestions. This blocks."""
    streaks = (
        (key, calls, _find_common_directories(calls)) for key, calls in _list_approval_streaks() if key not in declined
    )
    return [
        RuleSuggestion(*key, len(calls), directories)
        for key, calls, directories in streaks
        if directories is not None and _is_safe_to_allow(engine, pinned_tools, calls, directories)
    ]


def _is_safe_to_allow(
    engine: PolicyEngine,
    pinned_tools: Mapping[str, list[Json]],
    calls: list[CallRecord],
    directories: ArgumentDirectories,
) -> bool:
    """Return whether a grant could have covered all `calls`, which excludes deletions, SQL, commands and mail."""
    name, tool = calls[0].server, calls[0].tool
    definition = next((item for item in pinned_tools.get(name, ()) if item["name"] == tool), None)
    server = engine.snapshot.settings.servers.get(name)
    if definition is None or server is None or tool in server.tools:
        return False
    # The rule would let through any value of an argument that it does not limit.
    server_handle, tool_handle = ServerHandle(name, build_local_context()), ToolHandle(definition)
    profile, path_context = ToolProfile(Tool(definition), server), engine.get_path_context(server_handle)
    argument_names = {key for call in calls for key in as_object(call.arguments)}
    unlimited = {*Tool(definition).parameters, *argument_names} - dict(directories).keys()
    unlimited.update(list_nested_parameters(Tool(definition)))
    if any(is_possible_path_key(key) or profile.can_add_side_effect(key) for key in unlimited):
        return False
    for arguments in (as_object(call.arguments) for call in calls):
        others = collect_strings({key: value for key, value in arguments.items() if key in unlimited})
        if any(is_path_argument(key, text) for key, texts in others.items() for text in texts):
            return False
        if can_reach_sensitive_path(tool, arguments, path_context, resolve_argument_paths(arguments, path_context)):
            return False
    card = describe_call("", name, server, Tool(definition), as_object(calls[-1].arguments))
    if card.severity == "irreversible":
        return False
    decisions = [engine.evaluate_rules(server_handle, tool_handle, as_object(call.arguments)) for call in calls]
    return all(decision.grantable and decision.rule_kind is RuleKind.SERVER_POLICY for decision in decisions)


def _list_approval_streaks() -> Iterator[tuple[tuple[str, str], list[CallRecord]]]:
    """Yield each (server, tool) with the calls approved since its last denial."""
    answered = [
        *search_history(HistoryQuery(kind="allowed"), MAX_EXAMINED_CALLS).entries,
        *search_history(HistoryQuery(kind="denied"), MAX_EXAMINED_CALLS).entries,
    ]
    streaks: dict[tuple[str, str], list[CallRecord]] = {}
    for call in sorted((entry for entry in answered if isinstance(entry, CallRecord)), key=lambda call: call.id):
        key = (call.server, call.tool)
        if call.outcome == "denied":
            streaks[key] = []
        elif call.decided_by.startswith(USER_ACTOR):
            streaks.setdefault(key, []).append(call)
    return ((key, calls) for key, calls in streaks.items() if len(calls) >= MIN_APPROVAL_COUNT)


def _find_common_directories(calls: list[CallRecord]) -> ArgumentDirectories | None:
    """Return the common parent directory of each path argument, or None if one is a root or contains the home
    directory.
    """
    paths: dict[str, list[str]] = {}
    for name, value in (pair for call in calls for pair in as_object(call.arguments).items()):
        if isinstance(value, str) and "\n" not in value and os.path.isabs(path := os.path.expanduser(value)):
            paths.setdefault(name, []).append(os.path.dirname(os.path.realpath(path)))
    try:
        directories = tuple((name, os.path.commonpath(parents)) for name, parents in paths.items())
    except ValueError:  # on different drives
        return None
    is_wide = any(
        contains_home(directory, {}) or os.path.dirname(directory) == directory for _name, directory in directories
    )
    return None if is_wide else directories
