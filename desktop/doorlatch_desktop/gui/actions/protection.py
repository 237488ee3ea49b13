"""View models of the apps' protection status, for the welcome and home pages."""

import asyncio
from typing import NamedTuple

from doorlatch_core.app_setup.formatting import format_restart_request
from doorlatch_core.app_setup.plan import SetupPlan
from doorlatch_core.app_setup.status import FIXABLE_STATES, AppStatus
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.card import Card, CardPreview, DiffLine, TextSpan
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.messages.view import DaemonView, Prompt
from doorlatch_desktop.gui.actions.window_state import load_window_state
from doorlatch_desktop.gui.status import Tone, summarize_status


class ProtectionOffer(NamedTuple):
    """The apps' current statuses, with the plan that would protect them."""

    apps: list[AppStatus]
    plan: SetupPlan


class ProtectionHeadline(NamedTuple):
    """The overall protection status at the top of the home page."""

    icon: str
    tone: Tone
    title: str
    detail: str
    action: str = ""  # "protect", "resume" or "add"


async def is_first_run(api: DaemonApi) -> bool:
    settings = api.settings
    has_confirmation = any(prompt.kind == "question" for prompt in api.get_view().prompts)
    is_blank = settings.uses_default_file and not settings.current.servers and not has_confirmation
    return is_blank and not (await asyncio.to_thread(load_window_state)).has_seen_welcome


async def load_protection_offer(api: DaemonApi) -> ProtectionOffer:
    plan = await api.apps.plan_protection()  # first, because the statuses use the results of its sign-in probes
    return ProtectionOffer(await api.apps.get_statuses(), plan)


def list_protectable_apps(apps: list[AppStatus]) -> list[str]:
    return [app.name for app in apps if any(server.state in FIXABLE_STATES for server in app.servers)]


def build_headline(view: DaemonView, apps: list[AppStatus], uses_default_file: bool) -> ProtectionHeadline:
    if view.is_stopped:
        detail = _("No AI app can read or change anything through Doorlatch until you allow calls again.")
        return ProtectionHeadline("stop", "danger", summarize_status(view).text, detail, "resume")
    if view.cannot_redact:
        detail = _("Doorlatch cannot open its stored tokens, so it could not keep them out of what an AI app reads.")
        return ProtectionHeadline("lock", "danger", _("No calls can run"), detail)
    default_detail = _("Reading goes ahead. Changes wait for your yes, unless you have made a rule.")
    if not uses_default_file:
        return ProtectionHeadline(
            "shield", "accent", _("Doorlatch is running with a settings file of its own"), default_detail
        )
    if unprotected := list_protectable_apps(apps):
        detail = _("{apps} can change things without asking you.").format(apps=format_list(unprotected))
        return ProtectionHeadline("shield-open", "caution", _("Not everything is protected"), detail, "protect")
    if waiting := [app.name for app in apps if app.state == "waiting"]:
        return ProtectionHeadline("clock", "caution", _("One step is left"), format_restart_request(waiting))
    if any(app.state in ("unprotected", "partly protected") for app in apps):
        return ProtectionHeadline(
            "shield-open", "caution", _("Not everything is protected"), _("The list below says why.")
        )
    if any(app.state == "protected" for app in apps):
        return ProtectionHeadline("shield", "accent", _("Your AI apps are protected"), default_detail)
    if view.connections:
        return ProtectionHeadline("shield", "accent", _("Doorlatch is watching your servers"), default_detail)
    detail = _("No AI app on this computer uses a server yet. A server lets an app work with your files, mail or data.")
    return ProtectionHeadline("shield", "muted", _("There is nothing to protect yet"), detail, "add")


def build_practice_prompt() -> Prompt:
    before, _mark, after = _("This is practice: an AI app wants to change 1 line in {file}.").partition("{file}")
    diff = (
        DiffLine("same", _("Bread")),
        DiffLine("removed", _("2 apples")),
        DiffLine("added", _("6 apples")),
        DiffLine("same", _("Coffee")),
    )
    preview = CardPreview(
        "ready", _("Red goes and green comes. Either answer is safe: no file is really changed."), diff
    )
    card = Card(
        (TextSpan(before), TextSpan(_("Shopping list.txt"), is_untrusted=True), TextSpan(after)), preview=preview
    )
    return Prompt("practice", "call", card, 0, _("Allow once"), _("Deny"))
