"""Reading Chat Completions streams, with no socket in between, so that the test decides where reads end."""

import json
from contextlib import suppress
from dataclasses import astuple, replace
from itertools import accumulate, pairwise
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.models.talk import Draft, following
from tests.core.models.wire import DONE, call_entry, chat_reply, chunk, frame
from turnlog.adapters.openai_compatible.options import RequestOptions
from turnlog.adapters.openai_compatible.request import RequestEncoder
from turnlog.adapters.openai_compatible.response import BodyReader, ReplyAssembler
from turnlog.core.config.models import ModelChoice
from turnlog.core.models.errors import AttemptFailed
from turnlog.core.models.messages import Usage
from turnlog.util.json_text import encode

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
cuts = st.lists(st.integers(0, 10_000), max_size=12)


def read(frames, cuts=()):
    data, draft = b"".join(frames), Draft()
    completion = ReplyAssembler(draft)
    body = BodyReader(completion)
    for start, end in pairwise([0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]):
        body.feed(data[start:end])
        completion.flush()
    body.finish()
    reply = completion.reply(Usage())
    assert ("".join(draft.text), "".join(draft.reasoning)) == (reply.text, reply.reasoning)
    encode([draft.text, draft.reasoning, reply, completion.reported_usage()])
    return reply


def calls_from(entries, cuts=()):
    reply = read([*(chunk({"tool_calls": [call_entry(*entry)]}) for entry in entries), DONE], cuts)
    return [astuple(call) for call in reply.calls]


A, B = '{"k":"a"}', '{"k":"b"}'

# An entry is (index, id, name, arguments), and a call (id, name, arguments).
UNTIDY_CALLS = {
    "interleaved": (
        [(0, "x", "f", ""), (1, "y", "g", ""), (0, None, None, A[:4]), (1, None, None, B), (0, None, None, A[4:])],
        [("x", "f", A), ("y", "g", B)],
    ),
    "no ids": ([(0, None, "f", A), (1, None, "f", A)], [("", "f", A), ("", "f", A)]),
    "one id for all": ([(0, "x", "f", A), (1, "x", "f", A)], [("x", "f", A), ("x", "f", A)]),
    "a number for an id": ([(0, 7, "f", A)], [("7", "f", A)]),
    "no indexes": (
        [(None, "x", "f", A[:4]), (None, None, None, A[4:]), (None, "y", "f", B)],
        [("x", "f", A), ("y", "f", B)],
    ),
    "one index for all": ([(0, "x", "f", ""), (0, "y", "f", ""), (0, "", "", B)], [("x", "f", ""), ("y", "f", B)]),
    "one index and no ids": ([(0, "", "f", A), (0, "", "f", B)], [("", "f", A), ("", "f", B)]),
    "one index and one id, in pieces": (
        [(0, "x", "f", ""), (0, None, None, A), (0, "x", "f", ""), (0, None, None, B)],
        [("x", "f", A), ("x", "f", B)],
    ),
    "neither, and two tools": ([(None, None, "f", None), (None, None, "g", None)], [("", "f", ""), ("", "g", "")]),
    "counted backwards": ([(5, "x", "f", A), (-1, "y", "g", B)], [("x", "f", A), ("y", "g", B)]),
    "a new index for each piece": (
        [(0, "x", "f", ""), (1, None, None, A[:4]), (2, None, None, A[4:])],
        [("x", "f", A)],
    ),
    "a new id for each piece": ([(0, "x", "f", A[:4]), (0, "y", "f", A[4:6]), (0, "z", None, A[6:])], [("x", "f", A)]),
    "id and name in every piece": (
        [(0, "x", "f", '{"k":'), (0, "x", "f", "{}"), (0, "x", "f", "}"), (0, "x", "f", "")],
        [("x", "f", '{"k":{}}')],
    ),
    "the name comes late": ([(0, "x", None, None), (0, None, "f", A)], [("x", "f", A)]),
    "sent again whole": ([(0, "x", "f", A[:4]), (0, None, None, A[4:]), (0, "x", "f", A)], [("x", "f", A)]),
    "announced with empty arguments": ([(0, "x", "f", "{}"), (0, None, None, A)], [("x", "f", A)]),
    "an object for arguments": ([(0, "x", "f", {"k": "é"})], [("x", "f", '{"k": "é"}')]),
    "cut off, then not JSON": ([(0, "x", "f", '{"k'), (1, "y", "f", "no")], [("x", "f", '{"k'), ("y", "f", "no")]),
    "an empty entry": ([(0, None, None, None)], []),
    "a split pair": (
        [(0, "x", "f", '{"k":"\ud83d'), (0, None, None, '\ude00\ud83d"}')],
        [("x", "f", '{"k":"😀\ufffd"}')],
    ),
}


