"""The invoker: the only code that runs a tool's handler. Every call that comes here gets exactly one result.

A write or send runs only after its claim is on disk.

MERGED: Sets money aside for a metered call before it is claimed, or refuses it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from turnlog.core.budget import limits
from turnlog.core.budget.limits import Granted, Need, Short
from turnlog.core.log.events import EventData, InputRequested, TurnWaiting
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.store.content import attachments
from turnlog.core.store.sql import Tx
from turnlog.core.store.turn_writer import Interrupted, TurnWriter
from turnlog.core.tools import crash_points, jobs
from turnlog.core.tools.argument_masking import secret_arguments
from turnlog.core.tools.call_context import CallContext, ToolRuntime, build_call_context, standing
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.core.tools.execution import Execution
from turnlog.core.tools.probes import PROBE_TIMEOUT_S, preview_of
from turnlog.core.tools.scheduling import Move, Scheduler, skipped, withdrawal_of
from turnlog.core.tools.verdicts import Ask, Run, deferred, failed, unknown
from turnlog.util.ids import new_id, now_ms, rfc3339


class Invoker:
    def __init__(self, tool_runtime: ToolRuntime) -> None:
        self.tool_runtime = tool_runtime
        self.declared = tool_runtime.resolver.declared.specs.values()

    async def step(self, writer: TurnWriter, catalog: ToolCatalog) -> bool:
        """Move the open calls forward. False if the next is a write, which a process that is stopping must leave."""
        specs = [self.tool_runtime.resolver.declared.specs.get(call.tool) for call in writer.state.open_calls]
        # Plain reads can share the reply's commit. Anything else may run a tool's own code just to be judged.
        if not all(spec and spec.effect == "read" and not spec.facts for spec in specs):
            if not await writer.flush():
                return True
            crash_points.reach("reply_stored")
        call_context = await build_call_context(self.tool_runtime, writer, catalog)
        move = await Scheduler(call_context).next_move()
        if writer.cancelled or writer.state.fault:
            await writer.commit()
        elif move.withdrawal:
            await writer.commit(*move.withdrawal)
        elif writer.lease.draining and any(run.spec.effect != "read" for _, run in move.runs):
            await writer.flush()
            return False
        elif (move.runs or move.asks or not move.settled_any) and await is_funded(call_context, move.runs):
            await _make(call_context, move)
        return True

    def abandon(self, writer: TurnWriter, why: str) -> list[EventData]:
        """Give each open call its result without running anything. Returns the withdrawals of pending inputs."""
        turn = writer.state
        faulty = turn.calls[turn.fault.call_id] if turn.fault and not turn.cancel else None
        for call in turn.open_calls:
            if call.job_id:
                writer.stage(jobs.given_up(call, "cancelled", why))
            elif call.may_have_acted:
                writer.stage(unknown(call, "This call was cut off."))
            elif faulty and not (call.started or self._is_read(faulty) or self._is_read(call)):
                writer.stage(skipped(call, faulty))
            else:
                writer.stage(failed(call, "cancelled", f"{why} This call was not run."))
        own = (call.request for call in turn.calls.values() if call.request and call.is_asking)
        return [withdrawal_of(request) for request in (*own, *turn.echoes.values())]

    def _is_read(self, call: CallState) -> bool:
        spec = self.tool_runtime.resolver.declared.specs.get(call.tool)
        return spec is not None and spec.effect == "read"


async def _make(call_context: CallContext, move: Move) -> None:
    writer = call_context.writer
    for _, run in move.runs:
        if run.spec.prepare:
            with suppress(Interrupted):
                await writer.until_cancelled(run.spec.prepare(), min(PROBE_TIMEOUT_S, writer.remaining_s))
    requests = (
        await asyncio.gather(*(request_for(call_context, call, ask) for call, ask in move.asks)) if move.asks else []
    )
    decided: list[EventData] = [event for events in requests for event in events]
    decided += [run.start for _, run in move.runs if run.start]
    if not move.runs and not any(ask.deferred for _, ask in move.asks):
        decided.append(_waiting(writer.state, is_asking=bool(move.asks)))
    executions = [Execution(call_context, call, run) for call, run in move.runs]
    if executions:
        crash_points.reach("before_claim")

    def still_right(tx: Tx) -> bool:
        """Judging took time, in which rights may have changed, counts grown or a tool been switched off."""
        caller, disabled = standing(tx, call_context.tool_runtime, writer.state.command.caller)
        return caller == call_context.caller and all(
            call.tool not in disabled and (run.still_right is None or run.still_right(tx)) for call, run in move.runs
        )

    if not await writer.commit(*decided, still_right=still_right if move.runs else None):
        return
    if move.asks:
        crash_points.reach("input_stored")
    if executions:
        crash_points.reach("claim_stored")
        await _run_all(writer, executions)


def _waiting(turn: TurnState, *, is_asking: bool) -> TurnWaiting:
    deadlines = [call.waiting.until for call in turn.open_calls if call.job_id and call.waiting and call.waiting.until]
    until = min(deadlines, default=None)
    if is_asking or turn.pending_inputs:
        return TurnWaiting(until=until)
    return TurnWaiting(on="steps" if turn.open_plans else "job", until=until)


async def _run_all(writer: TurnWriter, executions: list[Execution]) -> None:
    async def run(execution: Execution) -> None:
        events = await execution.events()
        for event in events:
            writer.stage(event)
        # A read that ends last can share the next commit: at worst it runs again. Not so if it returned files,
        # which the next request takes from the store before that commit.
        if len(executions) > 1 or not execution.is_plain_read or any(map(attachments.used_by, events)):
            await writer.commit()
            crash_points.reach("result_stored")

    if len(executions) == 1:
        return await run(executions[0])
    tasks = [asyncio.create_task(run(execution)) for execution in executions]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def request_for(call_context: CallContext, call: CallState, ask: Ask) -> list[EventData]:
    approvals = call_context.tool_runtime.approvals
    lifetime_s = approvals.deferred_expires_s if ask.deferred else approvals.expires_s
    preview = await preview_of(
        ask.spec, call_context.probe(ask.spec, call), (*secret_arguments(call), *call_context.secrets)
    )
    request = InputRequested(
        input_id=new_id("input"),
        kind="approval",
        call_id=call.call_id,
        tool=call.tool,
        arguments=call.shown,
        preview=preview,
        why=ask.why,
        rule=ask.ruling.rule,
        reason=ask.ruling.reason,
        expires_at=rfc3339(now_ms() + round(lifetime_s * 1000)),
        deferred=ask.deferred,
        terms=ask.terms,
    )
    return [request, deferred(call)] if ask.deferred else [request]


async def is_funded(call_context: CallContext, runs: Sequence[tuple[CallState, Run]]) -> bool:
    """False if the calls must be judged again. A metered call runs alone, so it is the first or there is none."""
    if not runs:
        return True
    (call, run), writer, budget = runs[0], call_context.writer, call_context.tool_runtime.budget
    # One that a crash left open, or that is still open at the other end, is past refusing.
    if not run.spec.metered or run.start is None or call.may_have_acted:
        return True
    if writer.reserved_call_id == call.call_id:
        writer.reserved_call_id = None
        return True
    declared, command = run.spec.max_cost_nano_usd, writer.state.command
    paid = sum(waiting.cost_nano_usd or 0 for waiting, _, _ in call.answered)
    most = max(1, (declared or budget.tool_nano_usd) - paid)
    # No answer follows a call that comes straight from outside.
    is_all = command.direct_call is not None and command.root is None
    need = Need.of_tool(call.call_id, call.tool, most, most if declared else 1, is_answer=is_all)
    async with budget.reserve(writer, need) as outcome:
        if isinstance(outcome, Short):
            stop = limits.exhausted(outcome.limit)
            fate = "did not go on after its question" if call.started else "was not run"
            writer.stage(failed(call, "budget_exhausted", f"{stop.message} This call {fate}."))
            if not writer.state.stop:
                writer.stage(stop)
        elif isinstance(outcome, Granted):
            # It may have waited for the money, and lost the right to run meanwhile.
            writer.reserved_call_id = call.call_id
    return False
