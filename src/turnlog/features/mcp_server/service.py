"""Runs the tool calls and agent requests that arrive over MCP. Each is an ordinary turn in an `execution` thread."""

import asyncio
import logging
from dataclasses import replace
from typing import NamedTuple

from turnlog.core.agents import Admission
from turnlog.core.errors import Problem, ResourceNotFound, StoreUnavailable
from turnlog.core.feature import Runtime
from turnlog.core.identifiers import require_valid_id
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import agent_right
from turnlog.core.log.events import UserMessage
from turnlog.core.log.state import TurnState
from turnlog.core.log.turn_config import MCP_PREFIX, MCP_SOURCE, RootTurn, TurnConfig
from turnlog.core.schemas.threads import AgentInfo
from turnlog.core.store import folded_turns, history, turns
from turnlog.core.store.calls import direct_calls
from turnlog.core.store.calls.direct_calls import LatestOutcome
from turnlog.core.store.content import prompts
from turnlog.core.store.message_admission import event_for
from turnlog.core.store.row_types import TurnRow
from turnlog.core.threads.calls import CallRequest
from turnlog.core.tools.spec import CONNECTION_ARGUMENT, ToolSpec
from turnlog.features.mcp_server import store as executions
from turnlog.features.mcp_server.store import ExecutionRequest, McpExecution
from turnlog.util.json_text import digest

logger = logging.getLogger(__name__)

DELIVERY_WAIT_S = 5.0


class TurnGrant(NamedTuple):
    """What a turn token allows: acting as the turn's caller, in its call history, with the tools of its catalog."""

    caller: Caller
    root: RootTurn
    agent: str
    tools: frozenset[str]
    config: TurnConfig


