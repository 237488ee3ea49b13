"""Cards for changes that the user has not yet reviewed: a server's tools, and the settings."""

import json

import msgspec

from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _, format_list, ngettext
from doorlatch_core.cards.card import Card, CardField, CardPreview, DiffLine, TextSpan
from doorlatch_core.cards.diff import compute_diff
from doorlatch_core.cards.fields import format_field_label, format_json, sanitize_field_value
from doorlatch_core.cards.sentence import compose_spans, format_server_title, sanitize_label
from doorlatch_core.cards.settings_differences import SettingsRisk, compare_settings
from doorlatch_core.secrets.masking import mask_text, mask_value
from doorlatch_core.settings.model import Settings
from doorlatch_core.tool import Json, Tool, as_object

MAX_LISTED_TOOLS = 200


def describe_tool_changes(
    server_name: str,
    before: dict[str, Json],
    after: dict[str, Json],
    instructions_before: str | None,
    instructions_after: str | None,
    warnings: list[str],
) -> Card:
    new = [name for name in after if name not in before]
    changed = [name for name in after if name in before and before[name] != after[name]]
    removed = [name for name in before if name not in after]
    instructions = (instructions_before or "", instructions_after or "")

    fields, diff = [], []
    if instructions[0] != instructions[1]:
        fields.append(CardField(_("New instructions for the AI"), _sanitize_server_text(instructions[1])))
        diff += [DiffLine("gap", _("Instructions for the AI")), *compute_diff(*instructions).lines]
    for name in (changed + new)[:MAX_LISTED_TOOLS]:
        tool = Tool({**after[name], "name": name})
        if name in before:
            old = Tool({**before[name], "name": name})
            fields.append(
                CardField(
                    _("Changed: {name}").format(name=sanitize_label(name)), "\n".join(_describe_tool_change(old, tool))
                )
            )
            diff += [
                DiffLine("gap", sanitize_label(name)),
                *compute_diff(_format_definition(old), _format_definition(tool)).lines,
            ]
        else:
            fields.append(CardField(_("New: {name}").format(name=sanitize_label(name)), _describe_new_tool(tool)))
    if unlisted := (changed + new)[MAX_LISTED_TOOLS:]:
        fields.append(
            CardField(_("More, in the details"), sanitize_field_value(", ".join(map(sanitize_label, unlisted))))
        )
    if removed:
        fields.append(CardField(_("No longer offered"), sanitize_field_value(", ".join(map(sanitize_label, removed)))))

    summary_parts = [
        ngettext("added a tool", "added {count:,} tools", len(new)).format(count=len(new)) if new else "",
        ngettext("changed a tool", "changed {count:,} tools", len(changed)).format(count=len(changed)) * bool(changed),
        ngettext("removed a tool", "removed {count:,} tools", len(removed)).format(count=len(removed))
        if removed
        else "",
        _("changed its instructions for the AI") if instructions[0] != instructions[1] else "",
    ]
    summary = format_list([item for item in summary_parts if item]) or _("not changed")
    raw = {
        "before": {"instructions": instructions[0], "tools": [before[name] for name in changed + removed]},
        "after": {"instructions": instructions[1], "tools": [after[name] for name in changed + new]},
    }
    return Card(
        compose_spans(
            _("The server {server} has {changes}."), server=format_server_title(server_name), changes=summary
        ),
        "serious" if warnings else "change",
        tuple(escape_invisible(mask_text(warning)) for warning in warnings),
        tuple(fields),
        CardPreview("ready", _("Before and after, in the server’s own words."), tuple(diff)) if diff else None,
        escape_invisible(format_json(mask_value(raw)[0])),
    )


def describe_settings_change(before: Settings, after: Settings) -> Card:
    sorted_differences = sorted(compare_settings(before, after), key=lambda difference: difference.risk)
    if not sorted_differences:
        return Card((TextSpan(_("The settings would stay as they are.")),), "read")
    first, others = sorted_differences[0], len(sorted_differences) - 1
    headline = _("Doorlatch’s settings file was edited. {subject}: {change}.").format(
        subject=first.subject, change=first.description
    )
    if others:
        more = ngettext("There is {count:,} other change.", "There are {count:,} other changes.", others)
        headline += " " + more.format(count=others)
    warnings = []
    if first.risk == SettingsRisk.RELEASES_SECRET:
        warnings.append(_("Whatever receives a stored secret can act as you, and can keep the secret."))
    if first.risk < SettingsRisk.NONE:
        warnings.append(_("Accept this only if you made these changes yourself."))
    fields = tuple(
        CardField(
            item.subject,
            "\n".join(filter(None, (item.description[0].upper() + item.description[1:] + ".", item.detail))),
        )
        for item in sorted_differences
    )
    raw = escape_invisible(format_json(mask_value(msgspec.to_builtins({"before": before, "after": after}))[0]))
    return Card((TextSpan(headline),), "serious" if warnings else "change", tuple(warnings), fields, raw=raw)


def _sanitize_server_text(text: str) -> str:
    return sanitize_field_value(mask_text(text)) if text else _("(empty)")


def _format_inputs(names: list[str]) -> str:
    return sanitize_field_value(format_list([format_field_label(name) for name in names]))


def _describe_new_tool(tool: Tool) -> str:
    lines = (
        [_("It asks for: {inputs}.").format(inputs=_format_inputs(list(tool.parameters)))] if tool.parameters else []
    )
    return "\n".join([*lines, _("It says: {text}").format(text=_sanitize_server_text(tool.description))])


def _describe_tool_change(old: Tool, new: Tool) -> list[str]:
    lines = []
    if old.description != new.description:
        lines.append(_("Its description, which the AI reads and follows, is different."))
    for template, names in (
        (_("It now also asks for: {inputs}."), [name for name in new.parameters if name not in old.parameters]),
        (_("It no longer asks for: {inputs}."), [name for name in old.parameters if name not in new.parameters]),
        (
            _("It describes these differently: {inputs}."),
            [name for name, schema in new.parameters.items() if old.parameters.get(name, schema) != schema],
        ),
    ):
        if names:
            lines.append(template.format(inputs=_format_inputs(names)))
    only_reads = new.hints.get("readOnlyHint") is True
    if only_reads != (old.hints.get("readOnlyHint") is True):
        lines.append(_("It now claims that it only reads.") if only_reads else _("It no longer claims to only read."))
    return lines or [_("Its technical details are different.")]


def _format_definition(tool: Tool) -> str:
    """Format the whole definition with one property per line, so that any difference appears in a line diff."""
    lines = [tool.description]
    lines += [
        f"{format_field_label(name)}: {line}"
        for name, schema in tool.parameters.items()
        for line in _flatten_schema(schema)
    ]
    rest = {key: value for key, value in tool.definition.items() if key not in ("name", "description")}
    if tool.parameters:
        schema = {key: value for key, value in as_object(rest.pop("inputSchema")).items() if key != "properties"}
        rest |= {"inputSchema": schema} if schema else {}
    return "\n".join(lines + _flatten_schema(rest) if rest else lines)


def _flatten_schema(value: Json) -> list[str]:
    lines = []
    for key, item in sorted(value.items()):
        if isinstance(item, dict) and item:
            lines += [f"{key} › {line}" for line in _flatten_schema(item)]
        else:
            lines.append(f"{key} = {item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)}")
    return lines or [_("(anything)")]
