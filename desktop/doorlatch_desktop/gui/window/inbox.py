"""The inbox page."""

from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLayout, QWidget

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import SEVERITY_LABELS
from doorlatch_core.tool import Json, get_result_text
from doorlatch_daemon.messages.view import NOT_NOW, Prompt
from doorlatch_desktop.gui.card.allow import AllowButton
from doorlatch_desktop.gui.card.body import SEVERITY_ICONS, build_card_body
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.layout import (
    STRETCH,
    BatchedList,
    ContentContainer,
    add_items,
    build_banner,
    build_column,
    build_frame,
    build_row,
    build_scroll_area,
)
from doorlatch_desktop.gui.widgets.panels import LayoutButton, build_empty_state
from doorlatch_desktop.gui.widgets.text import PlainLabel, WrappedLabel, build_badge
from doorlatch_desktop.gui.window.page import (
    MARGINS,
    ThrottledLoader,
    WindowPage,
    WindowShell,
    build_heading,
    format_timestamp,
)

KIND_STYLES: dict[str, tuple[str, Tone, str]] = {
    "call": (_("Waiting now"), "caution", ""),
    "question": (_("Question"), "caution", ""),
    "missed": (_("Missed"), "muted", _("This was not answered in time, so it was not done. You can still allow it.")),
    "allowed late": (
        _("Allowed, not yet run"),
        "accent",
        _("You allowed this, once. Run it now, or ask the app to try again within ten minutes."),
    ),
}
LIST_WIDTH = 264


class PromptSummary(NamedTuple):
    """The fields of a prompt that the inbox's list displays."""

    id: str
    kind: str
    headline: str
    since: float | None


