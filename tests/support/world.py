"""Tools whose effects can be counted."""

import asyncio

from turnlog import ToolContext, tool


def rules(*entries, **sections):
    """A configuration. Each entry is (tool, action) or (tool, action, when)."""
    return {"policy": [dict(zip(("tool", "action", "when"), entry, strict=False)) for entry in entries], **sections}


ALLOW_ALL = rules(("*", "allow"))


class World:
    def __init__(self):
        self.done, self.keys = [], []
        # What the next effects do once they have happened: raise this, or wait for this event.
        self.then = []

    def tools(self, **options):
        """The options are those of `mail`."""

        @tool(**{"effect": "send"} | options)
        async def mail(to: str, ctx: ToolContext, body: str = "", copies: int = 1, password: str = "") -> str:
            self.keys.append(ctx.idempotency_key)
            return await self._do(to + password)

        @tool
        async def put(value: str) -> str:
            return await self._do(value)

        @tool(effect="read")
        async def look() -> list[str]:
            return list(self.done)

        return [mail, put, look]

    async def _do(self, what):
        self.done.append(what)
        step = self.then.pop(0) if self.then else None
        if isinstance(step, asyncio.Event):
            await step.wait()
        elif step:
            raise step
        return f"did {what}"


def without_plan_tools(names):
    """The tool names without `plan` and `delegate`, which every server has."""
    return [name for name in names if name not in ("plan", "delegate")]
