"""The HTTP listener's port, URL and bearer token."""

import asyncio
import hmac
import os

from doorlatch_bridge.ipc.messages import HTTP_TOKEN_VARIABLE, HttpListenerConfig, HttpState
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.signed_files import SignedFile
from doorlatch_core.settings.model import DEFAULT_PORT
from doorlatch_daemon.runtime.events import HealthIssues, Notifier, Signal
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore

LISTEN_TIMEOUT_SECONDS = 30


class HttpAccess:
    """Holds the HTTP listener's configuration and its last reported state."""

    def __init__(
        self, keys: KeyStore, settings: SettingsStore, notifier: Notifier, health_issues: HealthIssues
    ) -> None:
        self._keys = keys
        self._settings = settings
        self._notifier = notifier
        self._health_issues = health_issues
        self.changed = Signal[()]()  # the bridge reported a state
        self.config_changed = Signal[()]()  # `listener_config` changed without a change to the settings
        self.listener_config: HttpListenerConfig | None = None
        self._salt_file = SignedFile("http-token", str)
        self._token: tuple[bytes | None, str] | None = None  # with the key that it was derived from
        self._port_override: int | None = None
        self._state = HttpState()
        self._reported = asyncio.Event()
        self.environment_token = os.environ.get(HTTP_TOKEN_VARIABLE, "").strip()

    @property
    def is_enabled(self) -> bool:
        return self._port is not None

    @property
    def url(self) -> str | None:
        """The merged server's URL, or None while not listening. Append /NAME for one server."""
        return f"http://127.0.0.1:{self._state.port}/mcp" if self.is_enabled and self._state.port else None

    @property
    def error_message(self) -> str | None:
        return self._state.error_message if self.is_enabled else None

    @property
    def token(self) -> str:
        """Derived from the signing key and a salt, so it needs no keyring and is not stored."""
        if self.environment_token:
            return self.environment_token
        key = self._keys.current.signing_key
        if self._token is None or self._token[0] != key:
            salt = (self._salt_file.read(key).content or self._generate_salt(key)) if key else ""
            self._token = (key, hmac.digest(key or os.urandom(32), f"http token {salt}".encode(), "sha256").hex())
        return self._token[1]

    def set_enabled(self, is_enabled: bool) -> None:
        """Save the user's choice in the settings."""
        from doorlatch_core.settings.edit import set_value

        settings = self._settings
        port = (settings.current.http.port or DEFAULT_PORT) if is_enabled else None
        self._port_override = None
        settings.replace(set_value(settings.text, ("http", "port"), port))

    def replace_token(self) -> None:
        """Apps that have the old token lose their connection."""
        if self.environment_token:
            raise DoorlatchError(_("The token is set by {name}. Change it there.").format(name=HTTP_TOKEN_VARIABLE))
        self._generate_salt(self._keys.require_signing_key())
        self._token = None
        self.update_listener_config()
        self.config_changed.emit()
        self._notifier.record_note(_("The token for apps that connect over HTTP was replaced."))

    async def serve(self, port: int | None) -> None:
        """Listen on `port` until the daemon exits, or on the configured port if it is None.

        Wait for the bridge's report.
        """
        if port is not None and port != self._port:
            self._port_override = port
            self._reported.clear()
            self.update_listener_config()
            self.config_changed.emit()
        if self.is_enabled:
            try:
                await asyncio.wait_for(self._reported.wait(), LISTEN_TIMEOUT_SECONDS)
            except TimeoutError:
                raise DoorlatchError(_("Doorlatch could not start serving HTTP in time. Try again.")) from None

    @property
    def _port(self) -> int | None:
        override = self._port_override
        return self._settings.current.http.port if override is None else override

    def _generate_salt(self, key: bytes) -> str:
        self._salt_file.write(key, salt := os.urandom(16).hex())
        return salt

    def update_listener_config(self) -> None:
        """Derive `listener_config` from the settings and the signing key. This may write the salt file."""
        try:
            self.listener_config = None if self._port is None else HttpListenerConfig(self._port, self.token)
        except DoorlatchError as error:
            self.listener_config = None
            self.on_http_state(HttpState(error_message=str(error)))

    def on_http_state(self, state: HttpState) -> None:
        if state.requested_port not in (None, self._port):
            return  # the report is for an earlier port
        if state.requested_port == 0 and state.port:  # a restarted bridge must use the same port
            self._port_override = state.port
            self.update_listener_config()
        self._state = state
        self._reported.set()
        self._health_issues.set_issue("http", state.error_message)
        self.changed.emit()
