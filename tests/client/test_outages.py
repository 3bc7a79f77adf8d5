import socket

import pytest

from tests.client.relay import EMPTY_STREAM, NOTHING, UNAVAILABLE, WEB_PAGE, relay_to
from turnlog.client import ApiError, Client, ClientError, Delta, Event, Unreachable
from turnlog.core.config.models import ProfileSettings
from turnlog.testing import script


@pytest.fixture
async def relay(client):
    async with relay_to(client.url) as relay:
        yield relay


@pytest.fixture
async def distant(relay):
    async with Client(relay.url, "the-token") as client:
        yield client


async def test_a_message_whose_response_is_lost_is_admitted_once(relay, distant):
    relay.swaps += [NOTHING, UNAVAILABLE, NOTHING]
    answer = await distant.ask("hi")
    events = (await distant.events(answer.turn.thread_id)).events
    assert not relay.swaps
    assert [event.type for event in events].count("user_message") == 1
    assert len((await distant.threads()).threads) == 1


async def test_a_deletion_whose_response_is_lost_succeeds(relay, distant):
    await distant.profiles.put("brief", ProfileSettings())
    relay.swaps += [UNAVAILABLE]
    await distant.profiles.delete("brief")
    assert "brief" not in [profile.name for profile in (await distant.profiles.list()).profiles]
    with pytest.raises(ApiError) as raised:
        await distant.profiles.delete("brief")
    assert raised.value.code == "not_found"


async def test_a_stream_cut_after_every_item_repeats_and_loses_nothing(relay, distant, model):
    whole = "".join(f"w{number} " for number in range(30))
    turn = await distant.send(script({"reasoning": "hm", "words": 30, "gap_ms": 10, "hold": "gate"}))
    drafts, seqs = {"reasoning_delta": "", "text_delta": ""}, []
    async for item in distant.stream_turn(turn.turn_id):
        relay.cut()
        if isinstance(item, Event):
            seqs.append(item.seq)
        else:
            drafts[item.type] += item.text
        if len(drafts["text_delta"]) >= len(whole):
            model.release("gate")
    assert drafts == {"reasoning_delta": "hm", "text_delta": whole}
    assert seqs == [1, 2, 3, 4]


async def test_a_draft_that_starts_again_has_a_new_id(client, model):
    turn = await client.send(script({"text": "again", "hold": "gate", "cut_after": 1}))
    drafts = {}
    async for item in client.stream_turn(turn.turn_id):
        if isinstance(item, Delta):
            drafts[item.message_id] = drafts.get(item.message_id, "") + item.text
            model.release("gate")
        if len(drafts) == 2:
            await client.cancel(turn.turn_id)
    assert list(drafts.values())[:2] == ["again", "again"]


async def test_a_stream_closed_early_is_not_mistaken_for_the_turns_end(relay, distant):
    turn = (await distant.ask("hi")).turn
    relay.swaps += [EMPTY_STREAM, EMPTY_STREAM, UNAVAILABLE]
    assert [event.seq async for event in distant.stream_turn(turn.turn_id, after=2)] == [3, 4]


async def test_it_gives_up_on_a_server_that_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with Client(f"http://127.0.0.1:{closed.getsockname()[1]}", "t", retry_s=0.1) as client:
            with pytest.raises(Unreachable, match="Connection refused"):
                await client.send("hi")
            with pytest.raises(Unreachable):
                await anext(client.stream_thread("t"))


async def test_it_gives_up_on_a_server_that_stays_unavailable(relay):
    relay.swaps += [UNAVAILABLE] * 100
    async with Client(relay.url, "the-token", retry_s=0.1) as client:
        with pytest.raises(ApiError) as caught:
            await client.threads()
    assert caught.value.status == 503


async def test_a_server_that_is_not_turnlog_is_reported(relay, distant):
    relay.swaps += [WEB_PAGE, WEB_PAGE]
    for request in (distant.threads(), anext(distant.stream_thread("t"))):
        with pytest.raises(ClientError) as caught:
            await request
        assert caught.value.code == "bad_response"


async def test_a_request_that_is_not_idempotent_is_not_retried(relay, distant):
    relay.swaps += [NOTHING, UNAVAILABLE]
    with pytest.raises(Unreachable, match="may have been carried out"):
        await distant.connections.add("acme", "the-credential")
    with pytest.raises(ApiError):
        await distant.connections.rotate_key()
    assert [entry.action for entry in (await distant.audit()).entries] == ["key.rotated", "connection.added"]
