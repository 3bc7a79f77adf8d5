"""The routes of channels: their health, and the one at which their services deliver requests."""

from typing import TYPE_CHECKING

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from turnlog.core.errors import ResourceNotFound
from turnlog.features.channels.schemas import ChannelList
from turnlog.server.auth.authenticator import AuthenticatedRequest, Authenticator, read_body
from turnlog.server.auth.user_management import managed_org
from turnlog.server.errors import PROBLEM_RESPONSES
from turnlog.server.routing import OtherOrg, api_router, authenticated_router

if TYPE_CHECKING:
    from turnlog.features.channels.service import ChannelService

router = authenticated_router("channels")
open_router = api_router("channels", responses=PROBLEM_RESPONSES)


class RunningChannels(dict[str, "ChannelService"]):
    """The server's channels, by name."""


@router.get("/channels")
async def list_channels(request: AuthenticatedRequest, org_id: OtherOrg = None) -> ChannelList:
    """List the organisation's channels, with their health. Needs the admin right.

    A listener shows as failing until a connection has lasted a minute, and a killed server's state stays for 30
    seconds.
    """
    org_id = await managed_org(request.services.store, request.caller, org_id, "channels_read")
    running = request.services.get(RunningChannels).values()
    return ChannelList(channels=[await one.health() for one in running if one.channel.org_id == org_id])


@open_router.post("/channels/{name}", openapi_extra={"security": []})
async def deliver_to_channel(name: str, request: Request) -> Response:
    """Receive a signed request from a channel's service, such as Slack. A message is stored before the response."""
    authenticator: Authenticator = request.app.state.authenticator
    if (service := authenticator.running_services().get(RunningChannels).get(name)) is None:
        raise ResourceNotFound("channel", name)
    body = await read_body(request, authenticator.limits.request_bytes, "limits.request_bytes")
    answer = await service.channel.handle(body, request.headers, service.inbox)
    return Response() if answer is None else JSONResponse(answer)
