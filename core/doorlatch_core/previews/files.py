"""Previews a file write, edit or move, on servers with the tools of the reference filesystem server."""

import asyncio
import re
from collections.abc import Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import CardPreview
from doorlatch_core.cards.diff import TextDiff, build_diff_line, compute_diff, format_line_count
from doorlatch_core.cards.phrases import describe_move
from doorlatch_core.cards.sentence import ActionPhrase, compose_spans, describe_path, sanitize_label
from doorlatch_core.previews.result import (
    PreviewFetcher,
    PreviewResult,
    ReadToolCaller,
    ToolResultError,
    call_and_check,
)
from doorlatch_core.secrets.marker import REDACTION_MARKER
from doorlatch_core.tool import Json, Tool, as_object, get_result_text

MAX_COMPARED_BYTES = 10_000_000  # bytes
EDIT_WORK_LIMIT = 200_000_000  # characters searched
# Anchored, since the rest of the message repeats a path that the agent chose.
_MISSING = re.compile(r"(?:Error(?: executing tool \w+)?: )?(?:ENOENT: |\[Errno 2\] |Parent directory does not exist)")


class FileInfo(Struct, frozen=True):
    """The existence, type, size and modification time of a path."""

    exists: bool
    is_directory: bool = False
    size: int | None = None
    modified: str = ""

    def format_state(self) -> str:
        """Return the text for `PreviewResult.state`. Inbox files store its digest, so the format must not change."""
        fields = f"exists={self.exists}, is_folder={self.is_directory}, size={self.size}, modified={self.modified!r}"
        return f"Entry({fields})"


class FileServerTools(Struct, frozen=True):
    """The names of the tools with which a file server reads a file and its metadata."""

    read_tool: str | None
    info_tool: str | None

    async def get_file_info(self, call_read_tool: ReadToolCaller, path: str) -> FileInfo:
        text = await _read_text_if_exists(call_read_tool, self.info_tool, path)
        if text is None:
            return FileInfo(False)
        properties = dict(re.findall(r"^(\w+): (.*)$", text, re.MULTILINE))
        size = int(properties["size"]) if re.fullmatch(r"[0-9]{1,18}", properties.get("size", "")) else None
        return FileInfo(True, properties.get("isDirectory") == "true", size, properties.get("modified", ""))

    async def read_file(self, call_read_tool: ReadToolCaller, path: str) -> tuple[FileInfo, str | None]:
        """Return the metadata and text of `path`. The text is None if the file is missing, too large or binary."""
        try:
            file_info = await self.get_file_info(call_read_tool, path)
        except DoorlatchError:
            file_info = FileInfo(True)  # the size is only used to avoid reading a huge file
        if file_info.is_directory:
            raise DoorlatchError(_("This is a folder, not a file, so the request will probably fail."))
        if not file_info.exists or (file_info.size or 0) > MAX_COMPARED_BYTES:
            return file_info, None
        text = await _read_text_if_exists(call_read_tool, self.read_tool, path)
        if text is None:
            return FileInfo(False), None
        return file_info, None if len(text) > MAX_COMPARED_BYTES or "\0" in text or "\ufffd" in text else text


def plan_preview(
    tool: Tool, arguments: Json, tools: Mapping[str, Tool], dry_run_fetcher: PreviewFetcher | None
) -> PreviewFetcher | None:
    """Return None for a tool with other parameters, such as an offset or a mode, since it may behave differently."""

    def has_only_parameters(name: str, *parameters: str) -> bool:
        return name in tools and {parameters[0]} <= set(tools[name].parameters) <= {*parameters}

    def is_call(name: str, *string_parameters: str, optional_parameters: tuple[str, ...] = ()) -> bool:
        has_arguments = all(isinstance(arguments.get(text), str) for text in string_parameters)
        return (
            tool.name == name
            and has_arguments
            and set(string_parameters) <= set(tool.parameters) <= {*string_parameters, *optional_parameters}
        )

    read_tool = next(
        (name for name in ("read_text_file", "read_file") if has_only_parameters(name, "path", "head", "tail")), None
    )
    server = FileServerTools(read_tool, "get_file_info" if has_only_parameters("get_file_info", "path") else None)
    if server.read_tool and is_call("write_file", "path", "content"):
        return partial(_preview_write, server, arguments["path"], arguments["content"])
    if (
        server.read_tool
        and is_call("edit_file", "path", optional_parameters=("edits", "dryRun"))
        and not arguments.get("dryRun")
    ):
        return partial(_preview_edit, server, arguments["path"], arguments.get("edits"), dry_run_fetcher)
    if server.info_tool and is_call("move_file", "source", "destination"):
        return partial(_preview_move, server, arguments["source"], arguments["destination"])
    return None


