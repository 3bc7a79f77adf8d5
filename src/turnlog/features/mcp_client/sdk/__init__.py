"""All code that uses the MCP SDK, which is slow to import.

Results leave it as plain JSON, and failures as ToolErrors.
"""
