"""HTTP routes for triggers. A delivery is authenticated by its signature, and the others by a token."""

from typing import Annotated

from fastapi import Query, Request, Response

from turnlog.features.triggers.feature import TriggersFeature
from turnlog.features.triggers.schemas import TriggerDeliveryPage, TriggerList, TriggerReceipt
from turnlog.server.auth.authenticator import AuthenticatedRequest, Authenticator, read_body
from turnlog.server.errors import PROBLEM_RESPONSES
from turnlog.server.routing import Limit, api_router, authenticated_router

open_router = api_router("triggers", responses=PROBLEM_RESPONSES)
router = authenticated_router("triggers")


@open_router.post(
    "/triggers/{name}",
    status_code=202,
    response_model=TriggerReceipt,
    responses={204: {"description": "The delivery was skipped."}},
    openapi_extra={"security": []},
)
async def deliver_to_trigger(name: str, request: Request) -> TriggerReceipt | Response:
    """Receive a signed webhook and start its run. A repeat returns the same turn, and a skipped one gets 204.

    - `github`: `X-Hub-Signature-256` signs JSON or a form. A repeat has the same `X-GitHub-Delivery`, and `event_name`
      is `X-GitHub-Event`.
    - `stripe`: `Stripe-Signature`, within five minutes. A repeat has the same event `id`, and `event_name` is its
      `type`.
    - `standard`: Standard Webhooks, within five minutes. A repeat has the same `webhook-id`, and `event_name` is the
      payload's `type`.

    A request that is malformed, wrongly signed or over a limit gets 400, 401, 413, 422 or 429, and is not recorded. A
    run that is refused, as for the user's rights, a full store or `on_admit`, gets that error and is recorded. A
    delivery that started no run is tried anew when it comes again. One that did start a run never starts another: its
    key's hash outlives its thread, its history and `restore --replace`. `turn_id` is null once the history lacks it.

    `on_admit` gets the whole payload in `quotes`. Over 8 KiB it then becomes the attachment `payload.json`. Tools get
    the context `{"trigger": NAME}`.

    GitHub signs only the body. So if an earlier run had the same body, a write or send asks a person (`same_payload`)
    if that run used the same tool, has not ended or was deleted. For a tool with an `identity`, only the same call
    counts as a use. After 20 runs of one body, every write and send asks.
    """
    authenticator: Authenticator = request.app.state.authenticator
    receiver = authenticator.running_services().get(TriggersFeature).service().receiver(name)
    body = await read_body(request, authenticator.limits.request_bytes, "limits.request_bytes")
    receipt = await receiver.receive(body, request.headers, request.client.host if request.client else "")
    return receipt or Response(status_code=204)


@router.get("/triggers")
async def list_triggers(request: AuthenticatedRequest) -> TriggerList:
    """List the triggers that run as the caller. An admin gets all of the organisation's."""
    return await request.services.get(TriggersFeature).service().list(request.caller)


@router.get("/triggers/{name}/deliveries")
async def list_deliveries(
    request: AuthenticatedRequest,
    name: str,
    cursor: str = "",
    limit: Limit = 50,
    skipped: Annotated[bool, Query(description="Include the deliveries that were skipped.")] = False,
) -> TriggerDeliveryPage:
    """List a trigger's runs and failures, newest first."""
    service = request.services.get(TriggersFeature).service()
    return await service.deliveries(request.caller, name, cursor, limit, with_skipped=skipped)
