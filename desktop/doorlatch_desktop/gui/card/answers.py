"""The card's footer. Its two buttons share the bottom row, so their position is the same on every card."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QSizePolicy, QWidget

from doorlatch_core.approvals.grants import GrantDuration
from doorlatch_core.base.i18n import _
from doorlatch_daemon.messages.view import NOT_NOW, Prompt
from doorlatch_desktop.gui.card.allow import AllowButton
from doorlatch_desktop.gui.widgets.controls import ChoiceBox, build_button, build_line_field
from doorlatch_desktop.gui.widgets.layout import STRETCH, build_column, build_row
from doorlatch_desktop.gui.widgets.text import WrappedLabel

DURATION_LABELS: dict[GrantDuration | None, str] = {
    None: _("Just this once"),
    "15 minutes": _("For 15 minutes"),
    "until the app closes": _("Until the app closes"),
}
GRANT_LABELS: dict[GrantDuration, tuple[str, str]] = {
    "15 minutes": (_("Allow for 15 minutes"), _("For 15 minutes, this app may use {scope} unasked.")),
    "until the app closes": (
        _("Allow until it closes"),
        _("Until it closes, this app may use {scope} unasked."),
    ),
}
MAX_NOTE_LENGTH = 1000


class CardFooter(QFrame):
    """The card's answer buttons, note field and grant duration selector."""

    answered = Signal(bool)
    denied_all = Signal()
    postponed = Signal()

    def __init__(self, window: QWidget) -> None:
        super().__init__()
        self.setProperty("variant", "footer")
        self._prompt: Prompt | None = None
        self.allow_button = AllowButton(window)
        self.allow_button.clicked.connect(lambda: self.answered.emit(True))
        self.deny_button = build_button("", lambda: self.answered.emit(False))
        self.allow_button.armed.connect(lambda: self.deny_button.setEnabled(True))
        self.note_field = build_line_field(_("A note to the app"), placeholder=_("Tell the app why you deny this"))
        self.note_field.setMaxLength(MAX_NOTE_LENGTH)
        self.note_field.returnPressed.connect(self.deny_button.click)
        self.duration_box = ChoiceBox(
            _("How long to allow this"), DURATION_LABELS, None, lambda _value: self._update_duration_labels()
        )
        self.deny_all_button = build_button("", self.denied_all.emit, "link")
        self._add_note_button = build_button(_("Add a note"), self._show_note_field, "link")
        self._postpone_button = build_button(_("Decide later"), self.postponed.emit, "link")
        self._scope_label = WrappedLabel(variant="small")
        for answer_button in (self.deny_button, self.allow_button):
            policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            policy.setRetainSizeWhenHidden(True)
            answer_button.setSizePolicy(policy)
            answer_button.setFixedHeight(max(38, self.fontMetrics().height() + 18))
        extras = build_row(
            self._add_note_button, self._postpone_button, self.deny_all_button, STRETCH, self.duration_box, gap=16
        )
        buttons = build_row(self.deny_button, self.allow_button, gap=10)
        # Spare height goes above, so that the buttons stay put even for the moment before the card is resized.
        self.setLayout(
            build_column(STRETCH, self._scope_label, self.note_field, extras, buttons, gap=10, margins=(20, 12, 20, 18))
        )

    def set_prompt(self, prompt: Prompt) -> None:
        previous, self._prompt = self._prompt, prompt
        if previous is None or (previous.id, previous.revision) != (prompt.id, prompt.revision):
            self.note_field.clear()
            self.note_field.hide()
            self.duration_box.setCurrentIndex(0)
        self._add_note_button.setVisible(prompt.kind == "call" and self.note_field.isHidden())
        self._postpone_button.setVisible(prompt.kind == "question" and prompt.deny_label != NOT_NOW)
        self.duration_box.setVisible(prompt.grant_scope is not None)
        self.deny_button.setText(prompt.deny_label)
        self.deny_button.setEnabled(prompt.kind == "call")  # a denial can have effects, so guard against a double click
        self.allow_button.setVisible(prompt.approve_label is not None)
        is_risky_question = prompt.kind == "question" and prompt.card.severity == "serious" and bool(prompt.server)
        self.allow_button.set_variant(
            "destructive" if is_risky_question or prompt.card.severity == "irreversible" else "primary"
        )
        self.allow_button.disarm()
        self._update_duration_labels()

    def set_deny_all_count(self, count: int) -> None:
        self.deny_all_button.setText(_("Deny all {count:,}").format(count=count))
        self.deny_all_button.setVisible(count > 0)

    def _show_note_field(self) -> None:
        self.note_field.show()
        self.note_field.setFocus()
        self._add_note_button.hide()

    def _update_duration_labels(self) -> None:
        assert self._prompt
        label, scope = (
            GRANT_LABELS[self.duration_box.value] if self.duration_box.value else (self._prompt.approve_label or "", "")
        )
        self.allow_button.setText(label)
        self._scope_label.setText(scope.format(scope=self._prompt.grant_scope))
        self._scope_label.setVisible(bool(scope))
