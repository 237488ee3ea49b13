"""OAuth sign-ins to remote servers. The daemon stores and refreshes the tokens; the bridge only uses them."""

import asyncio
import re
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from doorlatch_bridge.ipc.messages import BearerToken, RenewSignIn
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER
from doorlatch_core.settings.validation import OAUTH_SECRET_PREFIX
from doorlatch_daemon.messages import SignInTarget
from doorlatch_daemon.runtime.events import Notifier
from doorlatch_daemon.state.connections import ConnectionRegistry
from doorlatch_daemon.state.keys import UNLOCK_TIMEOUT_SECONDS, KeyStore
from doorlatch_daemon.state.settings import SettingsStore

if TYPE_CHECKING:
    from doorlatch_daemon.oauth.client import OAuthAccount

OAUTH_MODULE = "doorlatch_daemon.oauth.client"  # it takes a second to import
RENEW_EARLY_SECONDS = 30
URL_WITH_USERINFO = re.compile(r"\w+://[^/?#]*@")


class _Context(Struct):
    server_url: str


class _Client(Struct):
    client_id: str
    kind: str = "pre_registered"


class _Tokens(Struct):
    access_token: str
    issued_at: float
    refresh_token: str | None = None
    expires_at: float | None = None
    requested_scopes: list[str] = []
    client: _Client | None = None


class _Record(Struct):
    """The fields of the SDK's StoredTokens that are needed without importing the SDK."""

    context: _Context
    tokens: _Tokens

    def matches_settings(self, server: ServerSettings | None) -> bool:
        """Whether the tokens were issued for the `url` and `client_id` that `server` has now."""
        client = self.tokens.client
        client_id = client.client_id if client and client.kind == "pre_registered" else None
        return server is not None and (self.context.server_url, client_id) == (server.url, server.client_id)


async def authorize_in_browser(target: SignInTarget, open_url: Callable[[str], Awaitable[object]]) -> str:
    """Run the authorization flow for `target`, and return the serialized token record."""
    await asyncio.to_thread(import_module, OAUTH_MODULE)
    from doorlatch_daemon.oauth.client import PreRegisteredClient, sign_in

    client = PreRegisteredClient(target.client_id, target.redirect_uri) if target.client_id else None
    return await sign_in(target.url, target.challenge, target.scopes, open_url, client)


async def open_browser(url: str) -> None:
    import webbrowser

    threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()  # some block until they are closed


