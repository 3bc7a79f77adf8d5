"""Runs the handler of one started call, with timeouts and retries, and turns the outcome into events.

A write or send is retried only if its handler reported that nothing happened, or if it is `idempotent`. If the tool has
a reconciler, each attempt needs its own claim, so one that gives no result is left to reconciliation.
"""

import asyncio
import logging
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from turnlog.core.errors import Refused, StoreUnavailable
from turnlog.core.log.events import CallResult, EventData, ToolCallCompleted, ToolCallUnconfirmed, UnconfirmedCause
from turnlog.core.log.plan_events import PlanMade
from turnlog.core.log.state import NO_EFFECT_CODES, CallState, effect_state
from turnlog.core.schemas.tools import ConnectionState
from turnlog.core.store import connection_credentials
from turnlog.core.store.turn_writer import Interrupted
from turnlog.core.tools import crash_points, jobs
from turnlog.core.tools.authorizer_decisions import RunDecision, assumed_cost, failed, unknown
from turnlog.core.tools.call_context import CallContext
from turnlog.core.tools.context import internals_of
from turnlog.core.tools.errors import InvalidInput, NotFound, OutcomeUnknown, Retryable, ToolError
from turnlog.core.tools.handler_output import HandlerOutput
from turnlog.core.tools.progress import ProgressReporter
from turnlog.core.tools.questions import Question, Suspension
from turnlog.core.tools.reconciliation.attempts import WatchedHandler
from turnlog.core.tools.results import sanitize
from turnlog.core.tools.return_types import describe_violations
from turnlog.core.tools.suspension import MAX_QUESTIONS, suspend_for_input, suspend_for_steps

logger = logging.getLogger(__name__)

QUICK_RETRY_PAUSES_S = (0.1, 0.3)
MAX_REQUESTED_RETRIES = 5
START_WITHIN_S = 5.0

# What ordinary code raises for a wrong argument.
ARGUMENT_ERRORS = (LookupError, ValueError)

CONNECTION_STATE_AFTER: dict[str, ConnectionState] = {
    "connection_expired": "needs_sign_in",
    "connection_revoked": "revoked",
}


@dataclass(slots=True)
class Returned:
    value: Any


class NotDispatched:
    """The handler was not called, because the turn was cancelled or ran out of time."""


HandlerOutcome = Returned | NotDispatched | Exception


