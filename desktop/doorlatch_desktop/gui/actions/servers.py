"""View models of the configured servers, and the forms that add or edit one."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import structs

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.importers.snippet import PastedServer
from doorlatch_core.app_setup.naming import sanitize_name
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.sentence import format_server_title
from doorlatch_core.secrets.masking import is_secret_value, mask_text
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER, list_placeholder_names
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.messages.view import DaemonView
from doorlatch_desktop.gui.actions.settings import (
    TokenUsage,
    list_tokens,
    parse_positive_integer,
    split_lines,
)
from doorlatch_desktop.gui.status import Tone

BUILTIN_DESCRIPTIONS = {"cookies": _("Doorlatch's own cookie audit"), "consent": _("Doorlatch's own consent workspace")}


class ServerRow(NamedTuple):
    """One server with its status, formatted for display."""

    name: str
    title: str
    settings: ServerSettings
    state: str
    tone: Tone
    error_message: str  # includes the remediation
    tokens: tuple[TokenUsage, ...]
    is_signed_in: bool | None  # None where there is no sign-in
    managed_limits: tuple[str, ...]


class LaunchForm(NamedTuple):
    """A server's launch settings, as the text of the form's fields."""

    target: str  # the command or URL
    arguments: str
    variables: str  # the environment, or the headers
    calls_per_minute: str


def load_server_rows(api: DaemonApi) -> list[ServerRow]:
    organisation, all_tokens = api.team.get_view().managed_rules, list_tokens(api)
    view, vault_error = api.get_view(), api.secrets.vault_error
    rows = []
    for name, settings in api.settings.current.servers.items():
        server_tokens = tuple(token for token in all_tokens if token.name in list_placeholder_names(settings, "secret"))
        can_sign_in = settings.url and not PLACEHOLDER.search(settings.url) and not server_tokens
        is_signed_in = api.servers.is_signed_in(name) if can_sign_in else None
        managed = organisation.limits.get(name, ()) if organisation else ()
        rows.append(
            ServerRow(
                name,
                format_server_title(name),
                settings,
                *_describe_state(view, name, server_tokens, vault_error),
                server_tokens,
                is_signed_in,
                managed,
            )
        )
    return rows


def format_launch_summary(server: ServerSettings) -> str:
    if server.builtin:
        return BUILTIN_DESCRIPTIONS[server.builtin]
    return sanitize_line(mask_text(server.url or " ".join((server.command or "", *server.args))), 600)


def format_launch_details(server: ServerSettings) -> str:
    """Return every setting that determines what `server` runs or connects to, with secrets masked."""
    launch = server.url or shlex.join((server.command or "", *server.args))
    others = (*server.env.items(), *server.headers.items(), *([(_("folder"), server.cwd)] if server.cwd else []))
    return "\n".join(
        sanitize_line(mask_text(line)) for line in (launch, *(f"{name}={value}" for name, value in others))
    )


async def parse_server_snippet(api: DaemonApi, text: str) -> tuple[list[PastedServer], list[str]]:
    """Return the servers in `text`, and the names of the installed apps."""
    return await api.apps.parse_snippet(text), await api.apps.list_installed_apps()


async def add_pasted_server(
    api: DaemonApi,
    pasted: PastedServer,
    name: str,
    token_values: Mapping[str, str],
    replacements: Mapping[str, str],
    apps: list[str],
) -> SetupOutcome:
    """Add `pasted` as `name`.

    `token_values` has each requested token, and `replacements` maps each example value to its replacement.
    """
    if not name.strip():
        raise SettingsError(_("The server needs a name. Type one."))
    if missing := [
        sanitize_line(label) for token, label in pasted.required_tokens.items() if not token_values[token].strip()
    ]:
        raise SettingsError(_("The server needs a token for {names}. Paste it in.").format(names=format_list(missing)))
    if empty := [sanitize_line(example) for example, text in replacements.items() if not text.strip()]:
        raise SettingsError(_("Type what belongs in place of {example}.").format(example=empty[0]))

    def replace_example(text: str) -> str:
        return replacements[text].strip() if text in replacements else text

    old = pasted.settings
    server = structs.replace(
        old,
        command=old.command and replace_example(old.command),
        args=tuple(map(replace_example, old.args)),
        env={key: replace_example(value) for key, value in old.env.items()},
        url=old.url and replace_example(old.url),
        headers={key: replace_example(value) for key, value in old.headers.items()},
    )
    _reject_plaintext_secrets(old, server)
    secrets = pasted.tokens | {token: value.strip() for token, value in token_values.items()}
    return await api.apps.add_server(sanitize_name(name), server, secrets, apps)


def build_launch_form(server: ServerSettings) -> LaunchForm:
    variables = "\n".join(f"{name}={value}" for name, value in (server.headers if server.url else server.env).items())
    target = server.url or server.command or ""
    return LaunchForm(target, "\n".join(server.args), variables, str(server.calls_per_minute or ""))


def save_launch_form(api: DaemonApi, name: str, form: LaunchForm) -> None:
    """Save only the fields of `form` that were edited, because a value containing a line break does not round-trip
    through the form.
    """
    old = api.settings.current.servers[name]
    displayed = build_launch_form(old)
    new = structs.replace(old, calls_per_minute=parse_positive_integer(form.calls_per_minute, _("The limit")))
    if form.target != displayed.target:
        new = structs.replace(new, **{"url" if old.url else "command": form.target.strip()})
    if form.arguments != displayed.arguments:
        new = structs.replace(new, args=tuple(split_lines(form.arguments)))
    if form.variables != displayed.variables:
        pairs = [line.partition("=") for line in split_lines(form.variables)]
        if not all(key.strip() and equals for key, equals, _value in pairs):
            raise SettingsError(_("Each line needs a name, an = and a value, as in LEVEL=debug. Correct the others."))
        variables = {key.strip(): value.strip() for key, _equals, value in pairs}
        new = structs.replace(new, **{"headers" if old.url else "env": variables})
    _reject_plaintext_secrets(old, new)
    before = structs.asdict(old)
    changed = {key: value for key, value in structs.asdict(new).items() if value != before[key]}
    api.settings.update({("servers", name, key): value or None for key, value in changed.items()})


def _reject_plaintext_secrets(old: ServerSettings, new: ServerSettings) -> None:
    def list_values(server: ServerSettings) -> set[tuple[str, str]]:
        arguments = zip(("", *server.args), server.args, strict=False)  # each with the option before it
        return {*server.env.items(), *server.headers.items(), *arguments, ("", server.url or "")}

    if any(is_secret_value(name, value) for name, value in list_values(new) - list_values(old)):
        raise SettingsError(
            _(
                "That looks like a token or password, which must not be kept in the settings. Write ${secret:NAME} "
                "in its place, with any name you like. The server's page then asks for the token itself."
            )
        )


def _describe_state(
    view: DaemonView, name: str, server_tokens: tuple[TokenUsage, ...], vault_error: str | None
) -> tuple[str, Tone, str]:
    state = next((state for state in view.servers if state.server == name), None)
    apps = sorted({connection.app for connection in view.connections if connection.server == name})
    server = view.settings.servers[name]
    if server.policy in ("block", "hidden"):
        is_partly_on = any(tool.policy not in (None, "block", "hidden") for tool in server.tools.values())
        if is_partly_on:
            return _("Partly off"), "caution", _("Tools that have a rule of their own can still be used.")
        return _("Switched off"), "muted", ""
    if not all(token.is_stored for token in server_tokens):
        if vault_error:
            return _("Needs the keyring"), "caution", vault_error
        return _("Needs a token"), "caution", _("It cannot start until it has its token.")
    if state and state.state == "needs sign-in":
        return _("Needs sign-in"), "caution", _("It cannot be used until you sign in.")
    if state and state.state == "failed":
        return _("Not working"), "danger", sanitize_line(state.detail, 600) or _("It stopped. Its log may say why.")
    if apps:
        return _("In use by {apps}").format(apps=sanitize_line(format_list(apps), 40)), "accent", ""
    return _("Not in use now"), "muted", ""
