import asyncio

import aiohttp
from sqlalchemy import update

from tests.server.auth.people import add_user, change, only_sqlite, reading, status_of, with_new_token
from tests.support.rig import running
from turnlog.core.store import tables
from turnlog.server.auth import tokens

MINE = "/v1/users/me/tokens"


async def cookie_of(rig):
    async with rig.open("POST", "/v1/session") as response:
        ((name, cookie),) = response.cookies.items()
        return {name: cookie.value}


async def as_browser(rig, cookies, method, path, body=None):
    async with aiohttp.request(method, rig.url + path, json=body, cookies=cookies) as response:
        return response.status


@only_sqlite
async def test_no_secret_is_stored_or_shown_again(start, tmp_path):
    owner = await start()
    ann = await add_user(owner, "Ann")
    (session,) = (await cookie_of(ann)).values()
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("data/turnlog.db*"))
    shown = str([await ann.get(MINE), await owner.get("/v1/users"), await owner.get("/v1/audit")])
    assert ann.user_id.encode() in kept
    assert [secret for secret in (ann.token, session) if secret.encode() in kept or secret in shown] == []


async def test_a_token_is_no_wider_than_its_scopes_its_user_or_its_parent(start):
    owner = await start()
    ann = await add_user(owner, "Ann", "admin")
    narrow = await with_new_token(ann, scopes=["chat", "agent:default"], expires_in_s=600)
    assert await status_of(narrow, "GET", "/v1/users") == 403
    assert await as_browser(ann, cookies := await cookie_of(narrow), "GET", "/v1/users") == 403
    for wider in ({"scopes": ["admin"]}, {"scopes": ["agent:*"]}, {"expires_in_s": 700}):
        assert await status_of(narrow, "POST", MINE, wider) == 403
        assert await as_browser(ann, cookies, "POST", MINE, wider) == 403
    heir = await with_new_token(narrow)
    first, *made = (await ann.get(MINE))["tokens"]
    assert len({(str(token["scopes"]), token["expires_at"]) for token in made}) == 1
    assert await status_of(narrow, "DELETE", f"/v1/tokens/{first['token_id']}") == 403
    assert (await heir.run("hello")).answer == "ok"
    await change(owner, ann.user_id, role="viewer")
    assert (await heir.admit("hello")).status == 403


async def test_a_session_ends_with_sign_out_revocation_expiry_and_offboarding(start):
    owner = await start()
    ann = await add_user(owner, "Ann")
    revoked, brief = await with_new_token(ann), await with_new_token(ann, expires_in_s=0.7)
    sessions = [await cookie_of(rig) for rig in (brief, revoked, ann, ann)]

    async def statuses():
        return [await as_browser(ann, cookies, "GET", "/v1/threads") for cookies in sessions]

    assert await status_of(owner, "DELETE", f"/v1/tokens/{revoked.token_id}") == 204
    assert await as_browser(ann, sessions[2], "DELETE", "/v1/session") == 204
    await asyncio.sleep(0.7)
    assert await statuses() == [401, 401, 401, 200]
    assert [await status_of(rig, "GET", "/v1/threads") for rig in (brief, revoked)] == [401, 401]
    await change(owner, ann.user_id, active=False)
    await change(owner, ann.user_id, active=True)
    assert [*await statuses(), await status_of(ann, "GET", "/v1/threads")] == [401] * 5


@only_sqlite
async def test_failed_sign_ins_are_audited_up_to_a_bound(start, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_AUDITED_FAILURES_PER_HOUR", 3)
    owner = await start()
    await cookie_of(owner)
    for _ in range(5):
        assert await status_of(owner.signed_in_as("tlu_wrong"), "POST", "/v1/session") == 401
    assert await owner.audited() == ["session.started", *["session.refused"] * 3]


async def made_in_browser(rig, cookies):
    async with aiohttp.request("POST", rig.url + MINE, json={}, cookies=cookies) as response:
        return rig.signed_in_as((await response.json())["token"])


async def statuses_of(server, *rigs):
    return [await status_of(server.signed_in_as(rig.token), "GET", "/v1/threads") for rig in rigs]


async def test_revoking_a_token_revokes_its_descendants(start):
    owner = await start()
    ann = await add_user(owner, "Ann")
    await ann.run("hello")
    parent, sibling = await with_new_token(ann), await with_new_token(ann)
    child = await with_new_token(parent)
    grandchild = await made_in_browser(ann, signed_out := await cookie_of(child))
    assert await as_browser(ann, signed_out, "DELETE", "/v1/session") == 204
    session = await cookie_of(grandchild)
    async with reading(grandchild, "GET", "/v1/threads/t/stream") as stream:
        assert await status_of(ann, "DELETE", f"/v1/tokens/{parent.token_id}") == 204
        await asyncio.wait([stream])
    assert await statuses_of(owner, ann, sibling, parent, child, grandchild) == [200, 200, 401, 401, 401]
    assert await as_browser(ann, session, "GET", "/v1/threads") == 401
    assert (len((await ann.get(MINE))["tokens"]), (await owner.audited()).count("token.revoked")) == (2, 3)


async def test_no_token_survives_a_race_with_the_revocation_of_its_ancestor(start):
    ann = await add_user(await start(), "Ann")
    child = await with_new_token(parent := await with_new_token(ann))
    making = [child.http("POST", MINE, {}) for _ in range(12)]
    await asyncio.gather(*making[:6], ann.http("DELETE", f"/v1/tokens/{parent.token_id}"), *making[6:])
    assert [token["name"] for token in (await ann.get(MINE))["tokens"]] == ["first token"]


async def test_a_token_for_another_user_is_independent_of_the_admins(start):
    owner = await start()
    admin = await with_new_token(owner, expires_in_s=600)
    ann = await add_user(admin, "Ann")
    for body in ({}, {"expires_in_s": 6000}):
        assert await status_of(admin, "POST", f"/v1/users/{ann.user_id}/tokens", body) == 201
    assert await status_of(owner, "DELETE", f"/v1/tokens/{admin.token_id}") == 204
    assert [token["expires_at"] is None for token in (await ann.get(MINE))["tokens"]] == [True, True, False]


async def test_changing_the_owners_token_ends_the_owners_other_tokens(build, monkeypatch):
    monkeypatch.setattr("turnlog.core.store.identity.tokens.MAX_PER_USER", 4)
    async with running(build(token="first")) as owner:
        ann, child, unbound = await add_user(owner, "Ann"), await with_new_token(owner), await with_new_token(owner)
        made = [child, await with_new_token(child), await made_in_browser(owner, await cookie_of(owner)), unbound]
        # As schema 0013 stored it.
        row = update(tables.tokens).where(tables.tokens.c.token_id == unbound.token_id)
        as_released = row.values(parent_id=None, secret_hash=tokens._hash(unbound.token))
        await owner.store.write(lambda tx: tx.run(as_released))
    async with running(build(token="a command's", run_turns=False)):
        pass
    async with running(build(token="first")) as owner:
        assert await statuses_of(owner, *made) == [200] * 4
    async with running(build(token="second")) as owner:
        assert await statuses_of(owner, ann, *made) == [200, 401, 401, 401, 401]
        assert (await owner.get(MINE))["tokens"] == []
        assert await statuses_of(owner, await with_new_token(owner)) == [200]
