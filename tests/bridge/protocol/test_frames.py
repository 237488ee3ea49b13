import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import FrameError, FrameSplitter, OversizedFrame
from doorlatch_bridge.protocol.request_ids import extract_edges, identify_frame
from doorlatch_bridge.relay.heartbeat import HeartbeatSender
from doorlatch_bridge.system.processes import build_batch_command_line
from doorlatch_core.base.errors import DoorlatchError

TEXT = st.sampled_from(['"a"', '"\\u0061"', '"b"', '":"', '"\\u003a"', '"\\\\u003a"', '"\\ud83d"', '"é"'])
JSON = st.recursive(
    TEXT | st.sampled_from(["1", "1.0", "1e400", "9" * 30, "null"]),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{','.join(items)}]")
        | st.lists(st.tuples(TEXT, inner), max_size=3).map(lambda pairs: "{" + ",".join(map(" : ".join, pairs)) + "}")
    ),
)


@pytest.mark.parametrize("padding", ["", " " * frames.SHORT_FRAME_BYTES], ids=["short", "long"])
@given(JSON)
def test_a_frame_is_refused_exactly_if_a_key_repeats(padding, value):
    repeats = []
    frame = f'{{"id":1,"method":"m",{padding}"params":{{"x":{value}}}}}\n'.encode()
    json.loads(frame, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) != len(pairs)))
    if any(repeats):
        with pytest.raises(FrameError, match="twice"):
            frames.parse_message(frame)
    else:
        assert frames.parse_message(frame).body == json.loads(frame)


@given(JSON, st.integers(0, 12))
def test_values_are_counted_as_a_parser_would_and_text_is_not(value, limit):
    def starts(item):
        """Each list or object, and each of its members after the first."""
        members = item if isinstance(item, list) else []
        return max(len(members), isinstance(item, list)) + sum(map(starts, members))

    frame = f'["a,[{{,\\",[{{", {value}]'.encode()
    expected = starts(json.loads(frame, object_pairs_hook=lambda pairs: [item for _, item in pairs]))
    with mock.patch.object(frames, "MAX_VALUES", limit + 1):
        if expected > limit + 1:
            with pytest.raises(FrameError, match="values"):
                frames.check_value_count(frame)
        else:
            frames.check_value_count(frame)


@given(st.binary(max_size=40) | JSON.map(str.encode))
def test_any_bytes_give_a_message_or_a_refusal(frame):
    assert identify_frame(frame)[0] is None
    try:
        assert frames.parse_message(frame).body == json.loads(frame)
    except FrameError as error:
        assert str(error).startswith("it")


@given(st.lists(st.text("ab\n", min_size=1).map(str.encode)))
def test_frames_do_not_depend_on_how_the_bytes_arrive(chunks):
    framer = FrameSplitter()
    frames_received = [frame for chunk in chunks for frame in framer.feed(chunk)]
    *lines, rest = b"".join(chunks).split(b"\n")
    assert frames_received == [line + b"\n" for line in lines] and framer.get_partial_edges() == rest


def test_an_oversized_frame_keeps_only_its_edges(monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME_BYTES", 10_000)
    framer = FrameSplitter()
    stream = b'{"result":"' + b"x" * 500_000 + b'","id":7}\n{}\n'
    big, small = (frame for at in range(0, len(stream), 1000) for frame in framer.feed(stream[at : at + 1000]))
    assert isinstance(big, OversizedFrame) and len(big.edges) < 5000 and identify_frame(big.edges) == (7, False)
    assert small == b"{}\n"


@pytest.mark.parametrize("order", ["jsonrpc id method params", "method params jsonrpc id", "params method id jsonrpc"])
def test_the_id_of_a_large_frame_is_the_top_level_id(order):
    fields = {
        "jsonrpc": "2.0",
        "id": 'a"b',
        "method": "m",
        "params": {"id": 1, "x": "y" * 100_000, "z": {"a": 1, "id": 2}},
    }
    assert identify_frame(extract_edges(json.dumps({key: fields[key] for key in order.split()}).encode())) == (
        'a"b',
        True,
    )
    del fields["id"]
    assert identify_frame(json.dumps(fields).encode())[0] is None


def test_patching_keeps_the_bytes_of_everything_else():
    frame = b'{"id":1,"params":{"arguments":{"n":0.12345678901234567890},"requestState":"ours"}}\n'
    assert frames.patch_frame(frame, params=frames.NestedPatch(requestState=None)) == frame.replace(
        b',"requestState":"ours"', b""
    )
    half_an_emoji = b'{"result":{"a":"\\ud83d","b":1}}'
    assert frames.patch_frame(half_an_emoji, result=frames.NestedPatch(b=None)) == b'{"result":{"a":"\\ud83d"}}\n'


@pytest.mark.anyio
async def test_the_servers_progress_rises_above_the_heartbeats(monkeypatch):
    monkeypatch.setattr("doorlatch_bridge.relay.heartbeat.HEARTBEAT_INTERVAL_SECONDS", 0)
    sent = []

    def send(frame):
        sent.append(json.loads(frame)["params"]["progress"])
        if len(sent) == 2:
            raise EOFError

    heartbeats = HeartbeatSender(send)
    with pytest.raises(EOFError):
        await heartbeats.send_heartbeats("t")
    server_progress = frames.encode_frame(
        frames.build_notification("notifications/progress", {"progressToken": "t", "progress": 0, "total": 5})
    )
    assert sent == [1, 2] and json.loads(heartbeats.offset_progress(server_progress))["params"] == {
        "progressToken": "t",
        "progress": 3,
        "total": 8,
    }


def test_a_batch_file_gets_quoted_arguments_or_is_refused():
    line = build_batch_command_line("cmd.exe", ["npx.cmd", "C:\\My Files\\a&b\\", "%PATH%"])
    assert line.endswith('/c ""npx.cmd" "C:\\My Files\\a&b\\\\" "%%cd:~,%PATH%%cd:~,%""')
    with pytest.raises(DoorlatchError, match="line break"):
        build_batch_command_line("cmd.exe", ["npx.cmd", "a\nb"])
