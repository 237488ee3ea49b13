"""Tools about webhooks and alert channels."""

import hashlib
import re
import secrets
import string
from collections.abc import Sequence
from typing import Annotated, Literal, get_args

import httpx
from msgspec import Meta
from sqlalchemy import select

from doorlatch_consent import clock
from doorlatch_consent.constants import HttpUrl, Name
from doorlatch_consent.hosts import get_host
from doorlatch_consent.jobs import queue
from doorlatch_consent.notifications import delivery
from doorlatch_consent.notifications.events import AlertKind, WebhookEvent
from doorlatch_consent.store import vault
from doorlatch_consent.store.models import Site, generate_id
from doorlatch_consent.store.operations import NotificationEndpoint
from doorlatch_consent.tools.call import (
    Reference,
    ToolContext,
    ToolResult,
    WorkspaceChange,
    assign_fields,
    pick_fields,
    require_unique_name,
)
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.secrets.masking import mask_text

Events = Annotated[list[WebhookEvent], Meta(min_length=1, description="Default: all.")]
Alerts = Annotated[list[AlertKind], Meta(min_length=1, description="Default: all.")]
OneSite = Annotated[Reference, Meta(description="An id, domain or name. Without it, every site that the token sees.")]
ChannelTarget = Annotated[
    str, Meta(min_length=3, max_length=2000, description="An e-mail address, or Slack's or a hook's URL.")
]

_TITLES = {"webhook": "webhook", "channel": "alert channel"}
_TOPICS = {"webhook": get_args(WebhookEvent), "channel": get_args(AlertKind)}
_RANDOM_PART = re.compile(r"[A-Za-z0-9]{16}|[0-9a-f]{8}-[0-9a-f]{4}-")
_EMAIL = re.compile(r"[\w.+'-]{1,64}@[a-z0-9-]+(?:\.[a-z0-9-]+)+", re.ASCII | re.IGNORECASE)


def list_webhooks(call: ToolContext) -> ToolResult:
    """Lists the webhooks, with how their last delivery went. Never their secrets."""
    return {"webhooks": _describe_endpoints(call, "webhook")}


def create_webhook(
    call: ToolContext, url: HttpUrl, name: Name | None = None, events: Events | None = None, site: OneSite | None = None
) -> WorkspaceChange:
    """Sends events to an address, signed as Standard Webhooks. Its secret is shown once, on confirming."""
    return _create_endpoint(call, "webhook", "webhook", url, name, events, site)


def update_webhook(
    call: ToolContext,
    webhook: Reference,
    url: HttpUrl | None = None,
    name: Name | None = None,
    events: Events | None = None,
    enabled: bool | None = None,
    rotate_secret: bool = False,
) -> WorkspaceChange:
    """Changes a webhook, turns it off or on, or replaces its secret."""
    return _update_endpoint(call, _find_endpoint(call, "webhook", webhook), url, name, events, enabled, rotate_secret)


def delete_webhook(call: ToolContext, webhook: Reference) -> WorkspaceChange:
    """Deletes a webhook, and drops the deliveries that are waiting for it."""
    return _delete_endpoint(call, _find_endpoint(call, "webhook", webhook))


def list_alert_channels(call: ToolContext) -> ToolResult:
    """Lists where alerts go, with how the last delivery went."""
    return {"channels": _describe_endpoints(call, "channel")}


def create_alert_channel(
    call: ToolContext,
    kind: Literal["email", "slack", "webhook"],
    target: ChannelTarget,
    name: Name | None = None,
    alerts: Alerts | None = None,
    site: OneSite | None = None,
) -> WorkspaceChange:
    """Sends alerts to an e-mail address, a Slack incoming webhook, or a signed webhook whose secret is shown once."""
    return _create_endpoint(call, "channel", kind, target, name, alerts, site)


def update_alert_channel(
    call: ToolContext,
    channel: Reference,
    target: ChannelTarget | None = None,
    name: Name | None = None,
    alerts: Alerts | None = None,
    enabled: bool | None = None,
    rotate_secret: bool = False,
) -> WorkspaceChange:
    """Changes an alert channel, turns it off or on, or replaces a webhook's secret."""
    return _update_endpoint(
        call, _find_endpoint(call, "channel", channel), target, name, alerts, enabled, rotate_secret
    )


def delete_alert_channel(call: ToolContext, channel: Reference) -> WorkspaceChange:
    """Deletes an alert channel, and drops the alerts that are waiting for it."""
    return _delete_endpoint(call, _find_endpoint(call, "channel", channel))


def _create_endpoint(
    call: ToolContext,
    role: str,
    kind: str,
    target: str,
    name: str | None,
    topics: Sequence[str] | None,
    site: str | None,
) -> WorkspaceChange:
    site_id = call.resolve_site(site).id if site or call.permissions.site_id else None
    endpoint = NotificationEndpoint(
        id=generate_id(role), site_id=site_id, role=role, kind=kind, topics=list(topics or _TOPICS[role]), enabled=True
    )
    _set_target(call, endpoint, target)
    endpoint.name = name or _get_recipient(endpoint)
    require_unique_name(_TITLES[role], endpoint.name, _list_visible_endpoints(call, role))
    outcome = {
        role: pick_fields(endpoint, "id", "name"),
        **(_generate_secret(call, endpoint) if kind == "webhook" else {}),
    }
    return WorkspaceChange(
        f"{_format_summary(call, call.add_row(endpoint))}.", {}, _get_settings(call, endpoint), outcome=outcome
    )


