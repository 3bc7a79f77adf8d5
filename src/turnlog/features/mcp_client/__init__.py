"""The MCP client: offers the tools of other MCP servers, under turnlog's rules. Only `sdk` imports the MCP SDK."""
