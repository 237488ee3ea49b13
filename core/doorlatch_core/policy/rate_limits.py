"""Sliding-window rate limits: overall, for a server and for a tool."""

import math
from collections import defaultdict, deque

from doorlatch_core.settings.model import Settings

WINDOW_SECONDS = 60


class RateLimiter:
    """Counts calls in a sliding window of WINDOW_SECONDS."""

    def __init__(self) -> None:
        self._timestamps: defaultdict[tuple[str, ...], deque[float]] = defaultdict(deque)

    def admit_call(self, settings: Settings, server_name: str, tool: str, now: float) -> str | None:
        """Count one call and return None, or return why a limit refuses it. A refused call is not counted."""
        server = settings.servers[server_name]
        tool_limit = server.tools[tool].calls_per_minute if tool in server.tools else None
        if not (settings.calls_per_minute or server.calls_per_minute or tool_limit):
            return None
        windows = []
        for key, limit, scope in (
            ((), settings.calls_per_minute, "in all"),
            ((server_name,), server.calls_per_minute, "to this server"),
            ((server_name, tool), tool_limit, "to this tool"),
        ):
            if limit is None:
                continue
            timestamps = self._timestamps[key]
            while timestamps and timestamps[0] <= now - WINDOW_SECONDS:
                timestamps.popleft()
            if len(timestamps) >= limit:
                wait_seconds = math.ceil(timestamps[-limit] + WINDOW_SECONDS - now)
                return f"the rate limit of {limit} calls a minute {scope} was reached; wait {wait_seconds} seconds"
            windows.append(timestamps)
        for timestamps in windows:
            timestamps.append(now)
        return None
