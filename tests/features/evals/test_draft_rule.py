"""Trying a draft rule on recent calls: what it finds, what it may not read, and its limits."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, Field, SecretStr

from tests.features.channels.support import MemoryChannel
from tests.server.auth.people import add_user
from tests.support import forked
from tests.support.rig import until
from tests.support.world import ALLOW_ALL, World
from turnlog import Outsiders, tool
from turnlog.features.evals.rules_only import draft
from turnlog.testing import call, script
from turnlog.util.subprocesses import run_python

DENY = {"tool": "mail", "action": "deny"}


async def tried(rig, rule, **fields):
    status, body = await rig.http("POST", "/v1/policy/try", {"rule": DENY | rule, **fields})
    assert status == 200, body
    return body["calls"], {one["arguments"]["to"]: one["after"] or one["reason"] for one in body["examples"]}


@pytest.fixture
def database_url(either_database):
    return either_database


@pytest.fixture(autouse=True)
def _fork_each_trial(monkeypatch):
    monkeypatch.setattr(draft, "run_python", forked.run_python)


async def test_a_draft_reads_only_what_its_admin_may_read(start):
    owner = await start(ALLOW_ALL, tools=World().tools())
    admin, ann = await add_user(owner, "Admin", "admin"), await add_user(owner, "Ann")
    await ann.run(script(call("mail", to="private", copies=7)), "private")
    await ann.run(script(call("mail", to="shared", password="a-long-password")), "shared")
    await ann.http("PUT", "/v1/threads/shared/shares", {"organisation": True})
    await admin.run(script(call("mail", to="own"), call("look")))
    await owner.http("POST", "/v1/organisations", {"org_id": "acme"})
    stranger = await add_user(owner, "Zoe", "admin", org_id="acme")
    await stranger.run(script(call("mail", to="foreign")))
    await stranger.http("PUT", "/v1/threads/t/shares", {"organisation": True})
    assert await tried(stranger, {"when": "counts.org_day == 0"}) == (1, {"foreign": "deny"})

    # Neither a secret nor another thread's amount can be found by trying conditions.
    assert await tried(admin, {"when": "args.password.startsWith('a') || args.to != 'shared'"}) == (
        2,
        {"own": "deny", "shared": "rule the draft: it reads a secret argument"},
    )
    total = {"amount": "args.copies", "when": "totals.org_day > 8"}
    unknown = "rule the draft: totals.org_day includes calls whose amounts cannot be read"
    assert await tried(admin, total) == (2, {"own": unknown, "shared": unknown})
    assert await tried(owner, total, everyone=True) == (3, {"own": "deny"})
    assert (await owner.audited())[-1] == "operator.listed"
    for rig, fields in ((ann, {}), (admin, {"everyone": True})):
        assert (await rig.http("POST", "/v1/policy/try", {"rule": DENY, **fields})).status == 403


@pytest.mark.parametrize("either_database", [None])
async def test_a_draft_gets_no_secret_under_another_name_and_no_hidden_amount_from_the_ledger(start):
    copied = Annotated[str, AfterValidator(lambda _, info: [*info.data.values()][-1]), Field(validate_default=True)]

    @tool(effect="send")
    def mail(to: str, copies: int = 1, password: str = "", word: copied = "") -> str:
        return "sent"

    @tool(effect="send")
    def fax(to: str, line: SecretStr = SecretStr("a-long-default")) -> str:  # noqa: B008
        return "sent"

    limit = DENY | {"name": "limit", "amount": "args.copies", "when": "totals.org_day > 99"}
    owner = await start({"policy": [*ALLOW_ALL["policy"], limit]}, tools=[mail, fax])
    admin, ann = await add_user(owner, "Admin", "admin"), await add_user(owner, "Ann")
    await ann.run(script(call("mail", to="private", copies=7)))
    await admin.run(script(call("mail", to="own", password="a-long-password"), call("fax", to="faxed")))

    secret = "rule the draft: it reads a secret argument"
    probe = {"tool": "*", "when": "tool.name == 'mail' ? args.word.startsWith('a') : args.line.startsWith('a')"}
    assert await tried(admin, probe) == (2, {"own": secret, "faxed": secret})
    unknown = "rule limit: totals.org_day includes calls whose amounts cannot be read"
    assert await tried(admin, limit | {"when": "totals.org_day == 8"}) == (1, {"own": unknown})
    assert await tried(admin, limit | {"when": "totals.user_day == 1"}) == (1, {"own": "deny"})
    assert await tried(owner, limit | {"when": "totals.org_day == 8"}, everyone=True) == (2, {"own": "deny"})


@pytest.mark.parametrize("either_database", [None])
async def test_a_draft_reads_outside_users_calls_for_their_staff_and_audits_it(start):
    desk = MemoryChannel(outsiders=Outsiders(tools=["mail"], staff_role="support"))
    roles = {"support": {"rights": ["chat", "admin", "see_tool_details"]}}
    owner = await start(ALLOW_ALL | {"roles": roles}, tools=World().tools(), channels=[desk])
    admin, staff = await add_user(owner, "Admin", "admin"), await add_user(owner, "Sam", "support")
    await desk.say(script(call("mail", to="outside"), "done"))
    await until(lambda: desk.texts)
    assert await tried(admin, {}) == (0, {})
    assert await tried(staff, {}) == (1, {"outside": "deny"})
    assert (await owner.audited())[-1] == "staff.read"


@pytest.mark.parametrize("either_database", [None])
async def test_a_draft_is_bounded_and_its_mistakes_are_named(start, monkeypatch):
    rig = await start(ALLOW_ALL, tools=World().tools())
    for to in "abc":
        await rig.run(script(call("mail", to=to)))
    monkeypatch.setattr(draft, "MAX_CALLS", 2)
    replacing = {"name": "policy[1]", "when": "counts.thread < 2", "action": "allow"}
    assert await tried(rig, replacing) == (2, {"c": "ask"})

    monkeypatch.setattr(draft, "run_python", run_python)
    monkeypatch.setattr(draft, "MAX_CPU_S", 2)
    endless = f"{list(range(99))}.all(n, " * 6 + "true" + ")" * 6
    for when, said in (
        ("argz.to", "when: there is no variable 'argz'"),
        (endless, "too much"),
        ("x" * 5000, "at most"),
    ):
        status, body = await rig.http("POST", "/v1/policy/try", {"rule": DENY | {"when": when}})
        assert status == 422
        assert said in body["detail"]
