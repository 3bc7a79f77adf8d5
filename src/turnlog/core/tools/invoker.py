"""The invoker: the only code that runs a tool's handler.

Every call gets exactly one result. A write or send runs only after its claim is on disk, and a metered call only after
its budget is reserved.

Every call takes this path:

1. A call that a crash interrupted is reconciled or ended first.
2. The tool must exist, be enabled, and have the `version` and effect that the model saw.
3. The arguments must be valid.
4. A repeated call is replayed.
5. Rights and rules are checked, and a person is asked if necessary.
6. The credential is loaded, and the cost is reserved in the budget.
7. The claim is stored. Then the handler runs.
8. The result is validated, masked, truncated and stored.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from turnlog.core.budget import limits
from turnlog.core.budget.limits import BudgetDemand, Granted, Insufficient
from turnlog.core.log.events import CallClaim, EventData, InputRequested, TurnWaiting
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.store.content import attachments
from turnlog.core.store.sql import Tx
from turnlog.core.store.turn_writer import Interrupted, TurnWriter
from turnlog.core.tools import crash_points, jobs
from turnlog.core.tools.argument_masking import secret_arguments
from turnlog.core.tools.authorizer_decisions import AskDecision, RunDecision, deferred, failed, unknown
from turnlog.core.tools.call_context import CallContext, ToolRuntime, build_call_context, current_permissions
from turnlog.core.tools.call_scheduler import CallBatch, CallScheduler, skipped, withdrawal_of
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.core.tools.handler_runner import HandlerRunner
from turnlog.core.tools.preflight import PREFLIGHT_TIMEOUT_S, preview_of
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.ids import new_id
from turnlog.util.timestamps import now_ms, rfc3339

RunnerFactory = Callable[[CallContext, CallState, RunDecision], HandlerRunner]


class Invoker:
    def __init__(self, tool_runtime: ToolRuntime, create_runner: RunnerFactory = HandlerRunner) -> None:
        self.tool_runtime, self._create_runner = tool_runtime, create_runner
        self.declared = tool_runtime.resolver.declared.specs.values()

    async def step(self, writer: TurnWriter, catalog: ToolCatalog) -> bool:
        """Advance the open calls. False if the next is a write, which must not start while the process is stopping."""
        specs = [self.tool_runtime.resolver.declared.specs.get(call.tool) for call in writer.state.open_calls]
        # Plain reads can share the reply's commit. Authorizing any other call may already run the tool's own code.
        if not all(spec and spec.effect == "read" and not spec.facts for spec in specs):
            if not await writer.flush():
                return True
            crash_points.reach("reply_stored")
        call_context = await build_call_context(self.tool_runtime, writer, catalog)
        batch = await CallScheduler(call_context).next_batch()
        if writer.cancelled or writer.state.fault or batch.needs_commit:
            await writer.commit()
        elif batch.withdrawal:
            await writer.commit(*batch.withdrawal)
        elif writer.lease.draining and any(run.spec.effect != "read" for _, run in batch.runs):
            await writer.flush()
            return False
        elif (batch.runs or batch.asks or not batch.settled_any) and await _reserve_budget(call_context, batch.runs):
            await _execute_batch(call_context, batch, self._create_runner)
        return True

    def abandon(self, writer: TurnWriter, why: str) -> list[EventData]:
        """End each open call without running anything. Returns the events that withdraw the pending inputs."""
        turn = writer.state
        faulty = turn.calls[turn.fault.call_id] if turn.fault and not turn.cancel else None
        for call in turn.open_calls:
            if call.job_id:
                writer.stage(jobs.abandoned_result(call, "cancelled", why))
            elif call.may_have_acted:
                writer.stage(unknown(call, "This call was cut off."))
            elif faulty and not (call.started or self._is_read(faulty) or self._is_read(call)):
                writer.stage(skipped(call, faulty))
            else:
                writer.stage(
                    failed(
                        call, "cancelled", f"{why} This call {'did not take effect' if call.checks else 'was not run'}."
                    )
                )
        own = (call.request for call in turn.calls.values() if call.request and call.is_asking)
        return [withdrawal_of(request) for request in (*own, *turn.echoes.values())]

    def _is_read(self, call: CallState) -> bool:
        spec = self.tool_runtime.resolver.declared.specs.get(call.tool)
        return spec is not None and spec.effect == "read"


async def _execute_batch(call_context: CallContext, batch: CallBatch, create_runner: RunnerFactory) -> None:
    """Commit the batch's inputs and claims, then run its calls."""
    writer = call_context.writer
    for _, run in batch.runs:
        if run.spec.prepare:
            with suppress(Interrupted):
                await writer.until_cancelled(run.spec.prepare(), min(PREFLIGHT_TIMEOUT_S, writer.remaining_s))
    requests = (
        await asyncio.gather(*(approval_events(call_context, call, ask) for call, ask in batch.asks))
        if batch.asks
        else []
    )
    decided: list[EventData] = [event for events in requests for event in events]
    decided += [_with_deadline(run.start, run.spec, writer) for _, run in batch.runs if run.start]
    if not batch.runs and not any(ask.deferred for _, ask in batch.asks):
        decided.append(_turn_waiting(writer.state, is_asking=bool(batch.asks)))
    runners = [create_runner(call_context, call, run) for call, run in batch.runs]
    if runners:
        crash_points.reach("before_claim")

    def recheck(tx: Tx) -> bool:
        """Rights, counts, totals, allowances and disabled tools may have changed since the calls were authorized."""
        if not all(ask.precondition(tx) for _, ask in batch.asks):
            return False
        if not batch.runs:
            return True
        caller, disabled = current_permissions(tx, call_context.tool_runtime, writer.state.command.caller)
        return caller == call_context.caller and all(
            call.tool not in disabled and (run.precondition is None or run.precondition(tx)) for call, run in batch.runs
        )

    if not await writer.commit(*decided, precondition=recheck):
        return
    if batch.asks:
        crash_points.reach("input_stored")
    if runners:
        crash_points.reach("claim_stored")
        await _run_all(writer, runners)


