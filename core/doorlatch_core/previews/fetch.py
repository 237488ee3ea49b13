"""Fills in a card's preview. The caller supplies `call_read_tool`, which must refuse any call that is not a read."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cache

from msgspec.structs import replace

from doorlatch_core.app_names import format_app_name
from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card, CardPreview
from doorlatch_core.cards.describe import get_unambiguous_sql
from doorlatch_core.cards.sentence import build_headline, get_max_severity
from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.previews import dry_run, files
from doorlatch_core.previews.result import PreviewFetcher, ReadToolCaller
from doorlatch_core.secrets.masking import mask_text
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.tool import Json, Tool

MAX_INLINE_SQL_LENGTH = 300  # characters; parsing more would delay the card
MAX_INLINE_CALL_SIZE = 50_000  # characters; masking more would delay the card
ITEM_SIZE = 100  # the size that each item of a list or an object adds


def is_slow_to_describe(server: ServerSettings, tool: Tool, arguments: Json) -> bool:
    """Whether `describe_call` and `can_preview` are too slow for the event loop with these `arguments`."""
    if sql := get_unambiguous_sql(ToolProfile(tool, server), arguments):
        has_parser = _import_database_planner.cache_info().currsize > 0
        if len(sql) > MAX_INLINE_SQL_LENGTH or not has_parser:
            return True
    size, pending = 0, list[object]([arguments])
    while pending and size <= MAX_INLINE_CALL_SIZE:
        item = pending.pop()
        if isinstance(item, str):
            size += len(item)
        elif isinstance(item, dict | list):
            size += ITEM_SIZE * len(item)
            pending += [*item, *item.values()] if isinstance(item, dict) else item
    return size > MAX_INLINE_CALL_SIZE


def can_preview(server: ServerSettings, tool: Tool, arguments: Json, tools: Mapping[str, Tool]) -> bool:
    return _plan_preview(server, tool, arguments, tools) is not None


async def fetch_preview(
    card: Card,
    app: str,
    server: ServerSettings,
    tool: Tool,
    arguments: Json,
    tools: Mapping[str, Tool],
    call_read_tool: ReadToolCaller,
) -> tuple[Card, str | None]:
    """Return `card` with its preview, and a digest of the observed state, which is None if the preview failed.

    `card` must be the original card, so that no text from an earlier preview remains.
    """
    fetcher = _plan_preview(server, tool, arguments, tools)
    if fetcher is None:
        return replace(card, preview=None), None
    try:
        preview_result = await fetcher(call_read_tool)
    except DoorlatchError as error:
        summary = _("Doorlatch could not check what this would do. {cause}")
        return replace(
            card, preview=CardPreview("failed", summary.format(cause=escape_invisible(mask_text(str(error)))))
        ), None

    card = replace(card, preview=preview_result.preview)
    if action := preview_result.action:
        others = tuple(text for text in card.warnings if text not in preview_result.resolved_warnings + action.warnings)
        card = replace(
            card,
            sentence=build_headline(format_app_name(app), action.spans),
            severity=get_max_severity(action.severity, card.severity) if others else action.severity,
            warnings=action.warnings + others,
        )
    return card, hashlib.sha256(json.dumps(preview_result.state, default=repr).encode()).hexdigest()


def _plan_preview(
    server: ServerSettings, tool: Tool, arguments: Json, tools: Mapping[str, Tool]
) -> PreviewFetcher | None:
    profile = ToolProfile(tool, server)
    dry_run_fetcher = dry_run.plan_preview(tool, arguments, profile.preview_with)
    if get_unambiguous_sql(profile, arguments):
        return _import_database_planner()(server, tool, arguments, tools) or dry_run_fetcher
    return files.plan_preview(tool, arguments, tools, dry_run_fetcher) or dry_run_fetcher


@cache
def _import_database_planner() -> Callable[[ServerSettings, Tool, Json, Mapping[str, Tool]], PreviewFetcher | None]:
    """Lazy, because importing sqlglot takes a quarter of a second."""
    from doorlatch_core.previews.database import plan_preview

    return plan_preview
