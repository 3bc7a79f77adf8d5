import random
import sqlite3
import zipfile
from contextlib import closing
from urllib.parse import urlencode

import pytest
from sqlalchemy import select

from tests.features.exports.test_thread_files import exported, imported
from tests.features.privacy.support import new_user, places_with, uploaded
from tests.support.rig import running, until
from turnlog import Caller
from turnlog.core.config.settings import LimitSettings
from turnlog.core.store import schema, tables, threads
from turnlog.core.store.search import full_text, index, results
from turnlog.core.store.search.terms import normalize, pattern_of, terms_of, words_of
from turnlog.features.backups import archive, service
from turnlog.features.backups.local_files import sqlite_tx
from turnlog.server import services
from turnlog.testing import script

SECRET = "hunter2canary"
# SQLite's index leaves out the start that a term shares with the one before it.
REMAINDER = SECRET[4:]
INSERT_TERMS = tables.search_terms.insert().inline()


@pytest.fixture
def database_url(either_database):
    return either_database


async def index_all(rig):
    """A batch skips the chats that a turn has locked, so it may take several."""
    while await rig.store.read(index.has_pending):
        await rig.store.write(index.add_batch)


async def pages(rig, query, limit=50):
    found = [{"next_cursor": ""}]
    while (cursor := found[-1]["next_cursor"]) is not None:
        found.append(await rig.get("/v1/threads?" + urlencode({"q": query, "cursor": cursor, "limit": limit})))
    return found[1:]


async def find(rig, query, limit=50):
    return {thread["thread_id"]: thread for page in await pages(rig, query, limit) for thread in page["threads"]}


async def test_the_same_is_found_before_and_after_indexing(start):
    rig = await start()
    await rig.run("filler " * 20_000 + "Café in ZÜRICH, 100%", "long")
    await rig.run("明日は東京タワーへ。我们去北京 서울에서 الكتاب Straße ПРИВЕТ c++ 🎉", "scripts")
    await rig.run("hi", "split", attachments=[await uploaded(rig, "Q3_budget-final.csv", b"a,b")])
    for text in ("about boats", "their anchors and a cafe", "thanks"):
        await rig.run(text, "split")
    await rig.run("Don\u2019t pay INV4711\nfor order-7", "ids")
    await rig.run("order 7, or order-17", "near")
    await rig.run("hi", "titled")
    await rig.http("PATCH", "/v1/threads/titled", {"title": "CAFE notes"})
    await (await new_user(rig, "Ann"))[1].run("cafe boats", "anns")
    expected = {
        ("cafe", "CAF"): ["titled", "split", "long"],
        ("zurich café", "100%", "%"): ["long"],
        ("京", "東京", "京タワー", "北京 我们", "서울", "كتاب", "strasse", "прив", "c++", "🎉"): ["scripts"],
        ("boat anchor", "budget", "q3_budget-final.csv", ".csv thanks"): ["split"],
        ("notes hi",): ["titled"],
        ("order-7", "4711", "inv47", "don't", '"inv4711 for"', "\u201cpay inv\u201d", '"pay', "pay*", "pay?"): ["ids"],
        ("order 7", "7, order"): ["near", "ids"],
        ('"order 7"', "or -17"): ["near"],
        ("711", '"pay for"', '""', "*"): [],
        ("message_id", "\0", "oats", "boats zurich", "京東", "\u0301", "a' | b:* \\", '" OR NEAR(x*'): [],
    }
    for _ in ("pending", "indexed"):
        for queries, thread_ids in expected.items():
            assert {query: list(await find(rig, query)) for query in queries} == dict.fromkeys(queries, thread_ids)
        assert (await find(rig, "zurich café"))["long"]["snippet"].endswith("filler Café in ZÜRICH, 100%")
        hit = (await find(rig, "thanks anchors cafe"))["split"]
        assert (await rig.log("split"))[hit["match_seq"] - 1]["data"]["text"] == "their anchors and a cafe"
        await index_all(rig)


async def test_the_server_indexes_new_messages_and_then_reads_only_matching_chats(start, monkeypatch):
    monkeypatch.setattr(services, "INDEX_EVERY_S", 0.01)
    monkeypatch.setattr(results, "SCAN_THREADS", 1)
    rig = await start()

    async def is_indexed():
        return not await rig.store.read(index.has_pending)

    for text, thread in (("hi", "a"), (script("a zebra"), "a"), ("hi", "b"), ("hi", "c")):
        await rig.run(text, thread)
        await until(is_indexed)
    assert [[hit["thread_id"] for hit in page["threads"]] for page in await pages(rig, "zebra")] == [["a"]]


async def test_pages_hold_every_match_once_however_much_is_indexed(start, monkeypatch):
    for name, value in {"BATCH_THREADS": 2, "BATCH_CHARS": 20, "ROW_TERMS": 2}.items():
        monkeypatch.setattr(index, name, value)
    for name, value in {"COMMON_ROWS": 2, "GROWTH_FACTOR": 2, "SCAN_THREADS": 3}.items():
        monkeypatch.setattr(results, name, value)
    rig, rng, words, said = await start(), random.Random(1), ["ant", "bee", "cat", "dog", "eel", "fox"], {}
    for _ in range(25):
        thread, new = f"t{rng.randrange(10)}", rng.sample(words, 2)
        await rig.run(" ".join(new), thread)
        said[thread] = said.get(thread, set()).union(new)
        if rng.random() < 0.5:
            await rig.store.write(index.add_batch)
        query = rng.sample(words, rng.randint(1, 2))
        listed = [one["thread_id"] for one in (await rig.get("/v1/threads"))["threads"]]
        found = [hit["thread_id"] for page in await pages(rig, " ".join(query), limit=2) for hit in page["threads"]]
        assert found == [thread for thread in listed if said[thread].issuperset(query)]


