"""One `tools/call`: admit or join a turn, follow it, and answer with its result or with what it waits for.

Only a final result is marked as delivered. After any other answer, or none, the same call joins the same turn.

MERGED: Follows a turn for a client that waits, and tells it of progress, until the turn ends or needs a person."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Set
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from turnlog.core.errors import NotFound, Problem
from turnlog.core.log.codec import Served
from turnlog.core.log.events import END_TYPES, InputRequested, InputResolved, TurnWaiting
from turnlog.core.log.state import TurnState
from turnlog.core.log.step_events import StepCompleted, StepContinued, StepStarted
from turnlog.core.store.follow import Batch
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.mcp_server import results, sessions
from turnlog.features.mcp_server.elicitation import Elicitor, elicit_in_call
from turnlog.features.mcp_server.request import Exchange, Visitor
from turnlog.features.mcp_server.service import Executions
from turnlog.features.mcp_server.store import Execution
from turnlog.features.mcp_server.tool_list import offers_to
from turnlog.util.json_text import decode

MAX_ROUNDS = 100

Answer = types.CallToolResult | types.InputRequiredResult


class ToolCall:
    def __init__(
        self,
        visitor: Visitor,
        exchange: Exchange,
        context: ServerRequestContext[Any],
        params: types.CallToolRequestParams,
    ) -> None:
        self._visitor, self._exchange, self._params = visitor, exchange, params
        self._services, self._caller = visitor.services, visitor.caller
        self._is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        self._elicitor = Elicitor(visitor, self._modes(context.session.client_capabilities))
        self._follower = Follower(visitor, context.session.report_progress)
        self._responses = {
            input_id: response
            for input_id, response in (params.input_responses or {}).items()
            if isinstance(response, types.ElicitResult)
        }

    async def answer(self) -> Answer:
        try:
            return await self._see_through(await self._admit())
        except NotFound:
            raise
        except Problem as problem:
            # As a result, so that the client's model reads it and can put it right.
            return results.failure(problem.code, problem.detail)

    def _modes(self, capabilities: types.ClientCapabilities | None) -> frozenset[str]:
        if not self._is_modern:
            return sessions.modes_of(self._exchange)
        return sessions.modes_in(capabilities.model_dump()["elicitation"] if capabilities else None)

    async def _admit(self) -> Execution:
        offer = (await offers_to(self._visitor)).get(self._params.name)
        if offer is None:
            raise NotFound("tool", self._params.name)
        arguments, resuming = self._params.arguments or {}, await self._turn_to_resume()
        if isinstance(offer, ToolSpec):
            return await self._services.get(Executions).call(
                self._caller, offer.name, arguments, self._visitor.grant, resuming
            )
        if not isinstance(text := arguments.get("text"), str):
            raise Problem(422, "invalid_input", "`text` must be a string.")
        return await self._services.get(Executions).ask(self._caller, offer.name, text, resuming)

    async def _turn_to_resume(self) -> str | None:
        """A continuation's state is the id of an input that it was asked, which must be this very call's."""
        if self._params.request_state is None:
            return None
        return (await self._services.inputs.get(self._caller, self._params.request_state)).turn_id

    async def _see_through(self, execution: Execution) -> Answer:
        turn_id = execution.turn.turn_id
        for _ in range(MAX_ROUNDS):
            turn = await self._follower.until_halt(turn_id, await self._take_responses(turn_id))
            if not turn.end:
                if answer := await self._ask(turn.pending_inputs):
                    return answer
            elif (request := _deferral_in(turn)) is None:
                return self._deliver(execution, results.result_of(self._visitor, turn, execution.turn.thread_id))
            elif (deferred := await self._services.inputs.get(self._caller, request.input_id)).follow_up_turn_id:
                turn_id = deferred.follow_up_turn_id
            elif deferred.status == "pending":
                return results.links_to(self._visitor, [request])
            else:
                return self._deliver(execution, results.failure(deferred.status, "The deferred call was not run."))
        return results.failure("input_required", "This call is not done. Make it again: it joins this one.")

    async def _take_responses(self, turn_id: str) -> set[str]:
        """Records those that count. Returns the inputs whose page the client has opened."""
        opened: set[str] = set()
        if self._responses:
            for request in (await self._services.get(Executions).state_of(self._caller, turn_id)).pending_inputs:
                response = self._responses.get(request.input_id)
                if response and not await self._elicitor.record(request, response) and response.action == "accept":
                    opened.add(request.input_id)
        return opened

    async def _ask(self, pending: list[InputRequested]) -> Answer | None:
        """None if the client has responded within this call. No input is put to it twice: the link comes instead."""
        questions = {
            request.input_id: question
            for request in pending
            if request.input_id not in self._responses and (question := self._elicitor.question_for(request))
        }
        if len(questions) < len(pending):
            return results.links_to(self._visitor, pending)
        if self._is_modern:
            requests: types.InputRequests = {key: types.ElicitRequest(params=ask) for key, ask in questions.items()}
            return types.InputRequiredResult(input_requests=requests, request_state=pending[0].input_id)
        for input_id, question in questions.items():
            self._responses[input_id] = await elicit_in_call(self._exchange, question)
        return None

    def _deliver(self, execution: Execution, result: types.CallToolResult) -> types.CallToolResult:
        self._exchange.on_delivery = partial(self._services.get(Executions).delivered, execution)
        return result


def _deferral_in(turn: TurnState) -> InputRequested | None:
    """A deferred call has its result in the turn that its approval starts. An agent has answered without it."""
    calls = turn.calls.values() if turn.command.direct_call else ()
    return next((call.request for call in calls if call.request and call.request.deferred), None)


PROGRESS_EVERY_S = 5.0
TURNING_POINTS = END_TYPES | {InputRequested.type, InputResolved.type}
STEP_MOVES = {StepStarted.type, StepContinued.type, StepCompleted.type}

Report = Callable[[float, float | None, str], Awaitable[None]]


class Follower:
    def __init__(self, visitor: Visitor, report: Report) -> None:
        self._visitor, self._report = visitor, report
        self._reports, self._reported_at = 0, time.monotonic()
        self._job_wait: str | None = None

    async def until_halt(self, turn_id: str, awaited: Set[str] = frozenset()) -> TurnState:
        """Inputs in `awaited` are being decided on our page, and are waited for, up to the operator's limit."""
        if awaited:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._visitor.settings.wait_s):
                    return await self._follow(turn_id, awaited)
        return await self._follow(turn_id, frozenset())

    async def _follow(self, turn_id: str, awaited: Set[str]) -> TurnState:
        """The turn's own deadline bounds this, with those of its jobs."""
        services, caller = self._visitor.services, self._visitor.caller
        async with aclosing(await services.turns.follow(caller, turn_id, 0)) as batches:
            async for batch in batches:
                if any(item.type in TURNING_POINTS for item in batch):
                    turn = await services.get(Executions).state_of(caller, turn_id)
                    if turn.end or {request.input_id for request in turn.pending_inputs} - awaited:
                        return turn
                await self._tell_of(batch)
        raise Problem(503, "unavailable", "The server stopped following this call. Make it again: it joins this one.")

    async def _tell_of(self, batch: Batch) -> None:
        events = [item for item in batch if isinstance(item, Served)]
        if events:
            self._job_wait = _job_wait(events[-1])
        messages = [_step_move(event) for event in events if event.type in STEP_MOVES]
        if not messages and (events or time.monotonic() - self._reported_at >= PROGRESS_EVERY_S):
            messages = [self._job_wait or (events[-1].type.replace("_", " ") if events else "under way")]
        for message in messages:
            self._reports, self._reported_at = self._reports + 1, time.monotonic()
            await self._report(self._reports, None, message)


def _job_wait(event: Served) -> str | None:
    data = decode(event.body)["data"] if event.type == TurnWaiting.type else {}
    return f"waiting for a provider, until {data['until']} at the latest" if data.get("on") == "job" else None


def _step_move(event: Served) -> str:
    data = decode(event.body)["data"]
    return f"step {data['step_id']}: {data.get('status') or data.get('stage') or 'started'}"
