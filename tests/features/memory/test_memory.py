import pytest

from tests.support.world import without_plan_tools
from turnlog import Caller
from turnlog.testing import call, script


async def test_memory_is_disabled_by_default(start):
    assert without_plan_tools(tool["name"] for tool in (await (await start()).get("/v1/tools"))["tools"]) == []


async def test_a_user_has_their_own_memories_across_threads(start):
    rig = await start({"tools": {"memory": True}}, authenticate=lambda _: Caller("another"))
    metric = call("remember", text="Prefers metric units.", kind="preference")
    await rig.run(script(metric, call("remember", text="Works in Oslo.\0"), metric), "first")
    (found,) = (await rig.run(script(call("search", query="which UNIT is preferred?")), "second")).outcomes
    assert [memory["text"] for memory in found] == ["Prefers metric units."]
    forget = call("forget", memory_id=found[0]["memory_id"])
    assert (await rig.signed_in_as("x").run(script(call("search"), forget))).outcomes == [[], "No such memory."]
    await rig.run(script(forget))
    (left,) = (await rig.get("/v1/memories"))["memories"]
    assert left["text"] == "Works in Oslo."
    assert [(await rig.http("DELETE", f"/v1/memories/{left['memory_id']}")).status for _ in range(2)] == [204, 404]


@pytest.fixture
def database_url(either_database):
    return either_database