class OAuthService:
    """Stores, refreshes and revokes the OAuth tokens of remote servers."""

    def __init__(
        self, keys: KeyStore, settings: SettingsStore, connection_registry: ConnectionRegistry, notifier: Notifier
    ) -> None:
        self._keys = keys
        self._settings = settings
        self._connection_registry = connection_registry
        self._notifier = notifier
        self._accounts: dict[tuple[str, str], OAuthAccount] = {}
        self._challenges: dict[tuple[str, str], str] = {}
        self._servers: set[str] = set()  # as of the last verified settings

    def is_signed_in(self, server: str) -> bool:
        return self._get_record(server) is not None

    async def sign_in(self, server: str, open_url: Callable[[str], Awaitable[object]] = open_browser) -> None:
        """Wait up to five minutes for the user to sign in. May be cancelled. Raises DoorlatchError."""
        self.finish_sign_in(server, await authorize_in_browser(await self.begin_sign_in(server), open_url))

    async def sign_out(self, server: str) -> bool:
        """Remove the tokens. Return True if the authorization server confirmed the revocation."""
        await self._keys.load(UNLOCK_TIMEOUT_SECONDS)
        record = _parse_record(self._keys.vault.get(self._get_secret_name(server)))
        if record is None:
            text = _("You are not signed in to {server}.").format(server=server)
            raise DoorlatchError(text if self._keys.can_verify_signatures else self._keys.vault.error_message)
        revoked = await (await self._get_account(server, record.context.server_url)).sign_out()
        self._notifier.notify_and_record(_("You were signed out of {server}.").format(server=server))
        return revoked

    async def begin_sign_in(self, server: str) -> SignInTarget:
        settings = self._settings.current.servers.get(server)
        if settings is None or not settings.url:
            text = _("Doorlatch has no server called {server} with a web address. Check its name under Servers.")
            raise SettingsError(text.format(server=server))
        has_static_token = "authorization" in map(str.lower, settings.headers) or URL_WITH_USERINFO.match(settings.url)
        if has_static_token or PLACEHOLDER.search(settings.url):
            text = _("{server} is set up with a token or a changeable address. Remove that from its settings first.")
            raise SettingsError(text.format(server=server))
        await self._keys.load(UNLOCK_TIMEOUT_SECONDS)
        if error_message := self._keys.vault.error_message:
            raise DoorlatchError(error_message)
        record = self._get_record(server)
        scopes = record.tokens.requested_scopes if record else []
        challenge = self._challenges.get((server, settings.url), "")
        return SignInTarget(settings.url, challenge, scopes, settings.client_id, settings.redirect_uri)

    def finish_sign_in(self, server: str, text: str) -> None:
        record = _parse_record(text)
        if record is None or not record.matches_settings(self._settings.current.servers.get(server)):
            raise DoorlatchError(_("The server's settings changed while you signed in. Sign in again."))
        self._challenges.pop((server, record.context.server_url), None)
        self._connection_registry.server_states.pop(server, None)
        self._store_record(self._get_secret_name(server), text)
        self._notifier.notify_and_record(
            _("You are signed in to {server}. Restart any AI app that lacks it.").format(server=server)
        )

    async def renew_tokens(self, message: RenewSignIn) -> bool:
        if message.url != self._get_url(message.server):
            return False
        if message.challenge:
            self._challenges[message.server, message.url] = message.challenge
        if not self._keys.can_verify_signatures:
            raise DoorlatchError(self._keys.vault.error_message)
        if not self.is_signed_in(message.server):
            return False
        return await (await self._get_account(message.server, message.url)).renew(message.rejected, message.challenge)

    async def _get_account(self, server: str, url: str) -> OAuthAccount:
        await asyncio.to_thread(import_module, OAUTH_MODULE)
        from doorlatch_daemon.oauth.client import OAuthAccount

        secret_name = self._get_secret_name(server)
        if (secret_name, url) not in self._accounts:
            read, write = lambda: self._keys.vault.get(secret_name), partial(self._store_record, secret_name)
            self._accounts[secret_name, url] = OAuthAccount(url, read, write)
        return self._accounts[secret_name, url]

    def _get_url(self, server: str) -> str | None:
        settings = self._settings.current.servers.get(server)
        return settings.url if settings else None

    def _get_secret_name(self, server: str) -> str:
        """A --config file applies without confirmation, so its sign-ins are keyed by the server's whole section."""
        settings = self._settings
        section = None if settings.uses_default_file else msgspec.to_builtins(settings.current.servers.get(server))
        return OAUTH_SECRET_PREFIX + compute_digest([server, section])[:32]

    def _get_record(self, server: str) -> _Record | None:
        if not self._get_url(server):
            return None
        record = _parse_record(self._keys.vault.get(self._get_secret_name(server)))
        return record if record and record.matches_settings(self._settings.current.servers[server]) else None

    def _store_record(self, secret_name: str, text: str | None) -> None:
        """Also store each token separately, so that it is redacted.

        That includes the previous access token, which may still be valid.
        """
        keys, record = self._keys, _parse_record(text)
        access, refresh = (record.tokens.access_token, record.tokens.refresh_token) if record else (None, None)
        desired_secrets = {secret_name: text, f"{secret_name}/refresh": refresh}
        if access != (previous_access := keys.vault.get(f"{secret_name}/access")):
            desired_secrets |= {f"{secret_name}/previous": access and previous_access, f"{secret_name}/access": access}
        for name, value in desired_secrets.items():
            if value and value != keys.vault.get(name):
                keys.set_secret(name, value)
            elif not value and keys.vault.get(name):
                keys.remove_secret(name)

    def get_bearer_tokens(self) -> dict[str, BearerToken]:
        records = {server: self._get_record(server) for server in self._settings.current.servers}
        return {server: _build_bearer(record) for server, record in records.items() if record}

    def remove_orphaned_tokens(self) -> None:
        if (
            self._settings.uses_default_file
            and self._keys.can_verify_signatures
            and not self._settings.has_invalid_signature
        ):
            previous_servers, self._servers = self._servers, set(self._settings.current.servers)
            for server in previous_servers - self._servers:
                self._store_record(self._get_secret_name(server), None)


def _parse_record(text: str | None) -> _Record | None:
    try:
        return msgspec.json.decode(text, type=_Record) if text else None
    except msgspec.DecodeError:
        return None


def _build_bearer(record: _Record) -> BearerToken:
    tokens, renew_at = record.tokens, None
    if tokens.expires_at is not None and tokens.refresh_token:
        renew_at = tokens.expires_at - min(RENEW_EARLY_SECONDS, (tokens.expires_at - tokens.issued_at) / 2)
    return BearerToken(record.context.server_url, tokens.access_token, renew_at)
