"""`turnlog eval --rules-only`: recorded calls under the same rules, and under others."""

import asyncio
import json
import random
import sqlite3
import time
import zipfile
from contextlib import closing
from functools import partial

from sqlalchemy import select

from tests.core.plans.support import plan, step
from tests.core.provenance import support as provenance
from tests.core.provenance.support import CUSTOMER, EVIL, LOOKUP, OWN, PAGE, acts
from tests.features.coding_agents.support import FakeCli, asks, do, ended
from tests.features.evals.test_source import cool_everything
from tests.features.mcp_client.support import READ, LegacyServer, definition, server_status
from tests.features.mcp_server.clients import connected
from tests.features.mcp_server.test_turn_tokens import Program
from tests.released import sample
from tests.server.auth.people import add_user
from tests.support.rig import running, until
from tests.support.world import rules
from turnlog import InvalidInput, OutcomeUnknown, Retryable, tool
from turnlog.core.identity.caller import OWNER
from turnlog.core.store import deletion
from turnlog.core.store.tables import deleted_calls, threads
from turnlog.core.threads.deletion import DeletionService
from turnlog.features.evals.rules_only.evaluation import evaluate_rules
from turnlog.features.evals.selection import Selection
from turnlog.features.evals.source import open_source
from turnlog.features.retention.service import RetentionService
from turnlog.testing import call, script

ALLOW = {"tool": "*", "action": "allow"}
PAY = {"tool": "pay", "amount": "args.cents", "per": "args.to"}
NEWEST_THREAD = select(threads.c.thread_id).order_by(threads.c.thread_key.desc()).limit(1)


def pay_tool(ran):
    def is_new(to: str) -> bool:
        ran.append("fact")
        return to == "new"

    def describe(to: str) -> str:
        ran.append("preflight")
        return to

    @tool(effect="send", facts={"is_new": is_new}, preview=describe, fingerprint=describe)
    async def pay(to: str, cents: int = 10, note: str = "") -> str:
        ran.append("handler")
        if error := {"busy": Retryable, "lost": OutcomeUnknown}.get(note):
            raise error(note)
        return "paid"

    return pay


@tool(effect="read")
def look(at: str) -> str:
    return "seen"


def pay(to, cents=10, note=""):
    return call("pay", to=to, cents=cents, note=note)


async def evaluate(app, **selection):
    """The number of calls, and each difference."""
    async with open_source(app._installation) as source:
        evaluation = await evaluate_rules(app._setup, source, Selection(**selection))
    return evaluation.calls, [one for result in evaluation.results for one in result.runs[0].differences]


def changes(differences):
    return [(*one.arguments.values(), one.old, one.new) for one in differences]


async def answers_under(app):
    """By each changed call's first argument: its new action, or why that cannot be told."""
    _, differences = await evaluate(app)
    firsts = (next(iter((one.arguments or {}).values()), None) for one in differences)
    return dict(zip(firsts, (one.new or one.detail.split(": ", 1)[-1] for one in differences), strict=True))


