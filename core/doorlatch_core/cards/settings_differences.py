"""Describes each difference between two versions of the settings, with its risk."""

import json
import shlex
import time
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import msgspec
from msgspec import Struct, structs

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.fields import format_field_label
from doorlatch_core.cards.policies import POLICY_NAMES
from doorlatch_core.cards.sentence import format_server_title, sanitize_label
from doorlatch_core.policy.decision import ACTIONS
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.secrets.masking import mask_value
from doorlatch_core.settings.model import Policy, ServerSettings, Settings, SlackSettings, ToolSettings
from doorlatch_core.settings.placeholders import APP_CWD, PLACEHOLDER

_LAUNCH_FIELDS = ("command", "args", "url", "builtin")
_LAUNCH_CONTEXT_FIELDS = ("env", "cwd", "pass_env", "headers", "transport", "options", "literal_args")
_HARMLESS_FIELDS = ("reason", "sound", "timeout_seconds", "version")

PASSES, ASKS, BLOCKED = range(3)
_STRICTNESS = {"pass": PASSES, "ask": ASKS, "block": BLOCKED}


class SettingsRisk(IntEnum):
    """How much a settings change weakens protection; lower values are more dangerous."""

    RELEASES_SECRET = 0
    LOOSENS = 1
    MAY_LOOSEN = 2
    NONE = 3


class SettingsDifference(Struct, frozen=True):
    """One change between two versions of the settings, described for the user."""

    risk: SettingsRisk
    subject: str
    description: str
    detail: str = ""


def compare_settings(before: Settings, after: Settings) -> Iterator[SettingsDifference]:
    for name in before.servers | after.servers:
        old, new = before.servers.get(name), after.servers.get(name)
        if new is None:
            yield SettingsDifference(SettingsRisk.NONE, format_server_title(name), _("this server would be removed"))
        else:
            yield from _compare_server(format_server_title(name), old, new)
    if before.slack != after.slack:
        yield from _compare_slack(before.slack, after.slack)
    if (days := after.history.keep_days) != before.history.keep_days:
        # Accepting a limit is the one moment at which retention trusts the clock, so the card names the date.
        cutoff = time.strftime("%d %B %Y", time.localtime(time.time() - (days or 0) * 86_400)).lstrip("0")
        erased = _("calls older than {days} days would be erased for good, starting with those before {date}")
        erased = erased.format(days=days, date=cutoff)
        assessment = (SettingsRisk.LOOSENS, erased) if days else (SettingsRisk.NONE, _("calls would be kept for ever"))
        yield SettingsDifference(assessment[0], _("History"), assessment[1])
    for name, old_value, new_value in _iter_changed_fields(before, after, skip=("servers", "slack", "history")):
        subject = format_field_label(name) if _is_table(old_value) or _is_table(new_value) else _("All servers")
        if secrets := _format_secret_names(new_value):
            yield SettingsDifference(
                SettingsRisk.RELEASES_SECRET,
                subject,
                _("the stored secret {names} would be used here").format(names=secrets),
            )
        yield from _compare_setting(subject, (name,), old_value, new_value)


def _compare_slack(old: SlackSettings | None, new: SlackSettings | None) -> Iterator[SettingsDifference]:
    subject = "Slack"
    if new is None:
        yield SettingsDifference(SettingsRisk.NONE, subject, _("requests would no longer go there"))
        return
    if old is None or (old.bot_token, old.app_token, old.api_url) != (new.bot_token, new.app_token, new.api_url):
        template = _("the stored secret {names} would be given to {place}")
        recipient = sanitize_label(mask_value(new.api_url)[0], 120)
        yield SettingsDifference(
            SettingsRisk.RELEASES_SECRET, subject, template.format(names=_format_secret_names(new), place=recipient)
        )
    for name, old_value, new_value in _iter_changed_fields(old, new, skip=("bot_token", "app_token", "api_url")):
        if old or new_value:
            yield from _compare_setting(subject, ("slack", name), old_value, new_value)


