"""The history page's dialogs: entry details, export and rotation."""

from pathlib import Path

from doorlatch_core.base.i18n import _, ngettext
from doorlatch_core.history.export import HistoryExportFormat
from doorlatch_core.history.reader import CallRecord
from doorlatch_desktop.gui.actions.history import HistoryRow, build_call_detail
from doorlatch_desktop.gui.card.body import build_details_section, build_fields_widget
from doorlatch_desktop.gui.widgets.controls import ChoiceBox
from doorlatch_desktop.gui.widgets.form import build_labelled_field, choose_path
from doorlatch_desktop.gui.widgets.layout import LayoutItem, build_column
from doorlatch_desktop.gui.widgets.text import WrappedLabel
from doorlatch_desktop.gui.window.page import WindowPage, format_timestamp

FORMAT_LABELS: dict[HistoryExportFormat, str] = {
    "csv": _("For a spreadsheet (CSV)"),
    "jsonl": _("For other programs (JSON Lines)"),
}
PROGRESS_STEPS = 1000


def show_detail_dialog(page: WindowPage, history_row: HistoryRow) -> None:
    items: list[LayoutItem] = [WrappedLabel(format_timestamp(history_row.entry.time, with_date=True), "muted")]
    if isinstance(history_row.entry, CallRecord):
        detail = build_call_detail(history_row.entry)
        items.append(build_fields_widget(detail.fields))
        if detail.arguments:
            items.append(
                build_column(
                    WrappedLabel(_("What the app sent"), "small"), build_fields_widget(detail.arguments), gap=4
                )
            )
            items.append(build_details_section(lambda: detail.raw_json))
    page.create_form(history_row.sentence, *items, close_label=_("Close")).show_dialog()


def show_export_dialog(page: WindowPage) -> None:
    format_box: ChoiceBox[HistoryExportFormat] = ChoiceBox(_("Kind of file"), FORMAT_LABELS, "csv")
    detail = _("Every call, with what the app sent. Passwords and tokens stay masked.")
    form = page.create_form(_("Export the history"), WrappedLabel(detail), build_labelled_field(format_box))

    def save_to(path: str) -> None:
        def on_saved(count: int) -> None:
            message = ngettext("{count:,} call was saved in {file}.", "{count:,} calls were saved in {file}.", count)
            page.shell.toast.show_message(message.format(count=count, file=Path(path).name))

        def on_progress(fraction: float) -> None:
            page.daemon.post_to_gui(lambda: form.progress.setValue(round(fraction * PROGRESS_STEPS)), form)

        export_format = format_box.value
        form.progress.setMaximum(PROGRESS_STEPS)
        form.progress.setValue(0)
        form.run_operation(
            lambda api: api.history.export(path, export_format, on_progress),
            on_saved,
            can_cancel=True,
        )

    form.show_with_submit(
        _("Choose where…"), lambda: choose_path(form, save_to, f"{_('Doorlatch history')}.{format_box.value}")
    )


def confirm_rotation(page: WindowPage) -> None:
    shell = page.shell
    page.confirm_operation(
        _("Start a new history?"),
        _("The old one is kept in Doorlatch's folder as evidence, but is no longer shown here."),
        _("Start a new history"),
        lambda api: api.history.rotate(),
        lambda _result: shell.open_page("history"),
    )
