"""The route for calls from code."""

from typing import Annotated

from fastapi import Header, Response
from pydantic import Field

from turnlog.core.agents import DEFAULT_AGENT
from turnlog.core.schemas.threads import Turn
from turnlog.core.threads.calls import CallRequest
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Body, Wait, authenticated_router
from turnlog.util.json_text import JsonObject

router = authenticated_router("calls")


class NewCall(Body):
    tool: str
    arguments: JsonObject | None = None
    conversation: Annotated[
        str | None,
        Field(description="While a call in it has an unknown outcome, any other call to that tool asks a person."),
    ] = None
    agent: Annotated[str | None, Field(description="The agent whose tools, right and rules apply.")] = None
    context: JsonObject | None = None


@router.post("/calls", status_code=201, responses={200: {"model": Turn}})
async def call_tool(
    request: AuthenticatedRequest,
    response: Response,
    body: NewCall,
    idempotency_key: Annotated[str, Header()],
    wait: Wait = 0,
) -> Turn:
    """Run one tool with no model, once for each of a user's keys, and return its turn.

    A repeat gets 200 and the call's latest outcome, or 410 if the call was deleted.

    A new call gets 201. A repeat is answered even after its tool has changed or gone, and a refused call leaves its key
    unused. A key is never freed: after a deletion it gets `call_deleted`, and after `restore --replace` to an earlier
    backup, `lost_in_restore`. A restore to a new store cannot know such keys. The key's hash has no secret, since a
    lost or changed secret would let every key run again.

    The turn reports the latest outcome, also that of a deferred run, a late job or a person's settlement. A call that
    is settled as done has a null result, and one settled as not done has the code `not_happened`. A job's late result
    takes precedence over both. A deferred call is `waiting`, and cancelling its turn withdraws it.

    `tool` is one of the `agent`'s Python or MCP tools, such as `mcp.github.create_issue`. The right to the default
    agent also covers the tools that `/mcp` offers. The sandbox, `ask_user`, `plan` and `delegate` need a chat.
    `on_admit` sees a new call as the message "Call TOOL.", and can refuse it or replace its `context`. Each call has
    its own execution thread, so it does not queue, and rules that count by thread see it alone.
    """
    call = CallRequest(
        request.caller,
        body.tool,
        body.arguments or {},
        body.conversation,
        body.agent or DEFAULT_AGENT,
        body.context or {},
    )
    turn, is_new = await request.services.calls.call(call, idempotency_key)
    response.status_code = 201 if is_new else 200
    return await request.services.turns.get(request.caller, turn.turn_id, wait_s=wait)