async def test_unchanged_rules_change_nothing_and_no_function_of_a_tool_runs(build, either_database):
    ran, everything = [], {"database_url": either_database}
    everything["tools"] = [pay_tool(ran), *provenance.tools()]
    policy = [
        ALLOW,
        PAY | {"when": "totals.org_all > 100", "action": "deny"},
        {"tool": "pay", "when": "args.to.startsWith('ask') || facts.is_new", "action": "ask"},
        {"tool": "pay", "when": "args.to == 'later'", "action": "defer"},
        {"tool": "pay", "when": "args.to == 'boss'", "action": "ask", "approver": "admin"},
        {"tool": "pay", "when": "origins.to == 'untrusted'", "action": "deny"},
        {"tool": "lookup", "when": "counts.user_hour >= 3", "action": "deny"},
    ]
    # These calls are in no total and no count of the later rules.
    async with running(build({"policy": [ALLOW]}, **everything)) as rig:
        await rig.run(script(pay("ask", 90), pay("race", 90), *[LOOKUP] * 3), "before")
    since_ms = time.time_ns() // 1_000_000 + 1
    async with running(build({"policy": policy}, **everything)) as rig:
        await asyncio.gather(*(rig.run(script([LOOKUP, pay("race", 30)]), f"race{n}") for n in range(6)))
        for thread, text, decision in (
            ("rejected", script(pay("ask")), {"decision": "reject"}),
            ("edited", script(pay("ask", 20)), {"content": {"to": "ask", "cents": 500}}),
            ("standing", script(pay("ask", 21), pay("ask", 22), pay("ask", 22)), {"remember": True}),
            ("fact", script(pay("new")), {}),
            ("approver", script(pay("boss")), {}),
            ("unknown", script(pay("a", note="lost"), pay("a", note="lost")), {}),
            ("plan", plan(step("a", pay("ask2")), step("b", pay("b", note="busy"), pay("b", 95))), {}),
            ("deferred", script(pay("later")), {}),
        ):
            turn = await rig.say(text, thread)
            decided = await rig.answer_next(**decision)
            await rig.finish(turn)
        await rig.finish(decided["follow_up_turn_id"])
        await rig.run(acts(PAGE, pay(EVIL), provenance.delegate(pay("ask3"))), "refused")
        direct = {"tool": "pay", "arguments": {"to": "c"}}
        await rig.finish((await rig.http("POST", "/v1/calls", direct, {"Idempotency-Key": "k"})).body["turn_id"])
        schedule = (await rig.http("POST", "/v1/schedules", {"text": script(pay("d")), "cron": "0 0 29 2 *"})).body
        await rig.finish((await rig.http("POST", f"/v1/schedules/{schedule['schedule_id']}/run")).body["turn_id"])
        original = await rig.run(script(pay("copied", 45)), "original")
        await rig.http("POST", f"/v1/turns/{original[0]['turn_id']}/fork", {"thread_id": "fork"})
        exported = await rig.get("/v1/threads/original/export?format=jsonl")
        assert (await rig.http("POST", "/v1/threads/imported/import", exported.encode())).status == 201
        assert (await rig.run(script(pay("copied", 46)), "fork")).outcomes == ["paid"]
        ran.clear()
        renamed = [rule | {"name": f"r{n}"} for n, rule in enumerate(policy)]
        assert await evaluate(build({"policy": renamed}, **everything), since_ms=since_ms) == (34, [])
        await rig.http("DELETE", "/v1/threads/race0")
        assert await evaluate(build({"policy": policy}, **everything), since_ms=since_ms) == (32, [])
    # With no readings, the calls that ran beside the deleted thread's are in doubt.
    calls, differences = await evaluate(build({"policy": renamed}, **everything), since_ms=since_ms)
    assert calls == 32
    assert {difference.kind for difference in differences} <= {"cannot_tell"}
    stricter = [
        *policy,
        PAY | {"per": "[args.to]", "when": "totals.thread > 43 && args.to == 'copied'", "action": "ask"},
    ]
    stricter[4] = policy[4] | {"approver": "member"}
    _, differences = await evaluate(build({"policy": stricter}, **everything), since_ms=since_ms)
    assert changes(differences) == [
        ("boss", 10, "", "ask (admin)", "ask (member)"),
        ("copied", 45, "", "allow", "ask"),
        ("copied", 46, "", "allow", "ask"),
    ]
    assert ran == []