def _with_deadline(claim: CallClaim, spec: ToolSpec, writer: TurnWriter) -> CallClaim:
    """The claim, with the time from which any process can tell that the attempt has settled."""
    if spec.reconcile is None:
        return claim
    claimed_ms = now_ms()
    deadline = rfc3339(claimed_ms + round(min(spec.timeout_s, writer.remaining_s) * 1000))
    return claim.model_copy(update={"deadline": deadline, "claimed_ms": claimed_ms})


def _turn_waiting(turn: TurnState, *, is_asking: bool) -> TurnWaiting:
    deadlines = [call.waiting.until for call in turn.open_calls if call.job_id and call.waiting and call.waiting.until]
    checks = [call.next_check_at for call in turn.open_calls if call.next_check_at]
    until = min(deadlines + checks, default=None)
    if is_asking or turn.pending_inputs:
        return TurnWaiting(until=until)
    return TurnWaiting(on="check" if checks else "steps" if turn.open_plans else "job", until=until)


async def _run_all(writer: TurnWriter, runners: list[HandlerRunner]) -> None:
    async def run(runner: HandlerRunner) -> None:
        events = await runner.events()
        for event in events:
            writer.stage(event)
        # A single read's result can share the next commit: after a crash it just runs again. That does not hold if it
        # returned files, because the next model request loads them from the store before that commit.
        if len(runners) > 1 or not runner.is_plain_read or any(map(attachments.used_by, events)):
            await writer.commit()
            crash_points.reach("result_stored")

    if len(runners) == 1:
        return await run(runners[0])
    tasks = [asyncio.create_task(run(runner)) for runner in runners]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def approval_events(call_context: CallContext, call: CallState, ask: AskDecision) -> list[EventData]:
    approvals = call_context.tool_runtime.approvals
    # Nobody can ask for an expired reply again, so it must outlast a weekend.
    lifetime_s = approvals.deferred_expires_s if ask.deferred or ask.spec.sends_reply else approvals.expires_s
    secrets = (*secret_arguments(call), *call_context.secrets)
    run, check = call_context.preflight_runner(ask.spec, call), call_context.content_check(call)
    preview = await preview_of(ask.spec, run, secrets, check)
    request = InputRequested(
        input_id=new_id("input"),
        kind="approval",
        call_id=call.call_id,
        tool=call.tool,
        arguments=call.shown,
        preview=preview,
        origins=ask.provenance.reported_origins,
        untrusted_values=ask.provenance.untrusted_values,
        why=ask.why,
        rule=ask.policy_decision.rule,
        reason=ask.policy_decision.reason,
        expires_at=rfc3339(now_ms() + round(lifetime_s * 1000)),
        deferred=ask.deferred,
        agent=call_context.writer.state.agent,
        terms=ask.terms,
        readings=ask.policy_decision.readings,
    )
    return [request, deferred(call)] if ask.deferred else [request]


async def _reserve_budget(call_context: CallContext, runs: Sequence[tuple[CallState, RunDecision]]) -> bool:
    """Reserve budget for a metered call. False if the calls must be authorized again.

    A metered call runs alone, so only the first call can be one.
    """
    if not runs:
        return True
    (call, run), writer, budget = runs[0], call_context.writer, call_context.tool_runtime.budget
    # It is too late to refuse a call that a crash left open, or that is still running remotely.
    if not run.spec.metered or run.start is None or call.may_have_acted:
        return True
    if writer.reserved_call_id == call.call_id:
        writer.reserved_call_id = None
        return True
    declared, command = run.spec.max_cost_nano_usd, writer.state.command
    paid = sum(waiting.cost_nano_usd or 0 for waiting, _, _ in call.answered)
    max_cost = max(1, (declared or budget.tool_nano_usd) - paid)
    # No model answer follows a direct call from outside, so nothing is kept back for one.
    is_last = command.direct_call is not None and command.root is None
    need = BudgetDemand.of_tool(call.call_id, call.tool, max_cost, max_cost if declared else 1, is_answer=is_last)
    async with budget.reserve(writer, need) as outcome:
        if isinstance(outcome, Insufficient):
            stop = limits.exhausted(outcome.limit)
            status = "did not go on after its question" if call.waiting else "was not run"
            writer.stage(
                failed(call, "budget_exhausted", f"{stop.message} This call {status}.", reconciled=bool(call.checks))
            )
            if not writer.state.stop:
                writer.stage(stop)
        elif isinstance(outcome, Granted):
            # It may have waited for the budget, and lost its permission to run meanwhile.
            writer.reserved_call_id = call.call_id
    return False
