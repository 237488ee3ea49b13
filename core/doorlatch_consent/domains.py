"""Checks the token that proves who controls a domain."""

import asyncio

import httpx
from sqlalchemy.orm import Session

from doorlatch_consent import clock, network
from doorlatch_consent.hosts import get_host, is_site_host
from doorlatch_consent.jobs import queue
from doorlatch_consent.markup import TolerantHtmlParser
from doorlatch_consent.notifications.events import publish_event
from doorlatch_consent.operator_settings import OperatorSettings
from doorlatch_consent.scans.plan import ScanTarget, build_target
from doorlatch_consent.store.models import Domain, Site
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_core.base.errors import DoorlatchError

VERIFICATION_LABEL = "doorlatch-verification"


def build_instructions(domain: Domain) -> dict[str, str]:
    if domain.method == "dns":
        return {
            "record_type": "TXT",
            "record_name": _get_record_name(domain),
            "record_value": f"{VERIFICATION_LABEL}={domain.token}",
        }
    return {"put_in_the_home_pages_head": f'<meta name="{VERIFICATION_LABEL}" content="{domain.token}">'}


def run_job(workspace: ConsentWorkspace, job: queue.JobLease) -> queue.ResultWriter:
    with workspace.begin_read() as session:
        domain = session.get_one(Domain, job.subject)
        target = build_target(session, session.get_one(Site, domain.site_id), workspace.settings)
    if domain.method == "dns":
        if f"{VERIFICATION_LABEL}={domain.token}" not in _resolve_txt_records(
            workspace.settings, _get_record_name(domain)
        ):
            raise DoorlatchError(f"no TXT record at {_get_record_name(domain)} holds the token")
    elif domain.token not in _fetch_meta_tokens(target, domain.host):
        raise DoorlatchError("the home page's head has no meta tag with the token")

    def store_result(session: Session) -> None:
        verified = session.get_one(Domain, job.subject)
        verified.verified_at, verified.last_result = clock.now(), None
        publish_event(session, session.get_one(Site, domain.site_id), "domain.verified", domain=domain.host)

    return store_result


def on_failure(session: Session, failure: queue.JobFailure) -> None:
    session.get_one(Domain, failure.job.subject).last_result = failure.reason


def _get_record_name(domain: Domain) -> str:
    return f"_doorlatch.{domain.host}"


def _resolve_txt_records(settings: OperatorSettings, name: str) -> list[str]:
    import dns.exception
    import dns.nameserver
    import dns.resolver

    try:
        resolver = dns.resolver.Resolver(configure=settings.dns is None)
        if settings.dns:
            resolver.nameservers = [dns.nameserver.Do53Nameserver(settings.dns.address, settings.dns.port)]
        answer = resolver.resolve(f"{name}.", "TXT", lifetime=10)
    except dns.resolver.NXDOMAIN, dns.resolver.NoAnswer:
        return []
    except dns.exception.DNSException as error:
        raise DoorlatchError("the DNS server did not answer") from error
    return [b"".join(record.strings).decode(errors="replace").strip('" ') for record in answer]


def _fetch_meta_tokens(target: ScanTarget, host: str) -> list[str | None]:
    home_url = httpx.URL(target.url).copy_with(host=host, raw_path=b"/")
    responses = asyncio.run(
        network.follow_redirects(
            home_url, target.can_reach, can_follow=lambda url: is_site_host(get_host(url), frozenset([host]))
        )
    )
    head = _HeadParser()
    head.parse_text(responses[-1].text if responses[-1].status == 200 else "")
    return head.tokens


class _HeadParser(TolerantHtmlParser):
    """Collects verification tokens from the head only, since third parties may be able to post to the body."""

    _HEAD_TAGS = ("html", "head", "meta", "title", "link", "base", "script", "style", "noscript", "template")

    def __init__(self) -> None:
        super().__init__()
        self.tokens: list[str | None] = []
        self._has_ended = False
        self._is_inert = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_inert |= tag in ("noscript", "template")  # a tracking pixel's <img> there does not end the head
        self._has_ended |= tag == "body" or not (self._is_inert or tag in self._HEAD_TAGS)
        if tag == "meta" and not self._has_ended and dict(attrs).get("name") == VERIFICATION_LABEL:
            self.tokens.append(dict(attrs).get("content"))

    def handle_endtag(self, tag: str) -> None:
        self._is_inert &= tag not in ("noscript", "template")
