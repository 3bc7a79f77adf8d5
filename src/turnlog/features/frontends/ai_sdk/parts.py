"""A branch as the `UIMessage`s that its streams would have built. Each turn is a user's message and an assistant's."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from turnlog.core.log.cli_events import CLI_TOOLS
from turnlog.core.log.events import AssistantMessage, InputRequested, ToolCallCompleted, ToolCallFailed, UserMessage
from turnlog.core.log.plan_state import PlanState
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.log.step_events import DELEGATE, PLAN
from turnlog.features.frontends import requests
from turnlog.features.frontends.progress import job_view, plan_view
from turnlog.features.frontends.requests import url_of
from turnlog.features.frontends.streaming import error_text, present, turn_metadata
from turnlog.features.frontends.turn_updates import (
    Steered,
    asked_by_steps,
    content_of,
    in_order,
    shown_arguments,
    shown_calls,
)
from turnlog.util.json_text import JsonObject

PLAN_PART = "data-plan"
JOB_PART = "data-job"


class StoredUiMessage(BaseModel):
    id: str
    role: Literal["user", "assistant"]
    metadata: JsonObject
    parts: list[JsonObject]


def messages_of(turn: TurnState) -> tuple[StoredUiMessage, StoredUiMessage]:
    asked = _said(turn.opening)
    return (
        StoredUiMessage(id=requests.opening_id(turn), role="user", metadata={"turnId": turn.turn_id}, parts=asked),
        StoredUiMessage(id=turn.turn_id, role="assistant", metadata=turn_metadata(turn), parts=list(_answer(turn))),
    )


def steer_part(turn: TurnState, index: int) -> JsonObject:
    return {"type": "data-steer", "id": requests.steer_id(turn, index), "data": {"parts": _said(turn.steers[index])}}


def plan_part(plan: PlanState) -> JsonObject:
    return {"type": PLAN_PART, "id": plan.made.call_id, "data": plan_view(plan)}


def job_part(call: CallState) -> JsonObject:
    return {"type": JOB_PART, "id": call.call_id, "data": job_view(call)}


def has_part(call: CallState) -> bool:
    """A call has none while its steps or its job work, since the SDK sends no decision beside a call that runs."""
    if call.tool.startswith(CLI_TOOLS):
        return call.result is not None  # until then it is among `asked_by_cli`, or has none
    takes_long = call.tool in (PLAN, DELEGATE) or call.job_id is not None
    return not takes_long or call.is_asking or call.result is not None


def asked_by_cli(turn: TurnState) -> list[InputRequested]:
    """These close the message, whichever reply made their calls: the SDK sends decisions only from its last step."""
    return turn.pending_inputs if turn.is_cli and not turn.end else []


def step_mark(step: int) -> JsonObject:
    """The `providerMetadata` of a step's text and reasoning, by which a front end finds those that were discarded."""
    return {"turnlog": {"step": step}}


def call_state(call: CallState) -> JsonObject:
    """The fields of a tool part that change as its call moves on."""
    match call.result:
        case ToolCallCompleted(result=result, artifact_id=artifact_id):
            cut = {"turnlog": {"artifactId": artifact_id}} if artifact_id else None
            return {"state": "output-available", "output": result} | present(resultProviderMetadata=cut)
        # This state needs an approval to go with it. A call that a rule denied has none, and is an error.
        case ToolCallFailed() if call.resolution and call.resolution.decision == "reject":
            approval = present(id=call.resolution.input_id, approved=False, reason=call.resolution.reason)
            return {"state": "output-denied", "approval": approval}
        case ToolCallFailed(error=error):
            return {"state": "output-error", "errorText": error_text(error)}
    return asking_state(call.request) if call.request and call.is_asking else {"state": "input-available"}


def asking_state(request: InputRequested) -> JsonObject:
    descriptor = present(
        preview=request.preview,
        why=request.why,
        expiresAt=request.expires_at,
        approver=request.terms.approver,
        stepId=request.step_id,
    )
    if request.kind != "approval":
        descriptor |= present(kind=request.kind, message=request.message, form=request.form, url=request.url)
    return {"state": "approval-requested", "approval": {"id": request.input_id, "descriptor": descriptor}}


def _said(message: UserMessage) -> list[JsonObject]:
    files = [
        {"type": "file", "mediaType": file.media_type, "filename": file.name, "url": url_of(file)}
        for file in message.attachments
    ]
    return [*files, {"type": "text", "text": message.text}] if message.text else files


def _answer(turn: TurnState) -> Iterator[JsonObject]:
    step = 0
    for item in in_order(turn):
        if isinstance(item, Steered):
            yield steer_part(turn, item.index)
        else:
            yield from _step(turn, item, step)
            step += 1
    for request in (*asked_by_steps(turn), *asked_by_cli(turn)):
        yield _tool_part(request.call_id, request.tool, request.arguments) | asking_state(request)


def _step(turn: TurnState, reply: AssistantMessage, step: int) -> Iterator[JsonObject]:
    yield {"type": "step-start"}
    for kind, text in content_of(reply).items():
        if text:
            yield {"type": kind, "text": text, "state": "done", "providerMetadata": step_mark(step)}
    for call in shown_calls(turn, reply):
        if call.plan:
            yield plan_part(call.plan)
        if call.job_id:
            yield job_part(call)
        if has_part(call):
            yield _tool_part(call.call_id, call.tool, shown_arguments(reply, call)) | call_state(call)


def _tool_part(call_id: str, tool: str, arguments: JsonObject) -> JsonObject:
    return {"type": f"tool-{tool}", "toolCallId": call_id, "input": arguments, "providerExecuted": True}