async def _read_text_if_exists(call_read_tool: ReadToolCaller, tool_name: str | None, path: str) -> str | None:
    if tool_name is None:
        raise DoorlatchError(_("The server has no tool for looking at a file."))
    try:
        return get_result_text(await call_and_check(call_read_tool, tool_name, {"path": path}))
    except ToolResultError as refusal:
        if _MISSING.match(refusal.text):
            return None
        raise


async def _preview_write(
    server: FileServerTools, path: str, content: str, call_read_tool: ReadToolCaller
) -> PreviewResult:
    file_info, before = await server.read_file(call_read_tool, path)
    if before is not None:
        preview_result = await asyncio.to_thread(_preview_text_change, path, before, content)
    elif file_info.exists:
        summary = _("This overwrites a file that is too large to compare, or is not plain text.")
        spans = compose_spans(_("replace everything in {file}"), file=describe_path(path))
        preview_result = PreviewResult(
            CardPreview("ready", summary),
            file_info.format_state(),
            ActionPhrase(spans, "irreversible", (_get_loss_warning(),)),
        )
    else:
        diff = await asyncio.to_thread(compute_diff, "", content)
        summary = _("This is a new file of {lines}. Nothing is overwritten.").format(
            lines=format_line_count(diff.added)
        )
        spans = compose_spans(_("create {file}"), file=describe_path(path))
        preview_result = PreviewResult(
            CardPreview("ready", summary, diff.lines), file_info.format_state(), ActionPhrase(spans)
        )
    if preview_result.action and REDACTION_MARKER in (before or ""):
        # Both versions are redacted, so the diff cannot show this loss.
        warning = _("This file holds one of your stored secrets, which the AI cannot see and would overwrite.")
        preview_result = replace(
            preview_result,
            action=ActionPhrase(preview_result.action.spans, "serious", (warning, *preview_result.action.warnings)),
        )
    return replace(
        preview_result, resolved_warnings=(_("If this file already exists, what it holds now may be lost."),)
    )


async def _preview_edit(
    server: FileServerTools,
    path: str,
    edits: object,
    dry_run_fetcher: PreviewFetcher | None,
    call_read_tool: ReadToolCaller,
) -> PreviewResult:
    before = None
    try:
        file_info, before = await server.read_file(call_read_tool, path)
        if not file_info.exists:
            raise DoorlatchError(_("There is no such file, so the request will probably fail."))
        if before is None:
            raise DoorlatchError(_("The file is too large to compare, or is not plain text."))
        if REDACTION_MARKER in before:  # the text to replace may also occur in the redacted part
            raise DoorlatchError(_("The file holds one of your stored secrets, so Doorlatch cannot see all of it."))
        after = await asyncio.to_thread(_apply_edits, before, edits)
    except DoorlatchError:
        if dry_run_fetcher is None:
            raise
        preview_result = await dry_run_fetcher(call_read_tool)
        if preview_result.diff is None:
            return preview_result
        preview = replace(preview_result.preview, summary=_format_diff_summary(preview_result.diff))
        return PreviewResult(preview, [before, preview_result.state], _build_diff_action(path, preview_result.diff))
    return await asyncio.to_thread(_preview_text_change, path, before, after)


