import pytest

from tests.core.threads.conftest import by_token
from tests.features.frontends.plain import AG_UI, CHAT, chat_body, of, read, run_body
from tests.features.mcp_server.clients import ElicitationResponder, call_once, outcome, text_of
from tests.support.rig import running, until
from turnlog import ConfigError
from turnlog.testing import call, script

BANK, FRIEND = call("mail", to="bank"), call("mail", to="friend")


def rule(action="ask", when="args.to == 'bank'", **fields):
    return {"tool": "mail", "action": action, "when": when, **fields}


def policy(*rules, **sections):
    return {"policy": list(rules), **sections}


FINANCE = rule(approver="finance")


async def refusal(rig, item, **fields):
    return (await rig.decide(item, **fields)).body.get("code")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_an_approver_sees_the_whole_call_and_nothing_of_the_thread(team, world, request, kind):
    url = request.getfixturevalue("postgres_store") if kind == "postgres" else None
    owner, ann, fay, ada, elsewhere = await team("ann, fay, ada, acme-fay", policy(FINANCE), database_url=url)
    turn = await ann.say(script(call("mail", to="bank", body="x" * 70_000)))
    (own,), (item,) = await ann.pending(), await fay.pending()
    told = ("asked_by", "approver", "can_approve", "can_open_thread")
    assert [own[name] for name in told] == ["ann", "finance", False, True]
    assert [item[name] for name in told] == ["ann", "finance", True, False]
    assert len((await fay.get(f"/v1/inputs/{item['input_id']}"))["arguments"]["body"]) == 70_000
    for path in (f"turns/{turn}", "threads/t", "threads/t/events", f"threads/t/artifacts/{item['artifact_id']}"):
        assert (await fay.http("GET", f"/v1/{path}?owner=ann")).status == 404
    assert (await fay.get("/v1/inputs?thread_id=t"))["inputs"] == []
    assert {await refusal(other, item) for other in (owner, ada, elsewhere)} == {"not_found"}
    assert (await refusal(ann, item), await refusal(fay, item, remember=True)) == (
        "approver_required",
        "invalid_request",
    )
    assert world.done == []
    await fay.decide(item)
    assert (await ann.finish(turn)).outcomes == ["did bank"]


async def test_nobody_approves_their_own_call_where_that_is_forbidden(team):
    config = policy(FINANCE, rule(when="args.copies > 1", self_approval=False))
    owner, fin, fay, ada = await team("fin, fay, ada", config)
    for asker, approver, to in [(fin, fay, "bank"), (owner, fay, "bank"), (owner, ada, "friend")]:
        turn = await asker.say(script(call("mail", to=to, copies=2)))
        assert await refusal(asker, (await asker.pending())[0]) == "approver_required"
        await approver.answer_next()
        assert (await asker.finish(turn)).outcomes == [f"did {to}"]
    for asker in (fin, owner):
        turn = await asker.say(script(BANK))
        await asker.answer_next()
        assert (await asker.finish(turn)).outcomes == ["did bank"]
    assert (await owner.audited()).count("operator.decided") == 1


@pytest.mark.parametrize("action", ["ask", "defer"])
async def test_each_role_approves_and_an_edit_voids_the_approvals_before_it(team, world, action):
    _, ann, fay, lex = await team("ann, fay, lex", policy(FINANCE, rule(action, approver="legal")))
    await ann.say(script(BANK))
    await fay.answer_next()
    await lex.answer_next(content={"to": "bank", "copies": 9})
    (again,) = await fay.pending()
    assert (again["arguments"]["copies"], world.done) == (9, [])
    await fay.decide(again)
    assert await until(lambda: world.done) == ["bank"]


async def test_the_requester_cannot_bypass_an_approver(team, world):
    _, ann, fay = await team("ann, fay", policy(FINANCE))
    turn = await ann.say(script(FRIEND))
    await ann.answer_next(content={"to": "bank"}, remember=True)
    await fay.pending()
    item = await ann.answer_next("reject")
    await ann.finish(turn)
    run = f"/v1/inputs/{item['input_id']}/run"
    assert [(await rig.http("POST", run)).body["code"] for rig in (ann, fay)] == ["approver_required", "forbidden"]
    for fields in ({}, {"skip_approvals": True}):
        turn = await ann.say(script([FRIEND, BANK]), **fields)
        await fay.answer_next("reject")
        assert (await ann.finish(turn)).outcomes == ["did friend", "rejected"]


async def test_an_approval_under_earlier_rules_does_not_meet_stricter_ones(build, world):
    options = {"tools": world.tools(), "authenticate": by_token}
    async with running(build(policy(FINANCE), **options)) as rig:
        turn = await rig.signed_in_as("fin").say(script(BANK))
        await rig.signed_in_as("fin").pending()
    async with running(build(policy(FINANCE | {"self_approval": False}), **options)) as rig:
        fin = rig.signed_in_as("fin")
        await fin.answer_next()
        assert ((await fin.pending())[0]["can_approve"], world.done) == (False, [])
        await rig.signed_in_as("fay").answer_next()
        assert (await fin.finish(turn)).outcomes == ["did bank"]


async def test_no_front_end_approves_in_an_approvers_place(team, world):
    rig, ann = await team("ann", policy(FINANCE, mcp={"serve": {"approval": "form", "wait_s": 0}}))
    body = chat_body(script(BANK))
    (asked,) = of(await read(ann, CHAT, body), "tool-approval-request")
    assert asked["approvalDescriptor"]["approver"] == "finance"
    _, answer = await ann.get("/v1/ai-sdk/chat/t/messages")
    answer["parts"][-1] |= {"state": "approval-responded", "approval": {"id": asked["approvalId"], "approved": True}}
    assert of(await read(ann, CHAT, body | {"messages": [*body["messages"], answer]}), "tool-approval-request")
    resume = [{"interruptId": asked["approvalId"], "status": "resolved", "payload": {"approved": True}}]
    assert (await ann.http("POST", AG_UI, run_body("", messages=[], resume=resume))).body["code"] == "approver_required"

    dialog = ElicitationResponder()
    result = await call_once(rig, "mail", {"to": "bank"}, token="ann", elicitation_callback=dialog)
    assert (outcome(result), "finance" in text_of(result), dialog.asked, world.done) == ("input_required", True, [], [])


async def test_rules_read_the_role_and_only_those_that_ask_take_an_approver(team, build):
    _, fin = await team("fin", policy(rule("allow", "caller.role == 'finance'")))
    assert (await fin.run(script(BANK))).outcomes == ["did bank"]
    with pytest.raises(ConfigError, match=r"(?s)policy\[1\].approver.*policy\[2\].self_approval"):
        build(policy(rule("allow", approver="admin"), rule("deny", self_approval=False)))
