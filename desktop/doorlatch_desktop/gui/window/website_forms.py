"""The dialogs of the cookie audit and the consent workspace."""

from functools import partial

from doorlatch_consent.constants import SCOPES
from doorlatch_consent.views import AuditLogView, SiteStatus
from doorlatch_core.base.display_text import escape_invisible, sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.actions import websites
from doorlatch_desktop.gui.actions.websites import CookieAuditForm
from doorlatch_desktop.gui.widgets.controls import ChoiceBox, build_line_field, build_text_field
from doorlatch_desktop.gui.widgets.form import (
    CheckBoxGroup,
    build_browse_button,
    build_copy_button,
    build_labelled_field,
)
from doorlatch_desktop.gui.widgets.layout import build_banner, build_column, build_frame, build_row
from doorlatch_desktop.gui.widgets.long_text import PagedText
from doorlatch_desktop.gui.widgets.text import WrappedLabel
from doorlatch_desktop.gui.window.add_server import AppCheckBoxGroup
from doorlatch_desktop.gui.window.page import WindowPage, format_timestamp

SEVERITIES = {
    "critical": _("Only critical findings"),
    "high": _("High or worse"),
    "medium": _("Medium or worse"),
    "low": _("Low or worse"),
    "info": _("Any finding"),
}
ENVIRONMENTS = {None: _("Preview and production"), "preview": _("Only preview"), "production": _("Only production")}
DEFAULT_SCOPES = [scope for scope in SCOPES if scope != "logs:export"]


def show_audit_dialog(page: WindowPage, apps: list[str]) -> None:
    settings = page.daemon.view.settings
    name = websites.find_builtin_server(settings, "cookies")
    current = websites.build_audit_form(settings.servers[name].options if name else {})
    origins = build_text_field(_("Sites that may be audited"), current.origins, "https://example.com", 66)
    cookies = build_line_field(_("Sign-in cookies"), current.auth_cookies, _("Their names, with commas between"))
    fail_on = ChoiceBox(_("An audit fails on"), SEVERITIES, current.fail_on)
    lifetime = build_line_field(_("Longest life, in days"), current.lifetime_days)
    same_site = CheckBoxGroup({"strict": "Strict", "lax": "Lax", "none": "None"}, current.same_site, horizontal=True)
    requirements = {"explicit": _("SameSite must be stated"), "host": _("Cookies must not be shared with subdomains")}
    requirement_boxes = CheckBoxGroup(
        requirements,
        [key for key, on in zip(requirements, (current.explicit_same_site, current.host_only), strict=True) if on],
    )
    evidence = build_line_field(_("Folder for evidence files"), current.evidence_directory, _("None"))
    app_boxes = AppCheckBoxGroup([] if name else apps)
    form = page.create_form(
        _("Cookie audit"),
        build_labelled_field(origins, _("One on each line, up to 20. No other site is ever contacted.")),
        build_labelled_field(
            cookies, _("With none named, Doorlatch guesses, and leaves its findings for you to review.")
        ),
        build_row(build_labelled_field(fail_on), build_labelled_field(lifetime), gap=12),
        build_labelled_field(same_site, name=_("SameSite values that are allowed")),
        requirement_boxes,
        build_labelled_field(evidence, "", build_browse_button(evidence)),
        None if name else app_boxes.build_field(),
    )

    def on_submit() -> None:
        policy = (
            fail_on.value,
            tuple(same_site.checked_values),
            "explicit" in requirement_boxes.checked_values,
            "host" in requirement_boxes.checked_values,
        )
        values = CookieAuditForm(origins.toPlainText(), cookies.text(), *policy, lifetime.text(), evidence.text())
        on_success = partial(page.show_outcome, success_message="" if name else _("The cookie audit was set up."))
        form.run_operation(partial(websites.save_audit_form, form=values, apps=app_boxes.checked_values), on_success)

    form.show_with_submit(_("Save"), on_submit)


def show_consent_dialog(page: WindowPage, apps: list[str]) -> None:
    scopes, app_boxes = CheckBoxGroup(SCOPES, DEFAULT_SCOPES), AppCheckBoxGroup(apps)
    form = page.create_form(
        _("Set up the consent workspace"),
        WrappedLabel(
            _("It needs no account. Each change still waits for your yes, on a card that shows the difference.")
        ),
        build_labelled_field(scopes, name=_("An AI app may ask to")),
        app_boxes.build_field(),
    )
    on_success = partial(page.show_outcome, success_message=_("The consent workspace was set up."))
    form.accepted.connect(page.force_refresh)
    form.show_with_submit(
        _("Set it up"),
        lambda: form.run_operation(
            partial(websites.set_up_consent, scopes=scopes.checked_values, apps=app_boxes.checked_values), on_success
        ),
    )


def show_token_dialog(page: WindowPage, sites: list[SiteStatus]) -> None:
    name = build_line_field(_("Name"))
    scopes = CheckBoxGroup(SCOPES, [scope for scope in SCOPES if scope.endswith(":read")])
    choices: dict[str | None, str] = {None: _("All sites"), **{site.id: sanitize_line(site.domain) for site in sites}}
    site, environment = ChoiceBox(_("Site"), choices, None), ChoiceBox(_("Environment"), ENVIRONMENTS, None)
    form = page.create_form(
        _("Create a workspace token"),
        build_labelled_field(name, _("Shown beside every change that the token makes.")),
        build_labelled_field(scopes, name=_("It may")),
        build_row(build_labelled_field(site), build_labelled_field(environment), gap=12),
    )

    def show_token(token: str) -> None:
        page.force_refresh()
        page.create_form(
            _("Your new token"),
            build_row(
                build_frame(build_column(WrappedLabel(token, "code"), margins=10), "well"),
                build_copy_button(_("Copy"), token),
                grow=0,
            ),
            build_banner(_("Keep it somewhere safe now. It cannot be shown again."), "caution"),
            close_label=_("Done"),
        ).show_dialog()

    def on_submit() -> None:
        values = (name.text(), scopes.checked_values, site.value, environment.value)
        form.run_operation(lambda api: api.consent.create_token(*values), show_token)

    form.show_with_submit(_("Create it"), on_submit)


def show_change_dialog(page: WindowPage, log_entry: AuditLogView, attribution: str) -> None:
    difference = PagedText(_("What changed"), escape_invisible(log_entry.diff)) if log_entry.diff else None
    subtitle = WrappedLabel(f"{format_timestamp(log_entry.at, with_date=True)}\n{attribution}", "muted")
    page.create_form(sanitize_line(log_entry.summary, 300), subtitle, difference, close_label=_("Close")).show_dialog()
