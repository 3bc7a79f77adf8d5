"""Opening a source store read-only, and selecting its turns."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import delete, func, make_url, select

from tests.released import sample
from tests.released.test_stores import copy_to_postgres
from tests.support.world import ALLOW_ALL, World
from turnlog.adapters.postgres.database import connect
from turnlog.core.errors import ResourceNotFound
from turnlog.core.store import schema, stored_events, tables
from turnlog.features.evals.case import Case
from turnlog.features.evals.recording import read_cases
from turnlog.features.evals.rules_only.evaluation import evaluate_rules
from turnlog.features.evals.runner import evaluate
from turnlog.features.evals.selection import Selection, parse_time, select_turns
from turnlog.features.evals.source import open_source
from turnlog.testing import call, script
from turnlog.util.errors import ConfigError
from turnlog.util.timestamps import now_ms

RELEASED = Path(__file__).parents[2] / "released/stores/0013.zip"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def cool_everything(tx):
    for row in tx.all(select(*stored_events.STORED)):
        stored_events.move_to_cold_storage(tx, stored_events.checked(row))


async def test_turns_are_selected_beside_a_running_server_which_cannot_be_written_to(start, either_database):
    agents = {"default": {"handoffs": ["billing"]}, "billing": {"description": "Bills."}}
    rig = await start(ALLOW_ALL | {"agents": agents}, tools=World().tools(), database_url=either_database)
    plan = call("delegate", task=script(call("look"), "Nothing."))
    texts = {
        "mailed": script(call("mail", to="ann"), "Sent."),
        "delegated": script(plan, "Done."),
        "handed": script(call("handoff", agent="billing"), "Billed."),
    }
    ids = {name: (await rig.run(text, name))[0]["turn_id"] for name, text in texts.items()}
    for name, rating in [("mailed", "up"), ("mailed", "down"), ("handed", "down"), ("handed", None)]:
        assert (await rig.http("PUT", f"/v1/turns/{ids[name]}/rating", {"rating": rating})).status < 300
    assert (await rig.http("POST", f"/v1/turns/{ids['mailed']}/fork", {"thread_id": "copy"})).status == 201
    await rig.store.write(cool_everything)

    async with open_source(rig.agents._installation) as source:

        async def threads(**conditions):
            return [turn.thread_id for turn in await source.read(select_turns, Selection(**conditions))]

        everything = await source.read(select_turns, Selection())
        middle_ms = everything[1].created_ms
        assert await threads() == await threads(user_id="@owner", org_id="default") == list(texts)
        assert await threads(since_ms=middle_ms) == await threads(limit=2) == ["delegated", "handed"]
        assert await threads(until_ms=middle_ms) == await threads(rating="down") == ["mailed"]
        assert await threads(tool="ma*") == await threads(ids=(ids["mailed"], "mailed")) == ["mailed"]
        assert (await threads(tool="look"), await threads(ids=("copy",))) == (["delegated"], ["copy"])
        assert (await threads(agent="billing"), await threads(agent="default")) == (["handed"], list(texts))
        assert await threads(rating="up") == await threads(user_id="ann") == await threads(org_id="other") == []
        with pytest.raises(ResourceNotFound):
            await threads(ids=("nothing\0",))
        with pytest.raises(ConfigError, match=r"read-?only"):
            await source.read(lambda tx: tx.run(delete(tables.turns)))

        assert (await rig.http("DELETE", "/v1/threads/handed")).status < 300
        mailed, _, deleted = [case async for case in read_cases(source, everything)]
        assert (mailed.recorded.answer, deleted.reason) == ("Sent.", "It was deleted.")


async def test_a_store_of_the_release_is_evaluated_unchanged_and_its_copy_has_no_name(
    build, either_empty_database, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ACME_SECRET", sample.ENVIRON["ACME_SECRET"])
    app = build(sample.CONFIG, tools=sample.Sample().tools, database_url=either_empty_database)
    with pytest.raises(ConfigError, match="holds no store"):
        await open_source(app._installation).__aenter__()
    with zipfile.ZipFile(RELEASED) as archive:
        archive.extractall(tmp_path)
    if either_empty_database:
        copy_to_postgres(tmp_path / "data/turnlog.db", either_empty_database)
    before = contents(tmp_path)

    async with open_source(app._installation) as source:
        found = [case async for case in read_cases(source, await source.read(select_turns, Selection()))]
        rules = await evaluate_rules(app._setup, source, Selection())
        assert await source.read(lambda tx: tx.cursor.execute("PRAGMA database_list").fetchone()) == (0, "main", "")
        with pytest.raises(ConfigError, match="readonly"):
            await source.read(lambda tx: tx.run(delete(tables.turns)))
    runs = await evaluate(app, [case for case in found if isinstance(case, Case)])

    assert (len(found), rules.turns, rules.results, rules.calls > 5) == (13, 13, [], True)
    assert (runs.turns, [problem for result in runs.results for problem in result.problems]) == (8, [])
    assert (contents(tmp_path), schema.revision_of(app._installation.location)) == (before, 13)


async def test_a_role_that_can_only_select_is_enough_before_and_after_a_migration(build, postgres, tmp_path):
    with zipfile.ZipFile(RELEASED) as archive:
        archive.extractall(tmp_path)
    copy_to_postgres(tmp_path / "data/turnlog.db", url := postgres.new_database())
    as_reader = make_url(url).set(username="evaluator").render_as_string()
    owner, reader = (build(database_url=one)._installation for one in (url, as_reader))
    with closing(connect(url)) as admin:
        admin.execute("CREATE ROLE evaluator LOGIN")
        # As if the newest thread had been deleted, which only the sequence shows.
        admin.execute("SELECT nextval(pg_get_serial_sequence('turnlog_threads', 'thread_key'))")

    for _ in ("before", "after"):
        with closing(connect(url)) as admin:
            admin.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO evaluator")
        async with open_source(reader) as source:
            found = [case async for case in read_cases(source, await source.read(select_turns, Selection()))]
            unknown_from = await source.read(lambda tx: tx.column(select(tables.deleted_calls.c.from_ms)))
            assert unknown_from == [
                await source.read(lambda tx: tx.value(select(func.max(tables.threads.c.created_ms))))
            ]
        assert sum(isinstance(case, Case) for case in found) == 8
        schema.prepare(owner.location, migrate=True)


async def test_a_read_is_repeated_if_a_server_changed_the_file_under_it(build, tmp_path):
    async with (agents := build()).lifespan():
        pass
    seen = []

    def count_while_a_server_comes_and_goes(tx):
        seen.append(tx.value(select(func.count()).select_from(tables.call_keys)))
        if len(seen) == 1:
            with closing(sqlite3.connect(tmp_path / "data/turnlog.db")) as writer, writer:
                writer.execute("INSERT INTO turnlog_call_keys VALUES ('new')")
        return seen[-1]

    async with open_source(agents._installation) as source:
        assert await source.read(count_while_a_server_comes_and_goes) == 1


def test_a_time_is_an_age_or_a_date():
    assert parse_time("2026-05-01") == parse_time("2026-05-01T02:00+02:00") == 1_777_593_600_000
    assert now_ms() - 7 * 86_400_000 <= parse_time("1w") <= parse_time("7d") < parse_time("167h")
    with pytest.raises(ValueError, match="such as 12h"):
        parse_time("01/05/2026")
