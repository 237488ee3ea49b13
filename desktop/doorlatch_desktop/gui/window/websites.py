"""The websites page."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QLayout

from doorlatch_consent.constants import SCOPES
from doorlatch_consent.views import AuditLogView, SiteStatus, TokenView
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import Settings
from doorlatch_desktop.gui.actions.websites import WorkspaceOverview, find_builtin_server, read_workspace
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import LayoutItem, build_column
from doorlatch_desktop.gui.widgets.panels import (
    LayoutButton,
    build_list_panel,
    build_panel,
    build_panel_row,
    build_section,
)
from doorlatch_desktop.gui.widgets.text import PlainLabel, WrappedLabel, build_badge
from doorlatch_desktop.gui.window import website_forms as forms
from doorlatch_desktop.gui.window.page import (
    GAP,
    ThrottledLoader,
    WindowPage,
    WindowShell,
    build_heading,
    format_timestamp,
)

SITE_STATES: dict[str, tuple[str, Tone]] = {
    "not_scanned": (_("Not scanned yet"), "muted"),
    "problems": (_("Problems"), "danger"),
    "warnings": (_("Warnings"), "caution"),
    "partial": (_("Partly scanned"), "caution"),
    "clean": (_("Clean"), "accent"),
}


class WebsitesPage(WindowPage):
    """The page for the two built-in servers: the cookie audit and the consent workspace."""

    def __init__(self, shell: WindowShell) -> None:
        super().__init__(shell)
        self.workspace_loader = ThrottledLoader(self, read_workspace, self._build_workspace_sections)
        detail = _(
            "If you look after a website, an AI app can help with its cookies. Both helpers run on this computer."
        )
        self.set_items(
            build_heading(_("Websites"), detail, build_button(_("Refresh"), self.workspace_loader.refresh, "link")),
            ThrottledLoader(
                self, lambda api: api.settings.current, self._build_builtin_panel, self.daemon.view_changed
            ),
            self.workspace_loader,
        )

    def _load_apps_and_show(self, show_dialog: Callable[[WindowPage, list[str]], object]) -> None:
        self.daemon.run_operation(lambda api: api.apps.list_installed_apps(), partial(show_dialog, self), owner=self)

    def _build_builtin_panel(self, settings: Settings) -> QLayout:
        audit, consent = find_builtin_server(settings, "cookies"), find_builtin_server(settings, "consent")
        audit_title, consent_title = _("Cookie audit"), _("Consent workspace")
        sites = settings.servers[audit].options.get("allowedOrigins", ()) if audit else ()
        edit_audit = partial(self._load_apps_and_show, forms.show_audit_dialog)
        set_up_consent = partial(self._load_apps_and_show, forms.show_consent_dialog)

        def build_controls(
            name: str | None, title: str, set_up: Callable[[], object], change: Callable[[], object]
        ) -> list[LayoutItem]:
            if name is None:
                return [build_button(_("Set up…"), set_up, description=title)]
            return [build_badge(_("On"), "accent"), build_button(_("Change…"), change, description=title)]

        return build_column(
            build_panel(
                build_panel_row(
                    audit_title,
                    _("Checks that a site's sign-in cookies are set safely."),
                    sanitize_line(", ".join(map(str, sites)), 300),
                    icon=Icon("cookie", "muted", 18, disc=34),
                    end=build_controls(audit, audit_title, edit_audit, edit_audit),
                ),
                build_panel_row(
                    consent_title,
                    _("Finds a site's trackers, and publishes a cookie banner that you approve."),
                    icon=Icon("globe", "muted", 18, disc=34),
                    end=build_controls(
                        consent, consent_title, set_up_consent, partial(self.shell.open_page, "server", consent or "")
                    ),
                ),
            )
        )

    def _build_workspace_sections(self, workspace: WorkspaceOverview) -> QLayout | None:
        if not any(workspace):
            return None
        first_site = _("No sites yet. Ask your AI app: “Add my site to the consent workspace, and scan it.”")
        tokens = [token for token in workspace.tokens if not token.revoked_at]
        new_token = build_button(_("Create a token…"), partial(forms.show_token_dialog, self, workspace.sites), "link")
        return build_column(
            build_section(
                _("Your sites"),
                build_list_panel(workspace.sites, _build_site_row)
                if workspace.sites
                else build_panel(build_panel_row(first_site)),
            ),
            build_section(_("Changes"), build_list_panel(workspace.audit_log, self._build_change_row, 5))
            if workspace.audit_log
            else None,
            build_section(
                _("Workspace tokens"),
                build_list_panel(tokens, self._build_token_row)
                if tokens
                else WrappedLabel(_("None is in use."), "muted"),
                end=[new_token],
            ),
            gap=GAP,
        )

    def _build_change_row(self, log_entry: AuditLogView) -> LayoutButton:
        parts = (log_entry.site, _("via {way}").format(way=log_entry.via), log_entry.token_name, log_entry.client)
        summary, attribution = sanitize_line(log_entry.summary, 300), sanitize_line(" · ".join(filter(None, parts)))
        content = build_panel_row(summary, attribution, end=[PlainLabel(format_timestamp(log_entry.at), "small")])
        return LayoutButton(
            f"{summary} {attribution}", content, partial(forms.show_change_dialog, self, log_entry, attribution)
        )

    def _build_token_row(self, token: TokenView) -> QLayout:
        name = sanitize_line(token.name)
        limits = [limit for limit in (token.site, token.environment) if limit]
        revoke = partial(
            self.confirm_operation,
            _("Revoke {name}?").format(name=name),
            _("Whatever uses this token stops working at once."),
            _("Revoke it"),
            lambda api: api.consent.revoke_token(token.id),
        )
        return build_panel_row(
            name,
            _format_scopes(token.scopes),
            _("Only for {limits}").format(limits=sanitize_line(", ".join(limits))) if limits else "",
            icon=Icon("key", "muted", 18, disc=34),
            end=[build_button(_("Revoke…"), revoke, description=name)],
        )


def _format_scopes(scopes: list[str]) -> str:
    """Describe the granted `scopes`, or the missing ones if those are fewer."""
    lacking = [scope for scope in SCOPES if scope not in scopes]
    if not lacking:
        return _("May do everything")
    text, named = (
        (_("May do everything but: {what}"), lacking) if len(lacking) < len(scopes) else (_("May: {what}"), scopes)
    )
    return text.format(what="; ".join(SCOPES[scope].lower() for scope in named))


def _build_site_row(site: SiteStatus) -> QLayout:
    version = site.production_version
    parts = [
        _("Scanned {when}").format(when=format_timestamp(site.last_scan_at)) if site.last_scan_at else "",
        _("Banner version {number} is published").format(number=version) if version else _("No banner is published"),
    ]
    details = (sanitize_line(site.headline), " · ".join(filter(None, parts)))
    icon = Icon("globe", "muted", 18, disc=34)
    return build_panel_row(sanitize_line(site.domain), *details, icon=icon, end=[build_badge(*SITE_STATES[site.state])])


PAGE_CLASS = WebsitesPage
