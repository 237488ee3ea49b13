"""Takes a screenshot of a banner, rendered by the published script in a browser."""

import asyncio
import hashlib
import logging
import threading
from pathlib import Path
from typing import NamedTuple

from doorlatch_consent.banner import bundle
from doorlatch_consent.banner.snapshot import BannerSnapshot
from doorlatch_consent.browser.launcher import BrowserExecutable, find_browser, launch_browser
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_core.base.files import write_atomically

# A card's preview times out after ten seconds, so the diff must not wait longer. Rendering continues.
WAIT_TIMEOUT_SECONDS = 5
RENDER_TIMEOUT_SECONDS = 60
MAX_CACHED_SCREENSHOTS = 30

_browser_lock = threading.Lock()


class ScreenshotRequest(NamedTuple):
    """The snapshot to render, and which layer of the banner to show."""

    snapshot: BannerSnapshot
    category: str | None = None  # shows that category's list on the second layer


def get_screenshot(workspace: ConsentWorkspace, request: ScreenshotRequest) -> bytes | None:
    """Return a PNG, or None if none is ready within WAIT_TIMEOUT_SECONDS.

    Previews repeat, so recent screenshots are cached.
    """
    browser = find_browser(workspace.settings)
    if browser is None:
        return None
    script = bundle.render_script(request.snapshot)
    file = (
        workspace.directory / "pictures" / f"{hashlib.sha256(f'{request.category}{script}'.encode()).hexdigest()}.png"
    )
    if not file.exists():
        render_thread = threading.Thread(target=_render_and_cache, args=(browser, script, request, file), daemon=True)
        render_thread.start()
        render_thread.join(WAIT_TIMEOUT_SECONDS)
    try:
        return file.read_bytes()
    except OSError:
        return None


def _render_and_cache(browser: BrowserExecutable, script: str, request: ScreenshotRequest, file: Path) -> None:
    if not _browser_lock.acquire(timeout=WAIT_TIMEOUT_SECONDS):
        return
    try:
        if not file.exists():
            write_atomically(
                file,
                asyncio.run(asyncio.wait_for(_render_screenshot(browser, script, request), RENDER_TIMEOUT_SECONDS)),
            )
            for stale_file in sorted(file.parent.glob("*.png"), key=lambda cached_file: cached_file.stat().st_mtime)[
                :-MAX_CACHED_SCREENSHOTS
            ]:
                stale_file.unlink()
    except Exception as error:  # the diff has the same information as the screenshot
        logging.getLogger(__name__).warning("The banner could not be drawn: %r", error)
    finally:
        _browser_lock.release()


async def _render_screenshot(program: BrowserExecutable, script: str, request: ScreenshotRequest) -> bytes:
    language = request.snapshot.config.languages[0]
    async with launch_browser(program) as browser:
        page = await browser.new_page(viewport={"width": 760, "height": 720})
        await page.set_content(f'<html lang="{language}"><body style="background:#d9dde3"><script>{script}</script>')
        if request.category:
            await page.evaluate("category => window.DoorlatchConsent.show(category)", request.category)
        return await page.locator("#doorlatch-consent [role=dialog]").screenshot()
