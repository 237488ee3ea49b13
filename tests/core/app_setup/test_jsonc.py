import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.app_setup import jsonc

keys = st.sampled_from(["a", "b", "c", "d//", 'e"/*', "é"])
leaves = st.none() | st.integers(2, 9) | st.sampled_from(["", "x // y", "/* z */", "\\", ",}"])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=8)
objects = st.dictionaries(keys, values)


@st.composite
def draw_handwritten_json(draw):
    """An object's text with comments, odd spaces and trailing commas, and the comments in it."""
    comments = []

    def gap():
        kind = draw(st.sampled_from(["", "", " ", "\n  ", "\r\n\t", " // {}\n", "/* {} */", "\n// {}\n  "]))
        if "{}" in kind:
            comments.append(f'note {len(comments)}, "quoted".')
        return kind.format(*comments[-1:])

    def text(value):
        if not isinstance(value, dict | list):
            return json.dumps(value)
        pairs = value.items() if isinstance(value, dict) else [(None, item) for item in value]
        items = [
            gap() + (json.dumps(key) + gap() + ":" + gap() if key else "") + text(item) + gap() for key, item in pairs
        ]
        body = ",".join(items) + ("," if items and draw(st.booleans()) else "") + gap()
        return f"{{{body}}}" if isinstance(value, dict) else f"[{body}]"

    value = draw(objects)
    return value, gap() + text(value) + gap(), comments


@given(draw_handwritten_json(), objects)
def test_any_change_reads_back_and_keeps_every_comment(sample, desired):
    value, text, comments = sample
    assert jsonc.loads(text) == value
    assert jsonc.rewrite_object(text, value) == text
    edited = jsonc.rewrite_object(text, desired)
    assert jsonc.loads(edited) == desired
    assert [comment for comment in comments if comment not in edited] == []


@given(objects, objects, st.sampled_from([None, 2, "\t"]))
def test_strict_json_stays_strict(before, desired, indent):
    assert json.loads(jsonc.rewrite_object(json.dumps(before, indent=indent), desired)) == desired


def test_new_keys_follow_the_files_layout():
    text = '{\r\n\t"a": {\r\n\t\t"url": "x", // why\r\n\t\t"gone": 1,\r\n\t\t"keep": 1\r\n\t}\r\n}'
    assert jsonc.rewrite_object(text, {"a": {"keep": 1, "args": ["n"], "env": {"A": "b"}}}) == (
        '{\r\n\t"a": {\r\n\t\t // why\r\n\t\t"keep": 1,\r\n\t\t"args": ["n"],\r\n'
        '\t\t"env": {\r\n\t\t\t"A": "b"\r\n\t\t}\r\n\t}\r\n}'
    )


def test_of_two_equal_keys_the_last_is_changed_and_both_are_removed():
    assert jsonc.rewrite_object('{"a": 1, "a": 2}', {"a": 3}) == '{"a": 1, "a": 3}'
    assert jsonc.loads(jsonc.rewrite_object('{"a": 1, "b": 5, "a": 2}', {"b": 5})) == {"b": 5}


@pytest.mark.parametrize("text", ["/* never closed", "{} /* never closed", "{ // none\n,}", '{"a": [,]}', "\x1f"])
def test_what_no_app_would_read_is_refused(text):
    with pytest.raises(json.JSONDecodeError):
        jsonc.loads(text)


def test_a_syntax_error_reports_its_line():
    with pytest.raises(json.JSONDecodeError) as error:
        jsonc.loads('/* one\ntwo */ {\n"a": 1\n"b": 2}')
    assert error.value.lineno == 4
