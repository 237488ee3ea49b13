"""Ask the user to confirm settings that they have not accepted."""

from msgspec import structs

from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.display_text import escape_invisible, sanitize_line
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card, CardField, TextSpan
from doorlatch_core.settings.model import Settings
from doorlatch_core.settings.parse import parse_settings
from doorlatch_daemon.approvals.confirmations import ConfirmationAction, ConfirmationQueue
from doorlatch_daemon.runtime.events import Notifier
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore

SETTINGS_EDIT_KEY = "settings edit"
SETTINGS_SECRETS_KEY = "settings with secrets"
LOST_KEY_CONFIRMATION_KEY = "lost key"
LOST_SETTINGS = _("Doorlatch's record of the settings that you accepted is missing or damaged, so none apply now.")


class SettingsReviewer:
    """Opens a confirmation for an edited settings file, for settings that use secrets, and after a lost key."""

    def __init__(
        self, settings: SettingsStore, keys: KeyStore, confirmations: ConfirmationQueue, notifier: Notifier
    ) -> None:
        self._settings = settings
        self._keys = keys
        self._confirmations = confirmations
        self._notifier = notifier

    def has_unaccepted_edit(self) -> bool:
        return SETTINGS_EDIT_KEY in self._confirmations.prompts

    def review_settings(self) -> None:
        settings = self._settings
        key_backend = self._keys.current.backend
        if key_backend == "lost":
            sentence = _("Doorlatch's key is gone from the keyring. Are these still your settings?")
            warning = _("Stored tokens cannot be opened any more. After you accept, enter them again under Servers.")
            card = self._build_full_settings_card(sentence, warning)
            self._confirmations.request(
                LOST_KEY_CONFIRMATION_KEY,
                card,
                ConfirmationAction(_("Accept these settings"), self._keys.replace_lost_key),
                subject=settings.current,
            )
        else:
            self._confirmations.withdraw(LOST_KEY_CONFIRMATION_KEY)
        if settings.is_withholding_secrets and key_backend == "keyring":
            sentence = _("May the settings in {file} use your stored tokens?").format(
                file=sanitize_line(str(settings.file))
            )
            card = self._build_full_settings_card(
                sentence, _("Accept only if you wrote this file, or trust whoever did.")
            )
            accept = self._build_accept_action(_("Accept these settings"), settings.text, settings.current)
            self._confirmations.request(SETTINGS_SECRETS_KEY, card, accept, subject=settings.current)
        else:
            self._confirmations.withdraw(SETTINGS_SECRETS_KEY)
        if settings.uses_default_file and key_backend != "lost":
            self._review_file()

    def _review_file(self) -> None:
        store = self._settings
        # With the accepted settings lost, the file is the only copy, and reverting would empty it.
        revert = None if store.is_lost else ConfirmationAction(_("Put it back"), self._revert_file)
        try:
            text = store.read_file()
            edited = parse_settings(text, store.file)
        except SettingsError as error:
            sentence = TextSpan(_("Doorlatch's settings file was edited, and now has a mistake in it."))
            warning = LOST_SETTINGS if store.is_lost else _("The settings that you last accepted still apply.")
            card = Card(
                (sentence,), warnings=(warning,), fields=(CardField(_("The mistake"), escape_invisible(str(error))),)
            )
            self._confirmations.request(SETTINGS_EDIT_KEY, card, None, revert)
            return
        if edited != store.current:
            from doorlatch_core.cards.changes import describe_settings_change

            card = describe_settings_change(store.current, edited)
            if store.is_lost:
                question = (TextSpan(_("Are these still your settings?")),)
                card = structs.replace(card, sentence=question, warnings=(LOST_SETTINGS, *card.warnings))
            accept = self._build_accept_action(_("Accept the change"), text, edited)
            self._confirmations.request(SETTINGS_EDIT_KEY, card, accept, revert, subject=(store.current, edited))
            return
        self._confirmations.withdraw(SETTINGS_EDIT_KEY)
        if text != store.text and store.is_writable:
            store.accept(text, release_secrets=not store.is_withholding_secrets)  # only comments or layout differ

    def _build_full_settings_card(self, sentence: str, warning: str) -> Card:
        from doorlatch_core.cards.changes import describe_settings_change

        card = describe_settings_change(Settings(), self._settings.current)
        return structs.replace(card, sentence=(TextSpan(sentence),), warnings=(warning,))

    def _build_accept_action(self, label: str, text: str, parsed: Settings) -> ConfirmationAction:
        def accept(answer: ApprovalAnswer) -> None:
            settings = self._settings
            # An edit's card shows only the difference, so it does not release secrets to the other settings.
            settings.accept(text, release_secrets=parsed == settings.current or not settings.is_withholding_secrets)
            self._notifier.record_note(
                _("{who} accepted the settings in {file}.").format(who=answer.by, file=settings.file)
            )

        return ConfirmationAction(label, accept)

    def _revert_file(self, answer: ApprovalAnswer) -> None:
        self._settings.revert_file()
        self._notifier.record_note(_("{who} put back an edit to the settings.").format(who=answer.by))
