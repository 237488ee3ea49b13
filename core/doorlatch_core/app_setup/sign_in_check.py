"""Decide at planning time whether Doorlatch could sign in to a remote server. The caller supplies the network probe."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from doorlatch_core.app_setup.launch import CannotProtectError
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.token_detection import is_secret_name
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER


class ProbeTarget(NamedTuple):
    """A remote server to probe for its sign-in requirements."""

    url: str
    headers: tuple[tuple[str, str], ...] = ()
    client_id: str | None = None
    redirect_uri: str | None = None

    def __repr__(self) -> str:
        return "ProbeTarget(...)"  # the URL and the headers may hold tokens


class ProbeResult(NamedTuple):
    """Whether a remote server requires a sign-in, or why Doorlatch cannot perform one."""

    requires_sign_in: bool = False
    error_message: str | None = None  # why the entry must be skipped
    is_transient: bool = False  # a retry may succeed


SignInProbe = Callable[[ProbeTarget], ProbeResult]


def report_unchecked(target: ProbeTarget) -> ProbeResult:
    """The probe of a caller that has no network access. It fails closed."""
    return ProbeResult(error_message=_("Doorlatch could not check that it can sign in there."), is_transient=True)


def get_probe_target(server: ServerSettings) -> ProbeTarget | None:
    """Return None if `server` needs no sign-in, because it is local or sends a credential.

    `server` holds its literal tokens, and a placeholder for each value that only the app can expand.
    """
    if not server.url or (_has_credential(server) and not server.client_id):
        return None
    if PLACEHOLDER.search(server.url):
        raise CannotProtectError(
            _("The app fills in part of its address, so Doorlatch cannot check that it can sign in.")
        )
    headers = tuple((name, value) for name, value in server.headers.items() if not PLACEHOLDER.search(value))
    return ProbeTarget(server.url, headers, server.client_id, server.redirect_uri)


def _has_credential(server: ServerSettings) -> bool:
    """Checks names only: a random-looking value may be a tenant ID that accompanies an OAuth sign-in."""
    parts = urlsplit(PLACEHOLDER.sub("0", server.url or ""))
    fields = (*server.headers.items(), *parse_qsl(parts.query))
    return bool(parts.password) or any(value.strip() and is_secret_name(name) for name, value in fields)