async def test_new_rules_get_the_counts_totals_and_origins_that_a_server_would_have_read(build, tmp_path, monkeypatch):
    """A server with the rules runs the same turns. It skips approvals, so the same calls start there."""
    conditions = [
        {"tool": "pay", "when": "counts.thread == 2 || counts.user_hour == 4"},
        {"tool": "lookup", "when": "counts.org_day % 3 == 1 || counts.turn == 1"},
        PAY | {"when": "totals.org_hour > 60 || totals.org_all % 7 == 0"},
        {"tool": "probe", "when": "origins.to == 'tool' || origins.to == 'untrusted'"},
        {"tool": "note", "when": "thread.untrusted"},
    ]
    policy = [ALLOW, *(rule | {"action": "ask"} for rule in conditions)]
    tools, chance, numbers = [pay_tool([]), *provenance.tools()], random.Random(5), iter(range(1, 1000))

    def some_calls():
        choices = [LOOKUP, PAGE, call("note", text=str(next(numbers))), pay("b", next(numbers), "busy")]
        choices += [pay(chance.choice("ab"), next(numbers)) for _ in range(3)]
        choices += [call("probe", to=[to, True]) for to in (CUSTOMER, EVIL, OWN)]
        return chance.sample(choices, 3)

    # In the first turn, a step's call comes before the page that its parent reads.
    probes = [call("probe", to=to) for to in (OWN, CUSTOMER, EVIL)]
    texts = [acts(provenance.delegate(call("note", text="first")), PAGE, LOOKUP, *probes)]
    texts += [
        acts(*some_calls(), *([call("plan", steps=[step("s", *some_calls())])] if n % 3 == 0 else [])) for n in range(9)
    ]
    skipped, clock, time_ns = [], [0], time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + clock[0])
    for folder, given in (("live", policy), ("recorded", [ALLOW])):
        config = {"policy": given, "approvals": {"owner_may_skip": True}}
        async with running(build(config, tools=tools, data=tmp_path / folder)) as rig:
            for number, text in enumerate(texts):
                clock[0] += 25 * 60 * 10**9
                await rig.run(text, f"t{number % 3}", skip_approvals=True)
            if folder == "live":
                entries = reversed((await rig.get("/v1/audit?limit=1000"))["entries"])
                skipped = [(one["detail"]["tool"], one["detail"]["rule"]) for one in entries if "skip" in one["action"]]
    _, differences = await evaluate(build({"policy": policy}, tools=tools, data=tmp_path / "recorded"))
    assert sorted((one.tool, one.detail.removeprefix("rule ")) for one in differences) == sorted(skipped)
    assert {rule for _, rule in skipped} == {f"policy[{number}]" for number in range(2, 7)}


async def test_what_was_not_recorded_is_never_guessed(build):
    tools = [pay_tool([])]
    async with running(build({"policy": [ALLOW]}, tools=tools)) as rig:
        await rig.run(script(pay("a", 1), pay("b", 200)), "kept")
        (reply, *_) = (one for one in await rig.run(script(pay("c")), "erased") if one["type"] == "assistant_message")
        assert (await rig.http("POST", f"/v1/threads/erased/events/{reply['seq']}/erase")).status == 200
        await rig.run(script(pay("d", 3)), "after")

    async def under(*candidate):
        return await answers_under(build({"policy": [ALLOW, *candidate]}, tools=tools))

    no_fact, erased = "facts.is_new was not recorded", "the arguments were erased"
    deny = {"tool": "pay", "action": "deny"}
    assert await under(deny | {"when": "args.cents > 100 && facts.is_new"}) == {"b": no_fact, None: erased}
    assert set((await under(deny | {"when": "!has(facts.is_new)"})).values()) == {no_fact}
    assert set((await under(deny | {"when": "facts.is_new", "action": "ask"}, deny)).values()) == {"deny"}
    assert await under(deny | {"when": "counts.org_day >= 2"}) == {None: "deny", "d": "deny"}
    assert await under(deny | {"amount": "args.cents", "when": "totals.org_day > 200"}) == {
        "b": "deny",
        None: erased,
        "d": "totals.org_day includes calls whose amounts cannot be read",
    }


