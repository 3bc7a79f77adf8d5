"""Calls and questions that come from another program. Each is an ordinary turn, in a thread that is no chat."""

import asyncio
import logging
from dataclasses import dataclass

from turnlog.core.agents import DEFAULT_AGENT, Admission
from turnlog.core.config.models import ReasoningEffort
from turnlog.core.errors import NotFound, Problem, StoreUnavailable
from turnlog.core.identifiers import require_valid_id
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import agent_right
from turnlog.core.log.events import UserMessage
from turnlog.core.log.state import TurnState
from turnlog.core.log.turn_config import MCP_PREFIX, SCHEDULE_SOURCE, DirectCall, Root, TurnConfig
from turnlog.core.models.profiles import ProfileRegistry, Selection
from turnlog.core.store import history, profiles, turn_states, turns
from turnlog.core.store.content import prompts
from turnlog.core.store.store import Store
from turnlog.core.threads.turns import Turns
from turnlog.core.tools.call_context import TurnTokens
from turnlog.core.tools.resolver import ToolResolver
from turnlog.core.tools.spec import CONNECTION_ARGUMENT, BadArguments
from turnlog.features.mcp_server import store as executions
from turnlog.features.mcp_server.store import Execution, Intent
from turnlog.util.json_text import JsonObject, digest

logger = logging.getLogger(__name__)

SOURCE = "mcp"
DELIVERY_WAIT_S = 5.0


@dataclass(frozen=True, slots=True)
class TurnGrant:
    """What a turn's token stands for: its caller, its journal, and the tools of its catalogue alone."""

    caller: Caller
    root: Root
    agent: str
    context: JsonObject
    tools: frozenset[str]
    schedule_id: str | None
    never_asks: bool


