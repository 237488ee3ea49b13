"""Selects the pages of a scan. The first consent state follows links; the others visit the same pages after it."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable

import httpx
from protego import Protego

from doorlatch_consent import network
from doorlatch_consent.constants import ConsentState
from doorlatch_consent.hosts import get_host
from doorlatch_consent.scans.collector import ScanCollector
from doorlatch_consent.scans.plan import ScanPlan
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.addresses import AddressRefusedError

MAX_LINKS = 5000
MAX_URL_LENGTH = 500
OFF_SITE_REASON = "it leads to another site"
ROBOTS_DISALLOWED_REASON = "the site's robots.txt forbids it"
_NOT_A_PAGE = re.compile(r"\.(?:pdf|zip|gz|dmg|exe|jpe?g|png|gif|webp|svg|mp[34]|css|js|xml|ics|docx?|xlsx?)$", re.I)

ScanProgressCallback = Callable[[int, int], None]


class CrawlFrontier:
    """The queue of pages that a scan's consent states share, subject to the plan and robots.txt."""

    def __init__(self, plan: ScanPlan, collector: ScanCollector, on_progress: ScanProgressCallback) -> None:
        self.plan, self.collector, self.target = plan, collector, collector.target
        self.states = list(plan.states)
        self._on_progress = on_progress
        self._visits_done = 0
        self._queued_urls: deque[httpx.URL] = deque()
        self._seen_page_keys: set[str] = set()
        self._selected_urls: list[str] = []
        self._is_finished = False
        self._changed = asyncio.Condition()
        self._robots: dict[str, Protego | None] = {}
        self._delay_lock = asyncio.Lock()
        self._delay_seconds = 0.0
        self.add_links(self.target.url, [self.target.url, *plan.urls], is_requested=True)

    def add_links(self, page: str, links: Iterable[str], *, is_requested: bool = False) -> None:
        for link in links if is_requested else map(self.collector.redactor.strip_session_ids, links):
            url = network.resolve_link(page, link) if len(link) <= MAX_URL_LENGTH else None
            if (
                url is None
                or len(self._seen_page_keys) >= MAX_LINKS
                or len(str(url)) > MAX_URL_LENGTH
                or not self.target.has_page(url)
            ):
                continue
            # One variant of each path is enough, and it keeps calendars and shop filters from using up the pages.
            page_key = url.path + (f"?{url.query.decode()}" if is_requested and url.query else _get_page_query(url))
            page_key = get_host(url).removeprefix("www.") + page_key
            if page_key not in self._seen_page_keys and (is_requested or self._is_included(url.path)):
                self._seen_page_keys.add(page_key)
                self._queued_urls.append(url)
                if is_requested:
                    self.collector.requested_urls.add(str(url))

    def _is_included(self, path: str) -> bool:
        return self.plan.includes_path(path) and not _NOT_A_PAGE.search(path)

    async def iterate_pages(self, state: ConsentState) -> AsyncIterator[str]:
        index = 0
        while True:
            async with self._changed:
                if state == self.states[0]:
                    await self._select_next_page()
                    self._changed.notify_all()
                while index == len(self._selected_urls) and not self._is_finished:
                    await self._changed.wait()
            if index == len(self._selected_urls):
                return
            async with self._delay_lock:
                await asyncio.sleep(self._delay_seconds if self._visits_done else 0)
            yield self._selected_urls[index]
            index += 1
            self._visits_done += 1
            expected = min(self.plan.pages, len(self._selected_urls) + len(self._queued_urls))
            self._on_progress(self._visits_done, expected * len(self.states))

    async def _select_next_page(self) -> None:
        while self._queued_urls and len(self._selected_urls) < self.plan.pages:
            url = self._queued_urls.popleft()
            if reason := await self._check_robots(url):
                (
                    self.collector.record_skipped_page
                    if reason == ROBOTS_DISALLOWED_REASON
                    else self.collector.record_failed_page
                )(str(url), reason)
            else:
                self._selected_urls.append(str(url))
                return
        self._is_finished = True
        is_narrowed = self.plan.include or self.plan.exclude or len(self._seen_page_keys) >= MAX_LINKS
        self.collector.coverage.left_pages_out = bool(self._queued_urls or is_narrowed)
        if self._queued_urls:
            self.collector.coverage.notes.append(f"The site has more pages than the {self.plan.pages} allowed for.")

    async def _check_robots(self, url: httpx.URL) -> str | None:
        if not self.plan.respect_robots:
            return None
        robots_url = str(url.copy_with(raw_path=b"/robots.txt"))
        if robots_url not in self._robots:
            self._robots[robots_url] = None
            try:
                response = (await network.follow_redirects(robots_url, self.target.can_reach))[-1]
            except (AddressRefusedError, network.UnreachableError) as error:
                return str(error)
            if response.status < 500:  # RFC 9309: a missing file allows everything, and a failing one nothing
                self._robots[robots_url] = Protego.parse(response.text if response.status == 200 else "")
        robots = self._robots[robots_url]
        if robots is None:
            return "the site's robots.txt could not be read"
        self._delay_seconds = max(self._delay_seconds, robots.crawl_delay(network.ROBOT_NAME) or 0)
        return None if robots.can_fetch(str(url), network.ROBOT_NAME) else ROBOTS_DISALLOWED_REASON

    def require_visited_page(self) -> None:
        coverage = self.collector.coverage
        if not any(coverage.visited.values()):
            reason = next(iter(coverage.skipped.values()), None) or next(iter(coverage.inconclusive.values()), "")
            raise DoorlatchError(
                f"No page of {self.target.url} could be scanned: {reason.rstrip('.')}. "
                "Check that the site is up, and that its address and domains are right (update_site)."
            )


def _get_page_query(url: httpx.URL) -> str:
    """A query that picks the page, as in ?page_id=7, is part of its identity."""
    selects_page = any(name in url.params for name in ("p", "page_id", "id", "route", "title"))
    return f"?{url.query.decode()}" if selects_page else ""
