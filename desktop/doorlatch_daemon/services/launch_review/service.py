"""Store the launch identities that may receive a stored secret, and ask the user about a new one."""

import hmac
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from doorlatch_bridge.ipc.launch_messages import CheckLaunch, LaunchInput
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.signed_files import SignedFile
from doorlatch_core.settings.placeholders import get_launch_identity, list_placeholder_names
from doorlatch_daemon.approvals.confirmations import ConfirmationAction, ConfirmationQueue
from doorlatch_daemon.runtime.events import Notifier
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore

MAX_IDENTITIES_PER_SERVER = 1000
MAX_CARDS_PER_SERVER = 10
UNREQUESTED_KINDS = ("account", "home", "search_path")  # the accepted settings do not imply these
# A daemon that a shim started has the app's values of these, and programs read their configuration under them.
HOME_VARIABLES = ("USERPROFILE", "APPDATA", "LOCALAPPDATA") if sys.platform == "win32" else ("HOME",)
NOT_ACCEPTED = (
    "The app would give its stored token to a folder, program, address or account that the user has not allowed yet."
    " Ask the user to answer Doorlatch's question, then try again."
)


class KnownLaunches(Struct):
    """The content of launches.sealed: the accepted launch identities of each server."""

    # False after the store was lost, since nothing then shows which servers have had their first launch.
    trusts_first_launch: bool
    home: dict[str, str] | None  # HOME_VARIABLES when the store was created; None if it was lost
    identities: dict[str, list[str]] = {}  # keyed digests for each server, oldest first


class _PendingLaunch(NamedTuple):
    server: str
    settings_identity: object


class LaunchReviewer:
    """Checks each launch that receives a stored secret.

    The accepted settings imply a server's first launch. Any other identity needs a confirmation.
    """

    def __init__(
        self, keys: KeyStore, settings: SettingsStore, confirmations: ConfirmationQueue, notifier: Notifier
    ) -> None:
        self._keys = keys
        self._settings = settings
        self._confirmations = confirmations
        self._notifier = notifier
        self._signed_file = SignedFile("launches", KnownLaunches)
        self._pending: dict[str, _PendingLaunch] = {}

    def record_home(self) -> None:
        """Record HOME_VARIABLES when the settings are accepted, before an app's entry has started a daemon.

        After a loss they are recorded again only while no secret is stored, as when the key has been replaced.
        """
        vault = self._keys.vault
        if vault.error_message or (self._settings.accepted.expects_launch_store and vault.values):
            return
        if any(list_placeholder_names(server, "secret") for server in self._settings.current.servers.values()):
            with suppress(DoorlatchError):  # the first launch writes the store too, and reports the error
                known = self._read_store()
                if known.home is None and not vault.values:
                    known.home = _select_home_variables(os.environ)
                self._write_store(known)

    def check_launch(self, message: CheckLaunch) -> None:
        server = self._settings.current.servers.get(message.server)
        if server is None:
            raise DoorlatchError("It was removed from Doorlatch's settings.")
        known = self._read_store()
        inputs = message.inputs if server.url else (*message.inputs, *_collect_home_inputs(known))
        identity = self._digest_identity(sorted(list_placeholder_names(server, "secret")), inputs)
        if identity in known.identities.get(message.server, ()):
            return
        is_first_launch = message.server not in known.identities and not message.is_inspection
        is_implied = known.trusts_first_launch and not any(
            launch_input.kind in UNREQUESTED_KINDS for launch_input in inputs
        )
        if is_first_launch:
            known.identities[message.server] = [identity] if is_implied else []
            self._write_store(known)
        if inputs and not (is_first_launch and is_implied):
            self._ask_user(message, inputs, identity)
            raise DoorlatchError(NOT_ACCEPTED)

    def _ask_user(self, message: CheckLaunch, inputs: tuple[LaunchInput, ...], identity: str) -> None:
        from doorlatch_daemon.services.launch_review.card import describe_launch

        name = message.server
        key, server = f"launch: {name}: {identity}", self._settings.current.servers[name]
        if key in self._pending:
            return
        keys = [pending_key for pending_key, pending in self._pending.items() if pending.server == name]
        if len(keys) >= MAX_CARDS_PER_SERVER:
            self._withdraw_card(keys[0])
        card = describe_launch(name, server, inputs, message.app, self._keys.redactor.redact_text)
        details = "; ".join(f"{field.label}: {field.value}" for field in card.fields)

        def accept_launch(answer: ApprovalAnswer) -> None:
            known = self._read_store()
            known.identities[name] = [*known.identities.get(name, ()), identity][-MAX_IDENTITIES_PER_SERVER:]
            self._write_store(known)
            self._withdraw_card(key)
            note = _("{who} allowed the server {server} to have its token with: {details}")
            self._notifier.record_note(note.format(who=answer.by, server=name, details=details))
            notice = _("{server} can start now. If {app} does not show it, restart that app.")
            self._notifier.notify_user(notice.format(server=name, app=message.app))

        self._pending[key] = _PendingLaunch(name, get_launch_identity(server))
        self._confirmations.request(key, card, ConfirmationAction(_("Allow from now on"), accept_launch), server=name)

    def _withdraw_card(self, key: str) -> None:
        self._pending.pop(key, None)
        self._confirmations.withdraw(key)

    def withdraw_outdated_cards(self) -> None:
        servers = self._settings.current.servers
        for key, pending in list(self._pending.items()):
            if (
                pending.server not in servers
                or get_launch_identity(servers[pending.server]) != pending.settings_identity
            ):
                self._withdraw_card(key)

    def _digest_identity(self, secret_names: list[str], inputs: tuple[LaunchInput, ...]) -> str:
        """Keyed, because the store is readable and an input may be a password."""
        content = compute_digest(
            [secret_names, [[launch_input.kind, launch_input.name, launch_input.value] for launch_input in inputs]]
        )
        return hmac.digest(self._keys.require_signing_key(), f"launch {content}".encode(), "sha256").hex()

    def _read_store(self) -> KnownLaunches:
        state, known = self._signed_file.read(self._keys.require_signing_key())
        if state == "missing" and not self._settings.accepted.expects_launch_store:
            return KnownLaunches(trusts_first_launch=True, home=_select_home_variables(os.environ))
        return known or KnownLaunches(trusts_first_launch=False, home=None)

    def _write_store(self, known: KnownLaunches) -> None:
        self._signed_file.write(self._keys.require_signing_key(), known)
        self._settings.expect_launch_store()


def _select_home_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment.get(name, "").encode(errors="backslashreplace").decode() for name in HOME_VARIABLES}


def _get_account_environment() -> dict[str, str]:
    """HOME_VARIABLES as the operating system has them for this user."""
    if sys.platform == "win32":
        from doorlatch_bridge.system.windows_login import read_login_environment

        return read_login_environment()
    import pwd

    try:
        return {"HOME": pwd.getpwuid(os.getuid()).pw_dir}
    except KeyError:
        return {}


def _collect_home_inputs(known: KnownLaunches) -> list[LaunchInput]:
    current = _select_home_variables(os.environ)
    if current == known.home or current == _select_home_variables(_get_account_environment()):
        return []
    return [LaunchInput("home", name, value) for name, value in current.items()]
