"""The API's view of an MCP server. It includes no URL, command line, header or secret."""

from turnlog.core.schemas.threads import Resource
from turnlog.features.mcp_client.connection import ConnectionStatus, ServerConnection
from turnlog.features.mcp_client.server_entry import Auth, Transport


class McpServer(Resource, frozen=True):
    name: str
    transport: Transport
    state: ConnectionStatus
    error: str | None
    protocol_version: str | None
    tool_count: int
    auth: Auth


class McpServerList(Resource, frozen=True):
    servers: list[McpServer]


class McpSignIn(Resource, frozen=True):
    url: str


def status_of(connection: ServerConnection) -> McpServer:
    return McpServer(
        name=connection.entry.name,
        transport=connection.entry.transport,
        state=connection.state,
        error=connection.error,
        protocol_version=connection.protocol_version,
        tool_count=len(connection.listing.specs),
        auth=connection.entry.auth,
    )