class InboxPage(WindowPage):
    """The page that lists the prompts that can still be answered, beside the selected prompt's card."""

    footer_height = 84  # else a click meant for Dismiss could fall on Allow

    def __init__(self, shell: WindowShell) -> None:
        super().__init__(shell)
        self.selected_prompt: Prompt | None = None
        self._prompt_count = 0
        self._rows: dict[str, LayoutButton] = {}
        self._list = ThrottledLoader(
            self, lambda api: _summarize_prompts(api.get_view().prompts), self._build_list, self.daemon.view_changed
        )
        self._card, self._empty = ContentContainer(), ContentContainer()
        self._scroll = build_scroll_area(build_column(self._card, STRETCH, margins=20))
        self._scroll.setAccessibleName(_("The request"))
        self.deny_button = build_button("", lambda: self._submit_answer(False))
        self.allow_button = AllowButton(self)
        self.allow_button.clicked.connect(lambda: self._submit_answer(True))
        self.allow_button.armed.connect(lambda: self.deny_button.setEnabled(True))
        footer = build_row(STRETCH, self.deny_button, self.allow_button, gap=10, margins=(20, 12, 20, 16))
        for answer_button in (self.deny_button, self.allow_button):
            answer_button.setMinimumSize(170, 36)
        policy = self.allow_button.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self.allow_button.setSizePolicy(policy)
        side = build_scroll_area(build_column(self._list, STRETCH, margins=(0, 0, 4, 0)))
        side.setFixedWidth(LIST_WIDTH)
        side.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._panes = build_frame(
            build_row(
                side,
                build_frame(build_column(self._scroll, build_frame(footer, "panel-footer"), gap=0), "panel"),
                gap=12,
                grow=1,
            )
        )
        self._deny_missed_button = build_button(_("Deny all that were missed"), self._deny_all_missed, "link")
        detail = _("Requests that wait or were missed, and Doorlatch's questions.")
        layout = build_column(build_heading(_("Inbox"), detail, self._deny_missed_button), gap=18, margins=MARGINS)
        add_items(layout, self._panes, self._empty, stretch=1)
        self.setLayout(layout)
        self.daemon.view_changed.connect(self._on_view_changed)
        self._on_view_changed()

    def select_prompt(self, prompt_id: str | None) -> None:
        prompts = self.daemon.view.prompts
        prompt = next(
            (candidate for candidate in prompts if candidate.id == prompt_id), prompts[0] if prompts else None
        )
        for candidate, item in self._rows.items():
            item.setChecked(prompt is not None and candidate == prompt.id)
        if prompt == self.selected_prompt:
            return
        self.selected_prompt = prompt
        self.allow_button.disarm()
        self._card.set_content(_build_card(prompt) if prompt else None)
        if prompt:
            self._scroll.verticalScrollBar().setValue(0)
            self.deny_button.setText(prompt.deny_label)
            self.deny_button.setEnabled(prompt.kind != "question")  # a second click must not reach the next one
            self.deny_button.setVisible(prompt.deny_label != NOT_NOW)
            self.allow_button.setText(_("Run it now") if prompt.kind == "allowed late" else prompt.approve_label or "")
            self.allow_button.setVisible(bool(self.allow_button.text()))
            self.allow_button.set_variant("destructive" if prompt.card.severity == "irreversible" else "primary")

    def _on_view_changed(self) -> None:
        prompts = self.daemon.view.prompts
        if len(prompts) != self._prompt_count:  # guards against a double click on the popup above this button
            self._prompt_count = len(prompts)
            self.allow_button.disarm()
        self._panes.setVisible(bool(prompts))
        self._deny_missed_button.setVisible(sum(prompt.kind == "missed" for prompt in prompts) > 1)
        detail = _("If you miss a request, it is not done. It waits here for a day, in case you want it after all.")
        title = _("Nothing needs an answer")
        if self.daemon.view.is_key_unavailable:
            title = _("Unlock the keyring to see missed requests")
        self._empty.set_content(None if prompts else build_empty_state("inbox", title, detail))
        self.select_prompt(self.selected_prompt.id if self.selected_prompt else None)

    def _build_list(self, summaries: list[PromptSummary]) -> QWidget:
        def build_item(summary: PromptSummary) -> QWidget:
            prompt_id, kind, headline, since = summary
            text, tone, _advice = KIND_STYLES[kind]
            top = build_row(
                PlainLabel(text, "small", tone),
                STRETCH,
                PlainLabel(format_timestamp(since), "small") if since else None,
            )
            content = build_column(top, WrappedLabel(headline), gap=2, margins=(12, 9, 12, 10))
            self._rows[prompt_id] = item = LayoutButton(
                f"{text}: {headline}", content, partial(self.select_prompt, prompt_id)
            )
            item.set_variant("navigation")
            item.setCheckable(True)
            item.setChecked(self.selected_prompt is not None and self.selected_prompt.id == prompt_id)
            return item

        self._rows = {}
        return BatchedList(summaries, build_item, 30, gap=2)

    def _submit_answer(self, allow: bool) -> None:
        prompt = self.selected_prompt
        self.allow_button.disarm()
        if prompt and prompt.call is not None and allow and prompt.kind == "allowed late":
            call = prompt.call
            self.daemon.run_operation(
                lambda api: api.approvals.replay_call(call), self._on_replayed, owner=self.window()
            )
        elif prompt:
            self.daemon.submit_answer(prompt, allow)

    def _on_replayed(self, result: Json) -> None:
        if failed := bool(result.get("isError")):
            message = _("That did not work. The answer was: “{answer}”").format(
                answer=sanitize_line(get_result_text(result), 300)
            )
        else:
            message = _("Done. The app does not know, so tell it if it should carry on from there.")
        self.shell.toast.show_message(message, is_failure=failed)

    def _deny_all_missed(self) -> None:
        self.daemon.deny_all([prompt for prompt in self.daemon.view.prompts if prompt.kind == "missed"])


def _summarize_prompts(prompts: tuple[Prompt, ...]) -> list[PromptSummary]:
    return [
        PromptSummary(prompt.id, prompt.kind, sanitize_line(prompt.card.headline, 140), prompt.since)
        for prompt in prompts
    ]


def _build_card(prompt: Prompt) -> QLayout:
    severity_badge = build_badge(SEVERITY_LABELS[prompt.card.severity], SEVERITY_ICONS[prompt.card.severity][1])
    advice, is_call = KIND_STYLES[prompt.kind][2], prompt.kind != "question"
    if prompt.kind == "missed" and prompt.card.is_placeholder:
        advice = _("This was not done. You can allow it once Doorlatch can show you what it does.")
    return build_column(
        build_row(severity_badge, STRETCH) if is_call else None,
        build_card_body(prompt.card, is_call, build_banner(advice, "muted") if advice else None),
        gap=10,
    )


PAGE_CLASS = InboxPage
