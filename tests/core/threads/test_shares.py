import asyncio

import pytest

from tests.support.rig import until
from turnlog import Caller, Problem
from turnlog.testing import call, script

on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def database_url(request):
    return request.getfixturevalue("postgres_store") if getattr(request, "param", "") == "postgres" else None


async def share(rig, thread="t", **readers):
    return await rig.http("PUT", f"/v1/threads/{thread}/shares", readers)


async def ways_in(rig):
    """Gives the rig's user a thread, and every path by which it is read."""
    file = (await rig.http("POST", "/v1/attachments?name=a.txt", b"notes")).body["attachment_id"]
    events = await rig.run("long " * 15_000, attachments=[file])
    turn, artifact = events[0]["turn_id"], events[0]["data"]["artifact_id"]
    parts = ["", "/events", "/export", "/effects", f"/artifacts/{artifact}"]
    return [*(f"/v1/threads/t{part}" for part in parts), f"/v1/attachments/{file}", f"/v1/turns/{turn}/stream"]


async def statuses(rig, paths, query=""):
    return {(await rig.http("GET", f"{path}?{query}")).status for path in paths}


async def audited(admin, prefix):
    entries = reversed((await admin.get("/v1/audit"))["entries"])
    return [(entry["user_id"], entry["action"]) for entry in entries if entry["action"].startswith(prefix)]


@on_both_databases
async def test_a_share_opens_one_thread_to_its_readers_in_the_organisation(team):
    _, ann, bob, vic, ada, stranger = await team("ann, bob, vic, ada, acme-bob")
    paths = await ways_in(ann)
    await ann.run("private", "other")
    assert await statuses(bob, paths, "owner=ann") == await statuses(ada, paths, "owner=ann") == {404}

    assert (await share(ann, user_ids=["bob", "bob", "ann"])).body == {"user_ids": ["bob"], "organisation": False}
    assert (await statuses(bob, paths, "owner=ann"), await statuses(vic, paths, "owner=ann")) == ({200}, {404})
    assert await statuses(bob, paths[-1:]) == {200}
    assert await statuses(bob, ["/v1/threads/other"], "owner=ann") == await statuses(bob, paths[:-1]) == {404}

    await share(ann, user_ids=["bob"], organisation=True)
    await share(ann, "other", organisation=True)
    assert await statuses(vic, paths, "owner=ann") == {200}
    assert await statuses(stranger, paths, "org=default&owner=ann") == {404}
    first = await bob.get("/v1/shared?limit=1")
    listed = first["threads"] + (await bob.get(f"/v1/shared?cursor={first['next_cursor']}"))["threads"]
    assert [(one["owner"], one["thread_id"]) for one in listed] == [("ann", "other"), ("ann", "t")]
    assert (await ann.get("/v1/shared"))["threads"] == (await stranger.get("/v1/shared"))["threads"] == []

    await share(ann)
    assert await statuses(bob, paths, "owner=ann") == {404}
    assert await audited(ada, "thread.") == [("ann", "thread.shared")] * 3 + [("ann", "thread.unshared")] * 2


async def test_a_reader_changes_and_decides_nothing(team):
    _, ann, bob = await team("ann, bob")
    await bob.run("my own")
    turn = await ann.say(script(call("mail", to="a")))
    (item,) = await ann.pending()
    await share(ann, user_ids=["bob"])
    for method, path, body in [
        ("POST", f"turns/{turn}/cancel", None),
        ("POST", f"turns/{turn}/redo", {}),
        ("POST", f"turns/{turn}/fork", {"thread_id": "mine"}),
        ("PUT", f"turns/{turn}/rating", {"rating": "up"}),
        ("POST", "threads/t/turns?owner=ann", {"text": "hi"}),
        ("PATCH", "threads/t?owner=ann", {"title": "mine"}),
        ("DELETE", "threads/t?owner=ann", None),
        ("PUT", "threads/t/shares?owner=ann", {"organisation": True}),
        ("POST", "threads/t/effects/call_1?owner=ann", {"happened": True}),
    ]:
        assert (await bob.http(method, f"/v1/{path}", body)).body["code"] == "read_only", path
    assert ((await bob.decide(item)).status, (await bob.get("/v1/inputs"))["inputs"]) == (404, [])
    assert (await bob.get("/v1/threads/t"))["title"] == "my own"


