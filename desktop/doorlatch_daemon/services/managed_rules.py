"""Apply the administrator's managed rules, and block every call while they cannot be read."""

import asyncio
import sys
from typing import TYPE_CHECKING

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.policy import managed_file
from doorlatch_core.policy.engine import ServerHandle
from doorlatch_core.policy.managed import ManagedRules
from doorlatch_daemon.messages.team import ManagedRulesView
from doorlatch_daemon.runtime.events import HealthIssues, Notifier, Signal
from doorlatch_daemon.state.bridge_config import ConfigPublisher

if TYPE_CHECKING:
    from doorlatch_daemon.runtime.file_watcher import FileWatcher

RETRY_SECONDS = 3


class ManagedRulesService:
    """Loads managed.toml, and loads it again when it changes."""

    def __init__(self, config: ConfigPublisher, notifier: Notifier, health_issues: HealthIssues) -> None:
        self._config = config
        self._notifier = notifier
        self._health_issues = health_issues
        self.changed = Signal[()]()
        self._watcher: FileWatcher | None = None
        self._retry: asyncio.TimerHandle | None = None
        self.rules: ManagedRules | None = None  # kept while the file is invalid, so that required exports continue
        self.error_message: str | None = None
        self._applied: object = None

    def start_watching(self) -> None:
        """Reload the rules when the file changes, and retry while it is invalid. Call this before `load_rules`."""
        from doorlatch_daemon.runtime.file_watcher import FileWatcher

        self._watcher = FileWatcher([managed_file.MANAGED_FILE], self.reload_rules)

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        if self._retry:
            self._retry.cancel()

    def load_rules(self) -> None:
        self._read_file()
        self._applied = (self.rules, self.error_message)

    def get_first_retained_seq(self) -> int:
        """Rules that cannot be read may require the export of everything that retention would remove."""
        return 0 if self.error_message else sys.maxsize

    def get_view(self) -> ManagedRulesView | None:
        if not (self.rules or self.error_message):
            return None
        from doorlatch_core.cards.managed_rules import format_limits, format_managed_rules

        rules, engine = self.rules or ManagedRules(), self._config.get_engine()
        policies_by_server = {
            name: policies
            for name in engine.snapshot.settings.servers
            if (policies := engine.get_managed_policies(ServerHandle(name)))
        }
        limits = {
            name: format_limits(policy.settings for policy in policies) for name, policies in policies_by_server.items()
        }
        name, file = sanitize_line(rules.organisation or _("Your organisation")), str(managed_file.MANAGED_FILE)
        return ManagedRulesView(name, file, self._format_health_issue(), tuple(format_managed_rules(rules)), limits)

    def _read_file(self) -> None:
        if self._retry:
            self._retry.cancel()
        try:
            self.rules, self.error_message = managed_file.read_managed_rules(), None
        except (SettingsError, OSError) as error:
            self.error_message = str(error)
            if self._watcher:  # an unreadable directory cannot be watched either
                self._retry = asyncio.get_running_loop().call_later(RETRY_SECONDS, self.reload_rules)
        self._health_issues.set_issue("managed rules", self._format_health_issue())

    def reload_rules(self) -> None:
        self._read_file()
        if self._applied == (self.rules, self.error_message):
            return
        self.changed.emit()
        self._applied = (self.rules, self.error_message)
        if health_issue := self._format_health_issue():
            self._notifier.record_note(health_issue)
        elif self.rules:
            self._notifier.notify_and_record(_("Your organisation's rules were updated."))
        else:
            self._notifier.notify_and_record(_("Your organisation's rules were removed."))

    def _format_health_issue(self) -> str | None:
        text = _(
            "Every call is blocked, because your organisation's rules cannot be used. Tell your administrator: {why}"
        )
        return self.error_message and text.format(why=self.error_message)