@pytest.mark.parametrize(("entries", "calls"), UNTIDY_CALLS.values(), ids=UNTIDY_CALLS)
def test_irregular_call_fragments(entries, calls):
    assert calls_from(entries) == calls


LOOKS_LIKE_A_DELTA = {"choices": [{"delta": {"content": "a"}}]}
PIECES = st.sampled_from(["a", "", '"}', "\\", "\n\n", "é", "\ud83d", "\ude00", json.dumps(LOOKS_LIKE_A_DELTA)])
OTHER_FIELDS = st.sampled_from([{}, {}, {"refusal": None}, {"refusal": "no"}, {"reasoning_content": "hm"}])


@quick
@given(st.lists(st.tuples(st.lists(PIECES, max_size=4), OTHER_FIELDS), max_size=4), st.sampled_from([b"\n", b"\r\n"]))
def test_chunks_that_arrive_together_read_the_same_as_one_at_a_time(runs, newline):
    chunks = [chunk({"content": text} | others) for texts, others in runs for text in texts]
    frames = [one.replace(b"\n", newline) for one in (*chunks, DONE)]
    assert read(frames) == read(frames, cuts=accumulate(map(len, frames)))


def test_text_chunks_that_arrive_together_are_parsed_once_and_calls_are_never_joined():
    with patch.object(ReplyAssembler, "add_chunk", autospec=True, side_effect=ReplyAssembler.add_chunk) as add_chunk:
        assert read([*(chunk({"content": letter}) for letter in "abcd"), DONE]).text == "abcd"
    assert add_chunk.call_count == 1
    assert len(calls_from([(None, None, "f", {"delta": {"content": letter}}) for letter in "ab"])) == 2


def test_the_number_of_calls_is_bounded():
    with pytest.raises(AttemptFailed) as caught:
        calls_from([(index, None, "f", "{}") for index in range(1025)])
    assert "more than 1024 calls" in caught.value.detail


@quick
@given(st.lists(st.dictionaries(st.just("k"), st.text('{}"a ')), max_size=3), st.integers(1, 9), st.booleans(), cuts)
def test_arguments_join_wherever_they_are_split(arguments, size, repeat_names, cuts):
    calls = [(f"id{index}", "f", json.dumps(value)) for index, value in enumerate(arguments)]
    entries = [
        (index, *((call_id, name) if repeat_names or start == 0 else (None, None)), text[start : start + size])
        for index, (call_id, name, text) in enumerate(calls)
        for start in range(0, len(text), size)
    ]
    assert calls_from(entries, cuts) == calls


@quick
@given(st.text("aé\0\n😀🧪"), st.integers(1, 3), cuts)
def test_text_joins_wherever_its_utf16_and_its_bytes_are_split(text, size, cuts):
    utf16 = text.encode("utf-16-le")
    pieces = [utf16[at : at + 2 * size].decode("utf-16-le", "surrogatepass") for at in range(0, len(utf16), 2 * size)]
    reply = read([*(chunk({"content": piece, "reasoning": piece}) for piece in pieces), DONE], cuts)
    assert (reply.text, reply.reasoning) == (text, text)


def test_no_prefix_of_a_stream_passes_for_a_shorter_reply():
    data = b"".join(chat_reply("One", "Two", think=True, call=True))
    whole = read([data])
    for size in range(len(data)):
        with suppress(AttemptFailed):
            assert read([data[:size]]) == whole


def test_frames_that_are_not_chunks_are_ignored():
    noise = [b": ping\n\n", b"data: keep-alive\n\n", b"data:\n\n", frame(None), frame([1]), frame({"choices": "no"})]
    assert read([*noise, chunk({"content": "Hi"}), *noise, DONE]).text == "Hi"


def test_a_refusal_is_text():
    assert read([chunk({"content": None, "refusal": "No."}), DONE]).text == "No."


KEYS = "content reasoning reasoning_details refusal type text summary thinking data index id name arguments function"
leaves = st.sampled_from([None, True, 0, -1, 1e400, 10**30, "", "thinking", "{}", "\ud83d"])
anything = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
)
deltas = st.dictionaries(st.sampled_from(["content", "reasoning", "reasoning_details", "tool_calls"]), anything)
usages = st.dictionaries(st.sampled_from(["prompt_tokens", "prompt_tokens_details", "cost"]), leaves)


@quick
@given(st.lists(st.builds(chunk, deltas | anything, anything, usage=usages | leaves), max_size=3))
def test_chunks_of_any_shape_give_a_reply_that_can_be_sent_back(chunks):
    reply = read([*chunks, DONE])
    without_calls = replace(reply, calls=())
    json.loads(RequestEncoder(RequestOptions(ModelChoice(name="m"), "")).encode(following(without_calls)))
