"""A plan as it stands, for a front end to draw. The steps' answers come with the result of its call.

MERGED: A call's job, as both protocols show it."""

from turnlog.core.log.plan_state import PlanState, StepState
from turnlog.core.log.state import CallState
from turnlog.features.frontends.streaming import present
from turnlog.util.json_text import JsonObject


def plan_view(plan: PlanState) -> JsonObject:
    return {"notes": list(plan.made.notes), "steps": [step_view(step) for step in plan.steps.values()]}


def step_view(step: StepState) -> JsonObject:
    end, expansion = step.end, step.expansion
    return present(
        stepId=step.step_id,
        title=step.outline.title,
        dependsOn=list(step.outline.depends_on),
        mapOver=step.outline.map_over,
        status=step.status,
        attempt=step.attempt or None,
        threadId=step.started.step_thread_id if step.started else None,
        reason=end.reason if end else None,
        verified=end.verified if end else None,
        costUsd=end.usage.cost_usd if end and end.usage else None,
        dropped=list(expansion.dropped) or None if expansion else None,
        droppedCount=expansion.dropped_count or None if expansion else None,
    )


def job_view(call: CallState) -> JsonObject:
    named: JsonObject = {"jobId": call.job_id, "tool": call.tool}
    if call.result:
        return named | {"status": "ended"}
    if call.waiting:
        return named | {"status": "waiting"} | present(until=call.waiting.until)
    return named | {"status": "submitting"}
