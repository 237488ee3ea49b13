"""Fetches every page of an MCP list."""

from typing import Protocol

from doorlatch_bridge.protocol.pending_requests import ServerError
from doorlatch_bridge.protocol.versions import add_request_meta
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientHandshake
from doorlatch_core.tool import Json, as_object

MAX_PAGES = 1000
MAX_LIST_ITEMS = 20_000


class RequestSender(Protocol):
    """Sends a request to a server and returns its result."""

    async def request(self, method: str, params: Json) -> Json: ...


async def fetch_all_pages(
    upstream: RequestSender, method: str, key: str, client_handshake: ClientHandshake
) -> list[Json]:
    """Return the items of every page of `method`. Some servers end a list with an empty or repeated cursor."""
    items: list[Json] = []
    cursors: list[object] = []
    for _ in range(MAX_PAGES):
        try:
            result = await upstream.request(
                method, add_request_meta({"cursor": cursors[-1]} if cursors else {}, client_handshake)
            )
        except ServerError:
            if cursors[-1:] == [""]:
                return items
            raise
        page, cursor = get_named_items(result, key), result.get("nextCursor")
        if cursor is None or cursor in cursors:
            # A server that ignores the cursor has sent a page for the second time.
            earlier = {item["name"]: item for item in items}
            return items + [item for item in page if earlier.get(item["name"]) != item]
        items += page
        if len(items) > MAX_LIST_ITEMS:
            break
        cursors.append(cursor)
    raise DoorlatchError(
        f"The server's list has more than {MAX_PAGES:,} pages or {MAX_LIST_ITEMS:,} entries, so it was not used."
    )


def get_named_items(result: Json, key: str) -> list[Json]:
    items = result.get(key)
    return [item for item in items if isinstance(as_object(item).get("name"), str)] if isinstance(items, list) else []
