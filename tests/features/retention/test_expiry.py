"""Thread expiry and ledger pruning. Each server's store is also verified when it stops."""

import asyncio
from collections import Counter

import pytest
from sqlalchemy.util import await_

from tests.core.budget.support import PRICES
from tests.core.jobs.vendor import CONFIG, SECRET, Vendor, completed, post
from tests.core.plans.support import plan, step
from tests.core.store.test_search import index_all
from tests.features.mcp_server.clients import call_once, outcome
from tests.features.privacy.support import places_with, rows_of
from tests.features.schedules.support import add, history, run
from tests.support.rig import until
from tests.support.world import World, rules
from turnlog import ToolContext, tool
from turnlog.app import read_config
from turnlog.core.identity.caller import OWNER
from turnlog.core.store import tables, verify
from turnlog.core.threads.calls import CallRequest
from turnlog.features.mcp_server.service import ExecutionService
from turnlog.features.retention import expiry, service
from turnlog.testing import call, script
from turnlog.util.errors import ConfigError
from turnlog.util.timestamps import now_ms


@pytest.fixture
def database_url(either_database):
    return either_database


async def names(rig):
    """Of the threads that are left. Those that the server named are known by their first word."""
    return Counter(row[3].replace("_", "-").partition("-")[0] for row in await rows_of(rig, tables.threads))


async def test_threads_expire_by_age_and_class_unless_still_needed(start, prune):
    world, tokens = World(), []

    @tool(effect="read")
    async def program(ctx: ToolContext) -> str:
        tokens.append(ctx.turn_token)
        return outcome(await call_once(rig, "put", {"value": "for a turn"}, token=ctx.turn_token))

    policy = rules(("mail", "ask", "args.to == 'ask'"), ("mail", "defer", "args.to == 'defer'"), ("*", "allow"))
    rig = await start(policy | {"retention": {"chat_days": 200}}, tools=[*world.tools(), program])
    await rig.run("hello", "plain")
    await rig.run(plan(step("a")), "planned")
    await rig.run(script(call("program"), "done"), "caller")
    await rig.run(script(call("mail", to="defer"), "asked"), "deferred")
    waiting = await rig.say(plan(step("a"), step("b", call("mail", to="ask"), "sent", needs=["a"])), "waiting")
    inputs = await rig.pending(2)
    await rig.finish(await run(rig, await add(rig)))
    await call_once(rig, "put", {"value": "known"})
    world.then.append(TimeoutError())
    assert outcome(await call_once(rig, "mail", {"to": "lost"})) == "outcome_unknown"
    everything = await names(rig)

    assert (await prune(rig, days=89)).threads == {}
    named = []
    assert (await prune(rig, days=91, dry_run=True, on_expired=named.append)).threads == {"execution": 2}
    assert (len(named), await names(rig)) == (2, everything)
    assert (await prune(rig, days=91)).threads == {"execution": 2}
    assert everything - await names(rig) == {"run": 1, "mcp": 1}

    # Two at once, as in a cluster. The call that `caller` made goes in the pass after its own.
    passes = [*await asyncio.gather(prune(rig, days=201), prune(rig, days=201)), await prune(rig, days=201)]
    assert sum((one.threads for one in passes), Counter()) == {"chat": 3, "execution": 1}
    assert await names(rig) == {"deferred": 1, "waiting": 1, "step": 2, "mcp": 1}
    entries = (await rig.get("/v1/audit?action=retention.deleted"))["entries"]
    assert sum(len(entry["detail"]["thread_keys"]) for entry in entries if entry["user_id"] == "@retention") == 6

    await rig.decide(inputs[1])
    assert (await rig.finish(waiting)).answer == "done"


