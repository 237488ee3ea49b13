"""The active settings: those that the user accepted, which may differ from the settings file."""

import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from doorlatch_core.base.directories import get_settings_path, get_state_path
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.files import SaveError, save_file
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.base.i18n import _
from doorlatch_core.install.locations import get_shim_path
from doorlatch_core.secrets.signed_files import SignedFile
from doorlatch_core.settings.model import Settings
from doorlatch_core.settings.parse import parse_settings, read_settings_text
from doorlatch_core.settings.placeholders import has_secret_references
from doorlatch_daemon.runtime.events import HealthIssues, Notifier, Signal
from doorlatch_daemon.state.keys import KeyStore

MAX_RELEASED_FILES = 100
ACCEPT_FIRST = _(
    "Nothing was changed, because Doorlatch's record of the settings that you accepted is missing or damaged. "
    "Open Doorlatch, or run `doorlatch start`, and answer its question about {file}. Then try again."
)


class AcceptedSettings(Struct, frozen=True):
    """The content of settings.sealed."""

    text: str = ""
    stopped: bool = False
    # Settings that apply without confirmation (the first ever, or --config) get no secret until they are accepted.
    withholds_secrets: bool = False
    released_files: tuple[str, ...] = ()  # digests of --config files that may have secrets
    expects_launch_store: bool = False  # True once launches.sealed was written, so that its loss is detected
    # The digest of the settings file that `text` replaces, until that file is written. A kill then raises no alarm.
    outdated_file_digest: str | None = None


