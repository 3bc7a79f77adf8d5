import sqlite3
from contextlib import closing

import pytest

from tests.support.rig import said, until
from turnlog import Agent, Caller
from turnlog.core.store import sqlite, tables
from turnlog.server import services
from turnlog.testing import script

OUTLIVE_THREADS = {"turnlog_facts", "turnlog_organisations", "turnlog_users", "turnlog_charges"}


async def rows_left(rig):
    def count(tx):
        names = set(tables.metadata.tables) - OUTLIVE_THREADS
        return {name for name in names if tx.cursor.execute(f"SELECT 1 FROM {name}").fetchall()}

    return await rig.store.read(count)


async def test_threads_are_listed_by_their_newest_message_in_pages(start):
    rig = await start()
    for name in ("a", "b", "c", "a"):
        await rig.run(f"  about\n{name} " + "word " * 40, name)
    first = await rig.get("/v1/threads?limit=2")
    second = await rig.get(f"/v1/threads?limit=2&cursor={first['next_cursor']}")
    assert [thread["thread_id"] for thread in first["threads"] + second["threads"]] == ["a", "c", "b"]
    assert (first["has_more"], second["has_more"]) == (True, False)
    assert first["threads"][0]["title"] == ("about a " + "word " * 40)[:79] + "…"
    assert (await rig.http("GET", "/v1/threads?cursor=x")).status == 422


async def test_title_and_metadata_change_one_at_a_time(start):
    rig = await start()
    await rig.run("hi")
    await rig.http("PATCH", "/v1/threads/t", {"metadata": {"ticket": 7}})
    _, thread = await rig.http("PATCH", "/v1/threads/t", {"title": "Renamed"})
    assert (thread["title"], thread["metadata"]) == ("Renamed", {"ticket": 7})
    assert (await rig.http("PATCH", "/v1/threads/t", {"metadata": {"a": "x" * 20_000}})).status == 413


async def test_deletion_stops_the_turns_ends_the_streams_and_leaves_nothing(start, model, tmp_path):
    rig = await start(agents=[Agent(instructions="The canary's instructions.")])
    await rig.run("canary " * 20_000, "canary", key="canary")
    turn = await rig.say(script({"text": "canary", "hold": "never"}), "canary")
    await rig.say("a queued canary", "canary")
    async for frame in rig.frames("/v1/threads/canary/stream"):
        if frame.event == "text_delta":
            assert (await rig.http("DELETE", "/v1/threads/canary")).status == 204
    assert await rows_left(rig) == set()
    assert not any(b"canary" in path.read_bytes() for path in (tmp_path / "data").iterdir())
    assert (await rig.http("GET", f"/v1/turns/{turn}")).status == 404
    assert (await rig.run("anew", "canary", key="canary"))[0]["seq"] == 1
    assert said(model.requests[-1])[1:] == [("user", "anew")]


async def test_deletion_keeps_the_instructions_that_another_thread_uses(start):
    rig = await start(agents=[Agent(instructions="Shared.")])
    await rig.run("hi", "a")
    await rig.run("hi", "b")
    await rig.http("DELETE", "/v1/threads/a")
    assert "turnlog_prompts" in await rows_left(rig)


@pytest.mark.parametrize("either_database", [None])
@pytest.mark.parametrize("finisher", ["a repeat", "the server"])
async def test_an_unconfirmed_deletion_is_a_503_and_is_finished_later(start, tmp_path, monkeypatch, finisher):
    monkeypatch.setattr(sqlite, "SCRUB_WAIT_MS", 10)
    monkeypatch.setattr(services, "CLEAN_UP_EVERY_S", 0.05 if finisher == "the server" else 600)
    rig = await start()
    await rig.run("canary")
    with closing(sqlite3.connect(tmp_path / "data/turnlog.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM turnlog_events").fetchall()
        assert (await rig.http("DELETE", "/v1/threads/t")).status == 503
        assert (await rig.admit("hi")).body["code"] == "thread_deleting"
        assert (await rig.get("/v1/threads"))["threads"] == []
    if finisher == "a repeat":
        assert (await rig.http("DELETE", "/v1/threads/t")).status == 204

    async def gone():
        return not await rows_left(rig)

    await until(gone)
    assert not any(b"canary" in path.read_bytes() for path in (tmp_path / "data").iterdir())


async def test_another_users_thread_is_not_found(start):
    callers = {"Bearer ann": Caller("ann"), "Bearer twin": Caller("ann", "other org"), "Bearer bob": Caller("owner")}
    rig = await start(authenticate=lambda request: callers.get(request.headers["authorization"]))
    events = await rig.signed_in_as("ann").run("long " * 20_000)
    turn, artifact = events[0]["turn_id"], events[0]["data"]["artifact_id"]
    paths = ["threads/t", "threads/t/events", "threads/t/stream", f"threads/t/artifacts/{artifact}"]
    requests = [("GET", path) for path in (*paths, f"turns/{turn}", f"turns/{turn}/stream")]
    requests += [("POST", f"turns/{turn}/cancel"), ("PATCH", "threads/t"), ("DELETE", "threads/t")]
    for stranger in (rig, rig.signed_in_as("twin"), rig.signed_in_as("bob")):
        for method, path in requests:
            assert (await stranger.http(method, f"/v1/{path}", {} if method == "PATCH" else None)).status == 404
        assert (await stranger.admit("hi", parent_turn_id=turn)).status == 404
        assert (await stranger.run("mine"))[0]["seq"] == 1
    assert await rig.signed_in_as("ann").log() == events
