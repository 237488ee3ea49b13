"""The first-run page."""

import asyncio

from PySide6.QtWidgets import QLayout

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.formatting import format_restart_request
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.actions.protection import ProtectionOffer, build_practice_prompt
from doorlatch_desktop.gui.actions.window_state import update_window_state
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import (
    STRETCH,
    ContentContainer,
    LayoutItem,
    build_banner,
    build_column,
    build_frame,
    build_page_scroll_area,
    build_row,
)
from doorlatch_desktop.gui.widgets.text import WrappedLabel
from doorlatch_desktop.gui.window.protect import ProtectPage

WIDTH = 560


class WelcomePage(ProtectPage):
    """The first-run steps: protect the apps, answer a practice card, and finish."""

    def build_layout(self) -> None:
        self._later_step = ContentContainer()
        self._first_step = build_frame(build_column(self.offer_loader))
        middle = build_frame(build_column(self._first_step, self._later_step))
        middle.setFixedWidth(WIDTH)
        self.setLayout(
            build_column(
                build_page_scroll_area(build_column(STRETCH, build_row(STRETCH, middle, STRETCH), STRETCH, margins=28))
            )
        )
        self._outcome = SetupOutcome()

    def build_content(self, protection_offer: ProtectionOffer) -> QLayout:
        detail = _("When an AI app wants to change something, Doorlatch shows you what would happen, and waits.")
        protect = self.build_protect_button(protection_offer.plan)
        practise = build_button(_("Try a practice card"), lambda: self.on_protected(SetupOutcome()), "primary")
        return _build_step(
            Icon("logo", size=64),
            _("Welcome to Doorlatch"),
            detail,
            *self.build_app_list(protection_offer),
            None if protect else build_banner(_explain_empty_plan(protection_offer), "muted"),
            6,
            build_row(STRETCH, build_button(_("Not now"), self._finish), protect or practise, STRETCH, gap=10),
        )

    def on_protected(self, outcome: SetupOutcome) -> None:
        self._outcome = outcome
        detail = _(
            "A practice card has appeared in the corner of your screen. Read it, then choose Allow once or Deny."
        )
        skip = build_row(STRETCH, build_button(_("Skip this"), self._finish), STRETCH)
        self._show_step(
            _build_step(
                Icon("question", "accent", 32, disc=64), _("Now try it"), detail, *self._build_error_banners(), skip
            )
        )
        self.shell.cards.show_practice_prompt(build_practice_prompt(), self, self._on_practice_answered)

    def _on_practice_answered(self, allowed: bool) -> None:
        detail = (
            _("You allowed it. With a real card, the change would be made now, once, exactly as shown.")
            if allowed
            else _("You denied it. With a real card, nothing would change, and the app would be told so.")
        )
        changed = self._outcome.changed
        restart = _("One step is left. {restart}").format(restart=format_restart_request(changed))
        self._show_step(
            _build_step(
                Icon("done", "accent", 32, disc=64),
                _("That is all there is to it"),
                detail,
                build_banner(restart, "caution", icon="clock") if changed else None,
                *self._build_error_banners(),
                6,
                build_row(STRETCH, build_button(_("Done"), self._finish, "primary"), STRETCH),
            )
        )

    def _show_step(self, step: QLayout) -> None:
        self._first_step.hide()
        self._later_step.set_content(step)

    def _build_error_banners(self) -> list[LayoutItem]:
        return [build_banner(sanitize_line(message), "danger") for message in self._outcome.error_messages]

    def _finish(self) -> None:
        self.daemon.run_operation(lambda _api: asyncio.to_thread(update_window_state, has_seen_welcome=True))
        self.shell.open_page("home")


def _explain_empty_plan(protection_offer: ProtectionOffer) -> str:
    states = {app.state for app in protection_offer.apps}
    if states & {"unprotected", "partly protected"}:
        return _("Some servers cannot be protected. The list says why.")
    if states & {"protected", "waiting"}:
        return _("Doorlatch is already set up for these apps.")
    return _("There is nothing to protect just now. When an AI app gets a server, Doorlatch will tell you.")


def _build_step(icon: Icon, title: str, detail: str, *rest: LayoutItem) -> QLayout:
    labels = build_column(
        WrappedLabel(title, "title", centred=True),
        WrappedLabel(detail, "muted", centred=True),
        gap=6,
        margins=(40, 4, 40, 10),
    )
    return build_column(build_row(STRETCH, icon, STRETCH), labels, *rest, gap=12)


PAGE_CLASS = WelcomePage
