"""View models and forms of the two built-in servers: the cookie audit and the consent workspace."""

import asyncio
from typing import Literal, NamedTuple

from doorlatch_consent.api import has_workspace
from doorlatch_consent.views import AuditLogView, SiteStatus, TokenView
from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.naming import generate_name_candidates
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings, Settings
from doorlatch_core.tool import Json, as_object
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.gui.actions.settings import parse_positive_integer, split_items, split_lines

# Validation errors name settings keys, which are replaced with these labels.
FIELD_LABELS = {
    "allowedOrigins": _("the list of sites"),
    "authCookies": _("the sign-in cookies"),
    "allowedSameSite": _("“SameSite values”"),
    "maxLifetimeDays": _("The longest life"),
    "evidenceDir": _("The folder for evidence"),
}


class CookieAuditForm(NamedTuple):
    """The values of the cookie audit form's fields."""

    origins: str
    auth_cookies: str
    fail_on: str
    same_site: tuple[str, ...]
    explicit_same_site: bool
    host_only: bool
    lifetime_days: str
    evidence_directory: str


class WorkspaceOverview(NamedTuple):
    """The consent workspace's sites, audit log and tokens."""

    sites: list[SiteStatus]
    audit_log: list[AuditLogView]
    tokens: list[TokenView]


def find_builtin_server(settings: Settings, kind: Literal["cookies", "consent"]) -> str | None:
    return next((name for name, server in settings.servers.items() if server.builtin == kind), None)


def build_audit_form(options: Json) -> CookieAuditForm:
    from doorlatch_core.cookies.settings import CookiePolicy

    policy, defaults = as_object(options.get("policy")), CookiePolicy()
    return CookieAuditForm(
        "\n".join(options.get("allowedOrigins", ())),
        ", ".join(policy.get("authCookies", ())),
        policy.get("failOn", defaults.fail_on).lower(),
        tuple(value.lower() for value in policy.get("allowedSameSite", defaults.allowed_same_site)),
        policy.get("requireExplicitSameSite", defaults.require_explicit_same_site),
        policy.get("requireHostOnly", defaults.require_host_only),
        f"{policy.get('maxLifetimeDays', defaults.max_lifetime_days):g}",
        options.get("evidenceDir", ""),
    )


async def save_audit_form(api: DaemonApi, form: CookieAuditForm, apps: list[str]) -> SetupOutcome:
    """Save `form`, keeping options that it has no field for, such as the timeout."""
    name = find_builtin_server(api.settings.current, "cookies")
    old = api.settings.current.servers[name].options if name else {}
    policy = as_object(old.get("policy")) | {
        "authCookies": split_items(form.auth_cookies),
        "failOn": form.fail_on,
        "allowedSameSite": list(form.same_site),
        "requireExplicitSameSite": form.explicit_same_site,
        "requireHostOnly": form.host_only,
    }
    if form.lifetime_days != build_audit_form(old).lifetime_days:
        policy["maxLifetimeDays"] = parse_positive_integer(form.lifetime_days, FIELD_LABELS["maxLifetimeDays"]) or 0
    origins = [line if "://" in line else f"https://{line}" for line in split_lines(form.origins)]
    options = old | {"allowedOrigins": origins, "policy": policy, "evidenceDir": form.evidence_directory.strip()}
    options = {key: value for key, value in options.items() if value != ""}
    await asyncio.to_thread(_validate_audit_options, options)
    if name:
        api.settings.update({("servers", name, "options"): options})
        return SetupOutcome(notes=[_("Saved. An AI app uses the new settings once it has restarted.")])
    server = ServerSettings(builtin="cookies", options=options)
    name = next(name for name in generate_name_candidates("cookies") if name not in api.settings.current.servers)
    return await api.apps.add_server(name, server, {}, apps)


async def read_workspace(api: DaemonApi) -> WorkspaceOverview:
    if not await asyncio.to_thread(has_workspace):
        return WorkspaceOverview([], [], [])
    return await api.consent.read_workspace(WorkspaceOverview)


async def set_up_consent(api: DaemonApi, scopes: list[str], apps: list[str]) -> SetupOutcome:
    workspace = await read_workspace(api)
    return await api.consent.add_server(scopes, apps, [token.name for token in workspace.tokens])


def _validate_audit_options(options: Json) -> None:
    from doorlatch_core.cookies.settings import validate_options

    try:
        validate_options(options)
    except DoorlatchError as error:
        text = str(error)
        for key, label in FIELD_LABELS.items():
            text = text.replace(key, label)
        raise SettingsError(text[0].upper() + text[1:]) from None