@pytest.mark.parametrize("reader_is_operator", [False, True])
async def test_unsharing_ends_the_readers_streams(team, reader_is_operator):
    """The operator's too: it began on the share, so it was not audited."""
    operator, ann, bob = await team("ann, bob")
    reader = operator if reader_is_operator else bob
    await ann.run("before")
    await share(ann, organisation=True)
    seen = []

    async def read():
        async for frame in reader.frames("/v1/threads/t/stream?owner=ann"):
            assert "afterwards" not in frame.data
            seen.append(frame.data)

    reading = asyncio.create_task(read())
    await ann.run("during")
    await until(lambda: "during" in str(seen))
    await share(ann)
    await ann.run("afterwards")
    await reading


async def test_bad_readers_and_owners_are_refused(team):
    owner, _ = await team("ann")
    await owner.run("hi")
    assert (await share(owner, user_ids=["nobody"])).body["code"] == "unknown_user"
    assert {(await share(owner, user_ids=ids)).status for ids in ([""], ["a\0"], [1], ["a"] * 201)} == {422}
    assert (await share(owner, "missing")).status == 404
    assert {
        *await statuses(owner, ["/v1/threads/t"], "owner=%00"),
        *await statuses(owner, ["/v1/threads/t"], "org=a"),
    } == {422}


@on_both_databases
async def test_the_operator_reads_what_they_name_and_is_audited_in_that_organization(team, world):
    owner, ann, ada = await team("acme-ann, acme-ada")
    paths = await ways_in(ann)
    turn = await ann.say(script(call("mail", to="a")))
    (item,) = await ann.pending()
    lists, decision = ["/v1/threads", "/v1/inputs"], f"/v1/inputs/{item['input_id']}"
    assert await statuses(owner, [*paths, decision]) == await statuses(owner, paths, "org=acme&owner=bob") == {404}
    assert await statuses(ada, [*paths, decision], "org=acme&owner=ann") == {404}
    assert await statuses(ada, lists, "owner=ann") == {403}
    assert await audited(ada, "operator.") == []

    assert await statuses(owner, paths, "org=acme&owner=ann") == {200}
    assert [one["owner"] for one in (await owner.get("/v1/threads?org=acme"))["threads"]] == ["ann"]
    assert (await owner.get("/v1/inputs?org=acme&owner=ann"))["inputs"] == [item]
    assert (await owner.http("POST", f"{decision}?org=acme", {"decision": "approve"})).status == 200
    assert ((await ann.finish(turn)).of("input_resolved")[0]["by"], world.done) == ("@owner", ["a"])
    uses = ["read"] * len(paths) + ["listed", "listed", "decided"]
    assert await audited(ada, "operator.") == [("@owner", f"operator.{use}") for use in uses]
    assert await audited(owner, "operator.") == []
    (approval,) = (await ada.get("/v1/audit?action=approval.approved"))["entries"]
    assert approval["detail"]["from_org_id"] == "default"
    assert await statuses(owner, lists, "org=acne") == {404}


async def test_the_host_uses_the_operator_right_from_python(team, build, world):
    owner, ann, ada = await team("acme-ann, acme-ada")
    turn = await ann.say(script([call("mail", to="a"), call("mail", to="b")]) + " " * 70_000)
    await ann.pending(2)
    operator = owner.agents.operator()
    (thread,), (first, second) = (await operator.threads("acme")).threads, (await operator.inputs("acme")).inputs
    message = (await operator.events("acme", thread.owner, thread.thread_id)).events[0]
    assert len(await operator.artifact("acme", "ann", "t", message.data["artifact_id"])) > 70_000
    for refused, code in [
        (operator.decide("acme", first.input_id, "maybe"), "invalid_request"),
        (operator.decide("acme", first.input_id, "approve", content={"to": object()}), "invalid_request"),
        (operator.decide("acme", first.input_id, "reject", reason="no" * 4000), "invalid_request"),
        (operator.inputs("acme", status="open"), "invalid_request"),
        (operator.events("acme", "ann", "t", after=-1), "invalid_request"),
        (operator.input("default", first.input_id), "not_found"),
        (operator.threads("acne"), "not_found"),
        (build().operator().threads("acme"), "not_running"),
    ]:
        with pytest.raises(Problem) as raised:
            await refused
        assert raised.value.code == code

    assert (await operator.decide("acme", first.input_id, "reject", reason="No.")).status == "rejected"
    support = owner.agents.operator(Caller("sue", "staff", frozenset({"operator"})))
    await support.decide("acme", second.input_id, "approve", content={"to": "c"})
    assert ((await ann.finish(turn)).outcomes[0], world.done) == ("rejected", ["c"])
    uses = [("@owner", f"operator.{use}") for use in ("listed", "listed", "read", "read", "decided")]
    assert await audited(ada, "operator.") == [*uses, ("sue", "operator.decided")]
    with pytest.raises(Problem, match="operator"):
        owner.agents.operator(Caller("ada", role="admin"))
