"""A damaged store is reported, and its files are left unchanged."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.rig import Rig, running
from turnlog import ConfigError
from turnlog.core.store import sqlite_damage
from turnlog.testing import serve

PAGE, FRAME = 4096, 24 + 4096


def damage(path, change):
    """Runs in another process, because closing the file in this one would drop SQLite's locks."""
    subprocess.run(["sh", "-c", change, path], check=True, capture_output=True)


def overwrite(offset, size=100):
    return f'yes | head -c {size} | dd of="$0" bs=4096 seek={offset} oflag=seek_bytes conv=notrunc'


def contents(folder):
    return {
        path.name: data for path in folder.glob("turnlog.db*") if "shm" not in path.name and (data := path.read_bytes())
    }


async def test_a_damaged_store_is_refused_at_startup(build, tmp_path):
    closed, killed, case = tmp_path / "data", tmp_path / "killed", tmp_path / "case"
    async with running(build()) as rig:
        turns = [await rig.say("hi", f"t{number}") for number in range(3)]
        for turn in turns:
            await rig.finish(turn)
        damage(closed, f'cp -r "$0" {killed}')
    for source, name, change in [
        (closed, "turnlog.db", overwrite(0)),
        (closed, "turnlog.db", overwrite(100, 2000)),
        (closed, "turnlog.db", f'truncate -s {3 * PAGE} "$0"'),
        (closed, "turnlog.db", 'truncate -s -100 "$0"'),
        (closed, "turnlog.db", 'truncate -s 1 "$0"'),
        (closed, "turnlog.db", 'truncate -s 0 "$0"'),
        (killed, "turnlog.db", 'truncate -s 0 "$0"'),
        (killed, "turnlog.db", 'rm "$0"'),
        (killed, "turnlog.db-wal", overwrite(8, 20)),
        (killed, "turnlog.db-wal", 'dd if=/dev/zero of="$0" count=1 conv=notrunc'),
        (killed, "turnlog.db-wal", overwrite(32 + 3 * FRAME + 500)),
        (killed, "turnlog.db-wal", overwrite(PAGE, 5 * PAGE)),
    ]:
        shutil.rmtree(case, ignore_errors=True)
        shutil.copytree(source, case)
        damage(case / name, change)
        before = contents(case)
        with pytest.raises(ConfigError, match=rf"{name}: is damaged.*turnlog restore FILE"):
            async with build(data=case).lifespan():
                pass
        assert contents(case) == before, change

    damage(killed / "turnlog.db-wal", 'head -c 10000 /dev/urandom >> "$0"')
    async with running(build(data=killed)) as rig:
        assert [await rig.status(turn) for turn in turns] == ["completed"] * 3


def test_a_wal_left_by_a_crash_is_not_reported_as_damaged(tmp_path):
    log = tmp_path / "a.db-wal"
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; PRAGMA cache_size=2; CREATE TABLE t (a)")
        add = "INSERT INTO t VALUES (randomblob(20000));"
        # A checkpoint and a rollback leave stale frames after the WAL's end. More transactions follow.
        database.executescript(f"{add * 9} PRAGMA wal_checkpoint(RESTART); {add} BEGIN; {add * 4} ROLLBACK")
        assert sqlite_damage.find_wal_damage(log) is None
        database.executescript(f"{add} {add}")
        last = database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1]
        whole = log.read_bytes()
    for torn, is_found in ((0, True), (last - 1, False), (last - 2, False)):
        at = 32 + torn * FRAME
        log.write_bytes(whole[:at] + bytes(512) + whole[at + 512 :])
        assert sqlite_damage.find_wal_damage(log) == (at if is_found else None)


@pytest.mark.parametrize("change", [overwrite(0), overwrite(PAGE, 100 * PAGE), 'truncate -s 0 "$0"'])
async def test_a_running_server_stops_writing_to_a_damaged_store(build, tmp_path, change):
    async with serve(agents := build()) as client:
        rig = Rig(client.url, agents.token, agents)
        await rig.run("hi")
        if change == overwrite(0):
            await rig.store.db.scrub()  # otherwise SQLite reads the WAL's copy of that page
        damage(tmp_path / "data/turnlog.db", change)
        before = subprocess.check_output(["cksum", tmp_path / "data/turnlog.db"])  # noqa: ASYNC221
        assert (await rig.http("GET", "/v1/schedules")).status == 503
        for status, problem in (await rig.http("GET", "/healthz"), await rig.admit("hi")):
            assert (status, "turnlog restore FILE" in problem["detail"]) == (503, True)
    assert subprocess.check_output(["cksum", tmp_path / "data/turnlog.db"]) == before  # noqa: ASYNC221


async def test_a_moved_database_file_is_not_written_to_or_recreated(start, tmp_path):
    rig = await start()
    await rig.run("hi")
    for name in ("turnlog.db", "turnlog.db-wal"):
        away = (path := tmp_path / "data" / name).rename(tmp_path / "away")
        assert (await rig.http("GET", "/healthz")).status == 503
        assert (await rig.http("GET", "/v1/threads?q=hi")).status == 503
        status, problem = await rig.admit("hi")
        assert (status, f"{name} was moved" in problem["detail"], path.exists()) == (503, True, False)
        away.rename(path)
        assert (await rig.http("GET", "/healthz")).status == 200
        assert (await rig.run("hi")).answer == "ok"
