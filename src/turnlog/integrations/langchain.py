"""A turnlog server's tools for LangChain and LangGraph.

LangGraph derives a task's id from the checkpoint that scheduled it. So a resume has the same id, and another step or
run does not. That id and the call's id make the key.
"""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from turnlog.client import Client, SyncClient
from turnlog.integrations.server_tools import (
    CallOrigin,
    Finished,
    Paused,
    ServerTool,
    list_tools,
    list_tools_blocking,
)
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject, digest

__all__ = ["async_tools", "tools"]

#: The pauses between looks for a checkpoint that is being written. They add up to 10 seconds.
CHECKPOINT_PAUSES_S = tuple(0.005 * 2**attempt for attempt in range(11))
MAX_COUNTED_CALLS = 10_000


def tools(client: SyncClient, include: Sequence[str] | None = None) -> list[BaseTool]:
    """Return the server's tools as LangChain tools, for `invoke` and `ainvoke`.

    `include` has names or patterns. The default is every tool that is not built in.

    A key's run is the thread and the task, and the conversation is `thread_id`. A write or send waits for its own
    checkpoint, so `durability="exit"` is refused. `update_state` or a fork before the resume starts new tasks, whose
    calls are new. With no checkpointer, a call waits for its approver. Outside a graph each call is new, unless
    `configurable["turnlog_step"]` names its reply. An interrupt's value has the `tool`, `arguments`, `input_id` and
    `url`.
    """
    return [_as_langchain(tool) for tool in list_tools_blocking(client, include)]


async def async_tools(client: Client, include: Sequence[str] | None = None) -> list[BaseTool]:
    """Return the same as `tools`, for the async client and `ainvoke`."""
    return [_as_langchain(tool) for tool in await list_tools(client, include)]


def _as_langchain(tool: ServerTool) -> BaseTool:
    return _Tool(name=tool.name, description=tool.description, args_schema=tool.schema, server_tool=tool)


class _Tool(BaseTool):
    server_tool: ServerTool
    handle_tool_error: bool = True

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], JsonObject]:
        """With a JSON schema, only this method gets the call's id. An argument may also be named `config` or `self`."""
        return (self._parse_input(tool_input, tool_call_id), tool_call_id), {}

    def _run(self, arguments: JsonObject, call_id: str | None) -> str:
        call = _Call(self.server_tool, arguments, call_id)
        for checkpoint in call.checkpoints:
            pauses = _checkpoint_pauses()
            while call.checkpointer.get_tuple(checkpoint) is None:
                time.sleep(next(pauses))
        while isinstance(outcome := call.tool.call_blocking(arguments, call.origin, pauses=call.can_pause), Paused):
            interrupt(outcome.details)  # its value is ignored: only turnlog's own decision counts
        return call.deliver(outcome)

    async def _arun(self, arguments: JsonObject, call_id: str | None) -> str:
        call = _Call(self.server_tool, arguments, call_id)
        for checkpoint in call.checkpoints:
            pauses = _checkpoint_pauses()
            while await call.checkpointer.aget_tuple(checkpoint) is None:  # noqa: ASYNC110
                await asyncio.sleep(next(pauses))
        while isinstance(outcome := await call.tool.call(arguments, call.origin, pauses=call.can_pause), Paused):
            interrupt(outcome.details)
        return call.deliver(outcome)


class _Call:
    """One invocation of a tool, and its place in the graph's run."""

    def __init__(self, tool: ServerTool, arguments: JsonObject, call_id: str | None) -> None:
        self.tool = tool
        configurable = ensure_config().get("configurable", {})
        thread_id = None if (thread := configurable.get("thread_id")) is None else str(thread)
        self.checkpointer: Any = configurable.get(CONFIG_KEY_CHECKPOINTER)
        self.can_pause = bool(self.checkpointer)
        #: These hold the model's reply, in this graph and those around it. LangGraph writes them in the background by
        #: default, and if one were lost after the effect, a resume would ask the model again and get another key.
        self.checkpoints: list[RunnableConfig] = [
            {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}
            for namespace, checkpoint_id in configurable.get("checkpoint_map", {}).items()
            if self.checkpointer and not tool.is_read
        ]
        self._counted_as: str | None = None
        if task := "checkpoint_map" in configurable and get_runtime().execution_info:
            ids = [thread_id, task.checkpoint_ns, call_id]
            self._counted_as = digest([ids, task.node_first_attempt_time, task.node_attempt, tool.name, arguments])
            self.origin = CallOrigin([*ids, _delivered.count(self._counted_as)], thread_id)
        else:
            # Outside a graph, only the program knows whether this is a resume.
            self.origin = CallOrigin([thread_id, configurable.get("turnlog_step") or new_id("key"), call_id], thread_id)

    def deliver(self, outcome: Finished) -> str:
        if self._counted_as:
            _delivered.add(self._counted_as)
        if outcome.is_error:
            raise ToolException(outcome.text)
        return outcome.text


class _DeliveryCounts:
    """How often each recent call was answered in one attempt of its task.

    A node that loops may make the same call with the same id twice. The second is a new call. A resume counts anew.
    """

    def __init__(self) -> None:
        self._counts, self._lock = OrderedDict[str, int](), threading.Lock()

    def count(self, call: str) -> int:
        return self._counts.get(call, 0)

    def add(self, call: str) -> None:
        with self._lock:
            self._counts[call] = self.count(call) + 1
            self._counts.move_to_end(call)
            if len(self._counts) > MAX_COUNTED_CALLS:
                self._counts.popitem(last=False)


_delivered = _DeliveryCounts()


def _checkpoint_pauses() -> Iterator[float]:
    yield from CHECKPOINT_PAUSES_S
    raise RuntimeError(
        "The call was not made, because LangGraph has not stored the step that made it, and a resume could repeat it. "
        'Check the checkpointer, and do not use durability="exit".'
    )
