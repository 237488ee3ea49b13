"""The dialogs that add a server from a pasted snippet or a file."""

from functools import partial

from PySide6.QtWidgets import QLayout

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.formatting import format_plan
from doorlatch_core.app_setup.importers.snippet import PastedServer
from doorlatch_core.app_setup.plan import SetupPlan
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.actions.servers import (
    add_pasted_server,
    format_launch_details,
    parse_server_snippet,
)
from doorlatch_desktop.gui.widgets.controls import build_button, build_line_field, build_text_field
from doorlatch_desktop.gui.widgets.form import CheckBoxGroup, build_browse_button, build_labelled_field, choose_path
from doorlatch_desktop.gui.widgets.layout import STRETCH, build_banner, build_column, build_frame, build_row
from doorlatch_desktop.gui.widgets.text import WrappedLabel
from doorlatch_desktop.gui.window.page import WindowPage
from doorlatch_desktop.gui.window.tokens import TOKEN_STORAGE_HINT


class AppCheckBoxGroup(CheckBoxGroup[str]):
    """Check boxes that select the AI apps that get a server."""

    def __init__(self, apps: list[str]) -> None:
        super().__init__({app: app for app in apps}, apps)

    def build_field(self) -> QLayout:
        hint = "" if self.boxes else _("No AI app was found on this computer. You can give it to one later.")
        return build_labelled_field(self, hint, name=_("Give it to these AI apps"))


def show_snippet_dialog(page: WindowPage) -> None:
    field = build_text_field(_("The server's set-up text"), placeholder=_("Paste it here"), height=190)
    detail = _("A server's instructions have a block of text to copy, a command or a web address. Any of them will do.")

    def import_file(path: str) -> None:
        form.run_operation(lambda api: api.apps.plan_import(path), partial(_show_import_dialog, page))

    from_file = build_button(_("Or choose a file…"), lambda: choose_path(form, import_file), "link")
    files = WrappedLabel(
        _("A project's MCP settings, or those of Cordon or CookieGuard. A Cordon file is run as a program."), "small"
    )
    form = page.create_form(
        _("Add a server"), WrappedLabel(detail), field, build_column(build_row(from_file, STRETCH), files, gap=2)
    )
    form.show_with_submit(
        _("Continue"),
        lambda: form.run_operation(
            partial(parse_server_snippet, text=field.toPlainText()), lambda result: _show_review_dialog(page, *result)
        ),
    )


def _show_import_dialog(page: WindowPage, plan: SetupPlan) -> None:
    lines = WrappedLabel("\n".join(format_plan(plan)))
    if plan.is_empty:
        page.create_form(_("There is nothing to change"), lines, close_label=_("Close")).show_dialog()
        return
    form = page.create_form(_("Make these changes?"), lines)
    on_success = partial(page.show_outcome, success_message=_("Done."))
    form.show_with_submit(
        _("Go ahead"),
        lambda: form.run_operation(lambda api: api.apps.apply_plan(plan), on_success),
    )


def _show_review_dialog(page: WindowPage, pasted_servers: list[PastedServer], apps: list[str]) -> None:
    pasted, *rest = pasted_servers
    name, app_boxes = build_line_field(_("Name"), pasted.name), AppCheckBoxGroup(apps)
    token_fields = {
        token: build_line_field(sanitize_line(label), secret=True) for token, label in pasted.required_tokens.items()
    }
    examples = {
        text: build_line_field(_("In place of {example}").format(example=sanitize_line(text, 60)))
        for text in pasted.examples
    }
    for text, field in examples.items():
        field.setText(text if "${" in text else "")  # it names a token, which must stay
    is_remote = bool(pasted.settings.url)
    caution = (
        _("What an AI app sends to this server leaves your computer. Add it only if you trust whoever runs it.")
        if is_remote
        else _("This starts a program on your computer. Add it only if you trust whoever made it.")
    )
    form = page.create_form(
        _("Add this server?"),
        build_frame(build_column(WrappedLabel(format_launch_details(pasted.settings), "code"), margins=10), "well"),
        build_banner(caution, "caution"),
        build_labelled_field(name),
        *(build_labelled_field(field, TOKEN_STORAGE_HINT) for field in token_fields.values()),
        *(
            build_labelled_field(field, "", None if is_remote else build_browse_button(field))
            for field in examples.values()
        ),
        app_boxes.build_field(),
        close_label=_("Skip this one") if rest else _("Cancel"),
    )

    def on_submit() -> None:
        token_values, replacements = (
            {key: field.text() for key, field in fields.items()} for fields in (token_fields, examples)
        )
        operation = partial(
            add_pasted_server,
            pasted=pasted,
            name=name.text(),
            token_values=token_values,
            replacements=replacements,
            apps=app_boxes.checked_values,
        )
        form.run_operation(operation, on_added)

    def on_added(outcome: SetupOutcome) -> None:
        page.show_outcome(outcome, _("The server was added."))

    if rest:
        form.finished.connect(lambda: _show_review_dialog(page, rest, apps))
    form.show_with_submit(_("Add it"), on_submit)