class Executions:
    def __init__(
        self,
        store: Store,
        resolver: ToolResolver,
        turns: Turns,
        tokens: TurnTokens,
        book: ProfileRegistry | None,
        *,
        per_minute: int | None,
    ) -> None:
        self._store, self._resolver, self._turns, self._tokens, self._profiles = store, resolver, turns, tokens, book
        self._per_minute = per_minute
        self._deliveries: set[asyncio.Task[None]] = set()

    async def grant_of(self, token: str) -> TurnGrant | None:
        """None unless it is the token of a turn that is under way."""
        turn_id = self._tokens.turn_id_in(token)
        if turn_id is None or not await self._store.read(turns.is_unfinished, turn_id):
            return None
        row = await self._store.read(turns.get, turn_id)
        turn = await self._store.read_in_thread(history.state_of, row)
        if turn.cancel or turn.started is None:
            return None
        tools = await self._store.read(prompts.get, turn.started.tools_hash)
        root = turn.command.root or Root(thread_key=row.thread_key, turn_id=turn_id)
        names = frozenset(contract["name"] for contract in tools)
        own = turn.command
        return TurnGrant(own.caller, root, row.agent, own.context, names, own.schedule_id, own.never_asks)

    async def call(
        self,
        caller: Caller,
        name: str,
        arguments: JsonObject,
        grant: TurnGrant | None = None,
        resuming: str | None = None,
    ) -> Execution:
        """Have one of our own tools called, or join the same call if its result was not delivered.

        `resuming` names the turn that this same call started earlier. Nothing new is started then.
        """
        require(caller, "chat")
        # Without this, a user who is kept to one agent's tools could call all the others from outside.
        agent = grant.agent if grant else DEFAULT_AGENT
        require(caller, agent_right(agent))
        spec = await self._resolver.find(caller, name)
        if spec is None or spec.foreign or spec.on_demand or (grant and name not in grant.tools):
            raise NotFound("tool", name)
        try:
            normalised = spec.check(arguments)
        except BadArguments as fault:
            raise Problem(422, fault.code, str(fault)) from None
        selection = await self._select_for_call(caller)
        command = TurnConfig(
            caller=caller,
            model=selection.model,
            profile=selection.profile,
            # Rules about unattended work must hold for the calls that its tools make, too.
            source=SCHEDULE_SOURCE if grant and grant.schedule_id else SOURCE,
            schedule_id=grant.schedule_id if grant else None,
            never_asks=bool(grant and grant.never_asks),
            context=grant.context if grant else {},
            root=grant.root if grant else None,
            direct_call=DirectCall(tool=name, arguments=arguments),
        )
        # The same call has the same thread, where an unknown outcome of it is remembered. One made for a turn is
        # remembered in that turn's thread, and must not queue behind others.
        identity = digest([spec.identify(normalised), grant and grant.root.turn_id])
        key = digest([identity, normalised.get(CONNECTION_ARGUMENT)])
        opening = UserMessage(text=f"Call {name}.", key=key, agent=agent, command=command)
        return await self._admit(Intent(caller, MCP_PREFIX + identity, name, opening, spec.effect == "read"), resuming)

    async def ask(self, caller: Caller, agent: str, text: str, resuming: str | None = None) -> Execution:
        """Have an agent answer one message, with no history. It joins and resumes in the same way."""
        require(caller, "chat")
        key = digest([agent, text])
        message = await self._turns.vet(Admission(caller=caller, thread_id=MCP_PREFIX + key, text=text, agent=agent))
        require(caller, agent_right(message.agent))
        selection = await self._select(caller, message.profile, message.effort)
        command = TurnConfig(
            caller=caller,
            model=selection.model,
            profile=selection.profile,
            source=SOURCE,
            context=message.context,
            output_schema=message.output_schema,
            skip_approvals=message.skip_approvals,
        )
        opening = UserMessage(
            text=message.text,
            key=key,
            agent=message.agent,
            profile=selection.name,
            effort=selection.effort,
            command=command,
        )
        return await self._admit(Intent(caller, message.thread_id, agent, opening), resuming)

    async def state_of(self, caller: Caller, turn_id: str) -> TurnState:
        """As it stands now, and uncut. Its private parts are not for serving."""
        turn = await self._store.read(turns.find, caller, turn_id)
        return await self._store.read_in_thread(turn_states.state_as_it_stands, turn)

    async def delivered(self, execution: Execution) -> None:
        """From here on, the same request is a new intent. That is noted even if the caller of this is cancelled."""
        delivery = asyncio.create_task(self._note_delivery(execution))
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)
        await asyncio.shield(delivery)

    async def _note_delivery(self, execution: Execution) -> None:
        try:
            await self._store.write(executions.delivered, execution)
        except StoreUnavailable as error:
            logger.warning("the delivery of turn %s was not noted: %s", execution.turn.turn_id, error.cause)

    async def _admit(self, intent: Intent, resuming: str | None) -> Execution:
        if resuming is not None:
            return await self._store.write(executions.resume, intent, require_valid_id("turn", resuming))
        if self._deliveries:
            # A client that has its result may repeat the call on purpose before the delivery is on disk.
            await asyncio.wait(self._deliveries, timeout=DELIVERY_WAIT_S)
        is_full = self._store.quota.is_full
        return await self._store.write(executions.admit, intent, per_minute=self._per_minute, is_full=is_full)

    async def _select_for_call(self, caller: Caller) -> Selection:
        """No model is asked, so a profile whose model is gone is no reason to refuse."""
        try:
            return await self._select(caller)
        except Problem as problem:
            if problem.code != "profile_unusable" or self._profiles is None:
                raise
            return self._profiles.select({})

    async def _select(
        self, caller: Caller, name: str | None = None, effort: ReasoningEffort | None = None
    ) -> Selection:
        if self._profiles is None:
            raise Problem(409, "not_running_turns", "This server runs no turns.")
        return self._profiles.select(await self._store.read(profiles.stored, caller.org_id), name, effort)
