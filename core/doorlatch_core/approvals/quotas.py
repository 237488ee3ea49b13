"""Limits on waiting calls and on the inbox. A flood is charged to its source, never to another connection."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter

from doorlatch_core.approvals.request import ApprovalRequest

MAX_WAITING = 1000  # for each connection
MAX_TOTAL_WAITING = 2000
RESERVED_WAITING = 50  # for each connection, even when MAX_TOTAL_WAITING is reached
MAX_INBOX = 1000  # for each connection
MAX_TOTAL_INBOX = 2000
# A client that reconnects gets a new connection id and may report a new name, so those two keys come late.
_SOURCE_KEYS = tuple(map(attrgetter, ("server", "origin.cwd", "app", "connection")))


def can_wait(request: ApprovalRequest, waiting: Sequence[ApprovalRequest]) -> bool:
    limit = MAX_WAITING if len(waiting) < MAX_TOTAL_WAITING else RESERVED_WAITING
    return sum(other.connection == request.connection for other in waiting) < limit


def select_evictions(inbox: Sequence[ApprovalRequest]) -> list[ApprovalRequest]:
    """Return the requests that exceed a limit. Of one connection's, those first in `inbox` are evicted first."""
    if len(inbox) <= MAX_INBOX:
        return []
    counts = Counter(request.connection for request in inbox)
    evicted, retained = [], {}
    for request in inbox:
        if counts[request.connection] > MAX_INBOX:
            counts[request.connection] -= 1
            evicted.append(request)
        else:
            retained[request.id] = request
    while len(retained) > MAX_TOTAL_INBOX:
        evicted.append(retained.pop(_find_largest_source(list(retained.values()))[0].id))
    return evicted


def _find_largest_source(requests: list[ApprovalRequest]) -> list[ApprovalRequest]:
    """Narrow `requests` to the largest group under each key in turn. Of equal groups, the newest is chosen."""
    for get_key in _SOURCE_KEYS:
        groups = defaultdict(list)
        for request in requests:
            groups[get_key(request)].append(request)
        requests = max(reversed(groups.values()), key=len)
    return requests