class ExecutionService:
    def __init__(self, runtime: Runtime, per_minute: int | None) -> None:
        self._store, self._turns = runtime.store, runtime.turns
        self._calls, self._tokens = runtime.calls, runtime.tool_runtime.tokens
        self._per_minute = per_minute
        self._deliveries: set[asyncio.Task[None]] = set()

    async def grant_of(self, token: str) -> TurnGrant | None:
        """The grant of a running turn's token, or None for any other token."""
        turn_id = self._tokens.turn_id_in(token)
        if turn_id is None or not await self._store.read(turns.is_unfinished, turn_id):
            return None
        row = await self._store.read(turns.get, turn_id)
        turn = await self._store.read_in_thread(history.state_of, row)
        if turn.cancel or turn.started is None:
            return None
        tools = await self._store.read(prompts.get, turn.prompt_hashes[1])
        config = turn.command
        root = config.root or RootTurn(thread_key=row.thread_key, turn_id=turn_id)
        names = frozenset(contract["name"] for contract in tools)
        return TurnGrant(config.caller, root, row.agent, names, config)

    async def call(
        self, request: CallRequest, spec: ToolSpec, grant: TurnGrant | None, resuming: str | None
    ) -> McpExecution:
        """Start a call with no key, or join the same call if its result was not delivered.

        `resuming` is the id of the turn that this call started earlier. If it is given, nothing new is started.
        """
        opening = await self._opening_of_call(request, spec, grant)
        normalised = spec.check(request.arguments)
        # Identical calls share a thread, whose call history has any unknown outcome. A call with a turn token uses
        # that turn's call history, and gets a separate thread so that it does not queue behind others.
        identity = _digest_in(request, spec.identify(normalised), grant and grant.root.turn_id)
        opening = opening.model_copy(update={"key": digest([identity, normalised.get(CONNECTION_ARGUMENT)])})
        is_read = spec.effect == "read"
        return await self._admit(
            ExecutionRequest(request.caller, MCP_PREFIX + identity, spec.name, opening, is_read), resuming
        )

    async def ask(self, request: CallRequest, agent: str, resuming: str | None) -> McpExecution:
        """Send one message to an agent, with no history. It joins and resumes as `call` does."""
        key = _digest_in(request, agent, request.arguments.get("text"))
        opening = (await self._opening_of_ask(request, agent, MCP_PREFIX + key)).model_copy(update={"key": key})
        return await self._admit(ExecutionRequest(request.caller, MCP_PREFIX + key, agent, opening), resuming)

    async def run_once(
        self, request: CallRequest, key: str, target: ToolSpec | AgentInfo | None, grant: TurnGrant | None
    ) -> TurnRow:
        """Start a request with a key, or find the key's turn. That is found even if its `target` no longer exists."""
        call_key = request.keyed(key)

        async def prepare() -> UserMessage:
            if target is None:
                raise ResourceNotFound("tool", request.tool)
            if isinstance(target, ToolSpec):
                return await self._opening_of_call(request, target, grant)
            return await self._opening_of_ask(request, target.name, call_key.thread_id)

        return (await self._calls.run_once(call_key, request.tool, prepare)).turn

    async def _opening_of_call(self, request: CallRequest, spec: ToolSpec, grant: TurnGrant | None) -> UserMessage:
        if grant is None:
            return await self._calls.opening_of(request, spec, source=MCP_SOURCE)
        return await self._calls.opening_of(
            replace(request, agent=grant.agent, context=grant.config.context),
            spec,
            # Rules about unattended work must hold for the calls that its tools make, too.
            source=grant.config.source if grant.config.run_of else MCP_SOURCE,
            **grant.config.started_by,
            never_asks=grant.config.never_asks,
            root=grant.root,
        )

    async def _opening_of_ask(self, request: CallRequest, agent: str, thread_id: str) -> UserMessage:
        caller, text = request.caller, request.arguments.get("text")
        if not isinstance(text, str):
            raise Problem(422, "invalid_input", "`text` must be a string.")
        require(caller, "chat")
        message = await self._turns.apply_admission_hook(
            Admission(caller=caller, thread_id=thread_id, text=text, agent=agent)
        )
        require(caller, agent_right(message.agent))
        selection = await self._calls.select(caller, message.profile, message.effort, message.agent)
        command = TurnConfig(
            caller=caller,
            model=selection.model,
            profile=selection.profile,
            source=MCP_SOURCE,
            context=message.context,
            conversation=request.conversation_hash,
            output_schema=message.output_schema,
            timezone=message.timezone,
            skip_approvals=message.skip_approvals,
        )
        return event_for(
            message,
            agent=message.agent,
            profile=selection.name,
            effort=selection.effort,
            command=command,
        )

    async def latest_outcome(self, caller: Caller, turn_id: str) -> LatestOutcome:
        turn = await self._store.read(turns.find, caller, turn_id)
        return await self._store.read_in_thread(direct_calls.latest_outcome, turn)

    async def state_of(self, caller: Caller, turn_id: str) -> TurnState:
        """The turn's current, untruncated state. Its private parts must not be served."""
        turn = await self._store.read(turns.find, caller, turn_id)
        return await self._store.read_in_thread(folded_turns.current_state, turn)

    async def delivered(self, execution: McpExecution) -> None:
        """Mark the result as delivered, even if this task is cancelled. The same request then starts a new turn."""
        delivery = asyncio.create_task(self._store_delivery(execution))
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)
        await asyncio.shield(delivery)

    async def _store_delivery(self, execution: McpExecution) -> None:
        try:
            await self._store.write(executions.delivered, execution)
        except StoreUnavailable as error:
            logger.warning("the delivery of turn %s was not stored: %s", execution.turn.turn_id, error.cause)

    async def _admit(self, request: ExecutionRequest, resuming: str | None) -> McpExecution:
        if resuming is not None:
            return await self._store.write(executions.resume, request, require_valid_id("turn", resuming))
        if self._deliveries:
            # A client that has its result may repeat the call on purpose before the delivery is on disk.
            await asyncio.wait(self._deliveries, timeout=DELIVERY_WAIT_S)
        is_full = self._store.quota.is_full
        return await self._store.write(executions.admit, request, per_minute=self._per_minute, is_full=is_full)


def _digest_in(request: CallRequest, *parts: object) -> str:
    """Identifies a request with no key. The same request in another conversation is another request."""
    conversation = request.conversation_hash
    return digest([*parts, conversation] if conversation else parts)
