import asyncio

from turnlog.core.log.codec import Served
from turnlog.core.store.feed import Channel


def test_the_feed_sends_readers_to_the_database_rather_than_across_a_gap():
    channel = Channel()
    for seq in (1, 3, 2):
        channel.publish([Served(seq, "turn", "type", b"")])
    assert channel.since(0) is None
    assert [event.seq for event in channel.since(1)] == [2]


async def test_progress_is_gathered_for_readers_and_an_end_is_not():
    channel = Channel()
    for seq, (kind, is_gathered) in enumerate([("tool_call_started", True), ("turn_completed", False)], 1):
        waiting = asyncio.create_task(channel.changed(60))
        await asyncio.sleep(0)
        channel.publish([Served(seq, "turn", kind, b"{}")])
        assert [waiter.done() for waiter in channel.waiters] == [not is_gathered]
        assert await waiting
