"""Report keys and secrets that cannot be used."""

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card, CardField, TextSpan
from doorlatch_core.secrets.keys import BACKEND_ERRORS
from doorlatch_daemon.approvals.confirmations import ConfirmationAction, ConfirmationQueue
from doorlatch_daemon.runtime.events import HealthIssues
from doorlatch_daemon.state.keys import KeyStore

UNREADABLE_VAULT_KEY = "unreadable secrets"


class KeyReviewer:
    """Sets the health issue for the keys, and opens a confirmation for a vault file that they do not decrypt."""

    def __init__(self, keys: KeyStore, confirmations: ConfirmationQueue, health_issues: HealthIssues) -> None:
        self._keys = keys
        self._confirmations = confirmations
        self._health_issues = health_issues

    def review_keys(self) -> None:
        keys = self._keys
        message = keys.redaction_error if keys.can_verify_signatures else BACKEND_ERRORS[keys.current.backend]
        self._health_issues.set_issue("keys", message)
        if not (keys.vault.is_unreadable and keys.can_verify_signatures):
            self._confirmations.withdraw(UNREADABLE_VAULT_KEY)
            return
        sentence = TextSpan(_("Doorlatch cannot open its stored tokens, so it lets no call through."))
        cause = _("Their file is damaged, or belongs to another key. Doorlatch keeps a copy of it.")
        advice = _(
            "If you have a backup of this file, put it back. If you go on, enter the tokens again under Servers."
        )
        card = Card(
            (sentence,), "serious", (cause, advice), (CardField(_("File"), sanitize_line(str(keys.vault.path), 300)),)
        )
        self._confirmations.request(
            UNREADABLE_VAULT_KEY, card, ConfirmationAction(_("Go on without them"), keys.archive_vault)
        )
