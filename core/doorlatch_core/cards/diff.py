"""Computes a line diff with a bounded amount of work."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from msgspec import Struct

from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _, ngettext
from doorlatch_core.cards.card import DiffLine, LineKind
from doorlatch_core.secrets.masking import mask_lines

CONTEXT_LINES = 2
MAX_DIFF_LINES = 400
MAX_LINE_LENGTH = 1_000
WORK_LIMIT = 1_500_000  # line pairs compared; about a third of a second
MAX_PAIRS_WITHOUT_ANCHORS = 200

EditRange = tuple[int, int, int, int]  # old[a:b] is replaced by new[c:d]


class TextDiff(Struct, frozen=True):
    """The displayable lines of a diff, with the counts of removed and added lines."""

    lines: tuple[DiffLine, ...]
    removed: int
    added: int
    is_exact: bool = True  # if False, unchanged lines may be counted as removed and added


def split_lines(text: str) -> list[str]:
    lines = text.replace("\r\n", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def compute_diff(before: str, after: str) -> TextDiff:
    old, new = split_lines(before), split_lines(after)
    edits, is_exact = _find_edits(old, new)
    # Compared unmasked, so that a changed secret still shows as a changed line.
    old, new = mask_lines(old), mask_lines(new)
    lines: list[DiffLine] = []
    position = 0
    for old_start, old_end, new_start, new_end in edits:
        if len(lines) >= MAX_DIFF_LINES:
            lines.append(DiffLine("gap", _("There are more changes than fit here.")))
            break
        lines += _build_context_lines(old, position, old_start)
        removed, added = old[old_start:old_end], new[new_start:new_end]
        start_offsets = [_find_difference_start(*pair) for pair in zip(removed[:MAX_DIFF_LINES], added, strict=False)]
        lines += build_changed_lines("removed", removed, start_offsets) + build_changed_lines(
            "added", added, start_offsets
        )
        position = old_end
    else:
        lines += _build_context_lines(old, position, len(old)) if edits else []
    return TextDiff(tuple(lines), sum(b - a for a, b, _c, _d in edits), sum(d - c for _a, _b, c, d in edits), is_exact)


def build_changed_lines(kind: LineKind, texts: list[str], start_offsets: Sequence[int] = ()) -> list[DiffLine]:
    max_lines = MAX_DIFF_LINES // 2
    lines = [
        build_diff_line(kind, text, start_offsets[index] if index < len(start_offsets) else 0)
        for index, text in enumerate(texts[:max_lines])
    ]
    if (rest := len(texts) - max_lines) > 0:
        more = {"removed": _("… and {lines} removed"), "added": _("… and {lines} added")}.get(kind, _("… and {lines}"))
        lines.append(DiffLine("gap", more.format(lines=format_line_count(rest))))
    return lines


def build_diff_line(kind: LineKind, text: str, start_offset: int = 0) -> DiffLine:
    """Build a DiffLine. A line over MAX_LINE_LENGTH is displayed from `start_offset`, just before its first change."""
    if len(text) > MAX_LINE_LENGTH:
        rest = len(text) - start_offset - MAX_LINE_LENGTH
        ending = _("… ({count:,} more characters)").format(count=rest) if rest > 0 else ""
        text = ("…" if start_offset else "") + text[start_offset : start_offset + MAX_LINE_LENGTH] + ending
    return DiffLine(kind, escape_invisible(text))


def format_line_count(count: int) -> str:
    return ngettext("{count:,} line", "{count:,} lines", count).format(count=count)


def _find_difference_start(old: str, new: str) -> int:
    shared = bisect_left(range(min(len(old), len(new))), True, key=lambda index: old[: index + 1] != new[: index + 1])
    return max(0, shared - 100)


def _build_context_lines(lines: list[str], start: int, end: int) -> list[DiffLine]:
    head, tail = (CONTEXT_LINES if start else 0), (CONTEXT_LINES if end < len(lines) else 0)
    if end - start <= head + tail + 1:
        return [build_diff_line("same", text) for text in lines[start:end]]
    gap = DiffLine("gap", _("{lines} unchanged").format(lines=format_line_count(end - start - head - tail)))
    kept = [build_diff_line("same", text) for text in lines[start : start + head] + lines[end - tail : end]]
    return [*kept[:head], gap, *kept[head:]]


def _find_edits(old: list[str], new: list[str]) -> tuple[list[EditRange], bool]:
    """Return the edits, and whether they are exact. Work is bounded by WORK_LIMIT, so the result is deterministic."""
    edits, is_exact, remaining_work = [], True, WORK_LIMIT
    matcher = SequenceMatcher(None, autojunk=False)
    pending = [(0, len(old), 0, len(new))]
    while pending:
        a, b, c, d = pending.pop()
        while a < b and c < d and old[a] == new[c]:
            a, c = a + 1, c + 1
        while a < b and c < d and old[b - 1] == new[d - 1]:
            b, d = b - 1, d - 1
        pairs = 0
        if a < b and c < d:
            counts = Counter(new[c:d])
            pairs = sum(counts.get(line, 0) for line in old[a:b])
            remaining_work -= (b - a) + (d - c)
        if (
            pairs
            and remaining_work > 0
            and pairs > MAX_PAIRS_WITHOUT_ANCHORS
            and (anchors := _find_anchors(old, new, (a, b, c, d), counts))
        ):
            bounds = [(a - 1, c - 1), *anchors, (b, d)]
            between = [(i + 1, k, j + 1, m) for (i, j), (k, m) in pairwise(bounds) if k > i + 1 or m > j + 1]
            pending += reversed(between)
        elif 0 < pairs <= remaining_work:
            remaining_work -= pairs
            matcher.set_seqs(old[a:b], new[c:d])
            i, j, size = matcher.find_longest_match()
            pending += [(a + i + size, b, c + j + size, d), (a, a + i, c, c + j)]
        elif a < b or c < d:
            edits.append((a, b, c, d))
            is_exact = is_exact and not pairs
    return edits, is_exact


def _find_anchors(old: list[str], new: list[str], span: EditRange, new_counts: Counter[str]) -> list[tuple[int, int]]:
    """Return the longest common subsequence of the lines that are unique on both sides, as in patience diff."""
    a, b, c, d = span
    old_counts = Counter(old[a:b])
    new_index_by_line = {new[j]: j for j in range(c, d) if new_counts[new[j]] == 1 == old_counts.get(new[j])}
    matches = [(i, new_index_by_line[old[i]]) for i in range(a, b) if old[i] in new_index_by_line]
    ends: list[int] = []
    ranks = []
    for _i, j in matches:
        ranks.append(bisect_left(ends, j))
        ends[ranks[-1] : ranks[-1] + 1] = [j]
    anchors: list[tuple[int, int]] = []
    for match, rank in zip(reversed(matches), reversed(ranks), strict=True):
        if rank == len(ends) - len(anchors) - 1:
            anchors.append(match)
    return anchors[::-1]
