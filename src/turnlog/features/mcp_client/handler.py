"""Makes one call to another server's tool, and parks it on the server's questions.

Nothing is sent under a contract other than the one that was judged.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from turnlog.core.tools.context import ToolContext, inner
from turnlog.core.tools.errors import Denied, InvalidInput, OutcomeUnknown, Retryable, ToolError, Unavailable
from turnlog.core.tools.questions import Reply, Suspension
from turnlog.core.tools.spec import BadArguments
from turnlog.features.mcp_client.connection import Link
from turnlog.features.mcp_client.elicitation import Round, refusal
from turnlog.features.mcp_client.errors import PagesFirst, SessionLost, SignInNeeded, ToolChanged, ToolGone
from turnlog.features.mcp_client.listing import RemoteTool
from turnlog.features.mcp_client.open_calls import HeldCalls, LiveCall
from turnlog.features.mcp_client.results import files_in, rate_limit_in, value_of
from turnlog.util.json_schema import value_fault
from turnlog.util.json_schema_process import SchemaChecker, SchemaUnusable
from turnlog.util.json_text import JsonObject

MAX_ROUNDS = 10
ROUND_PAUSE_S = 0.25
# Of the time that is left. A write that the timeout cut off before it was sent would still end as unknown.
PREPARING_SHARE = 0.75


@dataclass(frozen=True, slots=True)
class McpHandler:
    schemas: SchemaChecker
    held: HeldCalls
    link: Link
    tool: RemoteTool

    def normalise(self, arguments: JsonObject) -> JsonObject:
        arguments = self.tool.schema.without_idle_nulls(arguments)
        if fault := value_fault(arguments, self.tool.schema.quick):
            raise BadArguments(fault)
        return self.tool.schema.defaults | arguments

    def output_fault(self, value: Any) -> str | None:
        return None

    async def prepare(self) -> None:
        """Replace an expired session before the claim. Any failure is for the call itself to report."""
        with suppress(ToolError):
            try:
                await (await self.link.channel()).check_session()
            except SessionLost:
                await self.link.channel()

    async def run(self, arguments: JsonObject, context: ToolContext) -> Any:
        arguments, replies = self.tool.schema.without_idle_nulls(arguments), inner(context).replies
        try:
            outcome = await self._go_on(arguments, context, replies[-1] if replies else None)
            if isinstance(outcome, Suspension):
                return outcome
            value, inner(context).files = await asyncio.to_thread(lambda: (value_of(outcome), files_in(outcome)))
            return value
        except (Unavailable, OutcomeUnknown) as error:
            # An error's text does not show that nothing happened, so only a read is ever repeated for it.
            raise (self.tool.is_read and rate_limit_in(str(error))) or error from None
        finally:
            inner(context).credentials.extend(self.link.secrets)

    async def _go_on(self, arguments: JsonObject, context: ToolContext, reply: Reply | None) -> JsonObject | Suspension:
        entry = self.link.entry
        if reply and reply.state is None:
            return await self._resume_held(context, reply)
        round_ = Round.model_validate(reply.state).after(entry, reply) if reply else Round()
        for _ in range(MAX_ROUNDS):
            if round_.unanswered:
                return round_.next_question(entry)
            outcome = await self._send_round(arguments, context, round_)
            if not isinstance(outcome, Round):
                return outcome
            if not outcome.unanswered:
                await asyncio.sleep(ROUND_PAUSE_S)
            elif reply and reply.action != "accept":
                raise refusal(reply)
            round_ = outcome
        raise OutcomeUnknown(f"The server was still not done after {MAX_ROUNDS} rounds.")

    async def _send_round(
        self, arguments: JsonObject, context: ToolContext, round_: Round
    ) -> JsonObject | Suspension | Round:
        """An earlier round may have acted, so a later one is never begun again from the first, nor called undone."""
        is_under_way = round_.request_state is not None or bool(round_.responses and round_.wants_responses)
        lost_session = False
        for _ in range(MAX_ROUNDS):
            try:
                return await self._send(arguments, context, round_)
            except SessionLost as error:
                if not self.tool.is_read:
                    raise OutcomeUnknown(str(error)) from None
                if lost_session:
                    raise OutcomeUnknown("The server says that it has forgotten even a new session.") from None
                lost_session = True
            except (Retryable, SignInNeeded, Denied) as error:
                if not is_under_way:
                    raise
                delay_s = getattr(error, "after_s", None)
                if delay_s is None or delay_s > _seconds_left(context) * PREPARING_SHARE:
                    raise OutcomeUnknown(f"The call was under way, and could not go on. {error}") from None
                await asyncio.sleep(delay_s)
        raise OutcomeUnknown("The call was under way, and the server kept putting it off.")

    async def _send(
        self, arguments: JsonObject, context: ToolContext, round_: Round
    ) -> JsonObject | Suspension | Round:
        try:
            async with asyncio.timeout(_seconds_left(context) * PREPARING_SHARE):
                await self._check_fully(arguments)
                channel = await self.link.channel()
        except TimeoutError:
            raise Retryable(f"The server {self.link.entry.name} was not ready in time. Nothing was sent.") from None
        self._check_contract()
        user = context.org_id, context.user_id
        call = LiveCall(self.link.entry, partial(channel.call, self.tool.name, arguments, round_, user))
        try:
            outcome = await self._await_or_hold(context, call)
        except PagesFirst as error:
            return Round.of_pages(error.prompts)
        if isinstance(outcome, dict) and outcome.get("resultType") == "input_required":
            return Round.asked_in(outcome)
        return outcome

    async def _resume_held(self, context: ToolContext, reply: Reply) -> JsonObject | Suspension:
        call = self.held.take(inner(context).call_id)
        if call is None:
            raise OutcomeUnknown(f"The connection to {self.link.entry.name} was lost while its question waited.")
        call.answer(reply)
        return await self._await_or_hold(context, call)

    async def _await_or_hold(self, context: ToolContext, call: LiveCall) -> JsonObject | Suspension:
        outcome = await call.outcome()
        if isinstance(outcome, Suspension):
            self.held.hold(inner(context).call_id, context.turn_id, call)
        return outcome

    async def _check_fully(self, arguments: JsonObject) -> None:
        # A schema that cannot be applied here is left to its server.
        with suppress(SchemaUnusable):
            if (schema := self.tool.schema.costly) and (fault := await self.schemas.value_fault(arguments, schema)):
                raise InvalidInput(fault)

    def _check_contract(self) -> None:
        current = self.link.listing.specs.get(self.tool.name)
        if current is None:
            raise ToolGone(f"The server {self.link.entry.name} no longer has this tool.")
        if current.version != self.tool.version:
            raise ToolChanged(f"The tool {current.name} has changed since it was offered.")


def _seconds_left(context: ToolContext) -> float:
    return (context.deadline - datetime.now(UTC)).total_seconds()
