"""Finds and starts the Chrome, Edge or Chromium that is already installed."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from doorlatch_consent.browser.proxy import run_filtering_proxy
from doorlatch_consent.operator_settings import OperatorSettings
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import write_atomically

if TYPE_CHECKING:
    from playwright.async_api import Browser, ProxySettings

_COMMANDS = ("google-chrome", "google-chrome-stable", "microsoft-edge", "chromium", "chromium-browser")
_MAC_APPS = ("Google Chrome", "Microsoft Edge", "Chromium")
_WINDOWS_APPS = (
    r"Google\Chrome\Application\chrome.exe",
    r"Microsoft\Edge\Application\msedge.exe",
    r"Chromium\Application\chrome.exe",
)
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    "--autofill-server-url=about:blank",  # or every form on a scanned page is described to Google
    # QUIC and WebRTC use UDP, which bypasses the proxy.
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    # Some banners hide when navigator.webdriver is true.
    "--disable-blink-features=AutomationControlled",
)
# New contexts count as incognito, which by default blocks the very cookies that an ordinary visitor would get.
_ALLOW_THIRD_PARTY_COOKIES = b'{"profile": {"cookie_controls_mode": 0}}'


class BrowserExecutable(NamedTuple):
    """The path of a Chromium-based browser, and whether to enable its sandbox."""

    path: str
    is_sandboxed: bool


def find_browser(settings: OperatorSettings, *, for_public_site: bool = False) -> BrowserExecutable | None:
    if (path := _find_executable(settings)) is None:
        return None
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom the sandbox cannot start
    if is_root and for_public_site and settings.browser_sandbox:
        raise DoorlatchError(
            "As root the browser has no sandbox, so a public site is not scanned. Ask the operator to run Doorlatch "
            "as an ordinary user or, if a container confines it, to set browser_sandbox = false."
        )
    return BrowserExecutable(path, settings.browser_sandbox and not is_root)


def _find_executable(settings: OperatorSettings) -> str | None:
    if settings.browser:
        return shutil.which(os.path.expanduser(settings.browser))
    mac_directories = ("/Applications", os.path.expanduser("~/Applications"))
    windows_directories = filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")))
    candidates = (
        *_COMMANDS,
        *(f"{directory}/{app}.app/Contents/MacOS/{app}" for directory in mac_directories for app in _MAC_APPS),
        *(os.path.join(directory, app) for directory in windows_directories for app in _WINDOWS_APPS),
    )
    return next(filter(None, map(shutil.which, candidates)), None)


@asynccontextmanager
async def launch_browser(program: BrowserExecutable) -> AsyncIterator[Browser]:
    """The browser has no network access, except in a context that is given its own proxy."""
    from playwright.async_api import Error, async_playwright

    environment: dict[str, str | float | bool] = {
        name: value for name, value in os.environ.items() if not name.startswith("DOORLATCH_")
    }
    with tempfile.TemporaryDirectory(prefix="doorlatch-browser-", ignore_cleanup_errors=True) as profile:
        write_atomically(Path(profile, "Default", "Preferences"), _ALLOW_THIRD_PARTY_COOKIES)
        async with run_filtering_proxy(None) as blocking_proxy_url, async_playwright() as playwright:
            try:
                parent = await playwright.chromium.launch_persistent_context(
                    profile,
                    executable_path=program.path,
                    args=_FLAGS,
                    chromium_sandbox=program.is_sandboxed,
                    proxy=build_proxy_settings(blocking_proxy_url),
                    env=environment,
                )
            except Error as error:
                raise DoorlatchError(
                    f"The browser at {program.path} did not start ({error.message.splitlines()[0][:200]}). "
                    "Check that it opens, or set `browser` in the consent settings."
                ) from error
            async with parent:
                assert parent.browser is not None
                yield parent.browser


def build_proxy_settings(proxy_url: str) -> ProxySettings:
    return {"server": proxy_url, "bypass": "<-loopback>"}  # by default, loopback requests bypass the proxy
