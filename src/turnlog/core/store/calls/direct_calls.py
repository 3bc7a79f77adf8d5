"""Follows a direct call to its latest outcome, which may come after the end of the turn that was admitted for it."""

from typing import NamedTuple

from sqlalchemy import select

from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import (
    CallResult,
    InputRequested,
    JobReported,
    ToolCallCompleted,
    ToolCallFailed,
    TurnFailed,
)
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.schemas.threads import ErrorInfo
from turnlog.core.store import history, threads, turns
from turnlog.core.store.calls import decisions, input_queries, outcomes
from turnlog.core.store.row_types import TurnRow
from turnlog.core.store.sql import Tx, matching, or_not_found
from turnlog.core.store.tables import jobs

_REPORT_SEQ = select(jobs.c.report_seq).where(matching(jobs, "job_id"))


class LatestOutcome(NamedTuple):
    #: The call's last turn: its first, or the deferred run after a deferral or a rejection.
    row: TurnRow
    turn: TurnState
    #: None while the call is pending.
    result: CallResult | None = None
    #: The input of a deferred call that nobody has decided yet.
    deferral: InputRequested | None = None

    @property
    def pending_input_id(self) -> str | None:
        waits_for = self.turn.restored or self.deferral or next(iter(self.turn.pending_inputs), None)
        return waits_for.input_id if waits_for else None


def latest_outcome(tx: Tx, row: TurnRow) -> LatestOutcome:
    """The recursion ends, because a deferred run is always later than its origin."""
    turn = history.state_of(tx, row, through=row.tip)
    if turn.end is None:
        return LatestOutcome(row, turn)
    call = next(iter(turn.calls.values()), None)
    if call is None:
        stopped = ErrorInfo(code="cancelled", message="The turn was stopped, and this call was not run.")
        error = turn.end.error if isinstance(turn.end, TurnFailed) else stopped
        return LatestOutcome(row, turn, ToolCallFailed(call_id="", tool="", error=error))
    if call.request:
        asked = input_queries.get(tx, call.request.input_id)
        if asked.follow_up_turn_id:
            return latest_outcome(tx, turns.get(tx, asked.follow_up_turn_id))
        if asked.deferred and asked.status == "pending":
            return LatestOutcome(row, turn, deferral=call.request)
        if asked.deferred:
            return LatestOutcome(row, turn, _failed(call, asked.status, "The deferred call was not run."))
    return LatestOutcome(row, turn, _recorded(tx, row, call) or call.result)


def cancel(tx: Tx, caller: Caller, turn_id: str) -> TurnRow:
    """Stop a call that is in its first turn, is deferred, or is in a deferred run. Returns its last turn."""
    thread = or_not_found(threads.lock_by_key(tx, turns.find(tx, caller, turn_id).thread_key), "turn", turn_id)
    latest = latest_outcome(tx, turns.get(tx, turn_id))
    if latest.deferral:
        decisions.withdraw_deferred(tx, thread, latest.row.turn_id)
    turns.stop(tx, thread, latest.row, "cancelled")
    return turns.get(tx, latest.row.turn_id)


def _recorded(tx: Tx, row: TurnRow, call: CallState) -> CallResult | None:
    """The outcome that was last recorded for a call whose outcome was unknown."""
    if not isinstance(call.result, ToolCallFailed):
        return None
    # The provider's own result is proof, and a person's entry may have been made before it came.
    if reported := _reported_late(tx, row, call):
        return reported
    recorded = outcomes.latest(tx, row.thread_key, call.call_id)
    if recorded is None:
        return None
    if recorded.happened:
        return ToolCallCompleted(call_id=call.call_id, tool=call.tool, result=recorded.result)
    return _failed(call, "not_happened", "It was found later that this call took no effect. A new call may run it.")


def _reported_late(tx: Tx, row: TurnRow, call: CallState) -> CallResult | None:
    """The result of a job that succeeded after its call had timed out."""
    seq = call.job_id and tx.value(_REPORT_SEQ, job_id=call.job_id)
    report = history.event_at(tx, row.thread_key, seq) if seq and call.report is None else None
    if isinstance(report, JobReported) and report.status == "completed":
        if report.is_withheld:
            return _failed(call, "result_withheld", f"The job succeeded, and its result was withheld. {report.result}")
        return ToolCallCompleted(call_id=call.call_id, tool=call.tool, result=report.result, untrusted=True)
    return None


def _failed(call: CallState, code: str, message: str) -> ToolCallFailed:
    return ToolCallFailed(call_id=call.call_id, tool=call.tool, error=ErrorInfo(code=code, message=message))
