"""The MCP server at `/mcp`: offers turnlog's tools, agents and skills. The SDK is imported on the first request."""
