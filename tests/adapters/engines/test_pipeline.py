"""Transactions on PostgreSQL's pipeline: round trips, errors of queued statements, and broken connections."""

import psycopg
import pytest

from tests.core.store.support import admit
from turnlog.adapters.postgres.backend import store_location
from turnlog.adapters.postgres.pipeline import MAX_BATCH, Pipeline
from turnlog.core.config.settings import LimitSettings
from turnlog.core.errors import StoreUnavailable
from turnlog.core.store.store import open_store

ADD = "INSERT INTO turnlog_facts (name, value) VALUES (%s, %s)"
COUNT = "SELECT count(*) FROM turnlog_facts WHERE name LIKE 'test%'"
END_OWN_SESSION = "SELECT pg_terminate_backend(pg_backend_pid())"


@pytest.fixture
def database_url(postgres_store):
    return postgres_store


@pytest.fixture
async def store(tmp_path, database_url):
    async with open_store(store_location(tmp_path, database_url), LimitSettings(), migrate=True) as opened:
        yield opened


def stored(store):
    return store.read(lambda tx: tx.cursor.execute(COUNT).fetchone()[0])


def queue(tx, *statements):
    for text, *parameters in statements:
        tx.cursor.executemany(text, [parameters])


async def test_queued_statements_share_round_trips_and_large_values_arrive_whole(store, monkeypatch):
    batches, run = [], Pipeline.run
    monkeypatch.setattr(Pipeline, "run", lambda self, batch: batches.append(len(batch)) or run(self, batch))
    await store.write_in_thread(queue, *((ADD, f"test{number}", number) for number in range(MAX_BATCH + 2)))
    assert batches == [1 + MAX_BATCH, 2 + 1]  # with BEGIN and COMMIT
    assert await stored(store) == MAX_BATCH + 2
    large = bytes(range(256)) * 40_000
    echo = "SELECT %(a)s, %(b)s, %(a)s = %(a)s, '100%%'"
    row = await store.read(lambda tx: tx.cursor.execute(echo, {"a": large, "b": None}).fetchone())
    assert row == (large, None, True, "100%")


@pytest.mark.parametrize(
    ("last", "error", "maybe_written"),
    [
        ((ADD, "test1", 2), psycopg.IntegrityError, None),
        (("DO $$ BEGIN RAISE disk_full; END $$",), StoreUnavailable, False),
        ((END_OWN_SESSION,), StoreUnavailable, True),
    ],
)
async def test_an_error_in_the_batch_of_the_commit_stores_nothing(store, last, error, maybe_written):
    def work(tx):
        tx.cursor.execute(ADD, ["test1", 1])
        queue(tx, last)

    with pytest.raises(error) as raised:
        await store.write(work)
    assert getattr(raised.value, "maybe_written", None) is maybe_written
    assert await stored(store) == 0


async def test_a_connection_that_broke_while_idle_is_replaced_and_the_write_is_stored_once(store, database_url):
    pid = await store.write(lambda tx: tx.cursor.execute("SELECT pg_backend_pid()").fetchone()[0])
    with psycopg.connect(database_url) as other:  # this blocks the loop, so the store does not see the break
        other.execute("SELECT pg_terminate_backend(%s, 10000)", [pid])
    await store.write(queue, (ADD, "test1", 1))
    assert await stored(store) == 1


async def test_a_thread_is_found_by_its_unique_index_before_there_are_statistics(store):
    await admit(store)
    explain = "EXPLAIN SELECT tip FROM turnlog_threads WHERE org_id = 'a' AND user_id = 'b' AND thread_id = 'c'"
    assert "turnlog_threads_by_id" in await store.read(lambda tx: tx.cursor.execute(explain).fetchone()[0])