def _compare_server(subject: str, previous: ServerSettings | None, new: ServerSettings) -> Iterator[SettingsDifference]:
    old = previous or ServerSettings()
    changed_launch_fields = [
        name for name, _old, _new in _iter_changed_fields(old, new) if name in _LAUNCH_FIELDS + _LAUNCH_CONTEXT_FIELDS
    ]
    if (secrets := _format_secret_names(new)) and (changed_launch_fields or secrets != _format_secret_names(old)):
        if previous is None or set(changed_launch_fields) & set(_LAUNCH_FIELDS):
            template = _("the stored secret {names} would be given to {place}")
        else:
            template = _("the stored secret {names} would be given to {place}, set up differently")
        yield SettingsDifference(
            SettingsRisk.RELEASES_SECRET,
            subject,
            template.format(names=secrets, place=sanitize_label(_format_launch(new), 120)),
        )
    if previous is None:
        yield SettingsDifference(
            SettingsRisk.LOOSENS,
            subject,
            _("this server would be added"),
            _format_before_after(None, _format_launch(new)),
        )
    elif set(changed_launch_fields) & set(_LAUNCH_FIELDS):
        change = _("a different address would be used") if new.url else _("a different program would be started")
        yield SettingsDifference(
            SettingsRisk.LOOSENS, subject, change, _format_before_after(_format_launch(old), _format_launch(new))
        )
    if old.policy != new.policy:
        difference = _compare_policy(subject, None, old.policy, new.policy)
        if any(tool.policy for tool in new.tools.values()):
            description = _("{change}, except for tools that have a rule of their own").format(
                change=difference.description
            )
            difference = structs.replace(difference, description=description)
        yield difference
    for name, old_value, new_value in _iter_changed_fields(old, new, skip=(*_LAUNCH_FIELDS, "policy", "tools")):
        yield from _compare_setting(subject, (name,), old_value, new_value)
    for tool in old.tools | new.tools:
        old_tool, new_tool = old.tools.get(tool, ToolSettings()), new.tools.get(tool, ToolSettings())
        if old_tool.policy != new_tool.policy:
            yield _compare_policy(subject, tool, old_tool.policy or old.policy, new_tool.policy or new.policy)
        if old_tool == new_tool and (tool in old.tools) != (tool in new.tools):
            yield SettingsDifference(
                SettingsRisk.NONE, subject, _("an empty rule would be added or removed"), sanitize_label(tool)
            )
        for name, old_value, new_value in _iter_changed_fields(old_tool, new_tool, skip=("policy",)):
            yield from _compare_setting(f"{subject} › {sanitize_label(tool)}", (name,), old_value, new_value)


def _compare_policy(subject: str, tool: str | None, old: Policy, new: Policy) -> SettingsDifference:
    old_reads, old_changes, reads, changes = (_STRICTNESS[action] for action in (*ACTIONS[old], *ACTIONS[new]))
    clauses = []
    if tool and changes != old_changes:
        clauses.append(_describe_strictness_change(_describe_activity(tool), old_changes, changes))
    elif changes != old_changes:
        clauses.append(_describe_strictness_change(_("changes"), old_changes, changes))
    if reads != old_reads and not (tool and clauses and reads == changes):
        reading = _("reading with {tool}").format(tool=sanitize_label(tool)) if tool else _("reading")
        clauses.append(_describe_strictness_change(reading, old_reads, reads))
    risk = SettingsRisk.LOOSENS if reads < old_reads or changes < old_changes else SettingsRisk.NONE
    if old.startswith("sql-") != new.startswith("sql-") and (reads, changes) <= (old_reads, old_changes):
        risk = min(risk, SettingsRisk.MAY_LOOSEN)
    other = _("the rule for {what} would be different").format(what=sanitize_label(tool) if tool else _("this server"))
    return SettingsDifference(
        risk, subject, format_list(clauses) or other, _format_before_after(POLICY_NAMES[old], POLICY_NAMES[new])
    )


