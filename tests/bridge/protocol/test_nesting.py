import json

from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.protocol.nesting import is_nested_deeper

texts = st.text('[]{}"\\/\n\tnu é', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
)


def measure_depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(measure_depth, value.values() if isinstance(value, dict) else value), default=0)


@given(values, st.booleans())
def test_it_agrees_with_a_parser_whatever_the_texts_hold(value, only_ascii):
    frame, depth = json.dumps([value], ensure_ascii=only_ascii).encode(), measure_depth([value])
    assert is_nested_deeper(frame, depth - 1) and not is_nested_deeper(frame, depth)


def test_a_single_text_response_is_measured_by_the_bytes_around_the_text():
    def answer(text, beside=0):
        return json.dumps({"result": {"content": [{"text": text}], "_meta": beside}}).encode()

    deep = json.loads("[" * 300 + "]" * 300)
    assert not is_nested_deeper(answer("[" * 1000), 256)
    assert is_nested_deeper(answer(deep), 256) and is_nested_deeper(answer("[" * 1000, deep), 256)


def test_string_state_and_depth_carry_over_between_chunks():
    frame = json.dumps([["[" * 600_000, "]" * 600_000, [[]] * 200_000, [[[]]]]]).encode()
    assert is_nested_deeper(frame, 4) and not is_nested_deeper(frame, 5)
