"""The route for AG-UI's `HttpAgent`."""

import asyncio

from fastapi import Response

from turnlog.features.frontends.ag_ui.events import AgUiEncoder, history_run
from turnlog.features.frontends.ag_ui.schemas import RunAgentInput
from turnlog.features.frontends.service import ChatService, decide
from turnlog.features.frontends.streaming import sse_frames, stream
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import authenticated_router
from turnlog.server.streams import STREAM_RESPONSES

router = authenticated_router("ag-ui")


@router.post("/ag-ui", response_class=Response, responses=STREAM_RESPONSES)
async def ag_ui_run(request: AuthenticatedRequest, body: RunAgentInput) -> Response:
    """Run an AG-UI agent, and stream the turn until it ends or waits.

    Decides the interrupts in `resume`, and sends the last message if it is a user's. With neither, it returns the
    thread's current state.

    - A `MESSAGES_SNAPSHOT` opens and closes each run, and retracts drafts. A client with an edited or deleted message
      catches up. A turn's metadata is on its user message and the run's last event.
    - An approval is an interrupt, with the payload `{approved, reason?, editedArgs?, remember?}`. `status: "cancelled"`
      rejects. Its `metadata` has `origins` and `untrustedValues`. A step's has the reason `confirmation`, and also
      `stepId`, `tool` and `arguments`. A user who may not approve gets 403.
    - A question is an interrupt with the reason `input_required`, and a `responseSchema` for the payload, or a
      `metadata.url`, which takes `{}`.
    - Plans and jobs give `STEP_STARTED`, `STEP_FINISHED`, and `CUSTOM` events named `plan` and `job`, with
      `toolCallId`. An interrupt finishes open steps as `running` or `checking`, and the next run starts them again. A
      call's progress is the custom event `progress`.
    - A run ends in `RUN_FINISHED` with `success`, `interrupt` or `cancelled`. It ends in `RUN_ERROR` if the turn
      failed, or ended as `content_filter`.
    - A failed call's result is `{"error": {"code", "message"}}`. A tool's files are `metadata.files` on the tool
      message.
    - Outside content in a message is `quotes` and `untrusted` in its `metadata`.

    Metadata, plans, jobs, progress and results have the same fields as in `POST /v1/ai-sdk/chat`.
    """
    states = request.services.turn_states
    turn_id = await _turn_to_follow(request, body)
    if turn_id is None:
        branch = await states.newest_branch(request.caller, body.thread_id)
        return Response(await asyncio.to_thread(sse_frames, history_run(body, branch)), media_type="text/event-stream")
    live_turn = await states.watch(request.caller, body.thread_id, turn_id)
    await live_turn.read_earlier()
    return stream(live_turn, AgUiEncoder(live_turn, body).encode, request.limits.stalled_reader_s)


async def _turn_to_follow(request: AuthenticatedRequest, run: RunAgentInput) -> str | None:
    states, incoming = request.services.turn_states, run.incoming_message()
    chat = ChatService(request.services, request.caller, run.thread_id)
    decided_in = await decide(request.services, request.caller, run.thread_id, run.answers())
    if incoming and (turn_id := await chat.send(incoming)):
        return turn_id
    if decided_in:
        return decided_in
    if active := await states.active_turn(request.caller, run.thread_id):
        return active.turn_id
    # A client that reconnects gets the end of the last turn. One that only loads the thread does not.
    return await states.newest_turn_id(request.caller, run.thread_id) if run.messages else None
