"""The card model, which the popup, the terminal and Slack all render."""

from typing import Literal

import msgspec
from msgspec import Struct

from doorlatch_core.base.i18n import _

Severity = Literal["read", "change", "serious", "irreversible"]
LineKind = Literal["same", "removed", "added", "gap"]
SEVERITY_LABELS: dict[Severity, str] = {
    "read": _("Only looks"),
    "change": _("Makes a change"),
    "serious": _("Serious change"),
    "irreversible": _("Cannot be undone"),
}
_DIFF_MARKS: dict[LineKind, str] = {"same": "  ", "removed": "- ", "added": "+ ", "gap": "  "}


class TextSpan(Struct, frozen=True):
    """A run of a card's sentence that is either Doorlatch's own text or untrusted text."""

    text: str
    is_untrusted: bool = msgspec.field(
        default=False, name="theirs"
    )  # it came from the agent or a server, and is drawn as a quotation


class CardField(Struct, frozen=True):
    """A label and its value on a card."""

    label: str
    value: str


class DiffLine(Struct, frozen=True):
    """One line of a preview's diff."""

    kind: LineKind
    text: str


class CardPreview(Struct, frozen=True):
    """The real state that a call would change, fetched before the user answers."""

    state: Literal["loading", "ready", "failed"]
    summary: str
    diff: tuple[DiffLine, ...] = ()
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    text: str = ""
    picture: bytes | None = None  # PNG

    @property
    def lines(self) -> list[str]:
        """The diff, table and text as lines, without the summary and the picture."""
        return [
            *(_DIFF_MARKS[line.kind] + line.text for line in self.diff),
            *(" | ".join(cells) for cells in (self.columns, *self.rows) if cells),
            *(self.text.split("\n") if self.text else ()),
        ]


class Card(Struct, frozen=True):
    """The content of an approval prompt.

    Every string is plain text, with secrets masked and invisible characters escaped.
    """

    sentence: tuple[TextSpan, ...]
    severity: Severity = msgspec.field(default="change", name="seriousness")
    warnings: tuple[str, ...] = ()
    fields: tuple[CardField, ...] = ()
    preview: CardPreview | None = None
    raw: str = ""  # the whole request, for the collapsed details
    is_placeholder: bool = msgspec.field(
        default=False, name="is_outline"
    )  # displayed while a large call is processed; cannot be approved

    @property
    def headline(self) -> str:
        return "".join(span.text for span in self.sentence)

    @property
    def details(self) -> str:
        """The request and the preview as plain text."""
        request_text = self.raw or "\n".join(f"{field.label}: {field.value}" for field in self.fields)
        preview_text = "\n".join(self.preview.lines) if self.preview else ""
        return "\n\n".join(filter(None, (request_text, preview_text)))
