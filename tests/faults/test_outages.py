"""Database outages: a locked SQLite file, and a PostgreSQL that is read-only or restarts."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.support.rig import running, until
from tests.support.world import ALLOW_ALL, World
from turnlog import ConfigError
from turnlog.core.runner import local_engine
from turnlog.core.store import sqlite, turn_writer
from turnlog.testing import call, script


async def test_a_locked_database_returns_503_and_a_retry_succeeds(start, tmp_path, monkeypatch, model):
    monkeypatch.setattr(sqlite, "LOCK_WAIT_S", 0.1)
    rig = await start()
    with closing(sqlite3.connect(tmp_path / "data/turnlog.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        status, problem = await rig.admit("hi", key="k")
        assert (await rig.http("GET", "/healthz")).status == 503
    assert (status, problem["code"]) == (503, "store_unavailable")
    assert (await rig.admit("hi", key="k")).status == 201
    assert (await rig.run("hi", key="k")).answer == "ok"
    assert len(model.requests) == 1


async def test_startup_reports_a_locked_database(build, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT_S", 0.1)
    async with running(build()):
        pass
    with closing(sqlite3.connect(tmp_path / "data/turnlog.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(ConfigError, match="another process keeps the database locked"):
            async with build().lifespan():
                pass


async def test_a_tool_result_survives_a_long_outage(start, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT_S", sqlite.LOCK_POLL_S)
    monkeypatch.setattr(turn_writer, "RETRY_DELAYS_S", (0,))
    world = World()
    world.then.append(sent := asyncio.Event())
    rig = await start(ALLOW_ALL, tools=world.tools())
    turn = await rig.say(script(call("mail", to="a"), "done"))
    await until(lambda: world.done)
    with closing(sqlite3.connect(tmp_path / "data/turnlog.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        sent.set()
        for _ in range(40):
            assert (await rig.http("GET", "/healthz")).status == 503
    assert (await rig.finish(turn)).outcomes == ["did a"]


async def test_a_read_only_postgres_is_unhealthy(start, postgres):
    psycopg = pytest.importorskip("psycopg")
    rig = await start(database_url=(url := postgres.new_database()))
    with psycopg.connect(url, autocommit=True) as admin:
        setting = f'ALTER DATABASE "{admin.info.dbname}" SET default_transaction_read_only = '
        admin.execute(setting + "on")
        others = "pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
        admin.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM {others}")
        status, problem = await rig.http("GET", "/healthz")
        assert (status, "read-only" in problem["detail"]) == (503, True)
        admin.execute(setting + "off")

    async def admitted():
        """Each pooled connection that was opened meanwhile fails once."""
        return (await rig.admit("hi", key="k")).body.get("turn_id")

    assert (await rig.finish(await until(admitted))).answer == "ok"


async def test_a_model_reply_survives_a_postgres_restart(start, postgres, model, monkeypatch):
    monkeypatch.setattr(local_engine, "SWEEP_S", 0.05)
    rig = await start(database_url=postgres.new_database())
    turn = await rig.say(script({"text": "kept", "hold": "answer"}))
    await model.reached("answer")
    await asyncio.to_thread(postgres.stop)
    try:
        model.release("answer")
        assert (await rig.admit("hi", "other", key="k")).status == 503
        assert (await rig.http("GET", "/healthz")).status == 503
    finally:
        await asyncio.to_thread(postgres.start)
    await rig.reaches(turn, "completed")
    assert (await rig.finish(turn)).answer == "kept"
    assert len(model.requests) == 1
    assert (await rig.run("hi", "other", key="k")).answer == "ok"
    await until(rig.store.db.has_engine_lock)
