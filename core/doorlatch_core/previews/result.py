"""The types and the tool-call helper that all previews share."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import CardPreview
from doorlatch_core.cards.diff import TextDiff
from doorlatch_core.cards.sentence import ActionPhrase, sanitize_label
from doorlatch_core.tool import Json, get_result_text

ReadToolCaller = Callable[[str, Json], Awaitable[Json]]


class PreviewResult(Struct, frozen=True):
    """A fetched preview, the state that it observed, and refinements to the card."""

    preview: CardPreview
    state: object  # JSON that changes whenever approval must be requested again
    action: ActionPhrase | None = None  # a more specific description than the card's
    resolved_warnings: tuple[str, ...] = ()  # conditional warnings that the preview makes obsolete
    diff: TextDiff | None = None  # the server's diff, if it returned one


PreviewFetcher = Callable[[ReadToolCaller], Awaitable[PreviewResult]]


class ToolResultError(DoorlatchError):
    """The server answered with an error."""

    def __init__(self, text: str) -> None:
        super().__init__(_("The server said: “{text}”").format(text=sanitize_label(text, 300)))
        self.text = text


async def call_and_check(call_read_tool: ReadToolCaller, tool_name: str, arguments: Json) -> Json:
    result = await call_read_tool(tool_name, arguments)
    if result.get("isError"):
        raise ToolResultError(get_result_text(result))
    return result
