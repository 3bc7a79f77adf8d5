"""A tool whose result is as large as its arguments."""

from turnlog import tool


@tool(effect="read")
async def echo(rows: list[dict]) -> list[dict]:
    """Return the rows."""
    return rows
