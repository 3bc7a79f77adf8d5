from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.util.sse import Frame, SseParser

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def parse(data, cuts=(), **options):
    parser = SseParser(**options)
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [frame for start, end in pairwise(edges) for frame in parser.feed(data[start:end])] + parser.finish()


def message(data):
    return Frame("message", data, None)


@pytest.mark.parametrize(
    ("data", "frames"),
    [
        (b"data: a\n\ndata:b\n\ndata:  c\n\n", [message("a"), message("b"), message(" c")]),
        (b"data: a\r\rdata: b\r\n\r\n", [message("a"), message("b")]),
        (b"data: a\r\ndata\r\ndata: b\r\n\r\n", [message("a\n\nb")]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [message("a")]),
        (b": ping\n\n\n\nretry: 5\n\nevent: lone\n\n: c\ndata: a\n\n", [message("a")]),
        (b"id: 7\nevent: e\ndata: a\n\ndata: b\n\n", [Frame("e", "a", "7"), message("b")]),
        (b"id: \0\ndata: a\n\n", [message("a")]),
        (b" data: a\n\n", [message("a")]),
        ("data: a\u2028b\x85c\x0bd😀\n\n".encode(), [message("a\u2028b\x85c\x0bd😀")]),
        (b"data: \xff\n\n", [message("\ufffd")]),
        (b"data: a\n\ndata: last", [message("a"), message("last")]),
        (b"", []),
    ],
)
def test_framing_whole_and_byte_by_byte(data, frames):
    assert parse(data) == frames
    assert parse(data, cuts=range(len(data))) == frames


def test_a_frame_is_given_as_soon_as_its_blank_line_begins():
    assert SseParser().feed(b"data: a\r\n\r") == [message("a")]


line = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"), max_size=6)
frames = st.builds(Frame, line.filter(bool), st.lists(line, min_size=1, max_size=3).map("\n".join), st.none() | line)
cuts = st.lists(st.integers(0, 1000), max_size=20)


@quick
@given(st.lists(frames, max_size=4), st.sampled_from(["\n", "\r", "\r\n"]), cuts)
def test_what_is_written_is_read_however_it_is_split(frames, ending, cuts):
    lines = []
    for frame in frames:
        lines += [f"event: {frame.event}", ": comment", *(f"data: {part}" for part in frame.data.split("\n"))]
        lines += [""] if frame.id is None else [f"id: {frame.id}", ""]
    assert parse("".join(line + ending for line in lines).encode(), cuts) == frames


@quick
@given(st.lists(st.sampled_from([b"\n", b"\r", b"data: ", b"id:", b":", b"x", b"\xef\xbb\xbf", b"\xf0\x9f"])), cuts)
def test_splitting_never_changes_what_any_bytes_mean(pieces, cuts):
    data = b"".join(pieces)
    assert parse(data, cuts) == parse(data)


@pytest.mark.parametrize("data", [b"data: " + b"x" * 100, b"data: " + b"x" * 100 + b"\n\n", b"data: x\n" * 20])
@pytest.mark.parametrize("cuts", [(), range(200)])
def test_a_frame_is_bounded(data, cuts):
    with pytest.raises(ValueError, match="larger than 64 bytes"):
        parse(data, cuts, max_frame_bytes=64)


def test_the_bound_is_not_on_a_chunk():
    assert len(parse(b"data: x\n\n" * 100, max_frame_bytes=64)) == 100
