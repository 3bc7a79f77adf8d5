import asyncio
import itertools
import json
from io import BytesIO
from zipfile import ZipFile

import pytest
from typer.testing import CliRunner

from tests.features.privacy.support import SECRET, new_user, places_with, rows_of, uploaded
from tests.support.rig import running, until
from tests.support.world import World
from turnlog import Caller, tool
from turnlog.cli.root import app
from turnlog.core.errors import Offboarded, StoreUnavailable
from turnlog.core.store import extension, tables, verify
from turnlog.core.store.budget import daily_usage
from turnlog.features.privacy import user_erasure
from turnlog.features.triggers.tables import deliveries
from turnlog.testing import call, script

CONFIG = {
    "tools": {"memory": True},
    "policy": [{"tool": "mail", "action": "ask", "approver": "admin"}],
    "roles": {"plain": {"rights": ["chat", "agent:*"]}, "clerk": {"rights": ["admin"]}},
}
LONG = f"{SECRET} {'long ' * 20_000}the end"

sqlite_only = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


@pytest.fixture
async def rig(start, model):
    big = tool(lambda: "row " * 20_000 + "last", name="big", effect="read")
    prices = {"input_usd_per_mtok": 1.0, "output_usd_per_mtok": 1.0, "context_window": 1_000_000}
    return await start(CONFIG, tools=[*World().tools(), big], model=model.settings | prices)


async def store_much(user, reader_id):
    await uploaded(user, "unsent.txt", SECRET.encode())
    await user.run(LONG, attachments=[await uploaded(user, "sent.txt", SECRET.encode())])
    calls = [call("big"), call("remember", text=SECRET)]
    turn = (await user.run(script({"calls": calls, "reasoning": "pondering"})))[0]["turn_id"]
    for method, path, body in (
        ("PUT", f"/v1/turns/{turn}/rating", {"rating": "up", "comment": SECRET}),
        ("PUT", "/v1/threads/t/shares", {"user_ids": [reader_id]}),
        ("POST", "/v1/connections", {"provider": "chat", "credential": "the-credential", "label": SECRET}),
    ):
        assert (answer := await user.http(method, path, body)).status < 300, answer


async def archive_of(rig, user_id):
    async with rig.open("GET", f"/v1/users/{user_id}/export") as response:
        assert response.status == 200, await response.text()
        archive = ZipFile(BytesIO(await response.read()))
    return {name: archive.read(name).decode() for name in archive.namelist()}


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


async def test_an_export_holds_all_of_one_user_and_nothing_of_another(rig, monkeypatch):
    monkeypatch.setattr(extension, "PAGE_ROWS", 2)
    (ann_id, ann), (bob_id, bob) = await new_user(rig, "Ann"), await new_user(rig, "Bob")
    await store_much(ann, bob_id)
    await bob.run("what Bob said")
    files = await archive_of(ann, "me")

    assert json.loads(files["manifest.json"])["user"]["name"] == "Ann"
    assert json.loads(files["threads/1-t/thread.json"])["shares"][0]["reader_id"] == bob_id
    events, served = lines(files["threads/1-t/events.jsonl"]), await ann.log()
    assert (events[0]["data"]["text"], events[1:]) == (LONG, served[1:])
    cut = served.of("tool_call_completed")[0]["artifact_id"]
    assert json.loads(files[f"threads/1-t/artifacts/{cut}.json"])["result"].endswith("last")
    assert [text for name, text in files.items() if name.endswith("sent.txt")] == [SECRET] * 2
    counts = {name: len(lines(files[f"{name}.jsonl"])) for name in ("memories", "connections", "charges", "tokens")}
    assert counts == {"memories": 1, "connections": 1, "charges": 3, "tokens": 1}
    assert lines(files["audit.jsonl"])[-1]["action"] == "user.exported"
    assert [word for word in ("what Bob said", "the-credential", "sealed", ann.token) if word in str(files)] == []

    assert (await archive_of(rig, ann_id)).keys() == files.keys()
    assert (await bob.http("GET", f"/v1/users/{ann_id}/export")).status == 404


@sqlite_only
async def test_an_export_withholds_what_the_rights_hide(rig):
    _, user = await new_user(rig, "Pat", "plain")
    await store_much(user, "@owner")
    files = await archive_of(user, "me")
    events = lines(files["threads/1-t/events.jsonl"])
    assert events[1:] == (await user.log())[1:]
    assert "row row" not in str(files)
    assert {charge["cost_nano_usd"] for charge in lines(files["charges.jsonl"])} == {None}


