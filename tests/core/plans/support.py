import json

from turnlog.testing import call, script


def step(step_id, *replies, needs=(), **fields):
    """A step whose model gives these replies."""
    return {"id": step_id, "goal": script(*replies or [f"from {step_id}"]), "depends_on": list(needs), **fields}


def mapped(step_id, source, *replies, **fields):
    return step(step_id, *replies, map_over=source, map_reason="each differs", **fields)


def plan(*steps, then="done"):
    return script(call("plan", steps=list(steps)), then)


def ends(events):
    return {end["step_id"]: end for end in events.of("step_completed")}


def statuses(events):
    return {step_id: end["status"] for step_id, end in ends(events).items()}


def threads_of(events):
    return {start["step_id"]: start["step_thread_id"] for start in events.of("step_started")}


async def told(rig, events, step_id):
    """The messages that a step's turns were opened with."""
    return [message["text"] for message in (await rig.log(threads_of(events)[step_id])).of("user_message")]


def tools_in(request):
    return {tool["function"]["name"] for tool in request.get("tools", ())}


def verdict(passed, reason=""):
    return json.dumps({"passed": passed, "reason": reason})
