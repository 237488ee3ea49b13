"""OAuth sign-in, refresh and revocation through the MCP SDK. A sign-in is stored as the SDK's token record."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import httpx2
from mcp.client.oauth import (
    AuthContext,
    Challenge,
    Discovery,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthStore,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoreKey,
    UserAuth,
    authorize_in_browser,
    issuer_hash,
)

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.net.http_client import create_sdk_client
from doorlatch_core.net.urls import is_private_in_transit

USER = "local"
# Users register this URI with their services, so it must never change. The port is fixed because many services
# compare it; the path differs for each issuer, which prevents mix-up attacks (RFC 9700, section 4.4.2.2).
DEFAULT_REDIRECT_URI = "http://127.0.0.1:7778/{issuer_hash}/callback"


class PreRegisteredClient(OAuthSteps):
    """Uses `client_id` with the discovered issuer. The SDK stores both with the tokens, and refreshes only there."""

    def __init__(self, client_id: str, redirect_uri: str | None) -> None:
        self._client_id = client_id
        self.redirect_uri = redirect_uri or DEFAULT_REDIRECT_URI
        self.settings = ServerSettings(redirect_uri=self.redirect_uri, allow_fixed_redirect_uri=True)

    async def get_client(self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /) -> RegisteredClient:
        issuer = discovery.authorization_server.issuer
        self.redirect_uri = _format_redirect_uri(self.redirect_uri, issuer)
        return RegisteredClient(issuer=issuer, client_id=self._client_id)


class OAuthAccount:
    """An `OAuthStore` over one externally stored token record. Concurrent callers share one refresh."""

    def __init__(self, url: str, read: Callable[[], str | None], write: Callable[[str | None], None]) -> None:
        self._read = read
        self._write = write
        self._auth = _create_auth(url, self)

    async def renew(self, rejected: str | None, header: str) -> bool:
        """Refresh the access token. Return False if the user must sign in again."""
        try:
            challenge = _parse_challenge(self._auth.server_url, header)
            await self._auth.get_access_token(rejected_token=rejected, challenge=challenge)
        except OAuthUnavailableError as error:
            raise DoorlatchError(_explain_error(error)) from None
        except OAuthError:
            return False
        return True

    async def sign_out(self) -> bool:
        """Whether the service confirmed that the tokens no longer work."""
        try:
            return await self._auth.delete_tokens()
        except OAuthError:
            self._write(None)
            return False

    async def get(self, key: StoreKey, /) -> str | None:
        return self._read() if key.kind == "tokens" else None

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        if key.kind != "tokens":  # the other kinds belong to the browser flow, which has a store of its own
            return True
        if unchanged := self._read() == expected:
            self._write(value)
        return unchanged


async def sign_in(
    url: str,
    header: str,
    scopes: list[str],
    open_url: Callable[[str], Awaitable[object]],
    client: PreRegisteredClient | None = None,
) -> str:
    """`header` is the server's last WWW-Authenticate. If that asks for more, the `scopes` held so far are kept."""
    if not is_private_in_transit(httpx2.URL(url)):
        raise DoorlatchError(
            _("This server's address starts with http://, which is not private. Change it to https://.")
        )
    store = InMemoryOAuthStore()
    challenge = _parse_challenge(url, header)
    if challenge and challenge.insufficient_scope:
        requested_scopes = " ".join(dict.fromkeys((*scopes, *challenge.scopes)))
        challenge = Challenge(server_url=url, params=challenge.params | {"scope": requested_scopes})
    try:
        await authorize_in_browser(_create_auth(url, store, client), challenge, open_url=open_url)
    except OAuthError as error:
        raise DoorlatchError((client and _explain_client_error(error, client)) or _explain_error(error)) from None
    return await store.get(StoreKey(kind="tokens", context=AuthContext(server_url=url, user_id=USER))) or ""


def _create_auth(url: str, store: OAuthStore, client: PreRegisteredClient | None = None) -> UserAuth:
    app = OAuthApp(
        "Doorlatch",
        store=store,
        http_client_factory=partial(create_sdk_client, url),
        steps=client,
        server_settings={url: client.settings} if client else None,
    )
    return app.auth(url, user_id=USER)


def _format_redirect_uri(template: str, issuer: str) -> str:
    return template.format(issuer_hash=issuer_hash(issuer))


def _parse_challenge(url: str, header: str) -> Challenge | None:
    response = httpx2.Response(401, headers={b"WWW-Authenticate": header.encode()})
    return Challenge.from_response(response, url) if header else None


def _explain_client_error(error: OAuthError, client: PreRegisteredClient) -> str | None:
    """The message for an error that the client's registration can cause, or None for any other error."""
    if error.reason == "port_unavailable":
        message = _("Another program is using port {port}, which this sign-in needs. Close it, then try again.")
        return message.format(port=httpx2.URL(client.redirect_uri).port)
    if error.reason == "client_rejected" or error.error_code in ("invalid_client", "unauthorized_client"):
        return _(
            "The service refused this server's client_id. Check that it is correct, and that it is registered as a"
            " public app, with no client secret. Or make a token on the service's website, and use that."
        )
    if error.reason == "expired":  # a service does not redirect to an unregistered URI, so the flow times out
        return _(
            "The sign-in was not finished in time. If the browser showed an error, check this server's client_id,"
            " and that its redirect address at the service is {uri}. Then try again."
        ).format(uri=client.redirect_uri)
    return None


def _explain_error(error: OAuthError) -> str:
    if isinstance(error, PreRegistrationRequiredError):
        return _(
            "This service lets only apps that are registered with it sign in. On its website, register an app with"
            " the redirect address {uri} and put the app's ID in this server's settings as client_id. Or make a"
            " token there, and use that."
        ).format(uri=_format_redirect_uri(DEFAULT_REDIRECT_URI, error.issuer))
    if isinstance(error, OAuthUnavailableError):
        template = _("The sign-in service cannot be reached ({cause}). Check the internet connection, then try again.")
    elif error.reason == "access_denied":
        template = _("The sign-in was declined in the browser. Try again, and allow it there.")
    elif error.reason == "expired":
        template = _("The sign-in was not finished in time. Try again.")
    else:
        template = _("Signing in did not work ({cause}). Check the server's address, or use a token instead.")
    return template.format(cause=sanitize_line(str(error), 200))
