from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.protocol import frames
from doorlatch_core.base import codec
from doorlatch_core.base.hashing import compute_digest

FLOAT_LITERALS = st.from_regex(
    r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,20}([eE][+-]?[0-9]{1,3})?|e[0-9]{1,3})", fullmatch=True
)


@given(FLOAT_LITERALS, st.sampled_from(["", "\\ud800", "x" * 2000]))
def test_a_number_is_written_back_as_it_was_read(literal, text):
    frame = f'{{"params":{{"n":[{literal}],"text":"{text}"}}}}\n'.encode()
    body = frames.parse_message(frame).body
    assert body["params"]["n"] == [float(literal)] and str(body["params"]["n"][0]) == literal
    assert frames.encode_frame(codec.decode(codec.encode(body), dict)) == frame
    assert literal.encode() in frames.patch_frame(b'{"id":1}\n', params=body["params"])


def test_numbers_that_round_to_one_float_have_different_digests():
    assert compute_digest(codec.load_json("12345678901234567.89")) != compute_digest(
        codec.load_json("12345678901234567.99")
    )
