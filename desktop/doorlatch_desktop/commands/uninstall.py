"""`doorlatch uninstall`: the steps that must precede the removal of the program's files."""

import argparse
import shutil
from contextlib import suppress
from pathlib import Path

from doorlatch_core.base import directories
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.install import locations

RESTORE_WARNING = _("Your AI apps get their servers and tokens back, and changes will no longer ask you.")
ERASE_WARNING = _("Doorlatch's history, settings, stored tokens and consent records are erased for good.")
RESTORE_FAILED_MESSAGE = _(
    "Not every app could be put back, so Doorlatch is still set up. Mend what is named above, then try again."
)
NOT_ERASED_MESSAGE = _("Nothing was erased. Mend what is named above and try again, or uninstall without erasing.")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="doorlatch uninstall", description="Put the AI apps back, quit Doorlatch, and stop it starting at login."
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument("--erase", action="store_true", help="also erase the history, settings and stored tokens")
    parser.add_argument("--without-tokens", action="store_true", help="go on even if a token cannot be given back")
    options = parser.parse_args(argv)

    from doorlatch_core.install import autostart
    from doorlatch_core.install.fallback_uninstaller import remove_fallback_uninstaller
    from doorlatch_desktop.commands.installer import stop_daemon_and_lock
    from doorlatch_desktop.terminal.console import ask_confirmation, print_text

    question = " ".join([RESTORE_WARNING, *([ERASE_WARNING] if options.erase else []), _("Go ahead?")])
    if not options.yes and not ask_confirmation(question):
        print_text(_("Nothing was changed."))
        return 1
    _restore_apps(options.without_tokens)
    if options.erase:
        _require_no_dependents(options.without_tokens)
    autostart.set_enabled(False)
    lock, _was_running = stop_daemon_and_lock()
    try:
        if options.erase:
            from doorlatch_consent.store.key_storage import delete_keyring_key
            from doorlatch_core.secrets.keys import delete_keys

            delete_keyring_key()
            delete_keys()
    finally:
        lock.release()
    home = Path(directories.get_home_directory())
    # Without --erase the shim stays, so that it can report the removal to an app that still starts it.
    if options.erase:
        _erase_data()
    print_text(
        _("Doorlatch's own data is erased.")
        if options.erase
        else _("Your history and settings stay in {home}.").format(home=home)
    )
    remove_fallback_uninstaller()  # last, because this process may be the fallback uninstaller
    with suppress(OSError):
        home.rmdir()
    return 0


def _restore_apps(without_tokens: bool) -> None:
    from doorlatch_desktop.commands import undo
    from doorlatch_desktop.commands.installer import stop_daemon_and_lock

    arguments = ["--yes", *(["--without-tokens"] if without_tokens else [])]
    try:
        exit_code = undo.main(arguments)
    except DoorlatchError:  # a daemon whose program files were just removed can fail or exit at any time
        lock, _was_running = stop_daemon_and_lock()
        lock.release()
        exit_code = undo.main(arguments)
    if exit_code:
        raise DoorlatchError(RESTORE_FAILED_MESSAGE)


def _require_no_dependents(without_tokens: bool) -> None:
    """Raise `DoorlatchError` if an app's config file still depends on Doorlatch's data.

    The set-up journal may be incomplete, so the files themselves are read.
    """
    from doorlatch_core.app_setup.dependents import list_erase_blockers
    from doorlatch_desktop.commands.undo import list_local_config_files
    from doorlatch_desktop.terminal.console import print_text

    if blockers := list_erase_blockers(list_local_config_files(), without_tokens):
        print_text("\n".join(blockers))
        raise DoorlatchError(NOT_ERASED_MESSAGE)


def _erase_data() -> None:
    """Delete Doorlatch's files one by one, because DOORLATCH_HOME may contain unrelated files."""
    try:
        settings = Path(directories.get_settings_path())
        for file in (settings, *settings.parent.glob(f"{settings.stem}-not-accepted-*.toml")):
            file.unlink(missing_ok=True)
        shutil.rmtree(directories.get_state_path())
    except OSError as error:
        raise DoorlatchError(
            _("Not everything could be erased ({error}). Close your AI apps, then try again.").format(error=error)
        ) from error
    with suppress(OSError):  # Windows keeps a shim that an app still runs
        Path(locations.get_shim_path()).unlink()
        Path(locations.get_shim_path()).parent.rmdir()
