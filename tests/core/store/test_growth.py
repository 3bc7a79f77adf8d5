"""Periodic tasks and page reads do no more work in a large store than in a small one.

Work is counted in the steps of SQLite's virtual machine, and in the rows that PostgreSQL reads.
"""

import asyncio
from datetime import date
from functools import partial

from sqlalchemy import text

from tests.support.rig import Rig, until
from turnlog import tool
from turnlog.core.identity.caller import OWNER, Caller
from turnlog.core.log.events import InputRequested
from turnlog.core.log.state import Charge
from turnlog.core.models.messages import Usage
from turnlog.core.schemas.sharing import Readers
from turnlog.core.store import deletion, forks, history, threads, turn_commits
from turnlog.core.store.append import append
from turnlog.core.store.budget import daily_usage, ledger, reports
from turnlog.core.store.calls import amount_ledger, input_queries, rule_state
from turnlog.core.store.calls.input_queries import OLDEST, InputScope
from turnlog.core.store.calls.rule_state import CallScope
from turnlog.core.store.content import attachments
from turnlog.core.store.identity import cross_user, shares
from turnlog.features.privacy import related_threads
from turnlog.testing import call, script, serve
from turnlog.util.file_inspection import File
from turnlog.util.ids import new_id
from turnlog.util.timestamps import now_ms

SMALL, LARGE, PAGE = 100, 1000, 5
SPENDER, NOW_MS = Caller("spender"), now_ms()
ROWS_READ = text("SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables")
ADD_SENT_FILE = text("INSERT INTO turnlog_attachments VALUES (:id, 'default', 'owner', 'a.txt', 'text/plain', 0, '')")


@tool(effect="send")
async def send() -> str:
    return "sent"


def listing_inputs(*scope, **more):
    return partial(input_queries.page, scope=InputScope(*scope, **more), status="pending", after=OLDEST, limit=PAGE)


def listing_chats(user_id):
    return partial(cross_user.chats_in, org_id="default", user_id=user_id, before=threads.NEWEST, limit=PAGE)


def upload(tx):
    owner = history.event_at(tx, 1, 1).command.caller
    attachments.upload(tx, attachments.NewFile.of(owner, File(new_id("name"), b"text", "text/plain")))


WORK = {
    "the engine's sweep": turn_commits.runnable,
    "the sweep for expiry": input_queries.overdue,
    "a user's inputs": listing_inputs("default", "owner", "owner"),
    "the inputs of a user who has none": listing_inputs("default", "nobody", "member"),
    "an organisation's inputs": listing_inputs("default"),
    "a thread's inputs": listing_inputs("default", "owner", thread_id="t"),
    "a user's threads": listing_chats("owner"),
    "the threads of a user who has none": listing_chats("nobody"),
    "an organisation's threads": listing_chats(None),
    "outside users' threads": lambda tx: cross_user.outside_chats(tx, OWNER, "", threads.NEWEST, PAGE),
    "an upload": upload,
    "shared threads": lambda tx: cross_user.shared_with(tx, Caller("reader"), threads.NEWEST, PAGE),
    "a usage report": lambda tx: reports.usage(tx, "default", None, "model", date.min, date.max),
    "the sweep for charges to sum": daily_usage.add_batch,
    "the sweep for deletions": deletion.unfinished,
    "a fork's title": lambda tx: forks._distinct_title(tx, history.event_at(tx, 1, 1).command.caller, "A title"),
    "a thread's related threads": lambda tx: related_threads.find(tx, threads.lock_by_key(tx, 1)),
    "a user's total": lambda tx: rule_state.tally(tx, CallScope(SPENDER, "send"), frozenset(), {("k", "user_day")}),
}


def add_waiting_threads(tx, count):
    """Shared copies of the first thread, and as many attachments, charges and amounts."""
    events = [entry.event for entry in history.entries(tx, 1)]
    caller = events[0].command.caller
    for _ in range(count):
        threads.create(tx, caller, thread_id := new_id("thread"), "")
        asked = {"input_id": new_id("input")}
        copies = [event.model_copy(update=asked) if isinstance(event, InputRequested) else event for event in events]
        append(tx, threads.lock(tx, caller, thread_id), new_id("turn"), copies)
        tx.run(ADD_SENT_FILE, id=new_id("file"))
        shares.replace(tx, caller, thread_id, Readers(user_ids=[], organisation=True))
        charge = Charge(new_id("msg"), Usage())
        ledger.record(tx, caller, NOW_MS, "turn", charge, kind="model", name="m", purpose=None, outcome="ok")
        place = {"thread_key": 1, "turn_id": "t", "total_key": "k", "tool": "a", **threads.owned_by(SPENDER)}
        amount_ledger.add(tx, **place, call_id=new_id("call"), time_ms=NOW_MS, amount="1")
    while daily_usage.add_batch(tx):
        pass
    if tx.compile.has_advisory_locks:
        tx.cursor.execute("ANALYZE")


def cost_of(tx, work):
    if tx.compile.has_advisory_locks:
        before = tx.value(ROWS_READ)
        work(tx)
        return tx.value(ROWS_READ) - before
    steps = []
    tx.cursor.connection.set_progress_handler(lambda: steps.append(1), 1)
    work(tx)
    tx.cursor.connection.set_progress_handler(None, 1)
    return len(steps)


async def test_sweeps_and_pages_cost_the_same_in_a_store_ten_times_the_size(build):
    async with serve(agents := build(tools=[send])) as client:
        rig = Rig(client.url, agents.token, agents)
        await rig.reaches(await rig.say(script(call("send"))), "waiting")
        costs = []
        for count in (SMALL, LARGE - SMALL):
            await rig.store.write(add_waiting_threads, count)
            costs.append({name: await rig.store.write(cost_of, work) for name, work in WORK.items()})
        small, large = costs
        assert sum(small.values()) > 0
        assert {name: (small[name], large[name]) for name in WORK if large[name] > 2 * small[name] + PAGE} == {}


async def test_a_waiting_turn_keeps_no_task_and_no_channel(start):
    rig = await start(tools=[send])
    await rig.run("hello")
    tasks = len(asyncio.all_tasks())
    await asyncio.gather(*(rig.say(script(call("send")), f"t{number}") for number in range(30)))
    await rig.pending(30)
    await until(lambda: not rig.store.feed.channels)
    assert len(asyncio.all_tasks()) < tasks + 10
