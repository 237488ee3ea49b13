"""Redact stored secrets from the log, and report background failures to the user."""

import asyncio
import math
import time
from contextlib import suppress

from doorlatch_bridge.system.retry import status_listeners
from doorlatch_core.base.i18n import _
from doorlatch_core.log.capture import daemon_log_handler
from doorlatch_core.log.entry import Redactor
from doorlatch_core.log.file import get_log_path
from doorlatch_core.secrets.marker import REDACTION_MARKER
from doorlatch_core.secrets.redaction import MIN_LENGTH
from doorlatch_daemon.runtime.events import HealthIssues, Notifier
from doorlatch_daemon.state.keys import KeyStore

NOTICE_INTERVAL_SECONDS = 600


class Diagnostics:
    """Connects the log handler and the failure trackers to the daemon's secrets and notifications."""

    def __init__(self, keys: KeyStore, notifier: Notifier, health_issues: HealthIssues) -> None:
        self._keys = keys
        self._notifier = notifier
        self._health_issues = health_issues
        self._loop = asyncio.get_running_loop()
        self._last_notice_time = -math.inf

    def start(self) -> None:
        daemon_log_handler.get_redactor = self._get_redactor
        daemon_log_handler.on_error = self._on_error
        status_listeners.append(self._on_status)

    def close(self) -> None:
        status_listeners.remove(self._on_status)

    def _get_redactor(self) -> Redactor | None:
        keys = self._keys
        return self._redact if keys.can_verify_signatures and not keys.redaction_error else None

    def _redact(self, text: str) -> str:
        """SecretRedactor skips a secret that is an ordinary word, and does not match Python's repr."""
        keys = self._keys
        text = keys.redactor.redact_text(text)
        for secret in sorted(keys.vault.values.values(), key=len, reverse=True):
            if len(secret) >= MIN_LENGTH:
                for variant in (secret, repr(secret)[1:-1], repr(secret.encode(errors="replace"))[2:-1]):
                    text = text.replace(variant, REDACTION_MARKER)
        return text

    def _on_status(self, key: str, message: str | None) -> None:
        self._health_issues.set_issue(key, message and self._redact(message))

    def _on_error(self) -> None:
        with suppress(RuntimeError):  # the event loop is closed
            self._loop.call_soon_threadsafe(self._notify_user)

    def _notify_user(self) -> None:
        if time.monotonic() - self._last_notice_time > NOTICE_INTERVAL_SECONDS:
            self._last_notice_time = time.monotonic()
            text = _("Doorlatch met a fault of its own. If something does not work, report it with this log: {path}")
            self._notifier.notify_user(text.format(path=get_log_path()))
