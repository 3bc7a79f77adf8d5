from tests.core.plans.support import plan, step, threads_of


async def test_an_export_tells_of_each_step_and_names_its_thread(start, world):
    rig = await start(tools=world.tools())
    events = await rig.run(plan(step("a"), step("b", {"status": 400}), step("c", needs=["b"])))
    own = threads_of(events)["a"]
    text = (await rig.get("/v1/threads/t/export?format=markdown")).replace("\\_", "_")
    assert f"- Step a: completed, in the thread {own}." in text
    assert all(line in text for line in ("- Step b: failed", "- Step c: skipped. "))
    assert (await rig.get("/v1/threads/t/export?format=json"))["events"] == events
    assert "## Task (step)" in await rig.get(f"/v1/threads/{own}/export?format=markdown")
    assert (await rig.get(f"/v1/threads/{own}/export?format=json"))["events"] == await rig.log(own)