async def test_an_erased_user_leaves_no_trace_and_totals_are_unchanged(rig):
    (ann_id, ann), (bob_id, bob) = await new_user(rig, f"Ann {SECRET}", "admin"), await new_user(rig, "Bob")
    await store_much(ann, bob_id)
    bobs_turn = await bob.say(script(call("mail", to="a")))
    await ann.answer_next()
    await bob.finish(bobs_turn)
    await bob.http("PUT", "/v1/threads/t/shares", {"user_ids": [ann_id]})
    await ann.reaches(await ann.say(script(call("mail", to=SECRET)), "waits"), "waiting")
    ledgers = (tables.charges, tables.daily_spend, tables.counts)
    before = str([sorted(map(str, await rows_of(rig, table))) for table in ledgers])

    assert (await rig.http("DELETE", f"/v1/users/{ann_id}")).status == 204
    # As requests that had passed the gate just before.
    services, late = rig.agents.app.state.authenticator.services, Caller(ann_id)
    with pytest.raises(Offboarded):
        await services.attachments.add(late, "late.txt", b"late")
    with pytest.raises(Offboarded):
        await services.connections.add(late, "chat", "late", None, "user")
    assert (await places_with(rig, SECRET), await places_with(rig, ann_id)) == ([], [])
    newest = (await rig.get("/v1/audit"))["entries"][0]
    assert newest["action"] == "user.erased"
    pseudonym = newest["detail"]["user_id"]
    after = [sorted(str(row).replace(pseudonym, ann_id) for row in await rows_of(rig, table)) for table in ledgers]
    assert str(after) == before
    assert (await bob.log()).of("input_resolved")[0]["by"] == pseudonym
    assert (await ann.http("GET", "/v1/threads")).status == 401
    assert (await rig.http("DELETE", f"/v1/users/{ann_id}")).status == 404


@sqlite_only
@pytest.mark.parametrize(("failing_scrub", "repeat_status"), [(1, 204), (3, 204), (4, 404)])
async def test_a_repeat_finishes_an_interrupted_erasure(rig, monkeypatch, failing_scrub, repeat_status):
    ann_id, ann = await new_user(rig, "Ann")
    await ann.run(SECRET)
    scrub, scrubs = rig.store.db.scrub, []

    async def fail_once():
        scrubs.append(None)
        if len(scrubs) == failing_scrub:
            raise StoreUnavailable("a reader is in the way")
        await scrub()

    monkeypatch.setattr(rig.store.db, "scrub", fail_once)
    assert [(await rig.http("DELETE", f"/v1/users/{ann_id}")).status for _ in range(2)] == [503, repeat_status]
    assert (await places_with(rig, SECRET), await places_with(rig, ann_id)) == ([], [])


async def test_an_erasure_keeps_the_store_valid_at_each_commit_and_a_restart_finishes_it(build, model, monkeypatch):
    monkeypatch.setattr(user_erasure, "ROWS_PER_READ", 3)
    monkeypatch.setattr(user_erasure, "ROWS_PER_WRITE", 2)
    config = {"policy": [*CONFIG["policy"], {"tool": "put", "action": "allow", "amount": "1.5"}]}
    priced = model.settings | {"input_usd_per_mtok": 1.0, "output_usd_per_mtok": 1.0}
    options, renamed = {"tools": World().tools(), "model": priced}, []

    async with running(build(config, **options)) as rig:
        (ann_id, ann), (_, bob) = await new_user(rig, "Ann", "admin"), await new_user(rig, "Bob")
        await ann.run(script([call("put", value=f"{n}") for n in range(5)], {"text": SECRET}))
        await rig.store.write(daily_usage.add_batch)
        await ann.run("not summed yet")
        turn = await bob.say(script(*(call("mail", to=f"{n}") for n in range(4))))
        for _ in range(4):
            await ann.answer_next()
        await bob.finish(turn)
        write, decisions = user_erasure._Eraser._write, itertools.count(1)

        async def checked(self, work, *arguments):
            # The fork copies the last decision, after the last page of decisions has been read.
            if work is user_erasure._rename_decisions and next(decisions) == 4:
                assert (await bob.http("POST", f"/v1/turns/{turn}/fork", {"thread_id": "fork"})).status == 201
            result = await write(self, work, *arguments)
            if count := str(
                await rows_of(rig, tables.counts)
                + await rows_of(rig, tables.charges)
                + await rows_of(rig, tables.amounts)
            ).count("erased_"):
                renamed.append(count)
                assert await verify.verify(rig.store) == []
            if work is user_erasure._rename_entries:
                raise StoreUnavailable("cut off")
            return result

        with monkeypatch.context() as patch:
            patch.setattr(user_erasure._Eraser, "_write", checked)
            assert (await rig.http("DELETE", f"/v1/users/{ann_id}")).status == 503
        assert ann_id not in str(await bob.log("fork"))
        assert (await rig.http("PATCH", f"/v1/users/{ann_id}", {"active": True})).body["code"] == "user_being_erased"
        assert (renamed[-1], max(after - before for before, after in itertools.pairwise([0, *renamed]))) == (13, 2)

    async with running(build(config, **options)) as rig:

        async def is_finished():
            return await places_with(rig, ann_id) == []

        await until(is_finished)
        assert (
            len(
                {entry["user_id"] for entry in (await rig.get("/v1/audit"))["entries"] if "erased_" in entry["user_id"]}
            )
            == 1
        )


