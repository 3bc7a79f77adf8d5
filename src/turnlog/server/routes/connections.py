"""Routes for connections. No response holds a credential."""

from turnlog.core.schemas.tools import Connection, ConnectionList, ConnectionOwner, Rotation
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Body, authenticated_router
from turnlog.util.json_text import JsonObject

router = authenticated_router("connections")


class NewCredential(Body):
    credential: str | JsonObject


class NewConnection(NewCredential):
    provider: str
    label: str | None = None
    owner: ConnectionOwner = "user"


@router.get("/connections")
async def list_connections(request: AuthenticatedRequest) -> ConnectionList:
    """The caller's own, and the organisation's."""
    return await request.services.connections.list(request.caller)


@router.post("/connections", status_code=201)
async def add_connection(request: AuthenticatedRequest, body: NewConnection) -> Connection:
    return await request.services.connections.add(
        request.caller, body.provider, body.credential, body.label, body.owner
    )


@router.put("/connections/{connection_id}/credential")
async def renew_connection(request: AuthenticatedRequest, connection_id: str, body: NewCredential) -> Connection:
    """Replace the credential, which makes the connection `connected`."""
    return await request.services.connections.renew(request.caller, connection_id, body.credential)


@router.post("/connections/{connection_id}/revoke")
async def revoke_connection(request: AuthenticatedRequest, connection_id: str) -> Connection:
    """Destroy the credential, and keep the connection so that calls can say why they fail."""
    return await request.services.connections.revoke(request.caller, connection_id)


@router.delete("/connections/{connection_id}", status_code=204)
async def remove_connection(request: AuthenticatedRequest, connection_id: str) -> None:
    await request.services.connections.remove(request.caller, connection_id)


@router.post("/keys/rotate")
async def rotate_key(request: AuthenticatedRequest) -> Rotation:
    """Encrypt every credential again under a new key."""
    return await request.services.connections.rotate_key(request.caller)