class HandlerRunner:
    """One run of a call. Create it before the claim is committed, since `START_WITHIN_S` counts from then."""

    def __init__(self, call_context: CallContext, call: CallState, run: RunDecision) -> None:
        self._call_context, self._writer = call_context, call_context.writer
        self._call, self._run, self._spec = call, run, run.spec
        self._is_read = run.spec.effect == "read"
        self.is_plain_read = self._is_read and not (run.spec.metered or run.spec.hands_off)
        self._start_by = time.monotonic() + START_WITHIN_S
        # Whether an earlier attempt may have taken effect.
        self._may_have_acted = call.may_have_acted and not call.waiting
        # A held call has been running remotely since before its question, so it may have taken effect.
        self._was_held = bool(call.waiting and call.waiting.held) and not self._is_read
        limits, check = self._writer.store.limits, call_context.content_check(call)
        self._output = HandlerOutput(
            run.spec, call, call_context.caller, limits, call_context.secrets, run.credential, check
        )

    async def events(self) -> list[EventData]:
        """Run the call. Returns its result, or the events that suspend it."""
        began_at = time.monotonic()
        outcome = await self._run_with_retries()
        value = outcome.value if isinstance(outcome, Returned) else None
        is_refused = _is_expected_failure(outcome) or isinstance(outcome, NotDispatched)
        if self._call.job_id and isinstance(value, (Question, Suspension)):
            outcome, value, is_refused = ToolError("A tool that starts a job cannot ask a question."), None, True
        if self._call.job_id and (not is_refused or await self._has_job_reported()):
            # Wait even if the submit got no response: the provider may have the job, and may still report on it.
            vendor_id = jobs.vendor_id_in(value, self._output.secrets)
            job_wait = jobs.waiting_event(self._call, self._spec, unconfirmed=self._may_have_acted, vendor_id=vendor_id)
            return [job_wait.model_copy(update=self._output.reported_cost)]
        if isinstance(value, PlanMade):
            return suspend_for_steps(self._call, value)
        if isinstance(value, (Question, Suspension)):
            first, *rest = await self._suspend(value.suspension() if isinstance(value, Question) else value)
            return [first.model_copy(update=self._output.reported_cost), *rest]
        result = await self._result_of(outcome)
        # A claim whose commit took all its time has not acted, but is owed an attempt like one that was cut off.
        is_late = isinstance(outcome, NotDispatched) and not self._writer.cancelled
        if self._call.is_reconcilable and (is_late or effect_state(result) == "unknown"):
            return [self._unconfirmed(outcome)]
        may_be_charged = self._may_have_acted or not is_refused
        cost = self._output.reported_cost or (assumed_cost(self._call) if may_be_charged and self._is_uncharged else {})
        result = result.model_copy(update={"duration_ms": int((time.monotonic() - began_at) * 1000), **cost})
        handoff = internals_of(self._output.contexts[-1]).handoff if isinstance(result, ToolCallCompleted) else None
        return [result, handoff] if handoff else [result]

    async def _has_job_reported(self) -> bool:
        """If a report has arrived, the provider has the job, whatever its response to the submit was."""
        if self._call.job_id:
            await self._writer.commit()
        return self._call.report is not None

    @property
    def _is_uncharged(self) -> bool:
        return all(waiting.cost_nano_usd is None for waiting, _, _ in self._call.answered)

    async def _suspend(self, suspension: Suspension) -> list[EventData]:
        call = self._call
        if self._may_have_acted:
            return [unknown(call, "One try was cut off, and the next asked a question.")]
        if self._writer.state.command.never_asks:
            code, cause = "denied", "The tool had a question for a person, and this run asks nobody."
        elif len(call.answered) >= MAX_QUESTIONS:
            code, cause = "unavailable", f"The tool asked more than {MAX_QUESTIONS} questions."
        else:
            try:
                return await self._ask(suspension)
            except Refused as refusal:
                code, cause = "denied", f"The tool had a question for a person, which was withheld. {refusal.detail}"
        return [unknown(call, cause) if suspension.held and not self._is_read else failed(call, code, cause)]

    async def _ask(self, suspension: Suspension) -> list[EventData]:
        """Raises Refused."""
        secrets, lifetime_s = self._output.secrets, self._call_context.tool_runtime.approvals.expires_s
        if check := self._output.check:
            message = await check.text("question", sanitize(suspension.message, secrets, untrusted=True))
            suspension = replace(suspension, message=message)
        return suspend_for_input(self._call, self._writer.state.agent, self._spec, suspension, lifetime_s, secrets)

    async def _run_with_retries(self) -> HandlerOutcome:
        outcome = await self._attempt()
        if self._call.is_reconcilable:
            return outcome
        # A metered read is not retried: its reservation covers one attempt, and the vendor may charge for each.
        for pause_s in QUICK_RETRY_PAUSES_S if self.is_plain_read or self._spec.idempotent else ():
            # Retrying does not help a read that timed out or rejected its arguments.
            is_final = _is_expected_failure(outcome) or (
                self._is_read and isinstance(outcome, (Interrupted, *ARGUMENT_ERRORS))
            )
            if not isinstance(outcome, Exception) or is_final or not await self._pause(pause_s):
                break
            outcome = await self._attempt()
        return outcome

    async def _attempt(self) -> HandlerOutcome:
        """One attempt, within one timeout. It includes the waits and retries that `Retryable.after_s` asks for."""
        deadline = time.monotonic() + min(self._spec.timeout_s, self._writer.remaining_s)
        if self._call.is_reconcilable:
            deadline = min(deadline, self._call_context.tool_runtime.attempts.deadline_of(self._call))
        outcome = await self._dispatch(deadline)
        for _ in range(MAX_REQUESTED_RETRIES):
            delay_s = outcome.after_s if isinstance(outcome, Retryable) else None
            # Keep some time for the retry, or it would time out with an unknown outcome.
            latest_s = deadline - time.monotonic() - self._spec.timeout_s / 10
            if not isinstance(delay_s, (int, float)) or not delay_s < latest_s or not await self._pause(delay_s):
                break
            if await self._has_job_reported():
                break
            outcome = await self._dispatch(deadline)
        return outcome

    async def _dispatch(self, deadline: float) -> HandlerOutcome:
        writer = self._writer
        if not self._is_read:
            await self._confirm_lease()
        if writer.cancelled or (timeout_s := deadline - time.monotonic()) <= 0:
            return NotDispatched()
        self._output.contexts.append(context := self._call_context.context(self._call, timeout_s, self._run.credential))
        # A cancel does not interrupt a write, because that would only make its outcome unknown.
        wait = writer.until_cancelled if self._is_read else writer.until_timeout
        watched = WatchedHandler(self._output) if self._call.is_reconcilable else None
        try:
            with (
                ProgressReporter(writer, self._call, lambda: self._output.secrets, self._output.check) as progress,
                ExitStack() as wrappers,
            ):
                internals_of(context).report_progress = progress.report
                if not self._is_read:
                    internals_of(context).create_follow_up = self._call_context.tool_runtime.follow_ups.for_attempt(
                        self._call_context.caller, context.turn_id, writer.root, context.idempotency_key
                    )
                for wrapper in self._call_context.tool_runtime.call_wrappers:
                    wrappers.enter_context(wrapper(context.turn_id, self._call.call_id))
                arguments = await self._spec.coerced(self._call.arguments)
                work = watched.run(arguments) if watched else self._spec.handler.run(arguments, context)
                value = await wait(work, timeout_s)
        except Exception as error:
            if self._is_read and self._spec.builtin and isinstance(error, StoreUnavailable):
                raise  # the turn goes on from its log when the store is back
            if self._is_read and isinstance(error, ARGUMENT_ERRORS):
                # The cause may be a bug in the tool, so log where it was raised.
                frame = traceback.extract_tb(error.__traceback__)[-1]
                logger.warning(
                    "tool %s raised %s at %s:%s", self._spec.name, type(error).__name__, frame.filename, frame.lineno
                )
            elif not _is_expected_failure(error):
                self._may_have_acted = not self._is_read
                self._output.log(error)
                if watched:
                    await self._call_context.tool_runtime.attempts.watch(writer, self._call, watched)
            return error
        finally:
            # It leads back to this runner, and the cycle would hold the whole turn until a garbage collection.
            internals_of(context).report_progress = None
        crash_points.reach("handler_returned")
        return Returned(value)

    async def _confirm_lease(self) -> None:
        """After a long pause, another runner may own the thread. An empty commit checks the fencing token."""
        allowance_s = START_WITHIN_S
        while time.monotonic() > self._start_by:
            self._start_by = time.monotonic() + allowance_s
            await self._writer.commit()
            allowance_s *= 2

    async def _pause(self, seconds: float) -> bool:
        """Sleep before a retry. False if the turn was cancelled or ran out of time."""
        try:
            await self._writer.until_cancelled(asyncio.sleep(seconds), self._writer.remaining_s)
        except Interrupted:
            return False
        return True

    async def _result_of(self, outcome: HandlerOutcome) -> CallResult:
        call, name = self._call, self._spec.name
        if isinstance(outcome, Returned):
            return await self._completed(outcome.value)
        if isinstance(outcome, OutcomeUnknown):
            cause = await self._output.error_text(str(outcome) or f"No answer came from {name}.", untrusted=True)
            return failed(call, "unavailable", cause) if self._is_read else unknown(call, cause)
        if isinstance(outcome, ToolError):
            return await self._failed(outcome)
        if self._is_read and isinstance(outcome, ARGUMENT_ERRORS):
            return await self._failed(_as_tool_error(outcome))
        if isinstance(outcome, (NotDispatched, Interrupted)):
            if self._may_have_acted or self._was_held:
                return unknown(call, f"The tool {name} did not finish in time.")
            if self._writer.cancelled or isinstance(outcome, NotDispatched):
                return failed(call, "cancelled", "The turn was stopped before this call had done anything.")
            return failed(call, "timeout", f"The tool {name} did not answer in time.")
        cause = f"The tool {name} failed with {type(outcome).__name__}."
        if self._may_have_acted:
            return unknown(call, cause, fault=True)
        return failed(call, "internal_error", cause, fault=True)

    async def _failed(self, error: ToolError) -> CallResult:
        if self._run.connection and (state := CONNECTION_STATE_AFTER.get(error.code)):
            await self._writer.write_best_effort(
                connection_credentials.mark_refused, self._call_context.caller, self._run.connection, state
            )
        # A refusal of this attempt says nothing about the previous one.
        if self._may_have_acted or (self._was_held and error.code in NO_EFFECT_CODES):
            return unknown(self._call, f"One try was cut off, and the next ended {error.code}.")
        untrusted = self._spec.untrusted
        message = await self._output.error_text(str(error) or type(error).__name__, untrusted=untrusted)
        # Only the invoker may report `budget_exhausted`.
        code = ToolError.code if error.code == "budget_exhausted" else error.code
        return failed(self._call, code, message, untrusted=untrusted)

    async def _completed(self, value: Any) -> CallResult:
        result, blobs = await self._output.result(value)
        # Attach them after the last await, so that they are committed with the event that refers to them.
        for blob in blobs:
            self._writer.attach(blob)
        return result

    def _unconfirmed(self, outcome: HandlerOutcome) -> ToolCallUnconfirmed:
        assert self._call.claim
        cause: UnconfirmedCause = "no_response" if isinstance(outcome, ToolError) else "fault"
        return ToolCallUnconfirmed(
            call_id=self._call.call_id,
            tool=self._call.tool,
            cause="timeout" if isinstance(outcome, (Interrupted, NotDispatched)) else cause,
            cost_nano_usd=self._output.reported_cost.get("cost_nano_usd"),
            claimed_ms=self._call.claim.claimed_ms,
        )


def _is_expected_failure(outcome: HandlerOutcome) -> bool:
    """Whether the handler raised an expected failure, so that the outcome is known."""
    return isinstance(outcome, ToolError) and not isinstance(outcome, OutcomeUnknown)


def _as_tool_error(error: LookupError | ValueError) -> ToolError:
    # Pydantic's own message quotes the input, which may be a secret.
    message = f"{type(error).__name__}: {describe_violations(error) if isinstance(error, ValidationError) else error}"
    return NotFound(f"Nothing was found. {message}") if isinstance(error, LookupError) else InvalidInput(message)