class SettingsStore:
    """Holds the active settings, and keeps their signed copy and the settings file up to date."""

    def __init__(
        self,
        config_file: Path | None,
        keys: KeyStore,
        notifier: Notifier,
        health_issues: HealthIssues,
        is_read_only: bool,
    ) -> None:
        """Raise SettingsError if the file would apply without confirmation and is invalid."""
        self._keys = keys
        self._notifier = notifier
        self._health_issues = health_issues
        self._is_read_only = is_read_only
        self.changed = Signal[()]()
        self.stop_changed = Signal[()]()
        self.servers_removed = Signal[set[str]]()  # emitted before `changed`
        self._signed_file = SignedFile("settings", AcceptedSettings)
        self._stop_marker = Path(get_state_path("stopped"))  # stopping must work without a signing key
        self.uses_default_file = config_file is None
        self.file = config_file.absolute() if config_file else Path(get_settings_path())
        self.accepted = AcceptedSettings()
        self.has_invalid_signature = False
        self.is_stopped = False
        self.is_lost = False  # settings were accepted once, and settings.sealed is now missing or damaged
        # The shim is outside the state directory, so it shows an earlier run even if that whole directory is lost.
        self._may_be_first_run = not (os.path.lexists(self._signed_file.path) or os.path.lexists(get_shim_path()))
        self.text = self.read_file() if self._may_be_first_run or config_file else ""
        self.current = parse_settings(self.text, self.file)

    @property
    def is_withholding_secrets(self) -> bool:
        is_withheld = (
            self.accepted.withholds_secrets
            if self.uses_default_file
            else compute_digest(self.text) not in self.accepted.released_files
        )
        return is_withheld and has_secret_references(self.current)

    @property
    def is_writable(self) -> bool:
        return bool(self._keys.current.signing_key) and not self._is_read_only

    def emit_changed(self) -> None:
        """Update the health issue for an invalid signature, and emit `changed`."""
        message = _("The accepted settings were tampered with, so none apply until you accept them again.")
        self._health_issues.set_issue("settings signature", message if self.has_invalid_signature else None)
        self.changed.emit()

    def read_file(self) -> str:
        text = "" if self.uses_default_file and not self.file.exists() else read_settings_text(self.file)
        # A read-only daemon cannot finish an interrupted write, so it gets the text that will be saved.
        is_outdated = (
            self.uses_default_file and self._is_read_only and compute_digest(text) == self.accepted.outdated_file_digest
        )
        return self.accepted.text if is_outdated else text

    def load(self, skip_verification: bool) -> None:
        keys = self._keys.current
        # With `skip_verification` the user confirmed `self.accepted`; the file may have changed since it was displayed.
        if not skip_verification:
            state, stored = self._signed_file.read(keys.signing_key)
            self.has_invalid_signature = state == "broken"
            if state == "missing" and keys.is_first_run and self._may_be_first_run:
                stored = AcceptedSettings(self.text if self.uses_default_file else "", withholds_secrets=True)
            self.accepted, self.is_lost = stored or AcceptedSettings(expects_launch_store=True), stored is None
        self.is_stopped = self.is_stopped or self.accepted.stopped or os.path.lexists(self._stop_marker)
        is_unsaved = (
            keys.is_first_run
            or skip_verification
            or (self.is_stopped != self.accepted.stopped and not self._is_read_only)
        )
        if keys.signing_key and is_unsaved and not self.is_lost:
            self._save_accepted(structs.replace(self.accepted, stopped=self.is_stopped))
        if self.uses_default_file:
            self._apply(self.accepted.text)
            if self.accepted.outdated_file_digest and self.is_writable:
                with suppress(SaveError):  # the file then differs, which opens a confirmation
                    self._finish_interrupted_write()

    def replace(self, text: str) -> None:
        """Accept `text` and write it to the settings file. For changes made in the GUI or by a set-up command."""
        parse_settings(text, self.file)
        self.require_replaceable()
        self._back_up_external_edit()
        self.accept(text, not self.is_withholding_secrets, outdated_file_digest=self._digest_file())
        self._write_file()

    def require_replaceable(self) -> None:
        """Raise DoorlatchError if `replace` cannot sign, or would overwrite the only copy of the user's settings."""
        self._keys.require_signing_key()
        if self.is_lost and self.uses_default_file and parse_settings(self.read_file(), self.file) != self.current:
            raise DoorlatchError(ACCEPT_FIRST.format(file=self.file))

    def accept(self, text: str, release_secrets: bool = True, outdated_file_digest: str | None = None) -> None:
        if self.uses_default_file:
            accepted = structs.replace(self.accepted, text=text, withholds_secrets=not release_secrets)
            self._save_accepted(
                structs.replace(accepted, stopped=self.is_stopped, outdated_file_digest=outdated_file_digest)
            )
        elif release_secrets:
            released = (*self.accepted.released_files, compute_digest(text))[-MAX_RELEASED_FILES:]
            self._save_accepted(structs.replace(self.accepted, released_files=released))
        previous_servers = self.current.servers.keys()
        self._apply(text)
        self.servers_removed.emit(previous_servers - self.current.servers.keys())
        self.emit_changed()

    def expect_launch_store(self) -> None:
        if not self.accepted.expects_launch_store:
            self._save_accepted(structs.replace(self.accepted, expects_launch_store=True))

    def revert_file(self) -> None:
        self._back_up_external_edit()
        self._write_file()

    def set_stopped(self, stopped: bool) -> None:
        """Block all calls, or lift the block. A stop takes effect even if it cannot be saved."""
        if stopped:
            self.is_stopped = True
            self.stop_changed.emit()
            try:
                save_file(self._stop_marker, b"")
            finally:
                if self._keys.current.signing_key and not self.is_lost:
                    self._save_accepted(structs.replace(self.accepted, stopped=True))
        else:
            if self.accepted.stopped:
                self._save_accepted(structs.replace(self.accepted, stopped=False))
            try:
                self._stop_marker.unlink(missing_ok=True)
            except OSError as error:
                raise SaveError(self._stop_marker, error) from error
            self.is_stopped = False
            self.stop_changed.emit()
        self._notifier.record_note(_("All calls were stopped.") if stopped else _("Calls are allowed again."))

    def _apply(self, text: str) -> None:
        try:
            self.current, self.text = parse_settings(text, self.file), text
        except SettingsError:
            if self._keys.can_verify_signatures:
                raise
            self.current, self.text = Settings(), ""

    def _save_accepted(self, accepted: AcceptedSettings) -> None:
        self._signed_file.write(self._keys.require_signing_key(), accepted)
        self.accepted, self.has_invalid_signature, self.is_lost = accepted, False, False

    def _write_file(self) -> None:
        save_file(self.file, self.text.encode())
        self._clear_outdated_file_digest()
        self.emit_changed()

    def _finish_interrupted_write(self) -> None:
        if self._digest_file() == self.accepted.outdated_file_digest:
            save_file(self.file, self.text.encode())
        self._clear_outdated_file_digest()

    def _clear_outdated_file_digest(self) -> None:
        if self.uses_default_file and self.accepted.outdated_file_digest and self._keys.current.signing_key:
            self._save_accepted(structs.replace(self.accepted, outdated_file_digest=None))

    def _digest_file(self) -> str | None:
        try:
            return compute_digest(self.read_file())
        except SettingsError:
            return None

    def _back_up_external_edit(self) -> None:
        """Copy the file if it has an edit that was not accepted, because the user may have made it."""
        try:
            if self.read_file() in (self.text, ""):
                return
        except SettingsError:
            if not self.file.is_file():
                return
        copy = self.file.with_name(f"{self.file.stem}-not-accepted-{time.strftime('%Y%m%d-%H%M%S')}.toml")
        try:
            save_file(copy, self.file.read_bytes())
        except OSError as error:
            text = _("{path} cannot be read ({cause}), so it was left alone. Check its permissions.")
            raise DoorlatchError(text.format(path=self.file, cause=error.strerror)) from error
        self._notifier.notify_user(_("The edit that you did not accept was kept as {file}.").format(file=copy))
