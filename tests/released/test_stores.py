"""What was stored with a release opens, whole, and its unfinished work goes on. A kept store is never made again."""

import json
import sqlite3
import time
import zipfile
from contextlib import closing
from urllib.parse import quote

import pytest
from sqlalchemy import MetaData, Table, func, select

from tests.core.jobs.vendor import completed, post
from tests.released.sample import CONFIG, ENVIRON, GREETING, STORES, TOKEN, Sample, must
from tests.support.rig import said
from turnlog.adapters.postgres.backend import store_location
from turnlog.app import FEATURES
from turnlog.core.config.settings import Config
from turnlog.core.store import schema, tables
from turnlog.features.backups import service
from turnlog.server import maintenance
from turnlog.testing import call, script


@pytest.fixture(params=sorted(STORES.glob("*.zip")), ids=lambda path: path.stem)
def kept(request, tmp_path, monkeypatch):
    """Unpacks one, and sets the clock to the time that it was made, so that nothing in it has expired."""
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    facts = json.loads((tmp_path / "facts.json").read_text())
    behind_ns, time_ns = time.time_ns() - int(facts["made_at"] * 1e9), time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() - behind_ns)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    for name, value in ENVIRON.items():
        monkeypatch.setenv(name, value)
    return facts


@pytest.fixture
def database_url(either_database):
    return either_database


def copy_as_it_was(path, url):
    """Into PostgreSQL at the store's own revision, so that the migrations since then meet its rows there too."""
    source = schema.Location(path)
    with schema.connect(source) as old, schema.connect(store_location(path, url)) as new:
        schema._upgrade(new, f"{schema.revision_of(source):04d}")
        (reflected := MetaData()).reflect(new)
        for table in reflected.sorted_tables:
            rows = old.execute(select(Table(table.name, MetaData(), autoload_with=old))).mappings().all()
            new.execute(table.delete())
            if rows:
                new.execute(table.insert(), [dict(row) for row in rows])
            if rows and (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                new.execute(select(func.setval(sequence, func.max(serial))))
        new.commit()


def missing_from(now, then, place=""):
    """A later release may add fields, and the unfinished work adds rows."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [lack for name in then for lack in missing_from(now.get(name), then[name], f"{place}.{name}")]
    if isinstance(then, list) and isinstance(now, list):
        return [f"{place}: {item}" for item in then if all(missing_from(other, item) for other in now)]
    return [] if now == then else [f"{place}: {then!r} is now {now!r}"]


async def check_all_is_served(owner, kept):
    ann = owner.signed_in_as(kept["ann"])
    for reader, answers in ((ann, kept["served"]["ann"]), (owner, kept["served"]["owner"])):
        for path, then in answers.items():
            now = await must(reader, "GET", path)
            assert missing_from(now, then, path) == []
            if "/events" in path:
                assert now == then
    return ann


def test_at_most_one_migration_is_unreleased():
    newest = max(int(path.stem) for path in STORES.glob("*.zip"))
    assert schema.REVISION - newest in (0, 1), "Extend the unreleased migration. At a release, run: make sample-store"


async def test_it_reads_the_same_and_goes_on(kept, start, model, tmp_path, database_url):
    if database_url:
        copy_as_it_was(tmp_path / "data/turnlog.db", database_url)
    sample, turns = Sample(), kept["turns"]
    owner = await start(CONFIG, tools=sample.tools, token=TOKEN)
    ann = await check_all_is_served(owner, kept)

    assert (await ann.finish(turns["cut off"])).outcomes == ["outcome_unknown"]
    for item in await ann.pending(2):
        assert (await ann.decide(item)).status == 200
    assert [(await ann.finish(turns[name])).answer for name in ("asking", "queued")] == ["sent", "put"]
    assert (await post(owner.url + kept["callback"], completed("found"))).status == 200
    assert "found" in (await ann.finish(turns["job"])).answer
    assert (await ann.run(script(call("whoami")), "acts")).outcomes == ["laitnederc-eht"]
    assert sorted(sample.world.done) == ["asked", "later", "queued"]
    assert sample.vendor.urls == []

    opening = (await ann.log("chat"))[0]
    files = [file["attachment_id"] for file in opening["data"]["attachments"]]
    repeat = await ann.admit(GREETING, "chat", key="first", attachments=files)
    assert (repeat.status, repeat.body["turn_id"]) == (200, opening["turn_id"])
    await ann.run("and now?", "chat")
    assert ("user", "long " * 14_000) in said(model.requests[-1])


@pytest.mark.parametrize("either_database", [None])
async def test_its_backup_restores_and_its_export_imports(kept, start, tmp_path):
    await service.restore(
        maintenance.installation_of(Config(), tmp_path / "restored", FEATURES), tmp_path / "backup.zip"
    )
    ann = await check_all_is_served(
        await start(CONFIG, tools=Sample().tools, token=TOKEN, data=tmp_path / "restored"), kept
    )

    await must(ann, "POST", "threads/imported/import", (tmp_path / "thread.jsonl").read_bytes())
    imported, original = [(await ann.log(thread)).of("user_message") for thread in ("imported", "chat")]
    # Where a long text is cut depends on the length of its thread's id.
    assert [data["text"][:10_000] for data in imported] == [data["text"][:10_000] for data in original]


async def test_its_events_get_checksums_unless_they_are_already_unreadable(kept, tmp_path, database_url):
    path = tmp_path / "data/turnlog.db"
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE turnlog_events SET body = substr(body, 1, 40) WHERE thread_key = 1 AND seq = 2")
    if database_url:
        copy_as_it_was(path, database_url)
    site = maintenance.installation_of(Config(), path.parent, FEATURES)._replace(
        location=store_location(path, database_url)
    )
    await maintenance.migrate(site)
    assert [breach.partition(": ")[2] for breach in await maintenance.verify(site)] == [
        "event 2 does not match its checksum"
    ]


async def test_erasure_reaches_its_fork(kept, start, tmp_path, database_url):
    if database_url:
        copy_as_it_was(tmp_path / "data/turnlog.db", database_url)
    ann = (await start(CONFIG, tools=Sample().tools, token=TOKEN)).signed_in_as(kept["ann"])
    lineages = await ann.store.read(lambda tx: tx.all(select(*tables.threads.c["thread_id", "lineage", "thread_key"])))
    chat_key = next(key for thread_id, _, key in lineages if thread_id == "chat")
    assert [lineage for _, lineage, _ in lineages if lineage] == [chat_key]
    assert (await must(ann, "POST", "threads/chat/events/1/erase"))["other_threads"] == 1
    assert (await ann.get(f"/v1/threads?q={quote(GREETING)}"))["threads"] == []


async def test_its_keys_are_carried_over_when_it_is_replaced(kept, tmp_path):
    site = maintenance.installation_of(Config(), tmp_path / "empty", FEATURES)
    await maintenance.migrate(site)
    await service.back_up(site, tmp_path / "empty.zip")
    old = maintenance.installation_of(Config(), tmp_path / "data", FEATURES)
    carried = (await service.restore(old, tmp_path / "empty.zip", replace=True)).carried
    assert (carried.count > 0, carried.is_complete) == (True, True)
