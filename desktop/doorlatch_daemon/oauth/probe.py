"""Find out whether a remote server needs a sign-in, and whether Doorlatch could complete it. No browser is opened."""

import asyncio
import secrets
from functools import partial

import httpx2
from mcp.client.oauth import (
    Challenge,
    Discovery,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    ServerSettings,
    StepContext,
)

from doorlatch_bridge.protocol.constants import LEGACY_VERSIONS
from doorlatch_core import __version__
from doorlatch_core.app_setup.sign_in_check import ProbeResult, ProbeTarget
from doorlatch_core.base.i18n import _
from doorlatch_core.net.http_client import create_sdk_client
from doorlatch_core.net.http_errors import NETWORK_ERRORS, describe_network_error
from doorlatch_core.net.urls import is_same_origin
from doorlatch_daemon.oauth.client import DEFAULT_REDIRECT_URI, PreRegisteredClient

TIMEOUT_SECONDS = 10
# For a server that accepted an anonymous request, and so may well have no metadata to serve.
OPTIONAL_DISCOVERY_TIMEOUT_SECONDS = 3
MAX_REDIRECTS = 3
INITIALIZE_REQUEST = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": LEGACY_VERSIONS[-1],
        "capabilities": {},
        "clientInfo": {"name": "Doorlatch", "version": __version__},
    },
}
CANNOT_SIGN_IN = ProbeResult(
    True, _("Its service does not let Doorlatch sign in. To protect it, put a token from that service in its entry.")
)


async def probe_sign_in(target: ProbeTarget) -> ProbeResult:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), create_sdk_client(target.url) as client:
            return await _run_probe(client, target)
    except TimeoutError, OAuthUnavailableError:
        return _build_transient_error(_("It did not answer in time. Check the internet connection."))
    except OAuthError:
        return CANNOT_SIGN_IN
    except NETWORK_ERRORS as error:
        host = "" if isinstance(error, httpx2.InvalidURL) else httpx2.URL(target.url).host
        return _build_transient_error(describe_network_error(error, host or _("Its server")))
    except ValueError:
        return ProbeResult(error_message=_("Its address or one of its headers is not valid. Correct it in the app."))


async def _run_probe(client: httpx2.AsyncClient, target: ProbeTarget) -> ProbeResult:
    response = await _send_anonymous_request(client, target, "POST")
    # A server that speaks only a newer protocol version answers `initialize` with 400.
    is_accepted = response.is_success or response.status_code == 400
    if response.status_code in (400, 404, 405, 406):  # as a server of the SSE transport answers a POST
        sse_response = await _send_anonymous_request(client, target, "GET")
        if sse_response.is_success or sse_response.status_code in (401, 403):
            response, is_accepted = sse_response, sse_response.is_success
    if not is_accepted and response.status_code not in (401, 403):
        return _build_transient_error(_("It answered with error {code}.").format(code=response.status_code))

    pre_registered = PreRegisteredClient(target.client_id, target.redirect_uri) if target.client_id else None
    steps = pre_registered or OAuthSteps()
    context = StepContext(
        server_url=target.url,
        settings=pre_registered.settings if pre_registered else ServerSettings(redirect_uri=DEFAULT_REDIRECT_URI),
        client_name="Doorlatch",
        http_client_factory=partial(create_sdk_client, target.url),
        challenge=Challenge.from_response(response, target.url),
    )
    # A server may accept `initialize` from anyone and require a token later; it then publishes metadata.
    try:
        async with asyncio.timeout(OPTIONAL_DISCOVERY_TIMEOUT_SECONDS if is_accepted else None):
            discovery = await steps.discover(context)
    except OAuthError, TimeoutError:
        if is_accepted and not pre_registered:
            return ProbeResult()
        raise
    return await _check_client(client, steps, context, discovery)


async def _check_client(
    client: httpx2.AsyncClient, steps: OAuthSteps, context: StepContext, discovery: Discovery
) -> ProbeResult:
    scopes = await steps.select_scopes(context, discovery)
    # Some services advertise dynamic registration and refuse unknown clients, so only a registration is conclusive.
    oauth_client = await steps.get_client(context, discovery, scopes)
    pending = await steps.start_authorization(context, discovery, oauth_client, scopes)
    if not isinstance(steps, PreRegisteredClient):
        return ProbeResult(requires_sign_in=True)
    # RFC 6749, section 4.1.2.1: an unregistered redirect URI gets an error page, and other errors get a redirect.
    async with client.stream("GET", pending.url) as response:
        if response.is_error or "error" in httpx2.URL(response.headers.get("Location", "")).params:
            return CANNOT_SIGN_IN
    # The app may hold a client secret outside its file. Section 5.2: a public client's unknown code is invalid_grant.
    try:
        await steps.request_tokens(
            context,
            discovery,
            oauth_client,
            (),
            grant_type="authorization_code",
            code=secrets.token_urlsafe(),
            code_verifier=pending.code_verifier,
            redirect_uri=pending.redirect_uri,
        )
    except OAuthError as error:
        if error.error_code != "invalid_grant":
            raise
    return ProbeResult(requires_sign_in=True)


async def _send_anonymous_request(client: httpx2.AsyncClient, target: ProbeTarget, method: str) -> httpx2.Response:
    """Return the response without its body. Follows only same-origin redirects, which keep the headers private."""
    headers = {"Accept": "application/json, text/event-stream", **dict(target.headers)}
    body = INITIALIZE_REQUEST if method == "POST" else None
    request = client.build_request(method, target.url, headers=headers, json=body)
    for _attempt in range(MAX_REDIRECTS + 1):
        response = await client.send(request, stream=True)
        await response.aclose()
        if not (response.next_request and is_same_origin(request.url, response.next_request.url)):
            break
        request = response.next_request
    if session_id := response.headers.get("Mcp-Session-Id"):
        async with client.stream("DELETE", request.url, headers=headers | {"Mcp-Session-Id": session_id}):
            pass
    return response


def _build_transient_error(cause: str) -> ProbeResult:
    message = _("Doorlatch could not check that it can sign in there. {cause} Run the set-up again once it answers.")
    return ProbeResult(error_message=message.format(cause=cause), is_transient=True)