async def test_a_count_cannot_tell_if_its_window_has_a_deleted_or_damaged_turn(build, either_database, monkeypatch):
    everything, hours, time_ns = {"tools": [pay_tool([]), look], "database_url": either_database}, [0], time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + hours[0] * 3600 * 10**9)
    kept = PAY | {"when": "totals.org_day > 1000", "action": "deny"}

    async def under(tool, when, **more):
        rule = {"tool": tool, "when": when, "action": "ask", **more}
        return await answers_under(build({"policy": [ALLOW, kept, rule]}, **everything))

    async with running(build({"policy": [ALLOW, kept], "retention": {"execution_days": 1}}, **everything)) as rig:
        ann = await add_user(rig, "Ann", "admin")
        direct = {"tool": "pay", "arguments": {"to": "direct"}}
        await rig.finish((await rig.http("POST", "/v1/calls", direct, {"Idempotency-Key": "k"})).body["turn_id"])
        await ann.run(script(pay("first")), "first")
        hours[0] = 30
        await rig.run(script(pay("owner"), call("look", at="gone")), "deleted")
        await rig.http("DELETE", "/v1/threads/deleted")
        await rig.run(script(pay("owner"), call("look", at="seen")), "second")
        await ann.run(script(pay("ann"), call("look", at="ann's")), "second")
        hours[0] = 32
        await rig.run(script(pay("later"), call("look", at="late")), "third")

        # The ledger has a deleted thread's sends, but not its reads.
        no_count = "counts.user_hour includes calls that cannot be read"
        assert await under("*", "counts.user_hour > 0") == {"owner": "ask", "seen": no_count}
        hours[0] = 55
        await RetentionService(rig.store, rig.agents.config, DeletionService(rig.store, lambda _: None)).prune()
        assert await under("pay", "counts.user_hour > 0") == {"owner": no_count}
        assert await under("pay", "counts.thread > 0") == {}
        assert await under(**PAY, when="totals.user_hour > 10") == {"owner": "ask"}
        no_total = "totals.user_hour includes calls whose amounts cannot be read"
        assert await under("pay", "totals.user_hour > 1", amount="1") == {"owner": no_total}

        damaged = (await ann.run(script(call("look", at="damaged")), "third"))[0]["turn_id"]
        await ann.run(script(call("look", at="after")), "third")
        flip = f"UPDATE turnlog_events SET checksum = -checksum WHERE turn_id = '{damaged}' AND type = 'turn_started'"
        await rig.store.write(lambda tx: tx.cursor.execute(flip))
        trial = await ann.http("POST", "/v1/policy/try", {"rule": {"tool": "look", "action": "deny"}})
        assert (trial.body["calls"], trial.body["damaged_turns"]) == (2, 1)
        for when, reason in (
            ("counts.thread > 0", "counts.thread includes calls that cannot be read"),
            ("thread.untrusted", "what the model had read is partly erased, deleted or damaged"),
        ):
            assert await under("look", when) == {None: "turnlog verify", "after": reason}
        await rig.store.write(lambda tx: tx.cursor.execute(flip))


async def test_a_count_cannot_tell_while_a_deleted_write_ran_that_then_had_no_effect(build):
    """The ledger drops such a write, though it counted while it ran."""
    began, may_fail = asyncio.Event(), asyncio.Event()

    @tool(effect="write")
    async def put(at: str) -> str:
        if at == "gone":
            began.set()
            await may_fail.wait()
            raise InvalidInput("no")
        return "stored"

    async with running(build({"policy": [ALLOW]}, tools=[put])) as rig:
        turn = await rig.say(script(call("put", at="gone")), "gone")
        await began.wait()
        await rig.run(script(call("put", at="during")), "during")
        may_fail.set()
        await rig.finish(turn)
        assert (await rig.http("DELETE", "/v1/threads/gone")).status < 300
        await rig.run(script(call("put", at="after")), "after")
    rule = {"tool": "put", "when": "counts.user_hour > 9", "action": "deny"}
    answers = await answers_under(build({"policy": [ALLOW, rule]}, tools=[put]))
    assert set(answers) == {"during"}
    assert "cannot be read" in answers["during"]


