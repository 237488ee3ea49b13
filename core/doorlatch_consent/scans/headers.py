"""The scan for a computer with no browser: cookies in response headers, and hosts named in the markup."""

import time

from doorlatch_consent import network
from doorlatch_consent.constants import DAY, ConsentState
from doorlatch_consent.hosts import get_host
from doorlatch_consent.markup import TolerantHtmlParser
from doorlatch_consent.scans.collector import BannerObservation, format_duration
from doorlatch_consent.scans.crawl import MAX_LINKS, OFF_SITE_REASON, CrawlFrontier
from doorlatch_core.cookies.header import parse_set_cookie
from doorlatch_core.cookies.storage import MAX_LIFETIME_DAYS, evaluate_storage, is_secure_origin
from doorlatch_core.net.addresses import AddressRefusedError

PARTIAL_SCAN_NOTE = (
    "Partial scan: no Chrome, Edge or Chromium was found, so only response headers and markup were read. "
    "Whatever scripts set or load was not seen. Install one of those browsers for a full scan."
)


async def scan_headers(frontier: CrawlFrontier) -> None:
    coverage = frontier.collector.coverage
    coverage.notes.append(PARTIAL_SCAN_NOTE)
    for state in ("rejected", "accepted"):
        if state in frontier.states:
            coverage.inconclusive[state] = "Answering a banner needs a browser."
    frontier.states = [state for state in frontier.states if state not in coverage.inconclusive] or ["untouched"]
    for current_state in frontier.states:
        async for url in frontier.iterate_pages(current_state):
            try:
                await _visit_page(frontier, current_state, url)
            except (AddressRefusedError, network.UnreachableError) as error:
                frontier.collector.record_skipped_page(url, str(error))


async def _visit_page(frontier: CrawlFrontier, state: ConsentState, url: str) -> None:
    collector, target = frontier.collector, frontier.target
    headers = {"Sec-GPC": "1"} if state == "gpc" else {}
    responses = await network.follow_redirects(
        url,
        target.can_reach,
        headers=headers,
        can_follow=lambda redirect_url: target.is_first_party(get_host(redirect_url)),
    )
    final_response = responses[-1]
    if 300 <= final_response.status < 400:
        collector.record_skipped_page(url, OFF_SITE_REASON)
        return
    if not collector.record_status(url, final_response.status):
        return
    for response in responses:
        host = get_host(response.url)
        for header in response.headers.get_list("set-cookie"):
            cookie = parse_set_cookie(header)
            collector.redactor.add_values([cookie.value])
            secure = is_secure_origin(response.url.scheme, host)
            placement = evaluate_storage(cookie, host=host, request_path=response.url.path, secure_origin=secure)
            lifetime = cookie.max_age
            if lifetime is None and cookie.expires is not None:
                lifetime = cookie.expires - int(time.time())
            if not placement.rejections and (lifetime is None or lifetime > 0):
                duration = format_duration(lifetime and min(lifetime, MAX_LIFETIME_DAYS * DAY))
                collector.record_tracker(state, url, "cookie", cookie.name, placement.domain, duration)
    markup = _LinkParser()
    markup.parse_text(final_response.text)
    for source in markup.sources[:MAX_LINKS]:
        if (source_url := network.resolve_link(final_response.url, source)) and not str(source_url).startswith(
            target.banner_url_prefixes
        ):
            collector.record_tracker(state, url, "host", get_host(source_url), get_host(source_url))
    if markup.snippet_site:
        collector.record_banner(BannerObservation(site=markup.snippet_site))
    if state == frontier.states[0]:
        frontier.add_links(str(final_response.url), markup.links[:MAX_LINKS])
    collector.record_visit(state, url)


class _LinkParser(TolerantHtmlParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []
        self.sources: list[str] = []
        self.snippet_site: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "a" and "href" in attributes:
            self.links.append(attributes["href"])
        elif tag in ("script", "iframe", "img") and attributes.get("type", "").lower() != "text/plain":
            self.sources.append(attributes.get("src", ""))
            self.snippet_site = self.snippet_site or attributes.get("data-doorlatch-site")