async def test_a_long_message_is_indexed_whole_in_several_batches(start, monkeypatch):
    monkeypatch.setattr(index, "BATCH_TERMS", 500)
    rig, rng = await start(), random.Random(1)
    text = "".join(rng.choices("abcdefghij1é 東京タ", k=12_000))
    await rig.run(text)
    await rig.run("the end")
    every_row, added = select(tables.search_terms.c.terms), []
    while await rig.store.write(index.add_batch):
        added.append(len(await rig.store.read(lambda tx: tx.column(every_row))))
    stored = set(" ".join(await rig.store.read(lambda tx: tx.column(every_row))).split())
    assert terms_of(f"{text} the end") <= stored
    assert added[0] < added[-1] / 2


def test_the_terms_of_a_matching_word_are_in_the_index():
    rng = random.Random(1)
    for _ in range(5000):
        text = "".join(rng.choices("aAß12é\u0301 _.'\"*。東京タﾜ한ि🎉№İ§", k=12))
        for word in words_of(text[(start := rng.randrange(12)) : start + rng.randint(1, 6)]):
            if pattern_of(word).search(normalize(text)):
                assert all(any(term.startswith(prefix) for term in terms_of(text)) for prefix in terms_of(word))


@pytest.mark.parametrize("removal", ["event", "thread", "user", "title"])
async def test_removed_words_leave_the_index_its_pages_and_later_backups(start, tmp_path, removal):
    rig = await start()
    user_id, ann = await new_user(rig, "Ann")
    await rig.run("an anchor", "other")
    await ann.run("an anchor")
    if removal == "title":
        await ann.http("PATCH", "/v1/threads/t", {"title": SECRET})
    else:
        seq = (await ann.run(SECRET))[0]["seq"]
    await index_all(rig)
    assert "turnlog_search_terms" in await places_with(rig, REMAINDER)

    match removal:
        case "event":
            await ann.http("POST", f"/v1/threads/t/events/{seq}/erase")
        case "thread":
            await ann.http("DELETE", "/v1/threads/t")
        case "user":
            await rig.http("DELETE", f"/v1/users/{user_id}")
        case "title":
            await ann.http("PATCH", "/v1/threads/t", {"title": "clean"})
            await rig.store.db.scrub()
    assert await places_with(rig, REMAINDER) == []
    await service.back_up(rig.agents._installation, tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "backup.zip") as backup:
        assert REMAINDER.encode() not in backup.read(archive.DATABASE)
    await index_all(rig)
    assert list(await find(rig, "anchor")) == ["other"]
    if removal in ("event", "title"):
        assert (list(await find(ann, "anchor")), await find(ann, SECRET)) == (["t"], {})


async def test_a_deleted_chat_leaves_every_shard(start):
    rig = await start()
    for thread in ("t", "other"):
        await rig.run("an anchor", thread)
    await index_all(rig)
    rows = [{"row_key": n * full_text.SHARD_ROWS, "thread_key": 1, "terms": f"{n}{SECRET}"} for n in (1, 2, 3)]
    await rig.store.write(lambda tx: tx.many(INSERT_TERMS, rows))
    await rig.http("DELETE", "/v1/threads/t")
    assert (await places_with(rig, REMAINDER), list(await find(rig, "anchor"))) == ([], ["other"])


async def test_forks_and_imports_are_found(start):
    rig = await start()
    await rig.run("hi")
    turn = (await rig.run("a zebra"))[0]["turn_id"]
    await index_all(rig)
    await rig.http("POST", f"/v1/turns/{turn}/fork", {"thread_id": "fork"})
    await imported(rig, await exported(rig))
    for _ in ("pending", "indexed"):
        assert (set(await find(rig, "zebra")), set(await find(rig, "fork"))) == ({"t", "fork", "copy"}, {"fork"})
        await index_all(rig)


@pytest.mark.parametrize("database_url", [None])
async def test_the_index_survives_moves_between_the_databases(build, postgres, tmp_path):
    async with running(agents := build()) as rig:
        await rig.run("a zebra")
        await index_all(rig)
    for number, url in enumerate((postgres.new_database(), None)):
        await service.back_up(agents._installation, file := tmp_path / f"{number}.zip")
        agents = build(database_url=url, data=tmp_path / str(number))
        await service.restore(agents._installation, file)
        async with running(agents) as rig:
            await rig.run("a zebra", f"t{number}")
            await index_all(rig)
            assert len(await find(rig, "zebra")) == number + 2


def test_sqlites_index_spans_shards_and_outlasts_many_deletions(tmp_path):
    """FTS5 in SQLite 3.40 fails after 1,000 of them."""
    schema.create_at(schema.Location(path := tmp_path / "store.db"), "head")
    owner = Caller("ann")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA secure_delete=ON")
        tx = sqlite_tx(connection.cursor(), LimitSettings())
        for key in range(1, 1101):
            threads.create(tx, owner, f"t{key}", "")
            row = {"row_key": key * 20, "thread_key": key, "terms": f"ann word {key}{SECRET if key % 20 else ''}"}
            tx.many(INSERT_TERMS, [row])
        for key in range(1, 1101):
            index.reset(tx, [key] if key % 20 else [])
        connection.commit()
        found = full_text.find(tx, threads.owned_by(owner), "ann", "wo", limit=100)
    assert sorted(key for _, key in found) == list(range(20, 1101, 20))
    assert REMAINDER.encode() not in path.read_bytes()