def _describe_strictness_change(what: str, old: int, new: int) -> str:
    template = {
        (ASKS, PASSES): _("{what} would no longer ask you"),
        (BLOCKED, PASSES): _("{what} would be allowed without asking you"),
        (BLOCKED, ASKS): _("{what} would ask you instead of being blocked"),
        (PASSES, ASKS): _("{what} would ask you first"),
    }.get((old, new), _("{what} would be blocked"))
    return template.format(what=what)


def _describe_activity(tool: str) -> str:
    activities = {
        "delete": _("deleting"),
        "drop": _("deleting"),
        "remove": _("removing"),
        "write": _("writing"),
        "edit": _("editing"),
        "move": _("moving"),
        "send": _("sending"),
        "create": _("creating"),
    }
    activity = next((activities[word] for word in split_words(tool[:200]) if word in activities), None)
    return (_("{activity} with {tool}") if activity else _("using {tool}")).format(
        activity=activity, tool=sanitize_label(tool)
    )


def _compare_setting(subject: str, path: tuple[str, ...], old: Any, new: Any) -> Iterator[SettingsDifference]:
    """Handles any `path`, so that a setting added to the model later is never omitted."""
    is_one_rule = path[0] == "preview_with" or (path[0] == "arguments" and len(path) == 2)
    if (_is_table(old) or old is None) and (_is_table(new) or new is None) and not is_one_rule:
        inner = list(_iter_changed_fields(old, new))
        for name, old_value, new_value in inner:
            yield from _compare_setting(subject, (*path, name), old_value, new_value)
        if inner:
            return
    risk, change = _assess_change(path, old, new)
    masked_values = [mask_value({path[-1]: msgspec.to_builtins(value)})[0].popitem()[1] for value in (old, new)]
    yield SettingsDifference(risk, subject, change, _format_before_after(*masked_values))


