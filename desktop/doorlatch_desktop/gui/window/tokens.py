"""The list of stored tokens. Their values are write-only."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtWidgets import QLayout

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _, format_list
from doorlatch_desktop.gui.actions.settings import TokenUsage
from doorlatch_desktop.gui.widgets.controls import build_button, build_line_field
from doorlatch_desktop.gui.widgets.form import build_labelled_field
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.panels import build_list_panel, build_panel_row, build_section
from doorlatch_desktop.gui.widgets.text import build_badge
from doorlatch_desktop.gui.window.page import WindowPage

TOKEN_STORAGE_HINT = _("Kept encrypted under this computer's keyring, and never shown to an AI app.")


def build_tokens_section(page: WindowPage, tokens: Sequence[TokenUsage]) -> QLayout | None:
    def build_item(token: TokenUsage) -> QLayout:
        name = sanitize_line(token.name)
        used = (
            _("Used by {users}").format(users=sanitize_line(format_list(list(token.users))))
            if token.users
            else _("Not used")
        )
        enter = partial(_show_token_dialog, page, token.name)
        end = (
            [
                build_button(_("Remove…"), partial(_confirm_removal, page, token.name), "link", name),
                build_button(_("Replace…"), enter, "", name),
            ]
            if token.is_stored
            else [build_badge(_("Missing"), "caution"), build_button(_("Enter it…"), enter, "primary", name)]
        )
        return build_panel_row(name, used, icon=Icon("key", "muted", 18, disc=34), end=end)

    return build_section(_("Tokens"), build_list_panel(tokens, build_item), hint=TOKEN_STORAGE_HINT) if tokens else None


def _show_token_dialog(page: WindowPage, name: str) -> None:
    field = build_line_field(_("Token"), placeholder=_("Paste it here"), secret=True)
    form = page.create_form(
        _("The token for {name}").format(name=sanitize_line(name)), build_labelled_field(field, TOKEN_STORAGE_HINT)
    )

    def on_stored(_result: object) -> None:
        page.shell.toast.show_message(_("Stored. Restart any AI app that is using the old one."))

    def on_submit() -> None:
        value = field.text()
        form.run_operation(lambda api: api.secrets.store_token(name, value), on_stored)

    form.show_with_submit(_("Store it"), on_submit)


def _confirm_removal(page: WindowPage, name: str) -> None:
    title = _("Remove the token {name}?").format(name=sanitize_line(name))
    detail = _("This may be your only copy. Whatever uses it stops working until you enter it again.")
    page.confirm_operation(title, detail, _("Remove it"), lambda api: api.secrets.remove_token(name))