@sqlite_only
async def test_nobody_erases_the_owner_themselves_or_someone_with_more_rights(rig):
    (ann_id, ann), (_, bob) = await new_user(rig, "Ann"), await new_user(rig, "Bob")
    (_, admin), (_, clerk) = await new_user(rig, "Cy", "admin"), await new_user(rig, "Di", "clerk")
    tries = [(bob, ann_id), (ann, ann_id), (clerk, ann_id), (admin, "@owner"), (rig, "@owner"), (admin, "me")]
    assert [(await who.http("DELETE", f"/v1/users/{whom}")).status for who, whom in tries] == [404, *[403] * 5]
    assert (await ann.run("still here")).answer


@sqlite_only
async def test_deleting_a_thread_removes_its_shares(rig):
    await rig.run("hi")
    assert (await rig.http("PUT", "/v1/threads/t/shares", {"organisation": True})).status == 200
    await rig.http("DELETE", "/v1/threads/t")
    assert await rows_of(rig, tables.shares) == []


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
async def test_erasing_needs_confirmation_and_an_export_overwrites_nothing(start, tmp_path):
    rig, archive = await start(), tmp_path / "ann.zip"
    ann_id, ann = await new_user(rig, "Ann")
    await ann.run(SECRET)

    async def succeeds(*arguments, typed=""):
        env = {"TURNLOG_URL": rig.url, "TURNLOG_TOKEN": rig.token}
        return (await asyncio.to_thread(CliRunner().invoke, app, arguments, typed, env)).exit_code == 0

    assert not await succeeds("erase", "user", ann_id, typed="n\n")
    assert await succeeds("erase", "event", "t", "1", "--owner", ann_id, typed="y\n")
    assert [await succeeds("export", who, "-o", str(archive)) for who in ("nobody", ann_id, "me")] == [
        False,
        True,
        False,
    ]
    with ZipFile(archive) as files:
        assert b"[erased]" in files.read("threads/1-t/events.jsonl")
    assert await succeeds("erase", "user", ann_id, "--yes")
    assert (await rig.http("GET", f"/v1/users/{ann_id}")).status == 404


@sqlite_only
async def test_an_erasure_leaves_a_row_whose_key_went_to_another_user_meanwhile(rig, monkeypatch):
    (ann_id, _), (bob_id, _) = await new_user(rig, "Ann"), await new_user(rig, "Bob")
    texts = dict.fromkeys(("trigger_name", "key_hash", "delivery_id", "event_name", "outcome"), "x")
    row = texts | {"number": 1, "org_id": "default", "user_id": ann_id, "received_ms": 0, "possible_repeat": False}
    await rig.store.write(lambda tx: tx.run(deliveries.insert().values(row).inline()))
    write = user_erasure._Eraser._write

    async def after_reuse(self, work, *arguments):
        # SQLite gives a deleted row's number to the next one.
        if arguments == ([{"number": 1}],):
            await rig.store.write(lambda tx: tx.run(deliveries.update().values(user_id=bob_id)))
        return await write(self, work, *arguments)

    monkeypatch.setattr(user_erasure._Eraser, "_write", after_reuse)
    assert (await rig.http("DELETE", f"/v1/users/{ann_id}")).status == 204
    assert bob_id in str(await rows_of(rig, deliveries))