async def test_a_message_at_the_last_moment_keeps_its_thread_or_is_refused(start):
    rig = await start()
    for thread in ("first", "second"):
        await rig.run("hello", thread)
    await asyncio.sleep(0.002)
    terms = expiry.ExpiryCriteria(now_ms(), {"chat": now_ms(), "execution": 0}, counts_by_thread=False)
    due, _ = await rig.store.read(expiry.due, 0, terms)
    assert [thread.thread_id for thread in due] == ["first", "second"]

    await rig.run("just in time", "first")
    _, closed = await rig.store.write(expiry.close, [thread.thread_key for thread in due], terms)
    late = await rig.admit("too late", "second")
    await rig.agents.app.state.authenticator.services.deletion.finish(closed)
    assert (late.status, late.body["code"]) == (409, "thread_deleting")
    assert await names(rig) == {"first": 1}
    assert [said["text"] for said in (await rig.log("first")).of("user_message")] == ["hello", "just in time"]


@pytest.mark.parametrize("either_database", ["postgres"], indirect=True)
async def test_a_message_that_is_not_yet_committed_keeps_its_thread(start):
    """SQLite has one writer, so there the two cannot overlap."""
    rig, written, go_on = await start(), asyncio.Event(), asyncio.Event()
    await rig.run("hello")
    await asyncio.sleep(0.002)
    terms = expiry.ExpiryCriteria(now_ms(), {"chat": now_ms(), "execution": 0}, counts_by_thread=False)
    (due,), _ = await rig.store.read(expiry.due, 0, terms)

    def hold_the_admission(tx):
        if tx.appended and not written.is_set():
            tx.flush()
            written.set()
            await_(go_on.wait())

    rig.store._before_commit.append(hold_the_admission)
    admitting = asyncio.create_task(rig.run("just in time"))
    await until(written.is_set)
    closing = asyncio.ensure_future(rig.store.write(expiry.close, [due.thread_key], terms))
    await asyncio.wait([closing], timeout=2)
    go_on.set()
    assert await closing == ([], [])
    assert (await admitting).answer


async def test_a_ledger_keeps_recent_rows_and_those_of_existing_threads(start, model, prune, monkeypatch):
    monkeypatch.setenv("ACME_SECRET", SECRET)
    vendor, days = Vendor(), {"execution_days": 1, "firing_days": 5, "usage_days": 10, "audit_days": 20}
    rig = await start(CONFIG | {"retention": days}, model=model.settings | PRICES, tools=vendor.tools())
    for number, thread in enumerate(("kept", "gone")):
        turn = await rig.say(script(call("enrich"), "done"), thread)
        assert await post(await vendor.url(number), completed(cost_usd=0.5)) == (200, "recorded")
        await rig.finish(turn)
    await rig.http("DELETE", "/v1/threads/gone")
    schedule = await add(rig)
    for _ in range(3):
        await rig.finish(await run(rig, schedule))

    assert (await prune(rig, days=0.9)).rows == {}
    assert (await prune(rig, days=2)).rows == {"counts": 1}
    assert (await prune(rig, days=6)).rows == {"firings": 2}
    assert [firing["number"] for firing in await history(rig, schedule)] == [3]
    expected = (await prune(rig, days=11, dry_run=True)).rows
    first, second = await asyncio.gather(prune(rig, days=11), prune(rig, days=11))
    assert expected == {"jobs": 1, "charges": 3, "deleted_calls": 1}
    assert first.rows + second.rows == {"jobs": 1, "charges": 6, "deleted_calls": 1}
    assert await verify.verify(rig.store) == []
    left = [len(await rows_of(rig, table)) for table in (tables.charges, tables.counts, tables.deliveries)]
    assert left == [3, 1, 1]
    assert await post(vendor.urls[1], completed()) == (200, "ignored")

    newest = (await rig.get("/v1/audit"))["entries"][0]["entry_id"]
    await prune(rig, days=21)
    assert [entry["entry_id"] for entry in (await rig.get("/v1/audit"))["entries"]] == [newest + 1, newest]
    await rig.finish(await run(rig, schedule))


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
async def test_a_damaged_thread_is_kept_and_does_not_block_others(start, prune, caplog):
    rig = await start({"retention": {"chat_days": 1}})
    for thread in ("garbled", "zeroed", "sound"):
        await rig.run("hello", thread)
    for key, body in ((1, b"{"), (2, b"\0\0\0")):
        damage = tables.events.update().where(tables.events.c.thread_key == key).values(body=body)
        await rig.store.write(lambda tx, damage=damage: tx.run(damage))
    await prune(rig, days=2)
    assert (await names(rig), "turnlog verify" in caplog.text) == ({"garbled": 1, "zeroed": 1}, True)
    for thread in ("garbled", "zeroed"):
        assert (await rig.http("DELETE", f"/v1/threads/{thread}")).status == 204


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
async def test_a_rule_that_counts_by_thread_is_not_loosened(start, prune):
    rig = await start(rules(("put", "deny", "counts.thread >= 1"), ("*", "allow")), tools=World().tools())
    assert outcome(await call_once(rig, "put", {"value": "once"})) == "did once"
    await prune(rig, days=1000)
    assert outcome(await call_once(rig, "put", {"value": "once"})) == "denied"


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
async def test_a_repeated_request_still_joins_the_turn_that_it_started(start, prune):
    rig = await start(rules(("put", "ask")), tools=World().tools())
    executions, text = (
        rig.agents.app.state.authenticator.services.get(ExecutionService),
        script(call("put", value="x"), "done"),
    )
    request = CallRequest(OWNER, "agent_default", {"text": text})
    first = await executions.ask(request, "default", None)
    await rig.cancel(first.turn.turn_id)
    await rig.finish(first.turn.turn_id)
    await executions.delivered(first)
    second = await executions.ask(request, "default", None)
    assert (await prune(rig, days=91)).threads == {}
    assert (await executions.ask(request, "default", None)).turn.turn_id == second.turn.turn_id


