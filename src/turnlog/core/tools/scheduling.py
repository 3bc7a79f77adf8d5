"""Decides which of a reply's open calls run, ask, wait or are skipped next.

Reads run side by side. Writes and sends run one at a time, in the reply's order. The model wrote the whole reply before
it saw any result, so once a write or send does not succeed, the later ones are skipped.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from turnlog.core.log.events import EventData, InputRequested, InputResolved, ToolCallFailed
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.store import history, step_links
from turnlog.core.store.sql import Tx
from turnlog.core.tools.authorizer import CallAuthorizer
from turnlog.core.tools.call_context import CallContext
from turnlog.core.tools.verdicts import Ask, Run, Settle, Verdict, Wait, failed

MAX_READS_AT_ONCE = 16

# How a call ends if the same call has already been put to a person.
_ALREADY_ASKED = ("rejected", "deferred")


@dataclass(slots=True)
class Move:
    """What to do next about a reply's open calls."""

    runs: list[tuple[CallState, Run]] = field(default_factory=list)
    asks: list[tuple[CallState, Ask]] = field(default_factory=list)
    #: The end of a skipped call and of its pending input. A person's decision may come first, so they are not staged.
    withdrawal: list[EventData] = field(default_factory=list)
    settled_any: bool = False


class _Blocker(NamedTuple):
    """An open call that the writes and sends after it wait for."""

    tool: str
    effect: str
    subject: str | None


class Scheduler:
    """One pass over the last reply's calls. It stages the results of those that end without running."""

    def __init__(self, call_context: CallContext) -> None:
        self._call_context, self._writer, self._judge = call_context, call_context.writer, CallAuthorizer(call_context)
        self._move = Move()
        self._blockers: list[_Blocker] = []
        self._failures: list[CallState] = []
        #: Replays whose arguments had no effect. They hold up only the calls to other tools.
        self._not_run_as_asked: list[CallState] = []
        #: Tools with a job under way. Further calls to the same tool do not wait for it.
        self._job_tools: set[str] = set()

    async def next_move(self) -> Move:
        turn = self._writer.state
        for call in (turn.calls[made.call_id] for made in turn.replies[-1].calls):
            if call.result is None and (move := await self._place(call)):
                return move
            has_failed = _has_failed(call) or (call.result and call.plan and await self._has_failed_in_a_step(call))
            if has_failed and (self._may_act(call) or call.tool not in self._call_context.catalog.contracts):
                self._failures.append(call)
            elif _was_replayed_for_other_arguments(call, turn):
                self._not_run_as_asked.append(call)
        return self._move

    async def _has_failed_in_a_step(self, call: CallState) -> bool:
        """A step that could not write or send still ends with an answer, if only to say so."""
        turn = self._writer.state
        if not any(self._effect(other) != "read" for other in turn.open_calls):
            return False
        where = self._writer.thread_key, turn.turn_id, call.call_id
        tools = await self._writer.store.read_in_thread(_tools_failed_in_steps, *where)
        contracts = self._call_context.catalog.contracts
        return any(tool in contracts and contracts[tool].effect != "read" for tool in tools)

    async def _place(self, call: CallState) -> Move | None:
        """Add the call to the move. Returns a move if the calls after it cannot be placed yet."""
        failures = self._failures_before(call)
        if cause := next((failure for failure in failures if failure.tool != call.tool), None):
            return self._skip(call, cause)
        verdict = await self._judge.verdict(call)
        if self._writer.cancelled:
            return self._move
        if failures and not _is_up_to_a_person(call, verdict):
            return self._skip(call, failures[0])
        # A call that must wait is judged again when the calls before it have ended.
        must_wait = self._must_wait(call)
        if isinstance(verdict, Settle) and (verdict.final or not must_wait):
            self._writer.stage(verdict.result)
            self._move.settled_any = True
            # The next may be the same call. It is judged by the stored claims, so this one's end goes first.
            return Move(settled_any=True) if call.started and call.started.effect != "read" else None
        if isinstance(verdict, Run) and not must_wait:
            if self._effect(call) != "read" or verdict.still_right or verdict.spec.metered:
                # It goes alone, after the reads before it. Whoever is to be asked is asked after it.
                return Move(runs=self._move.runs or [(call, verdict)])
            if len(self._move.runs) < MAX_READS_AT_ONCE:
                self._move.runs.append((call, verdict))
            if self._delegates(call):
                self._blockers.append(_Blocker(call.tool, self._effect(call), None))
        else:
            self._hold(call, verdict)
        return None

    def _effect(self, call: CallState) -> str:
        contract = self._call_context.catalog.contracts.get(call.tool)
        return contract.effect if contract else "read"

    def _delegates(self, call: CallState) -> bool:
        spec = self._call_context.tool_runtime.resolver.declared.specs.get(call.tool)
        return spec is not None and spec.hands_on_work

    def _may_act(self, call: CallState) -> bool:
        """A plan is declared as a read, but its steps may write."""
        return self._effect(call) != "read" or self._delegates(call)

    def _failures_before(self, call: CallState) -> list[CallState]:
        """The earlier calls whose failure skips this one."""
        is_refused = call.resolution is not None and call.resolution.decision != "approve"
        failures = [*self._failures, *(other for other in self._not_run_as_asked if other.tool != call.tool)]
        if not failures or call.started or is_refused or not self._may_act(call):
            return []
        # Plans and delegates run side by side, so none depends on another.
        return [failure for failure in failures if not (self._delegates(failure) and self._delegates(call))]

    def _must_wait(self, call: CallState) -> bool:
        if not (self._blockers or self._job_tools) or not self._may_act(call):
            return False
        if self._delegates(call):
            return bool(self._job_tools) or any(blocker.effect != "read" for blocker in self._blockers)
        return bool(self._blockers or self._job_tools - {call.tool})

    def _skip(self, call: CallState, cause: CallState) -> Move | None:
        if call.request and call.is_asking:
            return Move(withdrawal=[withdrawal_of(call.request), skipped(call, cause)])
        self._writer.stage(skipped(call, cause))
        self._move.settled_any = True
        return None

    def _hold(self, call: CallState, verdict: Verdict) -> None:
        subject = call.request.terms.subject if isinstance(verdict, Wait) and call.request else None
        if isinstance(verdict, Ask):
            if self._repeats_one_ahead(verdict):
                return
            subject = verdict.terms.subject
            if not self._must_wait_to_ask(call, verdict):
                self._move.asks.append((call, verdict))
        if verdict == Wait(on_job=True):
            self._job_tools.add(call.tool)
        elif self._may_act(call):
            self._blockers.append(_Blocker(call.tool, self._effect(call), subject))

    def _must_wait_to_ask(self, call: CallState, ask: Ask) -> bool:
        """Nobody is asked about a call that is about to be skipped. Nor is one deferred while it still could be."""
        if not self._may_act(call):
            return False
        if ask.deferred:
            tools_ahead = self._job_tools | {blocker.tool for blocker in self._blockers}
        else:
            tools_ahead = {other.tool for other, asked in self._move.asks if asked.deferred and self._may_act(other)}
        return bool(tools_ahead - {call.tool})

    def _repeats_one_ahead(self, ask: Ask) -> bool:
        """It is judged again once the earlier call has ended, and is then most likely a replay or a refusal."""
        if ask.deferred:
            return any(other.terms.subject == ask.terms.subject for _, other in self._move.asks)
        subjects = [blocker.subject for blocker in self._blockers if blocker.effect == ask.spec.effect]
        return not ask.spec.repeatable and ask.terms.subject in (
            subjects[-1:] if ask.spec.effect == "write" else subjects
        )


