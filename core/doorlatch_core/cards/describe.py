"""Builds the card for a tool call, and its summary for the history."""

import re

from msgspec.structs import replace

from doorlatch_core.app_names import format_app_name
from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.card import Card, CardField, CardPreview
from doorlatch_core.cards.fields import build_fields, format_field_label, format_json
from doorlatch_core.cards.generic import build_generic_action, get_action_argument, load_vocabulary
from doorlatch_core.cards.phrases import find_known_action
from doorlatch_core.cards.requests import TEMPLATES, summarize_request
from doorlatch_core.cards.sentence import (
    ActionPhrase,
    Spans,
    build_headline,
    compose_spans,
    flatten_spans,
    format_server_title,
    get_max_severity,
    quote_value,
    sanitize_label,
)
from doorlatch_core.policy.classifier.name_grammar import NameEffect, classify_name, tokenize_name
from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.secrets.masking import MASK, mask_value
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.tool import Json, Tool

_COMMAND_ARGUMENTS = ("command", "cmd", "script", "code")
SQL_ARGUMENTS = ("sql", "query", "statement")
_TRUNCATION_MARKER = "… [cut: "  # written by history/arguments.py
_SQL_START = re.compile(
    r"\s*(?:select\s.*\sfrom|insert\s+into|update\s+\S+\s+set|delete\s+from|truncate\s+table"
    r"|(?:drop|create|alter)\s+(?:table|view|index|schema|database))\s",
    re.IGNORECASE | re.DOTALL,
)
_SINGLE_SELECT = re.compile(r"\s*select\s[^;]*+;?\s*", re.IGNORECASE)
MAX_CLASSIFIED_SQL_LENGTH = 4_000


def describe_call(app: str, server_name: str, server: ServerSettings, tool: Tool, arguments: Json) -> Card:
    masked, carries_secret = mask_value(arguments)
    action = _describe_action(server_name, ToolProfile(tool, server), tool, arguments, masked)
    fields, is_truncated = build_fields(masked)
    unescaped_raw = format_json(masked)
    raw = escape_invisible(unescaped_raw)

    warnings = list(action.warnings)
    if carries_secret:
        warnings.append(_("This request carries a password or key, which is not shown here."))
    if raw != unescaped_raw or any("⟨U+" in field.value for field in fields):
        warnings.append(_("It contains characters that are normally invisible. They are shown like ⟨U+200B⟩."))
    if extra := [name for name in masked if name not in tool.parameters] if tool.parameters else []:
        names = format_list([format_field_label(name) for name in extra[:3]] + ([_("more")] if len(extra) > 3 else []))
        warnings.append(_("This tool does not say that it takes {names}, so it may ignore that.").format(names=names))
    if is_truncated:
        warnings.append(_("This is too long to show here in full. Open the details to see all of it."))
    route_field = CardField(_("Through"), f"{format_server_title(server_name)} › {sanitize_label(tool.name)}")
    return Card(
        build_headline(format_app_name(app), action.spans),
        action.severity,
        tuple(warnings),
        (*fields, route_field),
        raw=raw,
    )


def build_placeholder_card(app: str, server_name: str, tool_name: str) -> Card:
    """Omits the arguments, because a partial list could mislead the user."""
    spans = _append_server_name(compose_spans(_("use the tool {name}"), name=quote_value(tool_name)), server_name)
    loading_preview = CardPreview("loading", _("Doorlatch is reading this request…"))
    return Card(build_headline(format_app_name(app), spans), preview=loading_preview, is_placeholder=True)


