import json

import pytest

from tests.support.world import without_plan_tools
from turnlog import tool
from turnlog.testing import call, script

VERBS = ["list", "get", "create", "update", "delete"]


@pytest.fixture
def database_url():
    return None


def many(count):
    def handler(owner: str = "", name: str = "", page: int = 1) -> str:
        return "ran"

    things = ["invoices", "queries", *(f"thing{n}" for n in range(count // 5 - 2))]
    return [
        tool(
            handler, name=f"app.{verb}_{thing}", effect="read", description=f"{verb.title()} the {thing} of an account."
        )
        for thing in things
        for verb in VERBS
    ]


def offered(request):
    return without_plan_tools(offer["function"]["name"] for offer in request["tools"])


async def test_five_hundred_tools_cost_a_turn_no_more_than_twenty(start, model, tmp_path):
    await (await start(tools=many(20), data=tmp_path / "few")).run("hi")
    rig = await start(tools=many(500))
    events = await rig.run(script(call("search_tools", query="creating an invoice"), call("app_create_invoices")))
    few, before, after, _ = model.requests
    assert (len(offered(few)), offered(before), offered(after)[1]) == (20, ["search_tools"], "app_create_invoices")
    assert "app (500)" in str(before["tools"])
    assert len(json.dumps(after["tools"])) < len(json.dumps(few["tools"]))
    assert events.outcomes[1] == "ran"


async def test_found_tools_stay_visible_up_to_a_limit(start, model):
    rig = await start(tools=many(500))
    for query in ("app_get_queries", *(f"{verb} thing{n}" for n, verb in enumerate(VERBS))):
        await rig.run(script(call("search_tools", query=query)))
    assert "app_get_queries" in offered(model.requests[2])
    assert (len(offered(model.requests[-1])), "app_delete_thing4" in offered(model.requests[-1])) == (25, True)


async def test_a_search_finds_nothing_outside_the_agents_tools(start):
    rig = await start({"agents": {"default": {"tools": ["app.list_*"]}}}, tools=many(500))
    (found,) = (await rig.run(script(call("search_tools", query="delete invoices")))).outcomes
    assert [entry["name"] for entry in found] == ["app_list_invoices"]
