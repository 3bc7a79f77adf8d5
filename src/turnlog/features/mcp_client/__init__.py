"""The MCP client: other servers' tools, under our policy and journal. Only `sdk` imports the SDK."""
