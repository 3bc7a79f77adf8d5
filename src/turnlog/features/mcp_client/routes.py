"""Routes for the configured MCP servers: status, refresh and OAuth sign-in."""

from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from turnlog.core.identity.caller import require
from turnlog.features.mcp_client.feature import McpClientFeature
from turnlog.features.mcp_client.schemas import McpServer, McpServerList, McpSignIn
from turnlog.features.mcp_client.shared_state import TICKET_LIFETIME_S
from turnlog.server.auth.authenticator import AuthenticatedRequest, Authenticator
from turnlog.server.auth.origins import server_url
from turnlog.server.routing import authenticated_router

CALLBACK_PATH = "/v1/mcp/callback"
TICKET_COOKIE = "turnlog_sign_in"

router = authenticated_router("mcp")
# Not authenticated: the provider's redirect carries neither a token nor the app's SameSite=Strict cookie.
callback_router = APIRouter(include_in_schema=False)


@router.get("/mcp/servers")
async def list_mcp_servers(request: AuthenticatedRequest) -> McpServerList:
    """List the configured MCP servers, with the status of the caller's connection to each.

    The status is checked every 30 seconds. A user's own connection is checked only after that user has asked for this
    list.
    """
    return await request.services.get(McpClientFeature).source.servers(request.caller)


@router.post("/mcp/servers/{name:path}/refresh")
async def refresh_mcp_server(request: AuthenticatedRequest, name: str) -> McpServer:
    """Reload an MCP server's tools, and reconnect if it is down. Requires the `admin` right."""
    require(request.caller, "admin")
    return await request.services.get(McpClientFeature).source.refresh(request.caller, name)


@router.post("/mcp/servers/{name:path}/sign-in")
async def sign_in_to_mcp_server(request: AuthenticatedRequest, response: Response, name: str) -> McpSignIn:
    """Start an OAuth sign-in to an MCP server.

    Open the returned `url` in the browser that made this request. A cookie prevents any other browser from finishing
    the sign-in.

    The user returns to `/v1/mcp/callback/HASH`, where `HASH` is derived from the issuer. OAuth needs HTTPS, except on
    loopback. If a process dies while it renews a token, the user may have to sign in again.
    """
    require(request.caller, "chat")
    authenticator: Authenticator = request.app.state.authenticator
    callback = server_url(request, authenticator.server) + CALLBACK_PATH
    url, ticket = await request.services.get(McpClientFeature).source.begin_sign_in(request.caller, name, callback)
    path, secure = urlsplit(callback).path, callback.startswith("https:")
    response.set_cookie(
        TICKET_COOKIE, ticket, TICKET_LIFETIME_S, path=path, secure=secure, httponly=True, samesite="lax"
    )
    return McpSignIn(url=url)


@callback_router.get(CALLBACK_PATH + "/{issuer_hash}")
async def finish_sign_in(request: Request, issuer_hash: str) -> Response:
    """Finish an OAuth sign-in. The authorization server redirects the browser here."""
    authenticator: Authenticator = request.app.state.authenticator
    address = server_url(request, authenticator.server)
    callback_url = f"{address}{CALLBACK_PATH}/{issuer_hash}?{request.url.query}"
    source = authenticator.running_services().get(McpClientFeature).source
    await source.finish_sign_in(request.cookies.get(TICKET_COOKIE, ""), callback_url)
    headers = {"cache-control": "no-store", "referrer-policy": "no-referrer"}
    return RedirectResponse(f"{address}/#/servers", 303, headers)
