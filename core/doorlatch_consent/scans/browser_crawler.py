"""Crawls a site in a browser, with one fresh profile for each consent state."""

import asyncio
import re
import time
from contextlib import suppress

import msgspec
from playwright.async_api import Browser, BrowserContext, Error, Frame, Page, Request

from doorlatch_consent import network
from doorlatch_consent.browser.launcher import BrowserExecutable, build_proxy_settings, launch_browser
from doorlatch_consent.browser.proxy import run_filtering_proxy
from doorlatch_consent.constants import ConsentState, TrackerKind
from doorlatch_consent.hosts import get_host
from doorlatch_consent.scans.collector import MAX_FINDINGS, BannerObservation, format_duration
from doorlatch_consent.scans.crawl import OFF_SITE_REASON, CrawlFrontier
from doorlatch_resources import RESOURCES

PAGE_TIMEOUT_SECONDS = 45
NETWORK_IDLE_SECONDS = 0.35
IDLE_TIMEOUT_SECONDS = 5
FIRST_PAGE_DELAY_SECONDS = 2  # banners and tags often come on a timer
FRAME_TIMEOUT_SECONDS = 10
MAX_FRAMES = 20

_READ_PAGE, _FIND_BANNER = (
    (RESOURCES / "consent" / name).read_text(encoding="utf-8") for name in ("read_page.js", "find_banner.js")
)
_SEND_GPC = "Object.defineProperty(Navigator.prototype, 'globalPrivacyControl', {get: () => true})"
# Playwright raises for a download, and for an error status with no body, though the site did answer.
_NO_DOCUMENT_ERROR = re.compile(r"Page\.goto: (Download is starting|net::ERR_HTTP_RESPONSE_CODE_FAILURE)")
_BUTTONS = {"rejected": "reject", "accepted": "accept"}


class FrameContents(msgspec.Struct):
    """The links and storage items that read_page.js returns for one frame."""

    host: str
    links: list[str]
    local_storage: list[str]
    session_storage: list[str]
    indexed_db: list[str]
    stored_values: list[str]


async def scan_in_browser(program: BrowserExecutable, frontier: CrawlFrontier) -> None:
    proxy_context = run_filtering_proxy(frontier.target.can_reach, frontier.collector.record_refused_host)
    async with proxy_context as proxy, launch_browser(program) as browser, asyncio.TaskGroup() as task_group:
        for state in frontier.states:
            task_group.create_task(_crawl_in_state(browser, proxy, frontier, state))


async def _crawl_in_state(browser: Browser, proxy: str, frontier: CrawlFrontier, state: ConsentState) -> None:
    version_info = await (await browser.new_browser_cdp_session()).send("Browser.getVersion")
    context = await browser.new_context(
        proxy=build_proxy_settings(proxy),
        # Some tags skip a headless browser, and so would go unseen.
        user_agent=f"{version_info['userAgent'].replace('Headless', '')} {network.ROBOT_NAME}",
        accept_downloads=False,
        extra_http_headers={"Sec-GPC": "1"} if state == "gpc" else None,
    )
    await context.add_init_script(f"window.__doorlatchScan = true; {_SEND_GPC if state == 'gpc' else ''}")
    crawler = BrowserCrawler(context, await context.new_page(), frontier, state)
    async for url in frontier.iterate_pages(state):
        # The first state must go on even so, as the others follow it.
        if crawler.is_inconclusive and state != frontier.states[0]:
            break
        await crawler.visit_page(url)


