"""A real authorization server and MCP server, both the SDK's. Refresh tokens rotate, and each works once."""

import secrets
import time
from contextlib import contextmanager

import anyio
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from tests.support.web import find_free_port, serve_asgi_app


class InMemoryOAuthProvider:
    """The SDK's authorization provider interface, backed by dictionaries."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.refreshes, self.lifetime, self.declines, self.url = [], 0, 3600, False, ""

    def preregister_client(self, client_id, redirect_uri, client_secret=None):
        self.clients[client_id] = OAuthClientInformationFull(
            client_id=client_id,
            client_secret=client_secret,
            redirect_uris=[redirect_uri],
            scope="notes",
            token_endpoint_auth_method="client_secret_post" if client_secret else "none",
        )

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.declines:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code, fields = secrets.token_hex(16), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=params.scopes or [], expires_at=time.time() + 300, client_id=client.client_id, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, self.codes.pop(authorization_code.code).scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.refreshes += 1
        del self.refresh[refresh_token.token]
        await anyio.sleep(0.2)  # so that others who need a token arrive meanwhile
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = secrets.token_urlsafe(1200), secrets.token_urlsafe(24)
        self.issued += [access, refresh]
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes, resource=self.url)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime, scope=" ".join(scopes))


@contextmanager
def run_oauth_server(dynamic_registration=True):
    provider, port = InMemoryOAuthProvider(), find_free_port()
    provider.url = f"http://127.0.0.1:{port}/mcp"
    settings = AuthSettings(
        issuer_url=f"http://127.0.0.1:{port}",
        resource_server_url=provider.url,
        validate_token_resource=True,
        required_scopes=["notes"],
        client_registration_options=ClientRegistrationOptions(enabled=dynamic_registration, default_scopes=["notes"]),
        revocation_options=RevocationOptions(enabled=True),
    )
    provider.required_scopes = settings.required_scopes
    server = MCPServer("protected", auth_server_provider=provider, auth=settings, log_level="CRITICAL")

    @server.tool()
    def get_token() -> str:
        return f"You sent {get_access_token().token}"

    with serve_asgi_app(server.streamable_http_app(), port):
        yield provider
