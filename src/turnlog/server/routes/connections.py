"""Routes for connections. No response holds a credential."""

from fastapi import Response

from turnlog.core.schemas.tools import Connection, ConnectionList, ConnectionOwner, Rotation
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Body, IdempotencyKeyHeader, authenticated_router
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
    """List the caller's connections and the organisation's."""
    return await request.services.connections.list(request.caller)


@router.post("/connections", status_code=201, responses={200: {"model": Connection}})
async def add_connection(
    request: AuthenticatedRequest, response: Response, body: NewConnection, key: IdempotencyKeyHeader = None
) -> Connection:
    """Store a credential for a provider, for the caller or for the whole organisation.

    It is a string or a JSON object of up to 64 KiB. Managing an organisation's needs the right `admin`.
    """
    connection, is_new = await request.services.connections.add(
        request.caller, body.provider, body.credential, body.label, body.owner, key
    )
    response.status_code = 201 if is_new else 200
    return connection


@router.put("/connections/{connection_id}/credential")
async def renew_connection(request: AuthenticatedRequest, connection_id: str, body: NewCredential) -> Connection:
    """Replace a connection's credential. Its state becomes `connected`."""
    return await request.services.connections.renew(request.caller, connection_id, body.credential)


@router.post("/connections/{connection_id}/revoke")
async def revoke_connection(request: AuthenticatedRequest, connection_id: str) -> Connection:
    """Delete a connection's credential. The connection is kept, so that calls can report why they fail."""
    return await request.services.connections.revoke(request.caller, connection_id)


@router.delete("/connections/{connection_id}", status_code=204)
async def remove_connection(request: AuthenticatedRequest, connection_id: str) -> None:
    """Delete a connection and its credential."""
    await request.services.connections.remove(request.caller, connection_id)


@router.post("/keys/rotate")
async def rotate_key(request: AuthenticatedRequest) -> Rotation:
    """Re-encrypt every credential with a new key."""
    return await request.services.connections.rotate_key(request.caller)
