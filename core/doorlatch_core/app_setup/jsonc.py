"""JSON with comments and trailing commas, edited in place so that everything else keeps its exact text."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

STRING = r'"(?:[^"\\]++|\\.)*+"?'
# Group 1 is the text to blank. Strings are skipped, and so are syntax errors, which the decoder must report.
COMMENT = re.compile(rf"{STRING}|(//[^\r\n]*+|/\*.*?\*/)|/\*.*", re.DOTALL)
TRAILING_COMMA = re.compile(rf"{STRING}|[{{\[]\s*+,|(,)(?=\s*+[}}\]])", re.DOTALL)
SPACE = re.compile(r"[ \t\r\n]*+")
DECODER = json.JSONDecoder(parse_constant=str)


class TextSplice(NamedTuple):
    """A replacement of the range from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


class ObjectMember(NamedTuple):
    """One key and value of a JSON object, with their offsets in the source text."""

    key: str
    value: Any
    start: int
    value_start: int
    end: int


def loads(text: str) -> Any:
    """Raises json.JSONDecodeError, whose line is the line in `text`."""
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError:
        strict = _blank_matches(TRAILING_COMMA, _blank_matches(COMMENT, text))
        return {} if SPACE.fullmatch(strict) else DECODER.decode(strict)


def rewrite_object(text: str, desired: dict[str, Any]) -> str:
    """Return `text`, a JSON object, with the minimal edits after which it parses as `desired`."""
    editor = _Editor(text)
    start = editor.skip_space(0)
    if start == len(text):
        return f"{text}{editor.newline if text.strip() else ''}{editor.render_value(desired, '')}{editor.newline}"
    pieces, position = [], 0
    for splice in sorted(editor.change_object(start, desired), key=lambda splice: splice[:2]):
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join(pieces) + text[position:]


def _blank_matches(pattern: re.Pattern[str], text: str) -> str:
    """Replace group 1 of each match of `pattern` with spaces, preserving offsets and line numbers."""
    return pattern.sub(lambda match: re.sub(r"[^\r\n]", " ", match[1]) if match[1] else match[0], text)


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.indent_unit = indented[1] if (indented := re.search(r'\n([ \t]+)"', text)) else "  "
        try:
            DECODER.decode(text)
            self.uncommented = self.strict = text
        except json.JSONDecodeError:
            self.uncommented = _blank_matches(COMMENT, text)
            self.strict = _blank_matches(TRAILING_COMMA, self.uncommented)

    def skip_space(self, position: int, text: str | None = None) -> int:
        match = SPACE.match(text or self.strict, position)
        return match.end() if match else position

    def change_object(self, start: int, desired: dict[str, Any]) -> Iterator[TextSplice]:
        members, closing_offset = self._parse_members(start)
        effective = {member.key: member for member in members}  # of two equal keys, the apps read the last
        added = [key for key in desired if key not in effective]
        kept_members = [member for member in members if member.key in desired]
        ends_with_comma = bool(members) and self._find_comma_after(members[-1]) is not None
        for member in members:
            comma = self._find_comma_after(member)
            if member.key not in desired:
                yield from self._remove_member(member, comma)
                continue
            if member is effective[member.key] and member.value != desired[member.key]:
                yield from self._replace_member(member, desired[member.key])
            needs_comma = member is not kept_members[-1] or bool(added) or ends_with_comma
            if needs_comma and comma is None:
                yield TextSplice(member.end, member.end, ",")
            elif comma is not None and not needs_comma:
                yield TextSplice(comma, comma + 1, "")
        if added:
            yield self._add_members(
                {key: desired[key] for key in added}, start, members, closing_offset, ends_with_comma
            )

    def render_value(self, value: Any, indent: str | None) -> str:
        """Serialize `value`, with lists on one line. If `indent` is None, objects are on one line too."""
        if indent is None or not isinstance(value, dict) or not value:
            return json.dumps(value, ensure_ascii=False)
        return f"{{{self._render_members(value, indent + self.indent_unit)}{self.newline}{indent}}}"

    def _render_members(self, values: dict[str, Any], indent: str | None) -> str:
        separator = " " if indent is None else self.newline + indent
        return ",".join(
            f"{separator}{self.render_value(key, None)}: {self.render_value(item, indent)}"
            for key, item in values.items()
        )

    def _parse_members(self, start: int) -> tuple[list[ObjectMember], int]:
        members = []
        position = self.skip_space(start + 1)
        while self.strict[position] != "}":
            key, after_key = DECODER.raw_decode(self.strict, position)
            value_start = self.skip_space(self.skip_space(after_key) + 1)
            value, end = DECODER.raw_decode(self.strict, value_start)
            members.append(ObjectMember(key, value, position, value_start, end))
            position = self.skip_space(end)
            if self.strict[position] == ",":
                position = self.skip_space(position + 1)
        return members, position

    def _find_comma_after(self, member: ObjectMember) -> int | None:
        position = self.skip_space(member.end, self.uncommented)
        return position if self.uncommented[position] == "," else None

    def _get_line_prefix(self, position: int) -> str:
        return self.text[self.text.rfind("\n", 0, position) + 1 : position]

    def _get_indent(self, position: int) -> str | None:
        """Return the whitespace before `position` on its line, or None if other text precedes it."""
        before = self._get_line_prefix(position)
        return None if before.strip() else before

    def _extract_comments(self, start: int, end: int, indent: str | None) -> str:
        comments = filter(None, COMMENT.findall(self.text, start, end))
        return "".join(f"{comment}{self.newline}{indent or ''}" for comment in comments)

    def _replace_member(self, member: ObjectMember, value: Any) -> Iterator[TextSplice]:
        if isinstance(member.value, dict) and isinstance(value, dict):
            yield from self.change_object(member.value_start, value)
            return
        indent = self._get_indent(member.start)
        yield TextSplice(member.start, member.start, self._extract_comments(member.value_start, member.end, indent))
        yield TextSplice(member.value_start, member.end, self.render_value(value, indent))

    def _remove_member(self, member: ObjectMember, comma: int | None) -> Iterator[TextSplice]:
        indent = self._get_indent(member.start)
        comments = self._extract_comments(member.start, member.end, indent)
        end = member.end
        if comma is not None and not self.text[end:comma].strip():
            end = comma + 1
        elif comma is not None:
            yield TextSplice(comma, comma + 1, "")
        if comments or (indent is not None and not self.text.startswith(("\r", "\n"), end)):
            yield TextSplice(member.start, end, comments)
        else:
            yield TextSplice(self._find_space_start(member.start, stop_at_line=indent is not None), end, "")

    def _find_space_start(self, position: int, stop_at_line: bool = False) -> int:
        """Return the start of the whitespace that ends at `position` or, with `stop_at_line`, its last line break."""
        while self.text[position - 1].isspace():
            position -= 1
            if stop_at_line and self.text[position] == "\n":
                return position - (self.text[position - 1] == "\r")
        return position

    def _add_members(
        self, values: dict[str, Any], start: int, members: list[ObjectMember], closing_offset: int, comma: bool
    ) -> TextSplice:
        line = self._get_line_prefix(start)
        outer_indent = line[: len(line) - len(line.lstrip())]
        position = self._find_space_start(closing_offset)
        if position == start + 1:
            return TextSplice(start, closing_offset + 1, self.render_value(values, outer_indent))
        indent = None
        if "\n" in self.text[position:closing_offset]:
            indent = (self._get_indent(members[-1].start) if members else None) or outer_indent + self.indent_unit
        return TextSplice(position, position, self._render_members(values, indent) + "," * comma)
