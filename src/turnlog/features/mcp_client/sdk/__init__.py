"""All that touches the MCP SDK. It is slow to import, and gives out only plain JSON and ToolErrors."""
