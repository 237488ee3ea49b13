"""Operations on the accepted settings."""

from collections.abc import Mapping

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import Settings
from doorlatch_daemon.api.base import OperationGroup

MAX_RECORDED_CHANGES = 3


class SettingsOperations(OperationGroup):
    """Reads and edits the settings, on behalf of the user."""

    @property
    def current(self) -> Settings:
        return self._daemon.settings.current

    @property
    def uses_default_file(self) -> bool:
        """False if the daemon was started with `--config`."""
        return self._daemon.settings.uses_default_file

    def set_stopped(self, is_stopped: bool) -> None:
        """Block every call, or lift that block."""
        self._daemon.settings.set_stopped(is_stopped)

    def update(self, changes: Mapping[tuple[str, ...], object]) -> None:
        """Set each key path in `changes`, or remove it if its value is None, and record that in the history."""
        from doorlatch_core.cards.settings_differences import compare_settings
        from doorlatch_core.settings.edit import set_values

        before = self._daemon.settings.current
        self._daemon.settings.replace(set_values(self._daemon.settings.text, changes))
        changed = list(compare_settings(before, self._daemon.settings.current))[:MAX_RECORDED_CHANGES]
        if summary := "; ".join(
            f"{difference.subject} ({difference.detail or difference.description})" for difference in changed
        ):
            self._daemon.history.record_note(
                sanitize_line(_("You changed the settings: {what}.").format(what=summary), 400)
            )
