import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.values import json_values, texts
from turnlog.core.log.codec import NewerDataError, pack, unpack
from turnlog.core.log.events import AssistantMessage, CallDetail, RequestedCall, ToolCallCompleted, UserMessage
from turnlog.core.store import stored_events

LIMIT = 4096

calls = st.lists(st.dictionaries(st.text(max_size=5), json_values, max_size=3), max_size=4).map(
    lambda all_arguments: tuple(
        RequestedCall(call_id=f"c{n}", tool="t", arguments=a) for n, a in enumerate(all_arguments)
    )
)
events = (
    st.builds(UserMessage, text=texts, key=st.none())
    | st.builds(ToolCallCompleted, call_id=st.just("c"), tool=st.just("t"), result=json_values)
    | st.builds(AssistantMessage, message_id=st.just("m"), text=texts, reasoning=texts, calls=calls)
)


def packed(event):
    return pack(event, thread_id="t", turn_id="turn", seq=1, time_ms=0, max_bytes=LIMIT)


@given(events)
def test_any_event_fits_keeps_its_ids_and_round_trips(event):
    stored = packed(event)
    data = json.loads(stored.served.body)["data"]
    assert len(stored.served.body) <= LIMIT
    assert b"\n" not in stored.served.body
    assert data.get("artifact_id") == (stored.overflow and stored.overflow.artifact_id)
    assert [call["call_id"] for call in data.get("calls", ())] == [c.call_id for c in getattr(event, "calls", ())]
    assert unpack(stored.served.body, stored.private, stored.overflow and stored.overflow.content) == event


def test_the_private_part_is_in_neither_the_served_bytes_nor_the_artifact():
    details = {"c": CallDetail(provider_id="hidden", arguments={"password": "hidden"})}
    reply = AssistantMessage(message_id="m", text="x" * 9000, calls=(), details=details, replay={"sig": "hidden"})
    stored = packed(reply)
    assert b"hidden" not in stored.served.body + stored.overflow.content
    assert stored.private.count(b"hidden") == 3


def test_a_later_type_is_skipped_and_a_later_version_refused():
    envelope = json.loads(packed(UserMessage(text="hi", key=None)).served.body)
    assert unpack(json.dumps(envelope | {"type": "from_the_future"}), None, None) is None
    with pytest.raises(NewerDataError):
        unpack(json.dumps(envelope | {"v": 2}), None, None)


@pytest.mark.parametrize("size", [0, 900, 1000, 1020, 5000, 40_000, 70_000])
def test_a_stored_body_decompresses_to_the_served_bytes(size):
    body = b'{"text":"%b"}' % (b"word " * size)[:size]
    assert stored_events.decompress(stored := stored_events.compress(body)) == body
    assert (len(stored) < len(body)) == (len(body) >= stored_events.MIN_COMPRESSED_BYTES)


def test_a_number_that_json_lacks_is_stored_as_null():
    stored = packed(ToolCallCompleted(call_id="c", tool="t", result={"a": [float("nan"), float("inf")]}))
    assert json.loads(stored.served.body)["data"]["result"] == {"a": [None, None]}