def _apply_edits(text: str, edits: object) -> str:
    """Apply `edits` to `text`. Each `oldText` must occur exactly once, or the result would depend on the server."""
    if not isinstance(edits, list) or len(edits) * len(text) > EDIT_WORK_LIMIT:
        raise DoorlatchError(_("There are too many edits, or they are not in the usual form."))
    text = text.replace("\r\n", "\n")
    for edit in edits:
        old, new = as_object(edit).get("oldText"), as_object(edit).get("newText")
        if not isinstance(old, str) or not isinstance(new, str) or len(edit) != 2:
            raise DoorlatchError(_("There are too many edits, or they are not in the usual form."))
        old = old.replace("\r\n", "\n")
        if not old or text.count(old) != 1:
            raise DoorlatchError(_("The text to be replaced is not in the file, or is there more than once."))
        text = text.replace(old, new.replace("\r\n", "\n"))
    return text


def _preview_text_change(path: str, before: str, after: str) -> PreviewResult:
    diff = compute_diff(before, after)
    if diff.removed or diff.added:
        summary = _format_diff_summary(diff)
        if "\r\n" in before and "\r\n" not in after:
            summary += " " + _("Its line endings may change too.")
        return PreviewResult(CardPreview("ready", summary, diff.lines), before, _build_diff_action(path, diff))
    summary = _("The file already holds exactly this.") if before == after else _("Only the line endings differ.")
    spans = compose_spans(_("save {file}, with the same words"), file=describe_path(path))
    return PreviewResult(CardPreview("ready", summary), before, ActionPhrase(spans))


def _format_diff_summary(diff: TextDiff) -> str:
    if not diff.is_exact:
        return _("This changes an existing file. So much differs that some lines shown as changed may only have moved.")
    template = _("This changes an existing file: {removed} removed, {added} added.")
    return template.format(removed=format_line_count(diff.removed), added=format_line_count(diff.added))


def _build_diff_action(path: str, diff: TextDiff) -> ActionPhrase:
    if not diff.is_exact:
        template = _("rewrite {file}")
    elif not diff.removed:
        template = _("add {added} to {file}")
    elif not diff.added:
        template = _("remove {removed} from {file}")
    elif diff.added == diff.removed:
        template = _("replace {removed} in {file}")
    else:
        template = _("replace {removed} with {added} in {file}")
    spans = compose_spans(
        template, added=format_line_count(diff.added), removed=format_line_count(diff.removed), file=describe_path(path)
    )
    return ActionPhrase(spans, "serious", (_get_loss_warning(),)) if diff.removed else ActionPhrase(spans)


def _get_loss_warning() -> str:
    return _("What is replaced or removed cannot be brought back, unless you have another copy.")


async def _preview_move(
    server: FileServerTools, source: str, destination: str, call_read_tool: ReadToolCaller
) -> PreviewResult:
    source_info, destination_info = (
        await server.get_file_info(call_read_tool, source),
        await server.get_file_info(call_read_tool, destination),
    )
    if not source_info.exists:
        raise DoorlatchError(_("There is nothing of that name to move, so the request will probably fail."))
    lines = (
        build_diff_line("removed", sanitize_label(source, 1_000)),
        build_diff_line("added", sanitize_label(destination, 1_000)),
    )
    summary = _("This moves a folder and everything in it.") if source_info.is_directory else _("This moves one file.")
    action = ActionPhrase(describe_move(source, destination))
    if not destination_info.exists:
        summary += " " + _("Nothing is overwritten.")
    elif destination_info.is_directory:
        summary += " " + _("A folder already has the new name, so the request may fail.")
    else:
        summary += " " + _("A file already has the new name.")
        warning = _("The file that is already there is overwritten for good, unless the server refuses to do that.")
        action = ActionPhrase(action.spans, "serious", (warning,))
    state = [source_info.format_state(), destination_info.format_state()]
    return PreviewResult(CardPreview("ready", summary, lines), state, action)