def skipped(call: CallState, cause: CallState) -> ToolCallFailed:
    message = (
        f"This call was not run, because the call to {cause.tool} before it did not succeed. "
        "Nobody has rejected it: make it again if it is still right."
    )
    return failed(call, "skipped", message)


def withdrawal_of(request: InputRequested) -> InputResolved:
    return InputResolved(**request.model_dump(include={"input_id", "call_id", "tool", "step_id"}), decision="cancel")


def _has_failed(call: CallState) -> bool:
    if call.result and call.plan:
        ends = (step.end for step in call.plan.steps.values() if step.end)
        return any(end.status not in ("completed", "partial") for end in ends)
    return isinstance(call.result, ToolCallFailed)


def _tools_failed_in_steps(tx: Tx, thread_key: int, turn_id: str, call_id: str) -> set[str]:
    """At any depth below this call to a plan or a delegate."""
    keys = [
        key
        for key in step_links.descendants(tx, thread_key)
        for link in step_links.way_up(tx, key)
        if (link.parent_turn_id, link.call_id) == (turn_id, call_id)
    ]
    events = (entry.event for key in keys for entry in history.entries(tx, key))
    return {event.tool for event in events if isinstance(event, ToolCallFailed)}


def _was_replayed_for_other_arguments(call: CallState, turn: TurnState) -> bool:
    earlier = turn.calls.get(call.result.replay_of or "") if call.result else None
    if earlier is None:
        return False
    # Only what both name is compared, since the other may have left a default out.
    return any(str(value) != str(earlier.arguments.get(name, value)) for name, value in call.arguments.items())


def _is_up_to_a_person(call: CallState, verdict: Verdict) -> bool:
    """Such a call outlives a failed call to the same tool, so that each item of a batch gets its own decision."""
    if call.request or isinstance(verdict, Ask):
        return True
    result = verdict.result if isinstance(verdict, Settle) else None
    return isinstance(result, ToolCallFailed) and result.error.code in _ALREADY_ASKED
