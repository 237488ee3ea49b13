"""Any server result or agent SQL is either parsed or ignored, and never raises."""

from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.cards.statements import parse_statements
from doorlatch_core.previews.dry_run import parse_patch
from doorlatch_core.previews.row_queries import build_selections
from doorlatch_core.previews.tables import extract_count, extract_table

RESULT_FRAGMENTS = [
    *"[]{}(),|:'\"\n+- \\a1\x1b",
    "@@ -1,2 +1 @@\n",
    "+++ a.txt\n",
    '"rows"',
    "Decimal",
    "doorlatch_count",
]
SQL_FRAGMENTS = (
    "DELETE FROM UPDATE SET WHERE USING DROP TABLE TRUNCATE LIMIT WITH AS SELECT t u 1 = ( ) , ; ' -- .".split()
)


@given(st.lists(st.sampled_from(RESULT_FRAGMENTS)).map("".join))
def test_any_answer_gives_a_harmless_diff_a_table_a_count_or_nothing(text):
    result = {"content": [{"type": "text", "text": text}]}
    diff, table, count = parse_patch(f"@@ -1,9 +1,9 @@\n{text}"), extract_table(result), extract_count(result)
    assert diff is None or not any("\x1b" in line.text or "\n" in line.text for line in diff.lines)
    assert table is None or table.rows
    assert count is None or str(count) in text


@given(
    st.sampled_from(["DELETE FROM t", "UPDATE t SET a = 1", "DROP TABLE t"]), st.lists(st.sampled_from(SQL_FRAGMENTS))
)
def test_a_query_for_the_rows_is_cut_from_the_statements_own_text(start, rest):
    text = " ".join([start, *rest])
    for parsed in parse_statements(text, "postgres") or []:
        for selection in build_selections(text, parsed) or []:
            assert selection.table in text
