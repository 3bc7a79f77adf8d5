"""A call that waits on a job, on each engine."""

import asyncio
import signal
import threading
import time

import psycopg
import pytest

from tests.core.jobs.vendor import CONFIG, completed, post
from tests.core.plans.support import ends, plan, step
from tests.support.rig import until
from turnlog import ConfigError, Retryable, ToolContext, Unavailable, tool
from turnlog.core.store.budget import ledger
from turnlog.testing import call, script

ENRICH = call("enrich")
on_sqlite = pytest.mark.parametrize("any_engine", ["sqlite"], indirect=True)


@pytest.fixture
def database_url(any_engine):
    return any_engine[0]


@pytest.fixture
def temporal_address(any_engine):
    return any_engine[1]


@pytest.fixture
def serve(start, vendor):
    return lambda config=None, **options: start(CONFIG | (config or {}), tools=vendor.tools(**options))


async def spent(rig, turn):
    return (await rig.get(f"/v1/turns/{turn}"))["usage"]["cost_usd"], (await rig.get("/v1/usage"))["total"]["cost_usd"]


async def test_jobs_wait_concurrently_without_a_task_and_one_racing_report_wins(serve, vendor):
    rig = await serve()
    turn = await rig.say(script([call("enrich", domain=domain) for domain in "aab"]))
    first, second = await vendor.url(0), await vendor.url(1)
    await rig.reaches(turn, "waiting")
    await until(lambda: not rig.store.feed.channels)
    assert (await post(first, {"status": "running"}), await rig.status(turn)) == ((200, "recorded"), "waiting")
    answers = await asyncio.gather(*(post(first, completed(f"r{n}", cost_usd=n + 1)) for n in range(6)))
    (winner,) = [n for n, answer in enumerate(answers) if answer == (200, "recorded")]
    assert await post(first, {"status": "running"}) == (200, "ignored")
    await post(second, {"status": "failed", "result": "no credit"})
    events = await rig.finish(turn)
    assert (events.outcomes, len(vendor.urls)) == ([f"r{winner}", f"r{winner}", "unavailable"], 2)
    assert "no credit" in events.of("tool_call_failed")[0]["error"]["message"]
    assert (events.of("turn_waiting")[0]["on"], await spent(rig, turn)) == ("job", (winner + 1, winner + 1))


async def test_a_report_may_come_before_the_submit_returns(serve, vendor):
    vendor.then = [submitted := asyncio.Event()]
    rig = await serve()
    turn = await rig.say(script(ENRICH))
    assert await post(await vendor.url(), completed(cost_usd=1)) == (200, "recorded")
    submitted.set()
    events = await rig.finish(turn)
    assert (events.outcomes, events.end["usage"]["cost_usd"]) == (["found"], 1)


@on_sqlite
async def test_an_early_report_overrides_a_later_refusal(start, vendor):
    @tool(waits_for="acme")
    async def enrich(after_s: float | None, ctx: ToolContext) -> None:
        vendor.urls.append(ctx.callback_url)
        await post(ctx.callback_url, completed())
        raise Retryable("The gateway answered 503.", after_s=after_s)

    rig = await start(CONFIG, tools=[enrich])
    events = await rig.run(script([call("enrich", after_s=after_s) for after_s in (None, 0)]))
    assert (events.outcomes, len(vendor.urls)) == (["found", "found"], 2)


@on_sqlite
async def test_a_job_that_reports_no_cost_is_charged_its_maximum(start, vendor):
    @tool(waits_for="acme", max_cost_usd=0.5)
    def enrich(paid: float, ctx: ToolContext) -> None:
        vendor.urls.append(ctx.callback_url)
        if paid:
            ctx.report_cost(paid)

    rig = await start(CONFIG, tools=[enrich])
    for paid, status, is_late, cost in [
        (0, "completed", False, 0.5),
        (0, "completed", True, 0.5),
        (0.25, "completed", False, 0.25),
        (0, "failed", False, None),
    ]:
        await rig.reaches(turn := await rig.say(script(call("enrich", paid=paid))), "waiting")
        if is_late:
            await rig.cancel(turn)
            await rig.finish(turn)
        await post(vendor.urls[-1], {"status": status})
        await rig.finish(turn)
        assert (await spent(rig, turn))[0] == cost


@pytest.mark.parametrize("any_engine", ["postgres"], indirect=True)
async def test_a_report_during_its_users_erasure_is_charged_to_the_pseudonym(serve, vendor, database_url, monkeypatch):
    rig, record, charging = await serve(), ledger.record, threading.Event()
    _, bob = await rig.http("POST", "/v1/users", {"name": "Bob", "role": "member"})
    theirs = rig.signed_in_as(bob["token"])
    await theirs.reaches(await theirs.say(script(ENRICH)), "waiting")
    await theirs.http("DELETE", "/v1/threads/t")

    def record_once_the_erasure_waits(tx, *arguments, **about):
        charging.set()
        blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        assert any(tx.cursor.execute(blocked).fetchone() or time.sleep(0.01) for _ in range(1000))
        record(tx, *arguments, **about)

    monkeypatch.setattr(ledger, "record", record_once_the_erasure_waits)
    reporting = asyncio.create_task(post(vendor.urls[0], completed(cost_usd=1)))
    await until(charging.is_set)
    assert (await rig.http("DELETE", f"/v1/users/{bob['user_id']}")).status < 300
    assert await reporting == (200, "recorded")
    with psycopg.connect(database_url) as database:
        ((payer,),) = database.execute("SELECT DISTINCT user_id FROM turnlog_charges")
    assert payer.startswith("erased_")


