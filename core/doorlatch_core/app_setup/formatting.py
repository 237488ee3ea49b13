"""Formats plans, outcomes and states for display. Names come from the apps' files, so every line is sanitized."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.discovery import AppConfigFile
from doorlatch_core.app_setup.launch import get_launch
from doorlatch_core.app_setup.plan import EntryChange, SetupPlan
from doorlatch_core.app_setup.status import AppState, EntryState, EntryStatus
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _, format_list, ngettext
from doorlatch_core.secrets.masking import MASK, mask_text
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER, list_placeholder_names

APP_STATES: dict[AppState, str] = {
    "protected": _("Protected"),
    "waiting": _("Restart it to finish"),
    "partly protected": _("Partly protected"),
    "unprotected": _("Not protected"),
    "no servers": _("No servers to protect"),
}
SERVER_STATES: dict[EntryState, str] = {
    "protected": _("Protected"),
    "waiting": _("Protected once the app has restarted"),
    "unprotected": _("Not protected"),
    "reverted": _("No longer protected"),
    "out of reach": _("Cannot be protected"),
    "broken": _("Does not work"),
}
SHARED_FILE_NOTE = _("This file is shared with others who work on the project, and will work only on this computer.")
INDENT = "  "


def format_plan(plan: SetupPlan) -> list[str]:
    """A heading for each file, with a line for each of its servers."""
    by_config_file: dict[AppConfigFile, list[str]] = {}
    for change in plan.changes:
        by_config_file.setdefault(change.entry.config_file, []).append(format_change(change, plan))
    for entry, reason in plan.skipped_entries:
        by_config_file.setdefault(entry.config_file, []).append(
            _("{name} is left as it is, not protected. {reason}").format(name=entry.name, reason=reason)
        )
    lines = []
    for config_file, sentences in by_config_file.items():
        lines += [f"{config_file.app.name} ({config_file.path})", *(INDENT + sentence for sentence in sentences)]
        if config_file.project and any(change.entry.config_file == config_file for change in plan.changes):
            lines.append(INDENT + SHARED_FILE_NOTE)
    proxied_names = {change.record.server for change in plan.changes}
    lines += [
        _("Add {name}: {what}. Its policy is {policy}.").format(
            name=name, what=_format_server(server, {}), policy=server.policy
        )
        for name, server in plan.servers.items()
        if name not in proxied_names and not plan.previous_servers.get(name)
    ]
    lines += [
        _("Start {name} in the app's open project from now on, as the app did.").format(name=name)
        for name in plan.servers
        if name not in proxied_names and plan.previous_servers.get(name)
    ]
    lines += [
        _("Set {setting} to {value}.").format(setting=".".join(keys), value=value)
        for keys, value in plan.other_settings.items()
    ]
    return _sanitize_lines(
        [*lines, *(_("Left alone: {problem}").format(problem=problem) for problem in plan.error_messages), *plan.notes]
    )


def format_change(change: EntryChange, plan: SetupPlan) -> str:
    entry, server = change.entry, plan.servers.get(change.record.server)
    if entry.value is None:
        return _("Add {name}.").format(name=entry.name)
    if change.new_value is None:
        return _("Remove {name}.").format(name=entry.name)
    name = entry.name
    if entry.project and not entry.config_file.project:
        name = _("{name}, for {project}").format(name=name, project=entry.project)
    if server:
        # Once its tokens are stored, an entry's variables hold only app expressions, which are safe to display.
        placeholders = {} if change.record.keeps_tokens else get_launch(change.new_value)["env"]
        name = f"{name} ({_format_server(server, placeholders)})"
    sentences = [_("Protect {name}.").format(name=name), change.note]
    if count := len(change.secrets):
        sentences.append(ngettext("Its token moves to the keyring.", "Its tokens move to the keyring.", count))
    if server and server.url and not server.headers and not list_placeholder_names(server, "secret"):
        sentences.append(_("If it has a sign-in, you will sign in again, in Doorlatch."))
    return sanitize_line(" ".join(filter(None, sentences)))


def format_outcome(outcome: SetupOutcome, action_label: str) -> list[str]:
    """`action_label` names what happened to each entry, such as "Put back"."""
    lines = [
        _("{done} in {app}: {names}.").format(done=action_label, app=app, names=", ".join(names))
        for app, names in outcome.changed.items()
    ]
    return _sanitize_lines([*lines, *outcome.notes, *outcome.error_messages])


def format_restart_request(apps: Iterable[str]) -> str:
    names = list(apps)
    return ngettext(
        "Quit {apps} completely, and open it again.", "Quit {apps} completely, and open them again.", len(names)
    ).format(apps=format_list(names))


def format_project_file_hint(file: Path) -> str:
    command = f'doorlatch init --from "{file}"'
    sentence = _("{file} is shared with a project, so it is protected only if you ask: {command}")
    return sanitize_line(sentence.format(file=file, command=command))


def format_unprotected_servers(statuses: list[EntryStatus]) -> str:
    """Format one notification for all of `statuses`."""
    first = statuses[0]
    if len(statuses) > 1:
        labels = [
            _("{name} in {app}").format(name=sanitize_line(status.name, 40), app=status.app) for status in statuses[:3]
        ]
        label_list = ", ".join([*labels, _("and more")] if len(statuses) > len(labels) else labels)
        return _("{count} servers are not protected: {names}.").format(count=len(statuses), names=label_list)
    name = sanitize_line(first.name, 60)
    if first.state == "reverted":
        return _("{name} in {app} is no longer protected: its entry was changed.").format(name=name, app=first.app)
    return sanitize_line(
        _("{app} has a new server, {name}, which is not protected. {reason}")
        .format(app=first.app, name=name, reason=first.reason)
        .strip()
    )


def _format_server(server: ServerSettings, placeholders: Mapping[str, str]) -> str:
    """Format the launch of `server` as the user wrote it in the app, with tokens masked."""

    def mask_secrets(text: str) -> str:
        return mask_text(PLACEHOLDER.sub(lambda match: placeholders.get(match[2]) or MASK, text))

    if server.builtin:
        return _("built into Doorlatch")
    if server.url:
        return _("at {address}").format(address=mask_secrets(server.url))
    return _("runs {command}").format(command=mask_secrets(" ".join((server.command or "", *server.args))))


def _sanitize_lines(lines: list[str]) -> list[str]:
    return [INDENT * line.startswith(INDENT) + sanitize_line(line.strip()) for line in lines]
