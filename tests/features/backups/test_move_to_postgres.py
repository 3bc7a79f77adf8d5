import sqlite3
from contextlib import closing

import pytest

from tests.features.privacy.support import EVERY_ROW, new_user, rows_of, uploaded
from tests.support.rig import running
from tests.support.world import World, rules
from turnlog import ToolContext, tool
from turnlog.app import FEATURES
from turnlog.core.config.settings import Config
from turnlog.core.store import tables
from turnlog.features.backups import copy_to_postgres, service
from turnlog.server.maintenance import installation_of
from turnlog.testing import call, script
from turnlog.util.errors import ConfigError


@pytest.fixture
def database_url():
    """The source is SQLite."""


@pytest.fixture
def target(postgres):
    return postgres.new_database()


@pytest.fixture
def move(tmp_path, target):
    return lambda: service.move_to_postgres(installation_of(Config(), tmp_path / "data", FEATURES), target)


def change_source(tmp_path, statement, *parameters):
    with closing(sqlite3.connect(tmp_path / "data" / "turnlog.db")) as source, source:
        source.execute(statement, parameters)


@tool(effect="read", connection="chat")
def whoami(ctx: ToolContext) -> str:
    return ctx.credential[::-1]


async def served(rig, thread):
    async with rig.open("GET", f"/v1/threads/{thread}/events?after=0") as response:
        return await response.read()


async def test_a_moved_store_serves_the_same_bytes_and_runs_new_turns(build, move, target, tmp_path, monkeypatch):
    monkeypatch.setattr(copy_to_postgres, "COPY_BYTES", 2000)
    world = World()
    options = {"config": rules(("put", "defer")), "tools": [*world.tools(), whoami]}
    async with running(build(**options)) as rig:
        _, ann = await new_user(rig, "Ann")
        await ann.http("POST", "/v1/connections", {"provider": "chat", "credential": "the-credential"})
        await ann.run("nul \0 tab \t \\N é " * 9000, attachments=[await uploaded(ann, "a.txt", b"notes")])
        await ann.run(script(call("put", value="later")))
        await ann.reaches(waiting := await ann.say(script(call("mail", to="a"), "sent"), "waits"), "waiting")
        await rig.run("the newest key", "gone")
        await rig.http("DELETE", "/v1/threads/gone")
        before = [await served(ann, thread) for thread in ("t", "waits")]
    change_source(tmp_path, "UPDATE turnlog_threads SET title = ? WHERE thread_id = 't'", "a\0b")
    source = (tmp_path / "data" / "turnlog.db").read_bytes()

    copied = await move()
    assert (copied.rows.keys(), copied.repaired_texts, copied.violations) == (EVERY_ROW.keys(), 1, [])
    assert (tmp_path / "data" / "turnlog.db").read_bytes() == source

    async with running(build(database_url=target, **options)) as rig:
        ann = rig.signed_in_as(ann.token)
        assert [await served(ann, thread) for thread in ("t", "waits")] == before
        deferred, asked = await ann.pending(2)
        await ann.decide(asked)
        assert (await ann.finish(waiting)).answer == "sent"
        await ann.finish((await ann.decide(deferred)).body["follow_up_turn_id"])
        assert (await ann.run(script(call("whoami")), "new")).outcomes == ["the-credential"[::-1]]
        assert world.done == ["a", "later"]
        assert sorted(row[0] for row in await rows_of(rig, tables.threads)) == [1, 2, 4]


async def test_a_refused_or_rolled_back_move_can_be_repeated(build, move, tmp_path):
    with pytest.raises(ConfigError, match="holds no store"):
        await move()
    async with running(build()) as rig:
        await rig.run("hi")
        with pytest.raises(ConfigError, match="another turnlog server is using"):
            await move()
    change_source(tmp_path, "CREATE TABLE turnlog_notes (text)")
    with pytest.raises(ConfigError, match="turnlog_notes, which no feature defines"):
        await move()
    change_source(tmp_path, "DROP TABLE turnlog_notes")
    change_source(tmp_path, "UPDATE turnlog_turns SET attempts = ?", 2**40)
    with pytest.raises(ConfigError, match=r"did not take the copy: .* Nothing was moved"):
        await move()
    change_source(tmp_path, "UPDATE turnlog_turns SET attempts = 0, steers = 1")
    assert "steers is 1" in (await move()).violations[0]
    with pytest.raises(ConfigError, match="already holds data"):
        await move()
