"""A turnlog server's tools for pydantic-ai.

A resume is a new run with a new id, but the model's response in the history keeps the id of the run that got it. That
id, the response's time and the call's id make the key. Its position would not do, since a history can be trimmed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import ApprovalRequired, ModelResponse, RunContext, ToolDefinition, UserError
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from turnlog.client import Client, SyncClient
from turnlog.integrations.server_tools import CallOrigin, Paused, ServerTool, list_tools
from turnlog.util.json_text import JsonObject

__all__ = ["toolset"]

# The server validates the arguments against the tool's schema.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


def toolset(client: Client | SyncClient, include: Sequence[str] | None = None) -> AbstractToolset[Any]:
    """Return the server's tools as a pydantic-ai toolset, which lists them once in each run.

    `include` has names or patterns. The default is every tool that is not built in.

    A key's run is the response's `run_id` and `timestamp`, so a history that has lost its run ids is refused. The
    conversation is `conversation_id`. Store the messages before each call and at a pause. A deferred request's
    `metadata` has the `tool`, `arguments`, `input_id` and `url`.
    """
    return _Toolset(client, include)


@dataclass
class _Toolset(AbstractToolset[Any]):
    client: Client | SyncClient
    include: Sequence[str] | None
    listed: dict[str, ServerTool] = field(default_factory=dict)

    @property
    def id(self) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> "_Toolset":
        return replace(self, listed={tool.name: tool for tool in await list_tools(self.client, self.include)})

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(name=name, description=tool.description, parameters_json_schema=tool.schema),
                max_retries=ctx.max_retries,
                args_validator=_ANY_OBJECT,
            )
            for name, tool in self.listed.items()
        }

    async def call_tool(self, name: str, tool_args: JsonObject, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> str:
        # `ctx.tool_call_approved` is ignored: only turnlog's own decision counts.
        outcome = await self.listed[name].call(tool_args, _origin_of(ctx))
        if isinstance(outcome, Paused):
            raise ApprovalRequired(outcome.details)
        if outcome.is_error:
            raise ToolFailed(outcome.text)  # unlike `ModelRetry`, this does not tell the model to try again
        return outcome.text


def _origin_of(ctx: RunContext[Any]) -> CallOrigin:
    response = next((message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
    if response is None or response.run_id is None:
        raise UserError(
            "The call was not made, because the response that has it has lost its run_id, so it may be a repeat. "
            "Store and load the history with ModelMessagesTypeAdapter."
        )
    return CallOrigin([response.run_id, response.timestamp.timestamp(), ctx.tool_call_id], response.conversation_id)
