"""Two hundred turns at once against one small daily limit, with a kill among them."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.support.rig import until
from turnlog.testing import ScriptedModel

LIMIT_USD = 3
TOML = f"[budget]\nuser_day_usd = {LIMIT_USD}"
PRICES = "max_output_tokens = 1000\ninput_usd_per_mtok = 10\noutput_usd_per_mtok = 100\n"


@pytest.fixture
def any_engine():
    return None, None


@pytest.fixture
def model():
    """Each reply uses its whole output limit, and the eleventh attempt hangs until the server has been killed."""

    def reply(request):
        hold = {"hold": "kill"} if len(scripted.requests) > 10 else {}
        return {"text": "hi", "usage": [10, request["max_tokens"]], **hold}

    with ScriptedModel(reply) as scripted:
        yield scripted


async def test_the_ledger_stays_inside_the_limit(spawn, model):
    server = spawn(TOML)
    config = server.folder / "turnlog.toml"
    config.write_text(config.read_text().replace("[tools]", PRICES + "[tools]"))
    await server.start()
    turns = await asyncio.gather(*(server.say("hello", f"t{number}") for number in range(200)))
    await until(lambda: len(model.requests) > 15)
    server.kill()
    model.release("kill")
    await server.start()
    ends = [await server.finish(turn) for turn in turns]

    with closing(sqlite3.connect(server.folder / ".turnlog" / "turnlog.db")) as database:
        spent, cut_off = database.execute("SELECT sum(cost_nano_usd), sum(estimated) FROM turnlog_charges").fetchone()
        assert database.execute("SELECT * FROM turnlog_reservations").fetchall() == []
    assert LIMIT_USD - 0.05 < spent / 1e9 <= LIMIT_USD
    assert spent == sum(round((events.end["usage"]["cost_usd"] or 0) * 1e9) for events in ends)
    assert cut_off > 5
    assert all(events.answer == "hi" or "budget.user_day_usd" in events.answer for events in ends)
    assert server.command("verify").returncode == 0