async def test_an_expired_call_from_code_leaves_its_key_used(start, prune):
    world = World()
    rig = await start(rules(("put", "allow")), tools=world.tools())
    request = "POST", "/v1/calls?wait=30", {"tool": "put", "arguments": {"value": "x"}}, {"Idempotency-Key": "k"}
    await rig.http(*request)
    assert (await prune(rig, days=91)).threads == {"execution": 1}
    assert ((await rig.http(*request)).status, world.done) == (410, ["x"])


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
async def test_a_server_prunes_periodically_and_follows_a_clock_jump_slowly(start, monkeypatch):
    passes = []

    def clock():
        passes.append(now_ms() + (10**12 if passes else 0))
        return passes[-1]

    monkeypatch.setattr(service, "now_ms", clock)
    monkeypatch.setattr("turnlog.features.retention.feature.FIRST_PASS_AFTER_S", 0)
    monkeypatch.setattr("turnlog.features.retention.feature.PASS_EVERY_S", 0.005)
    rig = await start({"retention": {"chat_days": 30}})
    await rig.run("hello")

    async def is_gone():
        return not await names(rig)

    await until(is_gone)
    assert len(passes) > 30


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
async def test_a_process_that_starts_under_a_wrong_clock_deletes_nothing(start, monkeypatch):
    rig = await start({"retention": {"chat_days": 30}})
    await rig.run("hello")
    for ahead_ms in (0, 10**12, -(10**12), 10**12):
        monkeypatch.setattr(service, "now_ms", lambda ahead_ms=ahead_ms: now_ms() + ahead_ms)
        anew = service.RetentionService(
            rig.store, rig.agents.config, rig.agents.app.state.authenticator.services.deletion
        )
        assert (await anew.prune_periodically()).threads == {}
    assert (await anew.prune()).threads == {"chat": 1}


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
@pytest.mark.parametrize("days", [0, 0.5, True, "30"])
def test_days_are_whole_or_forever(days, database_url):
    with pytest.raises(ConfigError, match=r"retention.chat_days: .*whole number of days"):
        read_config({"retention": {"chat_days": days}})


async def test_an_expired_chat_leaves_the_search_index(start, prune):
    rig = await start({"retention": {"chat_days": 1}}, tools=World().tools())
    await rig.run("expiringword")
    # With no other row left, SQLite would drop the whole index.
    waiting = await rig.say(script(call("mail", to="a")), "waiting")
    await rig.reaches(waiting, "waiting")
    await index_all(rig)
    assert "turnlog_search_terms" in await places_with(rig, "ingword")
    await prune(rig, days=2)
    assert await places_with(rig, "ingword") == []