def _assess_change(path: tuple[str, ...], old: Any, new: Any) -> tuple[SettingsRisk, str]:
    match path:
        case ("calls_per_minute",) if new is None:
            return SettingsRisk.LOOSENS, _("there would be no limit on requests a minute")
        case ("calls_per_minute",):
            risk = SettingsRisk.LOOSENS if old and new > old else SettingsRisk.NONE
            return risk, _("the limit would be {count:,} requests a minute").format(count=new)
        case ("known_tools",) if new is None or (old is not None and set(new) - set(old)):
            return SettingsRisk.LOOSENS, _("tools that are blocked now would become available")
        case ("known_tools",):
            return SettingsRisk.NONE, _("only the listed tools would be available")
        case ("preview_with",) if new:
            return SettingsRisk.LOOSENS, _("some requests would count as harmless previews, and would not ask you")
        case ("arguments", name) if new is None:
            return SettingsRisk.LOOSENS, _("a limit on {name} would be lifted").format(name=sanitize_label(name))
        case ("arguments", name) if old is None:
            return SettingsRisk.NONE, _("there would be a new limit on {name}").format(name=sanitize_label(name))
        case ("arguments", name):
            return SettingsRisk.MAY_LOOSEN, _("the limit on {name} would change").format(name=sanitize_label(name))
        case ("preset" | "sql_arg" | "sql_dialect",):
            return SettingsRisk.MAY_LOOSEN, _("what counts as a read may change ({name})").format(name=path[0])
        case ("client_id",):
            return SettingsRisk.MAY_LOOSEN, _(
                "Doorlatch would sign in as a different app, and you would need to sign in again"
            )
        case ("redirect_uri",):
            return SettingsRisk.MAY_LOOSEN, _(
                "after signing in, your browser would return to another address on this computer"
            )
        case ("literal_args",) if new:
            return SettingsRisk.MAY_LOOSEN, _("“~” in its arguments would be passed on unchanged")
        case ("literal_args",):
            return SettingsRisk.MAY_LOOSEN, _("“~” in its arguments would stand for your home folder")
        case ("cwd",) if new == APP_CWD:
            return SettingsRisk.MAY_LOOSEN, _("it would start in the project that is open in the AI app")
        case ("audit", "file" | "otlp_endpoint") if new:
            return SettingsRisk.LOOSENS, _("a copy of your history would go to a new place")
        case ("audit", "file" | "otlp_endpoint"):
            return SettingsRisk.LOOSENS, _("a copy of your history would no longer be kept")
        case ("audit", "otlp_headers", *_rest):
            return SettingsRisk.MAY_LOOSEN, _("Doorlatch would sign in differently where it sends your history")
        case ("slack", "channel"):
            return SettingsRisk.LOOSENS, _("your requests would be shown in the channel {name}").format(
                name=sanitize_label(new)
            )
        case ("slack", "approvers") if added := [sanitize_label(item) for item in new if item not in (old or ())]:
            return SettingsRisk.LOOSENS, _("{people} could allow changes in your place").format(
                people=format_list(added)
            )
        case ("slack", "approvers"):
            return SettingsRisk.NONE, _("the list of people who may answer would change, with nobody added")
        case ("slack", "previews") if new:
            return SettingsRisk.LOOSENS, _("previews of your files and database rows would be sent there")
        case ("slack", "previews"):
            return SettingsRisk.NONE, _("previews of your files and database rows would stay on this computer")
        case ("slack", "after_seconds") if new:
            return SettingsRisk.NONE, _("a request would go there if unanswered for {count:g} seconds").format(
                count=new
            )
        case ("slack", "after_seconds"):
            return SettingsRisk.NONE, _("every request would go there at once")
    change = _("{name} would be set") if old is None else _("{name} would be removed") if new is None else None
    name = _("the setting {name}").format(name=sanitize_label(" › ".join(path)))
    is_harmless = path[-1] in _HARMLESS_FIELDS and path[0] not in _LAUNCH_CONTEXT_FIELDS
    return SettingsRisk.NONE if is_harmless else SettingsRisk.MAY_LOOSEN, (change or _("{name} would change")).format(
        name=name
    )


def _is_table(value: object) -> bool:
    return isinstance(value, Struct | dict)


def _as_dict(table: Any) -> dict[str, Any]:
    return msgspec.structs.asdict(table) if isinstance(table, Struct) else table or {}


def _iter_changed_fields(old: Any, new: Any, skip: tuple[str, ...] = ()) -> Iterator[tuple[str, Any, Any]]:
    old_fields, new_fields = _as_dict(old), _as_dict(new)
    for name in old_fields | new_fields:
        if name not in skip and old_fields.get(name) != new_fields.get(name):
            yield name, old_fields.get(name), new_fields.get(name)


def _format_secret_names(value: object) -> str:
    names = {
        name for text in _iter_strings(value) for kind, name in PLACEHOLDER.findall(text) if kind.lower() == "secret"
    }
    return format_list([f"“{sanitize_label(name)}”" for name in sorted(names)])


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple) or _is_table(value):
        for item in value if isinstance(value, list | tuple) else _as_dict(value).values():
            yield from _iter_strings(item)


def _format_launch(server: ServerSettings) -> str:
    command = mask_value([server.command or "", *server.args])[0] if server.command or server.args else []
    built_in = _("Doorlatch’s own {name} server").format(name=server.builtin) if server.builtin else ""
    return ", ".join(filter(None, (shlex.join(command), mask_value(server.url)[0], built_in)))


def _format_before_after(old: object, new: object) -> str:
    sides = ((_("Now: {value}"), old), (_("After: {value}"), new))
    return "\n".join(template.format(value=_format_value(value)) for template, value in sides if value is not None)


def _format_value(value: object) -> str:
    return sanitize_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
