"""Routes for inputs (approvals and questions), and for a thread's allowed tools and counted rejections."""

from typing import Annotated, Literal

from fastapi import Query, Response
from pydantic import Field

from turnlog.core.schemas.sharing import OwnerFilter
from turnlog.core.schemas.threads import Turn
from turnlog.core.schemas.tools import MAX_REMARK_CHARS, Input, InputPage, InputStatus, ThreadApprovals
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Body, Limit, Org, Owner, authenticated_router
from turnlog.util.json_text import JsonObject

router = authenticated_router("inputs")

Remark = Annotated[str | None, Field(max_length=MAX_REMARK_CHARS)]


class Answer(Body):
    decision: Literal["approve", "reject"]
    content: Annotated[JsonObject | None, Field(description="The arguments to run with, if edited.")] = None
    reason: Remark = None
    remember: Annotated[bool, Field(description="Allow this tool for the thread, also for its waiting calls.")] = False


@router.get("/inputs")
async def list_inputs(
    request: AuthenticatedRequest,
    status: InputStatus = "pending",
    thread_id: str | None = None,
    cursor: str | None = None,
    limit: Limit = 200,
    owner: Owner = None,
    org: Org = None,
) -> InputPage:
    """List the caller's inputs and those that the caller's role must approve, oldest first."""
    return await request.services.inputs.list(
        request.caller, status, thread_id or None, cursor, limit, OwnerFilter(org, owner)
    )


@router.get("/inputs/{input_id}")
async def get_input(
    request: AuthenticatedRequest,
    input_id: str,
    with_schema: Annotated[bool, Query(description="Add `input_schema` to an approval that you may give.")] = False,
    owner: Owner = None,
    org: Org = None,
) -> Input:
    """Get an input with its full arguments, and its resolution if it has one."""
    return await request.services.inputs.get(request.caller, input_id, OwnerFilter(org, owner), with_schema=with_schema)


@router.post("/inputs/{input_id}")
async def decide_input(
    request: AuthenticatedRequest, input_id: str, body: Answer, owner: Owner = None, org: Org = None
) -> Input:
    """Approve, answer or reject an input.

    Repeating a decision returns 200. A decision that contradicts an earlier one returns 409.

    - `{"decision": "approve"}` runs the call once, after the tool, rights and rules are checked again.
    - With `content`, those arguments run instead, unless a rule denies them. An unchanged `[redacted]` keeps its
      original value. An edit cancels earlier approvals, and the editor's own counts.
    - With `"remember": true`, the tool is also allowed for the thread. That is refused if the call needs an approver.
    - `{"decision": "reject", "reason": "…"}` tells the model. The same call does not ask again in that turn.
    """
    return await request.services.inputs.decide(
        request.caller,
        input_id,
        body.decision,
        content=body.content,
        reason=body.reason,
        remember=body.remember,
        owner_filter=OwnerFilter(org, owner),
    )


@router.post("/inputs/{input_id}/run", status_code=201, responses={200: {"model": Turn}})
async def run_rejected_call(request: AuthenticatedRequest, response: Response, input_id: str) -> Turn:
    """Run a rejected or expired call in a new turn. Repeating the request returns 200 with the same turn.

    If a rule requires an approver, only a user who could approve the call may do this.
    """
    turn, is_new = await request.services.inputs.run_after_all(request.caller, input_id)
    response.status_code = 201 if is_new else 200
    return await request.services.turns.describe(request.caller, turn)


@router.get("/threads/{thread_id}/approvals")
async def get_thread_approvals(request: AuthenticatedRequest, thread_id: str) -> ThreadApprovals:
    """Get the tools that are allowed for the thread, and whether rejections block its approvals."""
    return await request.services.approvals.get(request.caller, thread_id)


@router.delete("/threads/{thread_id}/allowances/{tool}")
async def revoke_allowance(request: AuthenticatedRequest, thread_id: str, tool: str) -> ThreadApprovals:
    """Make a tool that is allowed for the thread ask again. Calls that have started are not affected.

    If the tool is not allowed, nothing changes.
    """
    return await request.services.approvals.revoke_allowance(request.caller, thread_id, tool)


@router.delete("/threads/{thread_id}/rejections")
async def clear_rejections(request: AuthenticatedRequest, thread_id: str) -> ThreadApprovals:
    """Stop counting the thread's rejections so far, so that its calls can ask again. They stay rejected."""
    return await request.services.approvals.clear_rejections(request.caller, thread_id)