async def test_no_deletion_makes_a_new_count_too_low(build, monkeypatch):
    """Reads are deleted hours apart, each in another way. Each is followed by a read whose count would include it."""
    program, hours, time_ns = Program(), [0], time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + hours[0] * 3600 * 10**9)
    app = partial(build, tools=[look, program.tool()])
    retention = {"usage_days": 1, "audit_days": 1}

    async def not_known(when):
        rule = {"tool": "look", "when": when, "action": "deny"}
        answers = await answers_under(app({"policy": [ALLOW, rule]}))
        assert all("cannot be read" in answer for answer in answers.values())
        return set(answers)

    async def looks(at, user=None, thread=None):
        return await (user or rig).run(script(call("look", at=at)), thread or at)

    async def with_token(thread):
        program.token, program.stop = None, asyncio.Event()
        turn = await rig.say(script(call("look", at=f"{thread}-1"), call("program"), call("look", at=thread)), thread)
        async with connected(rig, token=await until(lambda: program.token)) as client:
            await client.call_tool("look", {"at": f"{thread}-2"})
        program.stop.set()
        await rig.finish(turn)

    async def delete(thread_id):
        assert (await rig.http("DELETE", f"/v1/threads/{thread_id}")).status < 300

    async with running(app({"policy": [ALLOW], "retention": retention})) as rig:
        direct = {"tool": "look", "arguments": {"at": "gone"}}
        await rig.finish((await rig.http("POST", "/v1/calls", direct, {"Idempotency-Key": "k"})).body["turn_id"])
        await delete(await rig.store.read(lambda tx: tx.value(NEWEST_THREAD)))
        await looks("code")
        hours[0] += 2
        await looks("gone", ann := await add_user(rig, "Ann"))
        await looks("erased")
        assert (await rig.http("DELETE", f"/v1/users/{ann.user_id}")).status < 300
        hours[0] += 24
        await looks("gone", thread="cold")
        await rig.store.write(cool_everything)
        await delete("cold")
        await looks("cooled")
        hours[0] += 24
        await looks("gone", thread="closed")
        await rig.store.write(deletion.close, OWNER, "closed")
        await looks("closing")
        assert await not_known("counts.org_hour > 9") == {"code", "erased", "cooled", "closing"}
        await delete("closed")

        # Nothing that is deleted here made a call.
        hours[0] += 2
        original = await looks("whole")
        await rig.http("POST", f"/v1/turns/{original[0]['turn_id']}/fork", {"thread_id": "fork"})
        await rig.run("Hello.", "fork")
        await delete("fork")
        await looks("known")
        lost = {"code", "erased", "cooled", "closing"}
        assert await not_known("counts.org_hour > 9") == lost
        assert await not_known("counts.user_hour > 9") == lost - {"erased"}
        await RetentionService(rig.store, rig.agents.config, DeletionService(rig.store, lambda _: None)).prune()
        assert await not_known("counts.user_hour > 9") == lost
        assert await rig.store.read(lambda tx: tx.column(select(deleted_calls.c.user_id).order_by("day"))) == [
            "",
            "@owner",
        ]

        # A call with a turn's token has a thread of its own, and counts toward that of the turn.
        await with_token("root")
        await delete(await rig.store.read(lambda tx: tx.value(NEWEST_THREAD)))
        await with_token("orphan")
        await delete("orphan")
        assert await not_known("counts.turn > 9") == {"root", "orphan-2"}
        draft = {"rule": {"tool": "look", "when": "counts.thread > 9", "action": "deny"}}
        examples = (await rig.http("POST", "/v1/policy/try", draft)).body["examples"]
        assert {one["arguments"]["at"]: one["after"] for one in examples} == {"root": None, "orphan-2": None}


