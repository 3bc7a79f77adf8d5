"""What the API says of a server. It holds no address, command line, header or secret."""

from turnlog.core.schemas.threads import Resource
from turnlog.features.mcp_client.connection import Link, LinkState
from turnlog.features.mcp_client.server_entry import Auth, Transport


class McpServer(Resource, frozen=True):
    name: str
    transport: Transport
    state: LinkState
    error: str | None
    protocol_version: str | None
    tool_count: int
    auth: Auth


class McpServerList(Resource, frozen=True):
    servers: list[McpServer]


class McpSignIn(Resource, frozen=True):
    url: str


def status_of(link: Link) -> McpServer:
    return McpServer(
        name=link.entry.name,
        transport=link.entry.transport,
        state=link.state,
        error=link.error,
        protocol_version=link.protocol_version,
        tool_count=len(link.listing.specs),
        auth=link.entry.auth,
    )
