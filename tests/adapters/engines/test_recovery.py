"""Real processes, killed."""

import signal
from contextlib import suppress

import aiohttp

from tests.support.rig import running, until
from turnlog.testing import call, script

TOOLS = """
    import os, signal
    from turnlog import tool

    @tool(effect="read")
    def lookup() -> str:
        return "found"

    @tool(effect="read")
    def poison() -> None:
        os.kill(os.getpid(), signal.SIGKILL)
"""


async def test_after_a_kill_each_turn_gives_one_answer_and_no_stored_reply_is_asked_again(spawn, model, any_engine):
    server = spawn("[cluster]\ntakeover_s = 1", TOOLS)
    server.env |= {"TURNLOG_DATABASE_URL": any_engine[0] or "", "TURNLOG_TEMPORAL_ADDRESS": any_engine[1] or ""}
    await server.start()
    first, queued = await server.say(script(call("lookup"), {"text": "one", "hold": "kill"})), await server.say("two")
    await model.reached("kill")
    server.configure('[agents.default]\ninstructions = "Changed."', TOOLS, model_name="changed")
    await server.crash()
    model.release("kill")
    events = await server.finish(first)
    assert ([reply["text"] for reply in events.of("assistant_message")], events.outcomes) == (["", "one"], ["found"])
    assert (await server.finish(queued)).answer == "ok"
    assert model.requests[1] == model.requests[2]
    assert [request["model"] for request in model.requests] == ["scripted"] * 4
    assert server.command("verify").returncode == 0


async def test_a_turn_that_keeps_killing_the_server_fails_and_frees_its_thread(spawn, model):
    server = await spawn(tools=TOOLS).start()
    turn = await server.say(script({"calls": [call("poison")], "hold": "go"}))
    queued = await server.say("next")
    model.release("go")
    # The first crash follows progress, the stored reply, and so does not count.
    for _ in range(5):
        assert await server.exited() == -signal.SIGKILL
        server.launch()
    assert await server.exited() == -signal.SIGKILL
    await server.start()
    assert (await server.finish(turn)).failure == "too_many_crashes"
    assert (await server.finish(queued)).answer == "ok"


async def test_sigterm_lets_a_turn_end_within_the_drain_and_leaves_the_rest(spawn, model):
    server = await spawn("[server]\ndrain_s = 600").start()
    draining, queued = await server.say(script({"text": "drained", "hold": "term"})), await server.say("next")
    seen = []
    async for frame in server.frames("/v1/threads/t/stream"):
        seen.append(frame.event)
        if frame.event == "text_delta":
            server.process.send_signal(signal.SIGTERM)
            await until(lambda: is_refusing(server))
            model.release("term")
    assert (await server.exited(), seen[-1], len(model.requests)) == (0, "turn_completed", 1)
    await server.start()
    assert [(await server.finish(turn)).answer for turn in (draining, queued)] == ["drained", "ok"]


async def is_refusing(server):
    try:
        await server.http("GET", "/healthz")
    except OSError:
        return True


async def test_graceful_stops_never_count_as_crashes(build, model):
    async with running(build()) as rig:
        turn = await rig.say(script({"text": "at last", "hold": "end"}))
        await rig.first(turn, "text_delta")
    for _ in range(7):
        async with running(build()) as rig:
            await rig.first(turn, "text_delta")
    model.release("end")
    async with running(build()) as rig:
        assert (await rig.finish(turn)).answer == "at last"


async def test_a_turn_that_kills_the_server_as_it_starts_is_counted_too(spawn):
    server = spawn()
    (server.folder / "agent.py").write_text(
        "import os\nfrom turnlog import Agent, Turnlog\n"
        "agents = Turnlog('turnlog.toml', agents=[Agent('poison', lambda turn: os._exit(9))])\n"
    )
    command = ("-m", "turnlog", "serve", "--app", "agent.py:agents", "--port", str(server.port))
    await server.start(*command)
    # The server may die before its answer is out.
    with suppress(aiohttp.ClientError):
        await server.admit("hi", key="k", agent="poison")
    for _ in range(5):
        assert await server.exited() == 9
        server.launch(*command)
    assert await server.exited() == 9
    await server.start(*command)
    assert (await server.run("hi", key="k", agent="poison")).failure == "too_many_crashes"
