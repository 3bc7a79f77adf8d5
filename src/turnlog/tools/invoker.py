"""The invoker: the only code that runs a tool's handler. Every call that comes here gets exactly one result.

A write or send runs only after its claim is on disk.
"""

import asyncio
from contextlib import suppress

from turnlog.domain.ids import new_id, now_ms, rfc3339
from turnlog.log.events import EventData, InputRequested, TurnWaiting
from turnlog.log.state import CallState, TurnState
from turnlog.store.content import attachments
from turnlog.store.journal import Interrupted, Journal
from turnlog.store.sql import Tx
from turnlog.tools import faults, funding, jobs
from turnlog.tools.arguments import secret_arguments
from turnlog.tools.catalogue import Catalogue
from turnlog.tools.execution import Execution
from turnlog.tools.probing import PROBE_TIMEOUT_S, preview_of
from turnlog.tools.scheduling import Move, Scheduler, skipped, withdrawal_of
from turnlog.tools.site import Site, Toolbox, site_of, standing
from turnlog.tools.verdicts import Ask, deferred, failed, unknown


class Invoker:
    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        self.declared = toolbox.directory.declared.specs.values()

    async def step(self, journal: Journal, catalogue: Catalogue) -> bool:
        """Move the open calls forward. False if the next is a write, which a process that is stopping must leave."""
        specs = [self.toolbox.directory.declared.specs.get(call.tool) for call in journal.state.open_calls]
        # Plain reads can share the reply's commit. Anything else may run a tool's own code just to be judged.
        if not all(spec and spec.effect == "read" and not spec.facts for spec in specs):
            if not await journal.flush():
                return True
            faults.reach("reply_stored")
        site = await site_of(self.toolbox, journal, catalogue)
        move = await Scheduler(site).next_move()
        if journal.cancelled or journal.state.fault:
            await journal.commit()
        elif move.withdrawal:
            await journal.commit(*move.withdrawal)
        elif journal.lease.draining and any(run.spec.effect != "read" for _, run in move.runs):
            await journal.flush()
            return False
        elif (move.runs or move.asks or not move.settled_any) and await funding.is_funded(site, move.runs):
            await _make(site, move)
        return True

    def abandon(self, journal: Journal, why: str) -> list[EventData]:
        """Give each open call its result without running anything. Returns the withdrawals of pending inputs."""
        turn = journal.state
        faulty = turn.calls[turn.fault.call_id] if turn.fault and not turn.cancel else None
        for call in turn.open_calls:
            if call.job_id:
                journal.stage(jobs.given_up(call, "cancelled", why))
            elif call.may_have_acted:
                journal.stage(unknown(call, "This call was cut off."))
            elif faulty and not (call.started or self._is_read(faulty) or self._is_read(call)):
                journal.stage(skipped(call, faulty))
            else:
                journal.stage(failed(call, "cancelled", f"{why} This call was not run."))
        own = (call.request for call in turn.calls.values() if call.request and call.is_asking)
        return [withdrawal_of(request) for request in (*own, *turn.echoes.values())]

    def _is_read(self, call: CallState) -> bool:
        spec = self.toolbox.directory.declared.specs.get(call.tool)
        return spec is not None and spec.effect == "read"


async def _make(site: Site, move: Move) -> None:
    journal = site.journal
    for _, run in move.runs:
        if run.spec.prepare:
            with suppress(Interrupted):
                await journal.until_cancelled(run.spec.prepare(), min(PROBE_TIMEOUT_S, journal.remaining_s))
    requests = await asyncio.gather(*(request_for(site, call, ask) for call, ask in move.asks)) if move.asks else []
    decided: list[EventData] = [event for events in requests for event in events]
    decided += [run.start for _, run in move.runs if run.start]
    if not move.runs and not any(ask.deferred for _, ask in move.asks):
        decided.append(_waiting(journal.state, is_asking=bool(move.asks)))
    executions = [Execution(site, call, run) for call, run in move.runs]
    if executions:
        faults.reach("before_claim")

    def still_right(tx: Tx) -> bool:
        """Judging took time, in which rights may have changed, counts grown or a tool been switched off."""
        caller, disabled = standing(tx, site.toolbox, journal.state.command.caller)
        return caller == site.caller and all(
            call.tool not in disabled and (run.still_right is None or run.still_right(tx)) for call, run in move.runs
        )

    if not await journal.commit(*decided, still_right=still_right if move.runs else None):
        return
    if move.asks:
        faults.reach("input_stored")
    if executions:
        faults.reach("claim_stored")
        await _run_all(journal, executions)


def _waiting(turn: TurnState, *, is_asking: bool) -> TurnWaiting:
    deadlines = [call.waiting.until for call in turn.open_calls if call.job_id and call.waiting and call.waiting.until]
    until = min(deadlines, default=None)
    if is_asking or turn.pending_inputs:
        return TurnWaiting(until=until)
    return TurnWaiting(on="steps" if turn.open_plans else "job", until=until)


async def _run_all(journal: Journal, executions: list[Execution]) -> None:
    async def run(execution: Execution) -> None:
        events = await execution.events()
        for event in events:
            journal.stage(event)
        # A read that ends last can share the next commit: at worst it runs again. Not so if it returned files,
        # which the next request takes from the store before that commit.
        if len(executions) > 1 or not execution.is_plain_read or any(map(attachments.used_by, events)):
            await journal.commit()
            faults.reach("result_stored")

    if len(executions) == 1:
        return await run(executions[0])
    tasks = [asyncio.create_task(run(execution)) for execution in executions]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def request_for(site: Site, call: CallState, ask: Ask) -> list[EventData]:
    approvals = site.toolbox.approvals
    lifetime_s = approvals.deferred_expires_s if ask.deferred else approvals.expires_s
    preview = await preview_of(ask.spec, site.probe(ask.spec, call), (*secret_arguments(call), *site.secrets))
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
