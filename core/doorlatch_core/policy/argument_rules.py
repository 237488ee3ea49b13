"""Argument rules: a path inside a directory, a value in a list, a number at or below a limit."""

import os
from typing import Any

from doorlatch_core.policy.paths.resolver import PathContext, PathResolver, is_inside, resolve_argument_paths
from doorlatch_core.policy.paths.sensitive import can_reach_sensitive_path, contains_home
from doorlatch_core.settings.model import ArgumentRule, ToolSettings
from doorlatch_core.tool import Json


def find_rule_violation(name: str, rule: ArgumentRule, arguments: Json, path_context: PathContext) -> str | None:
    """Describe how the call violates `rule`, or return None. A missing argument does, since its default is unknown."""
    # Some servers ignore the letter case of keys, so the rule applies to every variant.
    variants = [value for key, value in arguments.items() if key.casefold() == name.casefold()]
    values = [item for value in variants for item in (value if isinstance(value, list) else [value])]
    if name not in arguments or not values:
        return f"{name} must be given"
    if rule.inside is not None and not all(_is_inside_any(value, rule.inside, path_context) for value in values):
        return f"{name} must be inside {' or '.join(rule.inside)}"
    if rule.one_of is not None and not all(_is_one_of(value, rule.one_of) for value in values):
        return f"{name} must be one of: {', '.join(map(str, rule.one_of))}"
    if rule.at_most is not None and not all(_is_at_most(value, rule.at_most) for value in values):
        return f"{name} must be a number no higher than {rule.at_most:g}"
    return None


def is_excluded_from_allow_rule(
    tool_name: str, settings: ToolSettings, arguments: Json, path_context: PathContext
) -> bool:
    """Whether a change needs approval despite a suggested rule: `inside` that otherwise asks, or the explicit flag."""
    rules = settings.arguments.values()
    directories = [directory for rule in rules if rule.otherwise == "approve" for directory in rule.inside or ()]
    if not (directories or settings.ask_for_sensitive_paths):
        return False
    for directory in directories:
        path = os.path.join(path_context.base_directories[0], os.path.expanduser(directory))
        leads_to_home = contains_home(os.path.realpath(path), path_context.variables)
        if leads_to_home and not contains_home(os.path.normpath(path), path_context.variables):
            return True  # the directory has been replaced by a link
    return can_reach_sensitive_path(tool_name, arguments, path_context, resolve_argument_paths(arguments, path_context))


def has_uncovered_path(settings: ToolSettings, arguments: Json, path_context: PathContext) -> bool:
    """A rule suggested from calls without paths covers no path: the server may resolve it against any directory."""
    has_directory = any(rule.inside for rule in settings.arguments.values())
    return (
        settings.ask_for_sensitive_paths and not has_directory and bool(resolve_argument_paths(arguments, path_context))
    )


def _is_inside_any(value: Any, directories: tuple[str, ...], path_context: PathContext) -> bool:
    if not isinstance(value, str) or "\0" in value or ("://" in value and not value.startswith("file:///")):
        return False
    allowed = [
        os.path.realpath(os.path.join(path_context.base_directories[0], os.path.expanduser(directory)))
        for directory in directories
    ]
    return all(
        any(is_inside(path, directory) for directory in allowed)
        for path in PathResolver(path_context).resolve_candidates(value)
    )


def _is_at_most(value: Any, limit: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value <= limit


def _is_one_of(value: Any, choices: tuple[Any, ...]) -> bool:
    return any(value == choice and isinstance(value, bool) == isinstance(choice, bool) for choice in choices)
