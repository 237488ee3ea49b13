import random

from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.cards.diff import MAX_DIFF_LINES, _find_edits, compute_diff

lines = st.lists(st.sampled_from("abcdefgh") | st.integers(0, 300).map(str), max_size=150)


@given(lines, lines)
def test_the_edits_turn_the_old_text_into_the_new(old, new):
    old, new = old * 2 + new, new + old
    result = list(old)
    for a, b, c, d in reversed(_find_edits(old, new)[0]):
        result[a:b] = new[c:d]
    assert result == new


def test_context_and_gaps():
    before = "".join(f"line {n}\r\n" for n in range(20))
    diff = compute_diff(before, before.replace("line 10\r", "ten").replace("\r", ""))
    assert [(line.kind, line.text) for line in diff.lines] == [
        ("gap", "8 lines unchanged"),
        ("same", "line 8"),
        ("same", "line 9"),
        ("removed", "line 10"),
        ("added", "ten"),
        ("same", "line 11"),
        ("same", "line 12"),
        ("gap", "7 lines unchanged"),
    ]


def test_scattered_changes_in_a_large_file_are_counted_exactly():
    old = [f"line {n}" if n % 3 else "" for n in range(60_000)]
    new = [f"changed {n}" if n % 300 == 1 else line for n, line in enumerate(old)]
    diff = compute_diff("\n".join(old), "\n".join(new))
    assert (diff.removed, diff.added, diff.is_exact) == (200, 200, True)
    assert len(diff.lines) < MAX_DIFF_LINES + 20
    assert diff.lines[-1].text == "There are more changes than fit here."


def test_a_diff_over_the_work_limit_is_marked_inexact():
    choices = random.Random(1).choices
    assert not compute_diff("\n".join(choices("ab", k=50_000)), "\n".join(choices("ab", k=50_000))).is_exact


def test_a_change_deep_in_a_long_line_is_shown():
    diff = compute_diff("x" * 9_000 + "old" + "y" * 9_000, "x" * 9_000 + "new" + "y" * 9_000)
    assert "xoldy" in diff.lines[0].text
    assert "xnewy" in diff.lines[1].text


def test_a_changed_secret_is_a_changed_line():
    diff = compute_diff("PASSWORD=one1", "PASSWORD=two2")
    assert [line.text for line in diff.lines] == ["PASSWORD=[hidden]"] * 2