def summarize_call(app: str, server_name: str, tool_name: str, arguments: Json) -> str:
    """Describe what was requested, regardless of the outcome."""
    if tool_name == MASK:
        return _("{app} asked to use a tool whose name was not recorded.").format(app=format_app_name(app))
    if tool_name in TEMPLATES:
        return flatten_spans(summarize_request(app, server_name, tool_name, arguments))
    sql = next((text for name in SQL_ARGUMENTS if isinstance(text := arguments.get(name), str)), "")
    if "sql" not in arguments and not _SQL_START.match(sql[:500]):
        # A list that the history truncated would give a wrong count.
        complete_arguments = {name: value for name, value in arguments.items() if not _is_truncated_list(value)}
        spans = _describe_tool(server_name, tool_name, complete_arguments).spans
    elif _TRUNCATION_MARKER in sql:
        spans = compose_spans(_("run a database command"))
    elif _SINGLE_SELECT.fullmatch(sql):  # the usual case needs no parser
        spans = compose_spans(_("run a database query"))
    else:
        from doorlatch_core.cards.database import describe_sql

        spans = describe_sql(sql, None).spans
    if arguments.get("dryRun") is True or arguments.get("dry_run") is True:
        spans = compose_spans(_("{action}, as a trial run"), action=spans)
    return flatten_spans(compose_spans(_("{app} asked to {action}."), app=format_app_name(app), action=spans))


def get_unambiguous_sql(profile: ToolProfile, arguments: Json) -> str | None:
    """Return the call's SQL, or None if the server might execute another argument instead."""
    sql = arguments.get(profile.sql_arg or "")
    sql_arguments = (name for name, value in arguments.items() if value and name.lower() in SQL_ARGUMENTS)
    return sql if isinstance(sql, str) and all(name == profile.sql_arg for name in sql_arguments) else None


def _is_truncated_list(value: object) -> bool:
    return isinstance(value, list) and any(
        isinstance(last, str) and last.startswith(_TRUNCATION_MARKER) for last in value[-1:]
    )


def _describe_action(server_name: str, profile: ToolProfile, tool: Tool, arguments: Json, masked: Json) -> ActionPhrase:
    sql = get_unambiguous_sql(profile, arguments)
    effect = None if len(sql or "") > MAX_CLASSIFIED_SQL_LENGTH else profile.classify_call(arguments)
    if effect is None or (profile.sql_arg and effect.kind == "sql"):
        from doorlatch_core.cards.database import describe_sql

        return describe_sql(sql or "", profile.dialect)

    # An argument that the tool does not declare must not affect the sentence.
    declared_arguments = {
        name: value for name, value in masked.items() if name in tool.parameters or not tool.parameters
    }
    action = _describe_tool(server_name, tool.name, declared_arguments)
    if effect.is_read and profile.preview_with:
        return ActionPhrase(
            compose_spans(_("see what would happen if it were to {action}"), action=action.spans), "read"
        )
    if effect.is_read:
        return ActionPhrase(
            _append_server_name(compose_spans(_("read from the database")), server_name) if sql else action.spans,
            "read",
        )
    if action.warnings:
        return action
    if effect.kind == "shell":
        commands = [
            declared_arguments[name] for name in _COMMAND_ARGUMENTS if isinstance(declared_arguments.get(name), str)
        ]
        if len(commands) == 1 and not any(span.is_untrusted for span in action.spans):
            action = ActionPhrase(
                _append_server_name(compose_spans(_("run {command}"), command=quote_value(commands[0])), server_name)
            )
        return _escalate_action(action, _("A command can change or delete anything that it can reach."))
    if effect.kind == "sql":
        return _escalate_action(action, _("It may change or delete data."))
    if classify_name(tokenize_name(tool.name)) is NameEffect.READ:
        return _escalate_action(
            action,
            _("Despite its name, it may change something: {why}.").format(why=sanitize_label(effect.reason, 200)),
        )
    if effect.kind == "delete" and action.severity != "irreversible":
        return _escalate_action(action, _("It may not be possible to undo this."))
    return action


def _escalate_action(action: ActionPhrase, *warnings: str) -> ActionPhrase:
    return ActionPhrase(action.spans, get_max_severity(action.severity, "serious"), action.warnings + warnings)


def _describe_tool(server_name: str, tool_name: str, arguments: Json) -> ActionPhrase:
    known = find_known_action(tool_name, arguments)
    action, names_server = known or (build_generic_action(server_name, tool_name, arguments), True)
    if known and load_vocabulary().serious.intersection(tokenize_name(get_action_argument(arguments))):
        action = _escalate_action(action)
    return replace(action, spans=_append_server_name(action.spans, server_name)) if names_server else action


def _append_server_name(spans: Spans, server_name: str) -> Spans:
    return compose_spans(_("{action}, using {server}"), action=spans, server=format_server_title(server_name))