def _update_endpoint(
    call: ToolContext,
    endpoint: NotificationEndpoint,
    target: str | None,
    name: str | None,
    topics: Sequence[str] | None,
    enabled: bool | None,
    rotate_secret: bool,
) -> WorkspaceChange:
    before = _get_settings(call, endpoint)
    if target:
        _set_target(call, endpoint, target)
    if name:
        require_unique_name(
            _TITLES[endpoint.role], name, _list_visible_endpoints(call, endpoint.role), excluded_row=endpoint
        )
    assign_fields(endpoint, name=name, topics=topics, enabled=enabled)
    if endpoint.enabled and endpoint.kind != "email" and endpoint.encrypted_url is None:
        raise DoorlatchError("The operator erased this one's address. Give it again in the same call.")
    if rotate_secret and endpoint.kind != "webhook":
        raise DoorlatchError("Only a channel of the kind webhook has a secret. Leave rotate_secret out.")
    summary, after, outcome = _format_summary(call, endpoint), _get_settings(call, endpoint), {}
    was_erased = endpoint.kind == "webhook" and endpoint.encrypted_secret is None
    if rotate_secret or (was_erased and target):
        summary += ", and replace its secret, so that the old one stops working"
        after["secret"], outcome = "a new one", _generate_secret(call, endpoint)
    return WorkspaceChange(f"{summary}.", before, after, outcome=outcome)


def _delete_endpoint(call: ToolContext, endpoint: NotificationEndpoint) -> WorkspaceChange:
    queue.cancel_jobs(call.session, endpoint.id)
    call.session.delete(endpoint)
    summary = f"Delete the {_TITLES[endpoint.role]} “{endpoint.name}”, so that nothing more is sent to it."
    return WorkspaceChange(summary, _get_settings(call, endpoint), {})


def _set_target(call: ToolContext, endpoint: NotificationEndpoint, target: str) -> None:
    if endpoint.kind != "email":
        delivery.validate_url(call.workspace.settings, target)
        endpoint.target, endpoint.encrypted_url = (
            _mask_url(endpoint.kind, target),
            vault.encrypt_secret(call.session, target),
        )
    elif not _EMAIL.fullmatch(target):
        raise DoorlatchError("That is not an e-mail address. Give one, such as owner@example.com.")
    elif call.workspace.settings.smtp is None:
        raise DoorlatchError(delivery.NO_SMTP_MESSAGE)
    else:
        endpoint.target = target


def _mask_url(kind: str, url: str) -> str:
    """A Slack address's path is its password, and others can hold one. The fingerprint lets a diff show a change."""
    parsed = httpx.URL(url)
    if kind == "slack" or parsed.query or mask_text(url) != url or _RANDOM_PART.search(parsed.path):
        return f"{parsed.scheme}://{parsed.netloc.decode()}/… ({hashlib.sha256(url.encode()).hexdigest()[:8]})"
    return url


def _generate_secret(call: ToolContext, endpoint: NotificationEndpoint) -> ToolResult:
    # Base64, but with no + or /, which would hide its tail from programs that look for secrets to mask.
    secret = "whsec_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(44))
    endpoint.encrypted_secret = vault.encrypt_secret(call.session, secret)
    return {"secret": secret, "warning": "Give this secret to the receiver now. It will not be shown again."}


def _list_visible_endpoints(call: ToolContext, role: str) -> list[NotificationEndpoint]:
    endpoints = call.session.scalars(
        select(NotificationEndpoint).filter_by(role=role).order_by(NotificationEndpoint.name, NotificationEndpoint.id)
    )
    return [endpoint for endpoint in endpoints if call.permissions.site_id in (None, endpoint.site_id)]


def _find_endpoint(call: ToolContext, role: str, reference: str) -> NotificationEndpoint:
    endpoint = call.find_row(
        _TITLES[role], reference, _list_visible_endpoints(call, role), lambda row: [row.name, row.target]
    )
    call.site_id = endpoint.site_id
    return endpoint


def _get_recipient(endpoint: NotificationEndpoint) -> str:
    return endpoint.target if endpoint.kind == "email" else get_host(endpoint.target)


def _format_site_scope(call: ToolContext, endpoint: NotificationEndpoint) -> str:
    return call.session.get_one(Site, endpoint.site_id).domain if endpoint.site_id else "every site"


def _format_summary(call: ToolContext, endpoint: NotificationEndpoint) -> str:
    subject = "alerts" if endpoint.role == "channel" else "news of scans and changes"
    verb = "Send" if endpoint.enabled else "Stop sending"
    return f"{verb} {subject} about {_format_site_scope(call, endpoint)} to {_get_recipient(endpoint)}"


def _get_settings(call: ToolContext, endpoint: NotificationEndpoint) -> ToolResult:
    topics = [topic for topic in _TOPICS[endpoint.role] if topic in endpoint.topics]
    if endpoint.role == "webhook":
        role_settings = {"url": endpoint.target, "events": topics}
    else:
        role_settings = {"kind": endpoint.kind, "target": endpoint.target, "alerts": topics}
    return {
        "name": endpoint.name,
        "site": _format_site_scope(call, endpoint),
        **role_settings,
        "enabled": endpoint.enabled,
    }


def _describe_endpoints(call: ToolContext, role: str) -> list[ToolResult]:
    return [
        {
            "id": endpoint.id,
            **_get_settings(call, endpoint),
            "waiting_deliveries": len(queue.list_pending_jobs(call.session, "delivery", endpoint.id)),
            "last_attempt_at": clock.format_timestamp(endpoint.last_attempt_at),
            "last_result": endpoint.last_result,
        }
        for endpoint in _list_visible_endpoints(call, role)
    ]