@pytest.mark.parametrize("end", ["timeout", "cancelled"])
async def test_a_late_report_is_charged_once_and_can_be_collected(serve, vendor, model, end):
    rig = await serve(wait_s=0.01 if end == "timeout" else 600)
    turn = await rig.say(script(ENRICH, ENRICH))
    if end == "cancelled":
        await rig.reaches(turn, "waiting")
        await rig.cancel(turn)
    assert (set((await rig.finish(turn)).outcomes), len(vendor.urls)) == ({end}, 1)
    assert (await rig.get("/v1/threads/t/effects"))["effects"][0]["state"] == "done"
    collect = script(call("job_result", job_id=vendor.job_id()))
    assert (await rig.run(collect, "other")).outcomes[0]["status"] == "running"
    for _ in range(2):
        await post(vendor.urls[0], completed(cost_usd=2))
    last = (await rig.log())[-1]
    assert (last["type"], last["turn_id"]) == ("job_reported", None)
    assert ((await rig.run(collect)).outcomes[0]["result"], await spent(rig, turn)) == ("found", (2, 2))
    assert "has since reported: completed" in str(model.requests[-1])


async def test_a_deleted_threads_job_is_still_charged_and_leaves_nothing(serve, vendor):
    rig = await serve()
    await rig.reaches(await rig.say(script(ENRICH)), "waiting")
    assert (await rig.http("DELETE", "/v1/threads/t")).status == 204
    assert [(await post(vendor.urls[0], completed(cost_usd=3))).body for _ in range(2)] == ["recorded", "ignored"]
    assert (await rig.get("/v1/usage"))["total"]["cost_usd"] == 3
    assert (await rig.run(script(call("job_result", job_id=vendor.job_id())))).outcomes == ["not_found"]


@on_sqlite
async def test_a_lost_response_is_found_by_the_report_or_ends_unknown_and_a_refusal_is_final(serve, vendor):
    vendor.then = [ConnectionError(), Unavailable("No credit.")]
    rig = await serve()
    turn = await rig.say(script(call("enrich", domain="lost"), call("enrich", domain="refused")))
    assert (await rig.first(turn, "tool_call_waiting"))["unconfirmed"]
    await post(vendor.urls[0], completed())
    assert (await rig.finish(turn)).outcomes == ["found", "unavailable"]
    assert (await rig.run(script(call("job_result", job_id=vendor.job_id(1))))).outcomes[0]["status"] == "failed"

    vendor.then = [ConnectionError()]
    await rig.reaches(turn := await rig.say(script(ENRICH)), "waiting")
    await rig.cancel(turn)
    assert (await rig.finish(turn)).outcomes == ["outcome_unknown"]
    await rig.say(script(ENRICH))
    assert ((await rig.pending())[0]["why"], len(vendor.urls)) == ("outcome_unknown", 3)


@on_sqlite
async def test_open_jobs_count_against_the_budget_until_they_report(serve, vendor):
    rig = await serve({"budget": {"user_day_usd": 10}}, max_cost_usd=4)
    turns = []
    for thread in "ab":
        turns.append(await rig.say(script(ENRICH), thread))
        await rig.reaches(turns[-1], "waiting")
    assert ((await rig.run(script(ENRICH), "c")).outcomes, len(vendor.urls)) == (["budget_exhausted"], 2)
    await post(vendor.urls[0], completed(cost_usd=0.5))
    await rig.reaches(await rig.say(script(ENRICH), "d"), "waiting")
    assert await spent(rig, turns[0]) == (0.5, 0.5)


@on_sqlite
async def test_a_step_can_wait_on_a_job(serve, vendor):
    rig = await serve()
    turn = await rig.say(plan(step("a", ENRICH, {"echo": True})))
    await post(await vendor.url(), completed(cost_usd=1))
    events = await rig.finish(turn)
    assert ("found" in ends(events)["a"]["answer"], events.end["usage"]["cost_usd"]) == (True, 1)


DIES = """
    import os, signal
    from turnlog import ToolContext, tool

    @tool(waits_for="acme")
    def enrich(ctx: ToolContext) -> None:
        with open("urls", "a") as urls:
            print(ctx.callback_url, file=urls)
        os.kill(os.getpid(), signal.SIGKILL)
"""


@on_sqlite
async def test_a_kill_inside_the_submit_leaves_the_job_for_its_report(spawn, vendor, model, tmp_path):
    server = spawn("[webhooks.acme]\nsecret_env = 'ACME_SECRET'\n[[policy]]\ntool = '*'\naction = 'allow'", DIES)
    await server.start()
    turn = await server.say(script({"calls": [ENRICH], "hold": "admitted"}))
    model.release("admitted")
    assert await server.exited() == -signal.SIGKILL
    await server.start()
    await server.reaches(turn, "waiting")
    (url,) = (tmp_path / "urls").read_text().split()
    await post(url, completed())
    assert (await server.finish(turn)).outcomes == ["found"]


@on_sqlite
def test_a_bad_setup_is_refused_at_start(build, vendor, monkeypatch):
    def job() -> None: ...

    for options, message in [
        ({"waits_for": "acne"}, "no provider. Did you mean 'acme'"),
        ({"waits_for": "acme", "effect": "read"}, "is a write or a send"),
        ({"waits_for": "acme", "idempotent": True}, "at most once"),
    ]:
        with pytest.raises(ConfigError, match=message):
            build(CONFIG, tools=[tool(job, **options)])
    assert "server.public_url is not set" in build(CONFIG).warnings[0]
    monkeypatch.setenv("ACME_SECRET", "hunter2")
    with pytest.raises(ConfigError, match="ACME_SECRET: must be whsec_"):
        build(CONFIG)
