"""Our reader of server-sent events, against httpx's."""

import itertools

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.upstream.remote.events import EventTooLargeError, SseParser

FIELDS = st.sampled_from(["data:", "data: ", "data", "event: ", "id:", "retry: ", ":", "other: ", ""])
LINES = st.tuples(FIELDS, st.text("ab1 :é\u2028\f", max_size=4), st.sampled_from(["\n", "\r", "\r\n"])).map("".join)
STREAMS = st.tuples(st.sampled_from(["", "\ufeff"]), st.lists(LINES).map("".join), st.just("\n\n")).map("".join)


def parse_events(chunks):
    reader = SseParser()
    return [event for chunk in chunks for event in reader.feed(chunk)]


@given(STREAMS, st.sets(st.integers(1, 60)))
def test_any_stream_in_any_chunks_is_read_as_httpx_reads_it(text, cuts):
    content = text.encode()
    chunks = [content[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None])]
    headers = {"Content-Type": "text/event-stream; charset=utf-8-sig"}
    response = httpx2.Response(200, headers=headers, content=content, request=httpx2.Request("GET", "http://a.test"))
    theirs = [(event.event, event.data.encode().split()) for event in httpx2.EventSource(response)]
    ours = [(event.kind.decode() or "message", event.frame.split()) for event in parse_events(filter(None, chunks))]
    assert [event for event in ours if event[1]] == [event for event in theirs if event[1]]


def test_an_event_gives_its_id_and_pause_and_keeps_its_bytes():
    priming, answer = parse_events(
        [b"id: 7\nretry: 500\ndata:\n\n", b'retry: soon\ndata: {"a":\ndata: "\xff"}\n\ndata: cut']
    )
    assert (priming.id, priming.retry_ms, priming.is_message) == (b"7", 500, False)
    assert (answer.frame, answer.retry_ms, answer.is_message) == (b'{"a": "\xff"}\n', None, True)


@pytest.mark.parametrize("chunk", [b"x" * 100, b"data: x\n" * 12, b": x\n" * 25])
def test_an_event_that_never_ends_is_refused(chunk, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME_BYTES", 1000)
    assert len(parse_events([chunk * 5, b"\n\n"] * 5)) >= 5
    with pytest.raises(EventTooLargeError):
        parse_events(itertools.repeat(chunk))
