from tests.support.rig import said
from tests.support.world import World
from turnlog.core.store import history
from turnlog.testing import call, script


async def test_a_turn_that_waited_continues_from_the_cache_and_one_cancelled_there_does_not(start, model, monkeypatch):
    rig, reads, read = await start(tools=World().tools()), [], history.context_turns
    monkeypatch.setattr(history, "context_turns", lambda *arguments: reads.append(1) or read(*arguments))
    await rig.run(script("one"))
    turn = await rig.say(script(call("mail", to="a"), call("mail", to="b"), "sent"))
    for _ in range(2):
        await rig.pending()
        await rig.reaches(turn, "waiting")
        await rig.answer_next()
    assert ((await rig.finish(turn)).answer, reads) == ("sent", [])
    cached = model.requests[-1]["messages"]

    await rig.reaches(turn := await rig.say(script(call("mail", to="c"))), "waiting")
    await rig.cancel(turn)
    await rig.finish(turn)
    await rig.run(script("last"))
    assert (model.requests[-1]["messages"][: len(cached)], reads) == (cached, [1])
    assert "was stopped" in str(said(model.requests[-1])[-2])
