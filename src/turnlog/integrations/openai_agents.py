"""A turnlog server's tools for the OpenAI Agents SDK.

The SDK has no id for a run, so the run's context names one. It refuses a call id that is used twice in a run, so the
two make the key. It has a state to save only at an interruption, so `run` interrupts before each write or send.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    Runner,
    RunResult,
    RunState,
    Tool,
    ToolApprovalItem,
    TResponseInputItem,
    UserError,
)
from agents.tool_context import ToolContext

from turnlog.client import Client, ClientError, SyncClient
from turnlog.integrations.server_tools import CallOrigin, Paused, ServerTool, list_tools, list_tools_blocking
from turnlog.util.callbacks import call_host
from turnlog.util.json_text import JsonObject, parse

__all__ = ["as_tool", "async_tools", "run", "tools"]

#: Set inside `run`: the ids of the calls that the SDK has invoked.
_invoked = ContextVar[list[str] | None]("invoked", default=None)
#: The ids of the calls that run the current agent as a tool, outermost first.
_outer_calls = ContextVar[tuple[str, ...]]("outer_calls", default=())


class _StopRun(BaseException):
    """Ends a resumed run, which the SDK cannot interrupt again for the same call. Its cause is an error, if any.

    An agent that runs as a tool would report an `Exception` to its caller's model, and ask it to try again.
    """


def tools(client: SyncClient, include: Sequence[str] | None = None) -> list[Tool]:
    """Return the server's tools as function tools. A run's `context` must have a `run_id`, as a key or an attribute.

    `include` has names or patterns. The default is every tool that is not built in.

    A key's run is that `run_id` and the last user message. The conversation is the context's `conversation_id`, or else
    its `run_id`. The tools also work with `Runner`, which stops only for an approval, so there is no state to resume
    after a crash elsewhere. There, a call approved in the SDK waits for turnlog's approver.
    """
    return [_Invoker(tool).function_tool() for tool in list_tools_blocking(client, include)]


async def async_tools(client: Client, include: Sequence[str] | None = None) -> list[Tool]:
    """Return the same as `tools`, for the async client."""
    return [_Invoker(tool).function_tool() for tool in await list_tools(client, include)]


def as_tool(agent: Agent[Any], tool_name: str, tool_description: str, **options: Any) -> FunctionTool:
    """Return `agent.as_tool(…)` for an agent that has turnlog's tools, so that each of its runs has its own keys.

    `Agent.as_tool` itself is refused for such an agent, because two of its runs could share a key.
    """
    tool = agent.as_tool(tool_name, tool_description, **options)
    invoke = tool.on_invoke_tool

    async def invoke_within(context: ToolContext[Any], arguments: str) -> Any:
        token = _outer_calls.set((*_outer_calls.get(), context.tool_call_id))
        try:
            return await invoke(context, arguments)
        finally:
            _outer_calls.reset(token)

    tool.on_invoke_tool = invoke_within
    return tool


async def run(
    agent: Agent[Any],
    input: str | list[TResponseInputItem] | RunState[Any],
    *,
    save: Callable[[RunState[Any]], object],
    **options: Any,
) -> RunResult:
    """Run an agent as `Runner.run` does, and pass its state to `save`, sync or async, before each write or send.

    After a crash, or once the result's `interruptions` are decided in turnlog, pass the saved state as `input`.

    It does not stream. `client.inputs` lists the inputs behind the interruptions.
    """
    invoked: list[str] = []
    token = _invoked.set(invoked)
    try:
        result = await Runner.run(agent, input, **options)
        options.pop("context", None)  # the state has it
        while any(map(_is_ours, result.interruptions)):
            await call_host(save, result.to_state())
            state = result.to_state()
            for interruption in filter(_is_ours, state.get_interruptions()):
                state.approve(interruption)
            invoked.clear()
            result = await Runner.run(agent, state, **options)
            if not invoked:  # such as after a hook's error in an agent that runs as a tool
                break
    except _StopRun as stop:
        if stop.__cause__:
            raise stop.__cause__ from stop.__cause__.__cause__
    finally:
        _invoked.reset(token)
    return result


class _Invoker:
    def __init__(self, tool: ServerTool) -> None:
        self._tool = tool

    def function_tool(self) -> FunctionTool:
        tool = self._tool
        return FunctionTool(
            tool.name, tool.description, tool.schema, self, strict_json_schema=False, needs_approval=self._interrupts
        )

    async def _interrupts(self, context: RunContextWrapper[Any], arguments: JsonObject, call_id: str) -> bool:
        """Only making the call shows whether it needs a person. `__call__` then gets its stored result."""
        _require_outer_call(context)
        origin = _origin_of(context, call_id)
        if _invoked.get() is not None and not self._tool.is_read:
            return True
        return isinstance(await self._tool.call(arguments, origin), Paused)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> str:
        if (invoked := _invoked.get()) is not None:
            invoked.append(context.tool_call_id)
        try:
            parsed = parse(arguments.strip() or "{}")
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict):
            return "Error invalid_input: The arguments must be a JSON object. Nothing was run."
        # The SDK's approval only resumes the run: turnlog's own decision counts.
        origin = _origin_of(context, context.tool_call_id)
        try:
            outcome = await self._tool.call(parsed, origin, pauses=invoked is not None)
        except ClientError as error:
            if invoked is None:
                raise
            raise _StopRun from error
        if isinstance(outcome, Paused):
            raise _StopRun
        return outcome.text


def _is_ours(interruption: ToolApprovalItem) -> bool:
    return any(
        isinstance(tool, FunctionTool) and tool.name == interruption.name and isinstance(tool.on_invoke_tool, _Invoker)
        for tool in interruption.agent.tools
    )


def _require_outer_call(wrapper: RunContextWrapper[Any]) -> None:
    """An agent run as a tool starts with its caller's `ToolContext`. A resume loses it, so keys cannot use it."""
    if isinstance(wrapper, ToolContext) and _outer_calls.get()[-1:] != (wrapper.tool_call_id,):
        error = UserError("For an agent that has turnlog's tools, use this module's `as_tool(agent, …)`.")
        if _invoked.get() is None:
            raise error
        raise _StopRun from error


def _origin_of(wrapper: RunContextWrapper[Any], call_id: str) -> CallOrigin:
    run_id, conversation = (_field_of(wrapper.context, name) for name in ("run_id", "conversation_id"))
    if run_id is None:
        raise UserError(
            "turnlog's tools need the run's id: pass context={\"run_id\": …}, or a context with that attribute. "
            "Use a new id for each run, and the same one to resume it."
        )
    # A tool of the user's may start another run with the same context. Its task tells the runs apart.
    message = next((item.get("content") for item in reversed(wrapper.turn_input) if item.get("role") == "user"), None)
    return CallOrigin([conversation, run_id, message, *_outer_calls.get(), call_id], conversation or run_id)


def _field_of(context: object, name: str) -> str | None:
    value = context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
    return None if value in (None, "") else str(value)
