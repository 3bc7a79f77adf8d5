"""Routes for the AI SDK's `useChat`. A chat's id is its thread's."""

import asyncio

from fastapi import Response

from turnlog.core.errors import Problem
from turnlog.features.frontends.ai_sdk.chunks import AiSdkEncoder
from turnlog.features.frontends.ai_sdk.schemas import ChatRequest, UiMessage
from turnlog.features.frontends.ai_sdk.stored_messages import StoredUiMessage, messages_of
from turnlog.features.frontends.service import ChatService, decide
from turnlog.features.frontends.streaming import stream
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import authenticated_router
from turnlog.server.streams import STREAM_RESPONSES

router = authenticated_router("ai-sdk")

DONE = b"data: [DONE]\n\n"


@router.post("/ai-sdk/chat", response_class=Response, responses=STREAM_RESPONSES)
async def ai_sdk_chat(request: AuthenticatedRequest, body: ChatRequest) -> Response:
    """Send, edit or regenerate a message, or decide approvals. Streams the turn until it ends or waits.

    - A turn is one assistant message. Its `metadata` has `turnId`, `status`, `agent`, `handoffs` (each with
      `toolCallId`, `from` and `to`), `usage`, `partialReason`, `partialDetail`, `error` and `omitted`. Each entry of
      `omitted` has `message`, `reason`, `turnId`, `kind`, `index` or `toolCallId`, and `attachment`.
    - A failed call is `output-denied` if it was rejected, or `output-error` with the code first.
    - A plan is a `data-plan` part, `{notes, steps}`. A step has `stepId`, `title`, `dependsOn` and `status` (`pending`,
      `running`, `checking`, `expanded`, or how it ended), and may have `mapOver`, `attempt`, `threadId`, `reason`,
      `verified`, `costUsd`, `dropped` and `droppedCount`.
    - A job is `data-job`, with `jobId`, `tool`, `status` (`submitting`, `waiting`, `ended`) and `until`. A plan's or
      job's call appears only with its result, because the SDK sends no approval while a call runs. A coding CLI's call
      appears only while it asks and after it ends.
    - A steer is `data-steer`, with `parts`. Outside content in a message is `data-outside`, with `quotes`, or with
      `untrusted` if it is the text itself.
    - A step's approval is a tool part with `stepId` in its `descriptor`. Its output is `{approved, stepId}`, and
      history has it only while it is pending. An approval's `descriptor` has `origins` and `untrustedValues`.
    - A question is an approval whose `descriptor` has `message`, and `form` or `url`. Approve with the answer as
      `reason`: the text of a form's only field, or a JSON object.
    - A tool's files are `file` parts, with `filename` and `toolCallId` in `providerMetadata.turnlog`. A result's
      `fileNote` says why a file is missing or unread, and a truncated result has an `artifactId`.
    - A call's progress is the transient part `data-progress`, which reaches `onData`: `{toolCallId, tool, text}`, with
      `stepId` and `parentToolCallId` in a step. An empty `text` clears it.

    A message from the history never counts as new: if it was edited or deleted, the request gets 409 `out_of_date`.
    Regenerating an unfinished answer joins it. Deciding a settled approval changes nothing, and a user who may not
    approve is asked again.
    """
    chat, target = ChatService(request.services, request.caller, body.id), body.target_message()
    if target.role == "system":
        raise Problem(422, "invalid_request", "The last message must be a user's or an assistant's.")
    # The SDK resends each approval response with every request, so refusing one would block the chat.
    await decide(request.services, request.caller, body.id, body.answers(), keep_pending=True)
    if target.role == "assistant":
        return await _stream_turn(request, body.id, target.id, continued=target)
    turn_id = await chat.send(body.incoming_message(target))
    if turn_id is None:
        raise Problem(409, "out_of_date", "The thread has changed since this message. Load its messages again.")
    return await _stream_turn(request, body.id, turn_id)


@router.get(
    "/ai-sdk/chat/{thread_id}/stream",
    response_class=Response,
    responses=STREAM_RESPONSES | {204: {"description": "No turn is under way"}},
)
async def ai_sdk_resume(request: AuthenticatedRequest, thread_id: str) -> Response:
    """Resume the stream of the thread's active turn, from its first part. Returns 204 if no turn is active."""
    active = await request.services.turn_states.active_turn(request.caller, thread_id)
    return await _stream_turn(request, thread_id, active.turn_id) if active else Response(status_code=204)


@router.get("/ai-sdk/chat/{thread_id}/messages")
async def ai_sdk_messages(request: AuthenticatedRequest, thread_id: str) -> list[StoredUiMessage]:
    """Get the thread's newest branch as `UIMessage[]`. The list is empty if the thread does not exist yet."""
    branch = await request.services.turn_states.newest_branch(request.caller, thread_id)
    return await asyncio.to_thread(lambda: [message for turn in branch for message in messages_of(turn)])


async def _stream_turn(
    request: AuthenticatedRequest, thread_id: str, turn_id: str, continued: UiMessage | None = None
) -> Response:
    live_turn = await request.services.turn_states.watch(request.caller, thread_id, turn_id)
    response = stream(live_turn, AiSdkEncoder(live_turn, continued).encode, request.limits.stalled_reader_s, DONE)
    response.headers["X-Vercel-AI-UI-Message-Stream"] = "v1"
    return response
