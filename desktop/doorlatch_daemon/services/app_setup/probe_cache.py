"""Sign-in probes for set-up, cached so that showing a plan and then applying it contacts each server once."""

import asyncio
import time

from doorlatch_core.app_setup.sign_in_check import ProbeResult, ProbeTarget, report_unchecked

MAX_AGE_SECONDS = 300


class ProbeCache:
    """Caches sign-in probe results. Both methods are probe functions, and may be called from several worker threads."""

    def __init__(self) -> None:
        self._results: dict[ProbeTarget, tuple[float, ProbeResult]] = {}  # with the time at which each expires

    def probe_server(self, target: ProbeTarget) -> ProbeResult:
        from doorlatch_daemon.oauth.probe import probe_sign_in  # loads the MCP SDK

        expiry, result = self._results.get(target, (0, None))
        if result is None or result.is_transient or time.monotonic() > expiry:
            result = asyncio.run(probe_sign_in(target))
            self._results[target] = time.monotonic() + MAX_AGE_SECONDS, result
        return result

    def get_last_result(self, target: ProbeTarget) -> ProbeResult:
        """Sends no request."""
        return self._results[target][1] if target in self._results else report_unchecked(target)
