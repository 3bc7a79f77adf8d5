import asyncio

from tests.core.budget.support import DIME, PRICES, ledger, lookup, reserved
from tests.core.models.server import ScriptedServer, plain
from tests.support.rig import running
from turnlog.core.errors import StoreUnavailable
from turnlog.core.store.store import Store
from turnlog.core.store.turn_commits import TurnCommit
from turnlog.testing import call, script


def brief(rows):
    return [(row["outcome"], row["cost_nano_usd"], bool(row["estimated"])) for row in rows]


async def test_every_attempt_has_a_row_and_the_turn_is_their_sum(start, model):
    rig = await start(model=model.settings | PRICES | {"max_attempts": 2}, tools=[lookup])
    refused_once = {"calls": [call("lookup", key="a")], "usage": DIME, "status": 500, "times": 1}
    events = await rig.run(script(refused_once, {"text": ["abc"] * 5, "cut_after": 3, "gap_ms": 20}))
    cut = ("model_unavailable", 300_000, True)
    assert brief(await ledger(rig)) == [("model_unavailable", 0, False), ("ok", 100_000_000, False), cut, cut]
    assert (events.end["usage"]["cost_usd"], events.end["usage"]["estimated"]) == (0.1006, True)
    assert (await rig.get(f"/v1/turns/{events[0]['turn_id']}"))["usage"] == events.end["usage"]


async def test_a_cancelled_stream_is_charged_for_what_it_wrote(start, model):
    rig = await start(model=model.settings | PRICES)
    turn = await rig.say(script({"text": "x" * 300, "hold": "never"}))
    await rig.first(turn, "text_delta")
    await rig.cancel(turn)
    await rig.finish(turn)
    assert (brief(await ledger(rig)), await reserved(rig)) == ([("cancelled", 10_000_000, True)], [])


async def test_a_reply_without_usage_is_an_estimate_and_cache_hits_show(start):
    server = ScriptedServer()
    await server.start()
    choices = {"choices": [{"message": {"content": "x" * 30}, "finish_reason": "stop"}]}
    counts = {"prompt_tokens": 50, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 40}}
    server.will(
        plain(choices), plain(choices | {"usage": counts | {"completion_tokens_details": {"reasoning_tokens": 4}}})
    )
    rig = await start(model={"name": "local", "base_url": server.url})
    guessed, counted = [(await rig.run("hello")).end["usage"] for _ in range(2)]
    await server.close()
    assert (guessed["output_tokens"], guessed["estimated"], guessed["cost_usd"]) == (10, True, None)
    assert counted == {
        "input_tokens": 50,
        "output_tokens": 9,
        "cost_usd": None,
        "cached_tokens": 40,
        "reasoning_tokens": 4,
        "unpriced_tokens": 59,
    }


async def test_an_attempt_interrupted_by_a_stop_is_charged_its_input_once_and_keeps_no_reservation(build, model):
    settings = model.settings | PRICES | {"input_usd_per_mtok": 1}
    async with running(build(model=settings)) as rig:
        turn = await rig.say(script({"text": "hi", "usage": DIME, "hold": "go"}))
        await model.reached("go")
        (held,) = await reserved(rig)
    model.release("go")
    async with running(build(model=settings)) as rig:
        assert (await rig.finish(turn)).answer == "hi"
        assert brief(await ledger(rig)) == [("interrupted", held["input_nano_usd"], True), ("ok", 100_010_000, False)]
        assert await reserved(rig) == []


async def test_a_turn_cancelled_while_its_reservation_seems_to_fail_keeps_no_reservation(start, model, monkeypatch):
    rig = await start(model=model.settings | PRICES, tools=[lookup])
    write = Store.write

    async def lose_the_answer(store, work, *args, **options):
        result = await write(store, work, *args, **options)
        change = args[0] if args and isinstance(args[0], TurnCommit) else None
        if change and change.then and result.accepted and not (change.events or change.decided):
            await rig.cancel(change.turn_id)
            raise StoreUnavailable("no answer came", maybe_written=True)
        return result

    monkeypatch.setattr(Store, "write", lose_the_answer)
    events = await rig.run(script([call("lookup", key="a"), call("lookup", key="b")], "done"))
    assert events.types[-1] == "turn_cancelled"
    assert not await reserved(rig)


async def test_a_fork_is_not_charged_and_a_deletion_refunds_nothing(start, model):
    rig = await start({"budget": {"user_day_usd": 0.11}}, model=model.settings | PRICES)
    turn = (await rig.run(script({"text": "hi", "usage": DIME})))[0]["turn_id"]
    assert (await rig.http("POST", f"/v1/turns/{turn}/fork", {"thread_id": "copy"})).status == 201
    await asyncio.gather(*(rig.http("DELETE", f"/v1/threads/{thread}") for thread in ("t", "copy")))
    assert len(await ledger(rig)) == 1
    assert (await rig.run("more")).end["partial_reason"] == "budget_exhausted"
