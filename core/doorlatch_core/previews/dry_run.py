"""Previews a change by calling the tool with its configured dry-run arguments."""

import asyncio
import base64
import re
from collections.abc import Mapping
from functools import partial
from itertools import groupby

from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import CardPreview, DiffLine, LineKind
from doorlatch_core.cards.diff import MAX_DIFF_LINES, TextDiff, build_changed_lines, split_lines
from doorlatch_core.cards.fields import format_json
from doorlatch_core.cards.sentence import sanitize_label
from doorlatch_core.previews.result import PreviewFetcher, PreviewResult, ReadToolCaller, call_and_check
from doorlatch_core.secrets.masking import mask_lines, mask_text, mask_value
from doorlatch_core.tool import Json, Tool, as_object, get_result_text, list_content_blocks

MAX_TEXT_LENGTH = 20_000
MAX_IMAGE_LENGTH = 8_000_000  # characters of base64
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_KINDS: dict[str, LineKind] = {"-": "removed", "+": "added"}


def plan_preview(tool: Tool, arguments: Json, preview_with: Mapping[str, object] | None) -> PreviewFetcher | None:
    return partial(_fetch_dry_run, tool.name, {**arguments, **preview_with}) if preview_with else None


async def _fetch_dry_run(tool_name: str, arguments: Json, call_read_tool: ReadToolCaller) -> PreviewResult:
    return await asyncio.to_thread(_build_result, await call_and_check(call_read_tool, tool_name, arguments))


def _build_result(result: Json) -> PreviewResult:
    structured = as_object(result.get("structuredContent"))
    server_summary, patch = structured.get("summary"), structured.get("diff")
    text = get_result_text(result) or (format_json(mask_value(structured)[0]) if structured else "")
    summary = _("The server’s own preview. Nothing has been changed yet.")
    if isinstance(server_summary, str) and server_summary:
        summary = _("The server says: “{text}”").format(text=sanitize_label(server_summary, 600))
    diff = parse_patch(patch if isinstance(patch, str) else text)
    display_text = ("" if diff else patch) if isinstance(patch, str) else text
    if diff and re.fullmatch(r"\s*(`{3,})diff\n(?:(?!\1).*\n)*+\1\s*", display_text):
        display_text = ""  # it held nothing but the diff
    display_text = mask_text(display_text)
    if len(display_text) > MAX_TEXT_LENGTH:
        display_text = display_text[:MAX_TEXT_LENGTH] + _("… ({count:,} more characters)").format(
            count=len(display_text) - MAX_TEXT_LENGTH
        )
    preview = CardPreview(
        "ready", summary, diff.lines if diff else (), text=escape_invisible(display_text), picture=_extract_png(result)
    )
    return PreviewResult(preview, [server_summary, patch] if patch is not None else [text, structured], diff=diff)


def parse_patch(text: str) -> TextDiff | None:
    """Parse a unified diff anywhere in `text`. Hunks are read by line count, since a line may start with "--"."""
    tagged_lines: list[tuple[LineKind, str]] = []
    old_remaining = new_remaining = 0
    name = ""
    for line in split_lines(text):
        if old_remaining > 0 or new_remaining > 0:
            if not line.startswith("\\"):
                kind = _KINDS.get(line[:1], "same")
                old_remaining, new_remaining = old_remaining - (kind != "added"), new_remaining - (kind != "removed")
                tagged_lines.append((kind, line[1:]))
        elif hunk := _HUNK.match(line):
            old_remaining, new_remaining = int(hunk[2] or 1), int(hunk[3] or 1)
            heading = _("{name}, from line {number}") if name else _("From line {number}")
            if name or tagged_lines or hunk[1] not in ("0", "1"):
                tagged_lines.append(("gap", heading.format(name=name, number=hunk[1])))
        elif line.startswith("+++ "):
            name = line[4:].partition("\t")[0]
            name = name if re.search(r"[./\\]", name) else ""  # ignore a label such as "after"
    if not tagged_lines:
        return None
    kinds = [kind for kind, _text in tagged_lines]
    masked = zip(kinds, mask_lines([text for _kind, text in tagged_lines]), strict=True)
    lines: list[DiffLine] = []
    for kind, run in groupby(masked, lambda pair: pair[0]):
        if len(lines) >= MAX_DIFF_LINES:
            lines.append(DiffLine("gap", _("There are more changes than fit here.")))
            break
        lines += build_changed_lines(kind, [text for _kind, text in run])
    return TextDiff(tuple(lines), kinds.count("removed"), kinds.count("added"))


def _extract_png(result: Json) -> bytes | None:
    for block in list_content_blocks(result, "image"):
        data = block.get("data")
        if isinstance(data, str) and len(data) <= MAX_IMAGE_LENGTH:
            try:
                picture = base64.b64decode(data, validate=True)
            except ValueError:
                continue
            if picture.startswith(b"\x89PNG\r\n\x1a\n"):
                return picture
    return None
