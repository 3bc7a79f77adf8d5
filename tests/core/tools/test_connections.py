import asyncio

import pytest

from tests.support.rig import running, until
from tests.support.world import ALLOW_ALL
from turnlog import Caller, CredentialExpired, CredentialRevoked, NotFound, ToolContext, tool
from turnlog.testing import call, script

SECRET = "the-credential-itself"


@tool(effect="send", connection="chat")
def post(ctx: ToolContext, then: str = "") -> str:
    if failure := {"expire": CredentialExpired, "revoke": CredentialRevoked, "miss": NotFound, "crash": OSError}.get(
        then
    ):
        raise failure(f"with {ctx.credential}")
    return f"{ctx.credential[::-1]} is {ctx.credential} backwards"


def posted(credential):
    return f"{credential[::-1]} is [redacted] backwards"


async def connect(rig, credential=SECRET, **fields):
    status, body = await rig.http("POST", "/v1/connections", {"provider": "chat", "credential": credential} | fields)
    assert status == 201, body
    return body["connection_id"]


async def outcome(rig, **arguments):
    return (await rig.run(script(call("post", **arguments)))).outcomes[0]


async def test_a_credential_reaches_the_handler_and_nothing_else(start, model, tmp_path, caplog):
    rig = await start(ALLOW_ALL, tools=[post])
    await connect(rig)
    outcomes = [await outcome(rig, then=then) for then in ("", "miss", "crash")]
    assert outcomes == [posted(SECRET), "not_found", "outcome_unknown"]
    assert "OSError: with [redacted]" in caplog.text
    seen = [model.requests, await rig.log(), await rig.get("/v1/connections"), await rig.get("/v1/audit"), caplog.text]
    assert SECRET not in str(seen)
    assert not any(SECRET.encode() in path.read_bytes() for path in (tmp_path / "data").iterdir())


async def test_each_connection_state_has_its_error_code(start):
    rig = await start(ALLOW_ALL, tools=[post])
    assert await outcome(rig) == "connection_required"
    connection = await connect(rig)
    assert [await outcome(rig, then="expire"), await outcome(rig)] == ["connection_expired"] * 2
    assert (await rig.get("/v1/connections"))["connections"][0]["state"] == "needs_sign_in"
    await rig.http("PUT", f"/v1/connections/{connection}/credential", {"credential": "renewed"})
    assert await outcome(rig) == posted("renewed")
    await rig.http("POST", f"/v1/connections/{connection}/revoke")
    assert await outcome(rig) == "connection_revoked"
    await rig.http("DELETE", f"/v1/connections/{connection}")
    assert await outcome(rig) == "connection_required"


async def test_the_model_chooses_among_the_users_connections(start):
    rig = await start(ALLOW_ALL, tools=[post], authenticate=lambda _: Caller("member"))
    own, shared = await connect(rig, "the owner's"), await connect(rig, "everyone's", owner="org", label="Team")
    events = await rig.run(script(call("post"), *(call("post", connection_id=one) for one in (own, shared, own))))
    assert events.outcomes == [
        "connection_ambiguous",
        posted("the owner's"),
        posted("everyone's"),
        posted("the owner's"),
    ]
    assert (f"{shared} (Team)" in str(events), len(events.of("tool_call_started"))) == (True, 2)
    member = rig.signed_in_as("member")
    assert [await outcome(member), await outcome(member, connection_id=own)] == [
        posted("everyone's"),
        "connection_required",
    ]
    assert [(await member.http("DELETE", f"/v1/connections/{one}")).status for one in (own, shared)] == [404, 403]


@pytest.mark.parametrize("keys_in", ["file", "variable"])
async def test_after_a_rotation_the_old_key_is_not_needed(build, tmp_path, monkeypatch, keys_in):
    old, new = "o" * 32, "n" * 32

    def use_keys(variable):
        monkeypatch.setenv("TURNLOG_SECRET_KEY", variable if keys_in == "variable" else "")
        return running(build(ALLOW_ALL, tools=[post]))

    async with use_keys(old) as rig:
        await connect(rig)
    async with use_keys(f"{new},{old}") as rig:
        assert (await rig.http("POST", "/v1/keys/rotate")).body == {"resealed": 1, "unreadable": 0}
    keys = tmp_path / "data/keys"
    if keys_in == "file":
        new, old = keys.read_text().split()
    for key, expected in ((new, posted(SECRET)), (old, "internal_error")):
        keys.write_text(key)
        async with use_keys(key) as rig:
            assert await outcome(rig) == expected


async def test_a_call_through_an_unusable_connection_is_not_replayed(start):
    rig = await start(ALLOW_ALL, tools=[post])
    events = await rig.run(script([call("post", connection_id=one) for one in (await connect(rig), "no\0pe")]))
    assert events.outcomes == [posted(SECRET), "connection_required"]


async def test_an_approval_applies_to_one_connection(start):
    rig = await start(tools=[post])
    first, second = await connect(rig), await connect(rig, "another secret")
    turn = await rig.say(script(call("post", connection_id=first), call("post", connection_id=second)))
    await rig.answer_next("reject")
    await rig.answer_next()
    assert (await rig.finish(turn)).outcomes == ["rejected", posted("another secret")]

    await rig.http("DELETE", f"/v1/connections/{second}")
    await rig.say(script(call("post")))
    await rig.pending()
    await rig.http("DELETE", f"/v1/connections/{first}")
    await connect(rig)
    await rig.answer_next()
    assert (await rig.pending())[0]["why"] == "target_changed"


async def test_known_credentials_are_masked_in_any_tools_result_and_preview(start, tmp_path):
    def leak():
        return f"{SECRET} {rig.token} {(tmp_path / 'data/keys').read_text().strip()} team@example.com"

    rig = await start(tools=[tool(leak, preview=leak)])
    await connect(rig, {"user": "team@example.com", "password": SECRET})
    turn = await rig.say(script(call("leak")))
    expected = "[redacted] [redacted] [redacted] team@example.com"
    assert ((await rig.answer_next())["preview"], (await rig.finish(turn)).outcomes) == (expected, [expected])


async def test_a_credential_is_masked_whole_in_a_list_or_around_another(start):
    rig = await start(
        tools=[tool(lambda: f"first-key second-key {SECRET}", name="leak", effect="read", connection="chat")]
    )
    await connect(rig, {"user": SECRET[:14]})
    await connect(rig, {"api_keys": ["first-key"], "accounts": [{"password": "second-key"}]}, provider="other")
    await connect(rig, provider="third")
    assert (await rig.run(script(call("leak")))).outcomes == ["[redacted] [redacted] [redacted]"]


async def test_an_open_claim_is_not_run_again_through_another_connection(build, world):
    world.then = [asyncio.Event()]
    tools = world.tools(idempotent=True, connection="chat")
    async with running(build(ALLOW_ALL, tools=tools)) as rig:
        first = await connect(rig)
        turn = await rig.say(script(call("mail", to="a")))
        await until(lambda: world.done)
        await rig.http("DELETE", f"/v1/connections/{first}")
        await connect(rig)
    async with running(build(ALLOW_ALL, tools=tools)) as rig:
        assert ((await rig.finish(turn)).outcomes, world.done) == (["outcome_unknown"], ["a"])
