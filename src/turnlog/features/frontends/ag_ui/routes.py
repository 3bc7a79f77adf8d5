"""The route for AG-UI's `HttpAgent`."""

from fastapi import Response

from turnlog.features.frontends.ag_ui.events import Events, history_run
from turnlog.features.frontends.ag_ui.requests import RunAgentInput
from turnlog.features.frontends.chat import Chat, decide
from turnlog.features.frontends.streaming import frames, stream
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import authenticated_router
from turnlog.server.streams import STREAM_RESPONSES

router = authenticated_router("ag-ui")


@router.post("/ag-ui", response_class=Response, responses=STREAM_RESPONSES)
async def ag_ui_run(request: AuthenticatedRequest, body: RunAgentInput) -> Response:
    """Decide what `resume` answers, and send the last message if it is a user's. With neither, catch up."""
    replay = request.services.turn_states
    turn_id = await _turn_to_follow(request, body)
    if turn_id is None:
        branch = await replay.newest_branch(request.caller, body.thread_id)
        return Response(frames(history_run(body, branch)), media_type="text/event-stream")
    watch = await replay.watch(request.caller, body.thread_id, turn_id)
    await watch.read_earlier()
    return stream(watch, Events(watch, body).news, request.limits.stalled_reader_s)


async def _turn_to_follow(request: AuthenticatedRequest, run: RunAgentInput) -> str | None:
    replay, chat, sent = request.services.turn_states, Chat(request.services, request.caller, run.thread_id), run.sent()
    decided_in = await decide(request.services, request.caller, run.thread_id, run.answers())
    if sent and (turn_id := await chat.send(sent)):
        return turn_id
    if decided_in:
        return decided_in
    if active := await replay.active_turn(request.caller, run.thread_id):
        return active.turn_id
    # A client that comes back is told how the last turn ended. One that only loads the thread is not.
    return await replay.newest_turn_id(request.caller, run.thread_id) if run.messages else None