async def test_a_follow_up_is_held_to_the_rules_of_the_source_that_created_it(build):
    policy = [ALLOW, {"tool": "look", "when": "source == 'chat'", "action": "deny"}]
    app = partial(build, {"policy": policy, "tools": {"follow_ups": True}}, tools=[look])
    async with running(app()) as rig:
        await rig.run(script(call("follow_up_create", text=script(call("look", at="it")), days=3)))
        (schedule,) = (await rig.get("/v1/schedules"))["schedules"]
        fired = await rig.http("POST", f"/v1/schedules/{schedule['schedule_id']}/run")
        assert (await rig.finish(fired.body["turn_id"])).outcomes == ["denied"]
    assert await evaluate(app()) == (2, [])


async def test_the_calls_of_mcp_servers_and_coding_clis_are_evaluated(build, tmp_path):
    schema = {"type": "object", "properties": {"size": {"type": "integer", "default": 5}}}
    hints = {"destructiveHint": False, "openWorldHint": False, "idempotentHint": True}
    listed = [definition("get", READ), definition("put", hints, inputSchema=schema)]
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"s": LegacyServer(tmp_path).lists(*listed)}}))
    servers = {"tools": {"mcp": str(tmp_path / "mcp.json")}, "mcp": {"servers": {"s": {"pass_through": True}}}}
    config, allowed = FakeCli(tmp_path).config() | servers, {"tool": "cli.*", "action": "allow"}
    async with running(build(config | {"policy": [allowed]})) as rig:
        await server_status(rig)
        await rig.run(script(call("mcp.s.get", n="get"), call("mcp.s.put", n="put")), agent="plain")
        for name in ("get", "put"):
            direct = {"tool": f"mcp.s.{name}", "arguments": {"n": f"direct {name}"}}
            await rig.finish((await rig.http("POST", "/v1/calls", direct, {"Idempotency-Key": name})).body["turn_id"])
        await rig.run(do(asks("a"), ended("a")), "cli")

    async def under(*policy):
        return await answers_under(build(config | {"policy": list(policy)}))

    assert await evaluate(build(config | {"policy": [allowed]})) == (5, [])
    deny = {"tool": "*", "action": "deny"}
    assert await under(allowed, deny | {"when": "tool.effect == 'read'"}) == {"get": "deny", "direct get": "deny"}
    assert await under(allowed, deny | {"tool": "*put", "when": "args.size == 5 && counts.org_hour == 1"}) == {
        "direct put": "deny"
    }
    assert [*(await under()).values()] == ["ask"]
    unknown = await under(allowed, deny | {"tool": "cli.*", "when": "args.command == 'ls'"})
    assert [*unknown.values()] == ["a coding CLI's exact arguments are not recorded"]


async def test_a_released_store_has_no_readings_and_gets_them_from_its_log(build, tmp_path, monkeypatch):
    with zipfile.ZipFile(sample.STORES / "0013.zip") as archive:
        archive.extractall(tmp_path)
    for name, value in sample.ENVIRON.items():
        monkeypatch.setenv(name, value)
    tools, before = sample.Sample().tools, (tmp_path / "data/turnlog.db").read_bytes()
    calls, differences = await evaluate(build(sample.CONFIG, tools=tools))
    assert (calls > 5, differences) == (True, [])
    limit = rules(("put", "deny", "counts.org_day == 0 && origins.value == 'user'"))["policy"]
    _, differences = await evaluate(build(sample.CONFIG | {"policy": sample.CONFIG["policy"] + limit}, tools=tools))
    assert [(one.tool, one.old, one.new) for one in differences] == [("put", "allow", "deny")]
    assert (tmp_path / "data/turnlog.db").read_bytes() == before

    # The release left no more of a deleted thread than a missing key.
    with closing(sqlite3.connect(tmp_path / "data/turnlog.db")) as store, store:
        store.execute("UPDATE sqlite_sequence SET seq = seq + 1")
    any_count = rules(("put", "deny", "counts.org_day > 99"))["policy"]
    _, differences = await evaluate(build(sample.CONFIG | {"policy": sample.CONFIG["policy"] + any_count}, tools=tools))
    assert [one.kind for one in differences] == ["cannot_tell"]
