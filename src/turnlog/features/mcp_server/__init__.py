"""`/mcp`: our tools, agents and skills, for MCP clients. The SDK is not imported until one of them asks."""
