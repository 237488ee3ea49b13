"""Delivers one notification to one endpoint."""

import asyncio
import json
import smtplib
from contextlib import suppress
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial
from html import escape
from ipaddress import ip_network
from typing import Any

from sqlalchemy.orm import Session

from doorlatch_consent import clock, network
from doorlatch_consent.hosts import get_host
from doorlatch_consent.jobs import queue
from doorlatch_consent.operator_settings import OperatorSettings
from doorlatch_consent.store import vault
from doorlatch_consent.store.operations import NotificationEndpoint
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.addresses import AddressRefusedError, IpAddress

NO_SMTP_MESSAGE = "No mail server is set up. Ask the operator to add [smtp] to the consent settings."
_SMTP_PORTS = {"tls": 465, "starttls": 587, "none": 25}
_PRIVATE_ADDRESS_MESSAGE = (
    "That address is on this computer or a private network. Only the operator can allow it, with allow_private."
)


def is_private_host_allowed(settings: OperatorSettings, host: str, address: IpAddress | None = None) -> bool:
    """Whether the operator's `allow_private` names the host, or a network that holds the address."""
    for entry in settings.allow_private:
        with suppress(ValueError):
            if address and address in ip_network(entry, strict=False):
                return True
    return host in map(str.lower, settings.allow_private)


def validate_url(settings: OperatorSettings, url_text: str) -> None:
    """Validate `url_text` without DNS. Each delivery checks the resolved addresses again."""
    url = network.resolve_link(url_text, "")
    if url is None:
        raise DoorlatchError("That is not a web address. Give one like https://example.com/hook, with no password.")
    host = get_host(url)
    try:
        ip_addresses = network.require_permitted_addresses(
            host, network.resolve_without_dns(host), partial(is_private_host_allowed, settings)
        )
    except AddressRefusedError:
        raise DoorlatchError(_PRIVATE_ADDRESS_MESSAGE) from None
    if url.scheme != "https" and not any(
        is_private_host_allowed(settings, host, address) for address in (None, *ip_addresses)
    ):
        raise DoorlatchError("The address must start with https://, unless the operator lists it in allow_private.")


def run_job(workspace: ConsentWorkspace, job: queue.JobLease) -> queue.ResultWriter:
    with workspace.begin_read() as session:
        endpoint = session.get(NotificationEndpoint, job.subject)
        if endpoint is None or not endpoint.enabled:
            return lambda _: None
        url, secret = (
            vault.decrypt_secret(session, encrypted) if encrypted else ""
            for encrypted in (endpoint.encrypted_url, endpoint.encrypted_secret)
        )
    message_id, body = job.payload["message_id"], job.payload["body"]
    if endpoint.kind == "email":
        _send_mail(workspace, endpoint.target, message_id, body["data"]["alert"])
    elif endpoint.kind == "slack":
        # Escaped and unparsed, so that a cookie's name cannot mention a channel or become a link.
        text = escape(_format_alert(body["data"]["alert"]), quote=False)
        message = {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        _post_json(workspace.settings, url, json.dumps(message), {})
    else:
        content = json.dumps(body)
        _post_json(workspace.settings, url, content, _build_signature_headers(secret, message_id, content))
    return lambda session: _record_result(session, job, "delivered")


def on_failure(session: Session, failure: queue.JobFailure) -> None:
    retry_text = "given up" if failure.is_final else "will be tried again"
    _record_result(session, failure.job, f"attempt {failure.job.attempt} failed, {retry_text}: {failure.reason}")


def _record_result(session: Session, job: queue.JobLease, result: str) -> None:
    if endpoint := session.get(NotificationEndpoint, job.subject):
        endpoint.last_attempt_at, endpoint.last_result = clock.now(), result


def _build_signature_headers(secret: str, message_id: str, content: str) -> dict[str, str]:
    from standardwebhooks.webhooks import Webhook

    now = int(clock.now())
    signature = Webhook(secret).sign(message_id, clock.to_datetime(now), content)
    return {"webhook-id": message_id, "webhook-timestamp": str(now), "webhook-signature": signature}


def _post_json(settings: OperatorSettings, url: str, content: str, headers: dict[str, str]) -> None:
    headers = headers | {"Content-Type": "application/json"}
    try:
        response = asyncio.run(
            network.send_request(
                url, partial(is_private_host_allowed, settings), headers=headers, body=content.encode()
            )
        )
    except AddressRefusedError:
        raise DoorlatchError(_PRIVATE_ADDRESS_MESSAGE) from None
    if not 200 <= response.status < 300:
        raise DoorlatchError(f"it answered with HTTP status {response.status}")


def _format_alert(alert: dict[str, Any]) -> str:
    return "\n".join([alert["title"], *(f"- {subject}" for subject in alert["subjects"])])


def _send_mail(workspace: ConsentWorkspace, recipient: str, message_id: str, alert: dict[str, Any]) -> None:
    if (smtp := workspace.settings.smtp) is None:
        raise DoorlatchError(NO_SMTP_MESSAGE)
    with workspace.begin_read() as session:
        password = vault.get_password(session, smtp.password_env) if smtp.username else ""
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = smtp.sender, recipient, f"[Doorlatch] {alert['title']}"
    message["Date"], message["Message-ID"] = formatdate(), f"<{message_id}@doorlatch.invalid>"
    message.set_content(_format_alert(alert), cte="quoted-printable")
    # With local_hostname set, smtplib does not resolve this computer's name, which can hang.
    options: dict[str, Any] = {"timeout": 30, "local_hostname": "doorlatch.invalid"}
    connect = partial(smtplib.SMTP_SSL, context=network.get_tls_context()) if smtp.security == "tls" else smtplib.SMTP
    try:
        with connect(smtp.host, smtp.port or _SMTP_PORTS[smtp.security], **options) as server:
            if smtp.security == "starttls":
                server.starttls(context=network.get_tls_context())
            if smtp.username:
                server.login(smtp.username, password)
            server.send_message(message)
    except OSError as error:
        raise DoorlatchError(f"the mail server did not take it ({str(error)[:200]})") from error
