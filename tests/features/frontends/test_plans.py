"""A plan, through both real clients."""

from tests.core.plans.support import plan, step
from tests.features.frontends.node import node_client
from tests.features.frontends.plain import CHAT, chat_body, of, read, text_of
from tests.support.rig import until
from turnlog.core.plans.executor import PlanExecutor
from turnlog.testing import call

SLOW = step("slow", {"text": "found", "hold": "slow"})
MAILS = step("mails", call("mail", to="jo"), call("mail", to="al"), needs=["slow"])
BROKEN = step("broken", {"status": 400})


def parts(view, kind):
    return [part for message in view["messages"][1:] for part in message["parts"] if part["type"] == kind]


def statuses(plan_view):
    return {one["stepId"]: one["status"] for one in plan_view["steps"]}


async def test_the_ai_sdk_shows_the_plan_and_sends_step_approvals(rig, model, world):
    def is_under_way(view):
        return [statuses(part["data"]) for part in parts(view, "data-plan")] == [
            {"slow": "running", "mails": "pending", "broken": "failed"}
        ]

    async with node_client("ai-sdk.mjs") as chat:
        await chat.open(rig.url, rig.token)
        sending = chat.send({"text": plan(SLOW, MAILS, BROKEN)})
        assert (await chat.view_when(is_under_way))["status"] == "streaming"
        model.release("slow")
        (asked,) = parts(await sending, "tool-mail")
        assert (asked["input"]["to"], asked["approval"]["descriptor"]["stepId"]) == ("jo", "mails")
        await chat.decide({"id": asked["approval"]["id"], "approved": False})
        denied, asked = parts(await chat.view_when(lambda view: view["streamsEnded"] == 2), "tool-mail")
        assert (denied["state"], asked["state"]) == ("output-denied", "approval-requested")

        assert parts(await chat.load(), "tool-mail") == [asked]
        await chat.decide({"id": asked["approval"]["id"], "approved": True})
        view = await chat.view_when(lambda view: view["streamsEnded"] == 3)
        assert [(part["type"], part.get("state")) for part in view["messages"][1]["parts"]] == [
            ("step-start", None),
            ("data-plan", None),
            ("tool-mail", "output-available"),
            ("tool-plan", "output-available"),
            ("step-start", None),
            ("text", "done"),
        ]
        assert parts(await chat.load(), "data-plan") == parts(view, "data-plan")
    assert parts(view, "data-plan")[0]["data"]["steps"][2]["reason"]
    assert world.done == ["al"]


async def test_ag_ui_steps_continue_after_an_interrupt(rig, model, world):
    async with node_client("ag-ui.mjs") as agent:
        await agent.open(rig.url, rig.token)
        view = await agent.send(plan(SLOW, step("mails", call("mail", to="jo"))))
        (asked,) = view["interrupts"]
        assert (asked["metadata"]["stepId"], asked["metadata"]["arguments"]["to"]) == ("mails", "jo")
        resume = [{"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}]
        running = agent.run({"resume": resume})
        await agent.view_when(lambda view: ["mails", "completed"] in view["steps"])
        model.release("slow")
        view = await running
    assert view["steps"] == [["slow", "running"], ["mails", "running"], ["mails", "completed"], ["slow", "completed"]]
    assert (view["ending"], view["messages"][-1]["content"], world.done) == ({"type": "success"}, "done", ["jo"])


async def test_a_message_is_queued_behind_steps_and_refused_only_once_one_asks(rig, model):
    turn = await rig.say(plan(SLOW, MAILS))
    await rig.reaches(turn, "waiting")
    async with rig.open("POST", CHAT, chat_body("next")) as response:
        assert response.status == 200
    model.release("slow")
    await rig.first(turn, "input_requested")
    await rig.reaches(turn, "waiting")
    assert (await rig.http("POST", CHAT, chat_body("more", "m2"))).status == 409


async def test_a_decision_not_yet_recorded_in_the_parent_is_not_asked_again(rig, monkeypatch):
    body = chat_body(plan(step("mails", call("mail", to="jo"))))
    assert of(await read(rig, CHAT, body), "tool-approval-request")
    run, streams = PlanExecutor.run, []

    async def late(self, turn_prompt):
        await until(has_begun)
        return await run(self, turn_prompt)

    async def has_begun():
        return streams

    monkeypatch.setattr(PlanExecutor, "run", late)
    await rig.answer_next()
    stream = await read(rig, CHAT, body, at="start", then=lambda: streams.append(1))
    assert (of(stream, "tool-approval-request"), text_of(stream)) == ([], "done")
