"""The page that previews and applies the set-up plan."""

from PySide6.QtWidgets import QLayout, QWidget

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.formatting import APP_STATES, format_plan
from doorlatch_core.app_setup.plan import SetupPlan
from doorlatch_core.app_setup.status import AppState, AppStatus
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _, format_list, ngettext
from doorlatch_desktop.gui.actions.protection import ProtectionOffer, load_protection_offer
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import STRETCH, LayoutItem, build_column, build_frame, build_row
from doorlatch_desktop.gui.widgets.long_text import CollapsibleSection
from doorlatch_desktop.gui.widgets.panels import build_list_panel, build_panel_row
from doorlatch_desktop.gui.widgets.text import WrappedLabel, build_badge
from doorlatch_desktop.gui.window.page import ThrottledLoader, WindowPage, WindowShell, build_heading

APP_STATE_TONES: dict[AppState, Tone] = {
    "protected": "accent",
    "waiting": "caution",
    "partly protected": "caution",
    "unprotected": "danger",
    "no servers": "muted",
}
UNDO_HINT = _("Each app's settings are backed up first. You can undo this at any time, under Settings.")


def build_app_row(app: AppStatus, *details: str) -> QLayout:
    names = sanitize_line(", ".join(server.name for server in app.servers), 200)
    names = names and _("Servers: {names}").format(names=names)
    state = build_badge(APP_STATES[app.state], APP_STATE_TONES[app.state])
    return build_panel_row(
        app.name, names, *map(sanitize_line, details), icon=Icon("app", "muted", 18, disc=34), end=[state]
    )


class ProtectPage(WindowPage):
    """The page that lists the apps and the changes that would protect them, with a button that applies them."""

    def __init__(self, shell: WindowShell) -> None:
        super().__init__(shell)
        self.offer_loader = ThrottledLoader(self, load_protection_offer, self.build_content, self.daemon.apps_changed)
        self.build_layout()

    def build_layout(self) -> None:
        detail = _("From then on, each change that they make through these servers waits for your yes.")
        self.set_items(build_heading(_("Protect your AI apps"), detail), self.offer_loader)

    def build_content(self, protection_offer: ProtectionOffer) -> QLayout:
        plan = protection_offer.plan
        leave = build_button(_("Back") if plan.is_empty else _("Not now"), lambda: self.shell.open_page("home"))
        return build_column(
            *self.build_app_list(protection_offer), build_row(STRETCH, leave, self.build_protect_button(plan)), gap=12
        )

    def build_app_list(self, protection_offer: ProtectionOffer) -> list[LayoutItem]:
        def build_item(app: AppStatus) -> QLayout:
            changes = [item for item in protection_offer.plan.changes if item.entry.config_file.app.name == app.name]
            with_tokens = [item.entry.name for item in changes if item.secrets]
            moved = _("The tokens of {names} move to the keyring.").format(names=format_list(with_tokens))
            skipped = (
                f"{item.name}: {reason}"
                for item, reason in protection_offer.plan.skipped_entries
                if item.config_file.app.name == app.name
            )
            return build_app_row(app, moved if with_tokens else "", *skipped, *app.error_messages)

        def build_plan_details() -> QWidget:
            lines = [
                *format_plan(protection_offer.plan),
                *(sanitize_line(item) for app in protection_offer.apps for item in app.coverage_notes),
            ]
            return build_frame(build_column(WrappedLabel("\n".join(lines), "small"), margins=12), "well")

        if not protection_offer.apps:
            return []
        plan_section = CollapsibleSection(
            _("Show exactly what changes"), _("Hide exactly what changes"), build_plan_details
        )
        return [
            build_list_panel(protection_offer.apps, build_item),
            *([] if protection_offer.plan.is_empty else [WrappedLabel(UNDO_HINT, "small"), plan_section]),
        ]

    def build_protect_button(self, plan: SetupPlan) -> QWidget | None:
        def apply_plan() -> None:
            widget.setEnabled(False)
            self.daemon.run_operation(
                lambda api: api.apps.apply_plan(plan),
                self.on_protected,
                self._on_failed,
                self,
            )

        if plan.is_empty:
            return None
        count = len(plan.changes) or len(plan.servers)  # a plan may only update servers that are protected already
        widget = build_button(
            ngettext("Protect {count} server", "Protect {count} servers", count).format(count=count), apply_plan
        )
        widget.set_variant("primary")
        return widget

    def on_protected(self, outcome: SetupOutcome) -> None:
        self.show_outcome(outcome, _("Done.") if outcome.changed else "")
        self.shell.open_page("home")

    def _on_failed(self, reason: str) -> None:
        self.daemon.operation_failed.emit(reason)
        self.offer_loader.force_refresh()


PAGE_CLASS = ProtectPage
