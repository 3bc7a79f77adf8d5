"""A real process that is killed or frozen in the middle of a send, beside one that takes over."""

import signal

import pytest

from tests.support.rig import until
from turnlog.adapters.postgres import database as store_postgres
from turnlog.testing import call, script

SETTINGS = "[cluster]\ntakeover_s = 1\n[[policy]]\ntool = '*'\naction = 'allow'"
TOOLS = f"""
    import os, signal
    from turnlog import tool
    from turnlog.adapters.postgres import database as postgres

    postgres.LOCK_SESSION_SETTINGS = {store_postgres.LOCK_SESSION_SETTINGS.replace("15s", "2s")!r}

    @tool(effect="send")
    async def mail(to: str) -> str:
        with open("sent", "a") as sent:
            sent.write(to)
        os.kill(os.getpid(), getattr(signal, os.environ["FAULT"]))
        return "sent"
"""


@pytest.fixture
def database_url(shared_store):
    return shared_store[0]


@pytest.fixture
def temporal_address(shared_store):
    return shared_store[1]


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
async def test_the_turn_ends_elsewhere_and_a_process_that_thaws_writes_nothing(
    spawn, start, world, model, tmp_path, temporal_address, fault
):
    config = {"cluster": {"takeover_s": 1}, "policy": [{"tool": "*", "action": "allow"}]}
    doomed = spawn(SETTINGS, TOOLS)
    doomed.env["FAULT"] = fault
    (tmp_path / "agent.py").write_text("from turnlog import Turnlog\nagents = Turnlog('turnlog.toml')\n")
    process = doomed.add_worker("--app", "agent.py:agents") if temporal_address else (await doomed.start()).process
    server = await start(config, tools=world.tools(), worker=False)
    turn = await server.say(script([call("mail", to="a"), call("mail", to="b")], "done"))
    await until((tmp_path / "sent").exists)
    await start(config, tools=world.tools())
    assert (await server.answer_next())["why"] == "outcome_unknown"
    events = await server.finish(turn)
    assert (events.outcomes, events.answer) == (["outcome_unknown", "did b"], "done")
    if fault == "SIGSTOP":
        process.send_signal(signal.SIGCONT)
        process.terminate()
        await until(lambda: process.poll() is not None)
    assert (await server.log(), (tmp_path / "sent").read_text(), world.done) == (events, "a", ["b"])
    assert len(model.requests) == 2