class BrowserCrawler:
    """Visits pages in one browser context and one consent state, and records the trackers that they use."""

    def __init__(self, context: BrowserContext, page: Page, frontier: CrawlFrontier, state: ConsentState) -> None:
        self.context, self.page, self.frontier, self.state = context, page, frontier, state
        self.collector = frontier.collector
        self.is_inconclusive = False
        self._is_banner_handled = False
        self._hosts: set[str] = set()
        self._request_deadlines: dict[Request, float] = {}  # the monotonic time until which to wait for each
        self._last_activity = 0.0
        self._navigations: dict[Frame, Request] = {}  # the latest of each frame
        context.on("request", self._on_request_started)
        context.on("requestfinished", self._on_request_ended)
        context.on("requestfailed", self._on_request_ended)
        context.on("page", self._watch_sockets)
        self._watch_sockets(page)

    def _watch_sockets(self, page: Page) -> None:
        page.on("websocket", lambda socket: self._record_contacted_host(socket.url.replace("ws", "http", 1)))

    def _on_request_started(self, request: Request) -> None:
        # Streams and long polls never end, and only a script or a frame can bring more trackers.
        timeout_seconds = IDLE_TIMEOUT_SECONDS if request.resource_type in ("script", "document") else 1
        self._request_deadlines[request] = time.monotonic() + timeout_seconds
        self._record_contacted_host(request.url)
        if request.is_navigation_request():
            with suppress(Error):  # a pop-up's first request has no frame yet
                self._navigations[request.frame] = request

    def _on_request_ended(self, request: Request) -> None:
        self._request_deadlines.pop(request, None)
        self._last_activity = time.monotonic()

    def _record_contacted_host(self, request_url: str) -> None:
        if request_url.startswith(self.frontier.target.banner_url_prefixes):
            return
        origin = "/".join(request_url.split("/", 3)[:3])
        if len(self._hosts) <= MAX_FINDINGS and (url := network.resolve_link(origin, "")):
            self._hosts.add(get_host(url))

    async def visit_page(self, url: str) -> None:
        try:
            async with asyncio.timeout(PAGE_TIMEOUT_SECONDS):
                if await self._open_page(url) and (self._is_banner_handled or await self._handle_banner(url)):
                    await self._record_page(url)
        except (Error, TimeoutError) as error:
            # Only the code is kept: the page can control the rest of the message.
            code = re.search(r"net::ERR_[A-Z_]{1,40}", str(error))
            self.collector.record_failed_page(
                url, f"it did not load ({code[0] if code else 'it took too long, or crashed'})"
            )
            await self.page.close()
            self.page = await self.context.new_page()
            self._hosts.clear()

    async def _open_page(self, url: str) -> bool:
        previous_cookie_keys = {(cookie["name"], cookie["domain"]) for cookie in await self.context.cookies()}
        self._request_deadlines.clear()
        self._navigations.clear()
        final_url, status = await self._navigate(url)
        resolved_url = network.resolve_link(url, final_url)
        if resolved_url is None or not self.frontier.target.is_first_party(get_host(resolved_url)):
            self.collector.record_skipped_page(url, OFF_SITE_REASON)
            await self._discard_other_site_state(previous_cookie_keys)
            return False
        if not self.collector.record_status(url, status):
            return False
        # A download is evaluated by its cookies, but the search for the banner needs a page.
        if self.page.url == "about:blank" and not self._is_banner_handled:
            self.collector.record_skipped_page(url, "it is a download")
            return False
        return True

    async def _navigate(self, url: str) -> tuple[str, int]:
        """Return the final URL and HTTP status. A response without a document leaves the tab blank."""
        try:
            response = await self.page.goto(url, wait_until="domcontentloaded")
        except Error as error:
            navigation = self._navigations.get(self.page.main_frame)
            if not (
                _NO_DOCUMENT_ERROR.match(error.message) and navigation and (response := await navigation.response())
            ):
                raise
            if not response.ok:  # the browser's error page comes late, and would interrupt the next address
                await self.page.wait_for_url("chrome-error://**", wait_until="commit")
            await self.page.goto("about:blank")
            return response.url, response.status
        with suppress(Error):  # lazy frames load only when they come into view
            await self.page.evaluate("scrollTo(0, 1e7)")
        await self._wait_for_network_idle()
        return self.page.url, response.status if response else 200

    async def _discard_other_site_state(self, previous_cookie_keys: set[tuple[str, str]]) -> None:
        await self.page.goto("about:blank")
        self._hosts.clear()
        for cookie in await self.context.cookies():
            if (cookie["name"], cookie["domain"]) not in previous_cookie_keys:
                await self.context.clear_cookies(name=cookie["name"], domain=cookie["domain"])

    async def _wait_for_network_idle(self, min_seconds: float = 0) -> None:
        started_at = self._last_activity = time.monotonic()
        while (now := time.monotonic()) < started_at + IDLE_TIMEOUT_SECONDS:
            if now > max(
                self._last_activity + NETWORK_IDLE_SECONDS, started_at + min_seconds, *self._request_deadlines.values()
            ):
                return
            await asyncio.sleep(0.05)

    async def _handle_banner(self, url: str) -> bool:
        """Find the banner on the first page, and click the button that this state requires, if any."""
        self._is_banner_handled = True
        button = _BUTTONS.get(self.state)
        await self._wait_for_network_idle(FIRST_PAGE_DELAY_SECONDS)
        banner = None
        for frame in self.page.frames[:MAX_FRAMES]:
            if banner := await self._evaluate_script(url, frame, _FIND_BANNER, BannerObservation, button):
                self.collector.record_banner(banner)
                break
        if button is None:
            return True
        if banner is None or not (banner.can_accept if button == "accept" else banner.can_reject):
            self.collector.coverage.inconclusive[self.state] = f"No button to {button} was found."
            self.is_inconclusive = True
            return True
        await self._wait_for_network_idle()
        if button == "reject":  # hosts contacted before the refusal belong to the untouched state
            await self.page.goto("about:blank")
            self._hosts.clear()
        return await self._open_page(url)

    async def _record_page(self, url: str) -> None:
        observations: list[tuple[TrackerKind, str, str, str | None]] = []
        was_read, links = False, []
        frames = self.page.frames[:MAX_FRAMES]
        if len(self.page.frames) > MAX_FRAMES:
            self.collector.record_failed_page(
                url, f"it has more than {MAX_FRAMES} frames, and only that many were read"
            )
        frame_contents = await asyncio.gather(
            *(self._evaluate_script(url, frame, _READ_PAGE, FrameContents) for frame in frames)
        )
        for frame, contents in zip(frames, frame_contents, strict=True):
            if contents and frame is self.page.main_frame:
                was_read, links = True, contents.links
            if contents and contents.host:
                self.collector.redactor.add_values(contents.stored_values)
                for kind in ("local_storage", "session_storage", "indexed_db"):
                    lifetime = "session" if kind == "session_storage" else "until deleted"
                    observations += [(kind, name, contents.host, lifetime) for name in getattr(contents, kind)]
        cookies = await self.context.cookies()
        self.collector.redactor.add_values(cookie["value"] for cookie in cookies)
        if self.state == self.frontier.states[0]:
            self.frontier.add_links(url, links)
        for cookie in cookies:
            remaining = cookie["expires"] - time.time() if cookie["expires"] > 0 else None
            observations.append(("cookie", cookie["name"], cookie["domain"], format_duration(remaining)))
        observations += [("host", host, host, None) for host in sorted(self._hosts)]
        self._hosts.clear()
        if self.is_inconclusive:
            return
        for observation in observations:
            self.collector.record_tracker(self.state, url, *observation)
        if was_read:
            self.collector.record_visit(self.state, url)
        else:
            self.collector.record_failed_page(url, "its storage and links could not be read")

    async def _evaluate_script[Shape](
        self, url: str, frame: Frame, script: str, result_type: type[Shape], argument: str | None = None
    ) -> Shape | None:
        """None if the frame has gone or never loaded, or if the page has made the script return something else."""
        try:
            async with asyncio.timeout(None if frame.parent_frame is None else FRAME_TIMEOUT_SECONDS):
                # On a busy computer, a frame's scripts run well after the network has gone quiet.
                navigation = self._navigations.get(frame)
                if frame.parent_frame and navigation and not navigation.failure:
                    await frame.wait_for_url(
                        lambda frame_url: frame_url not in ("", "about:blank"), wait_until="domcontentloaded"
                    )
                return msgspec.convert(await frame.evaluate(script, argument), result_type) if frame.url else None
        except TimeoutError:
            self.collector.record_failed_page(url, "one of its frames did not answer")
        except Error, msgspec.ValidationError:
            pass
        return None
