"""Runs the handler of one started call, and says truthfully what came of it.

A write or a send is dispatched again only if its handler said that nothing happened, or it is `idempotent`.
"""

import asyncio
import logging
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from turnlog.core.log.events import CallResult, EventData, ToolCallCompleted
from turnlog.core.log.state import NOTHING_HAPPENED, CallState
from turnlog.core.log.step_events import PlanMade
from turnlog.core.schemas.tools import ConnectionState
from turnlog.core.store.calls import connections
from turnlog.core.store.content.attachments import NewFile
from turnlog.core.store.turn_writer import Interrupted
from turnlog.core.tools import crash_points, jobs
from turnlog.core.tools.argument_masking import secret_arguments
from turnlog.core.tools.call_context import CallContext
from turnlog.core.tools.context import ToolContext, inner
from turnlog.core.tools.errors import InvalidInput, NotFound, OutcomeUnknown, Retryable, ToolError
from turnlog.core.tools.questions import Question, Suspension
from turnlog.core.tools.redaction import longest_first, redact_text, secrets_in
from turnlog.core.tools.results import READER_TOOL, Bounded, bound, bound_message
from turnlog.core.tools.return_types import describe_faults
from turnlog.core.tools.serialization import TooLarge
from turnlog.core.tools.suspension import MAX_QUESTIONS, parking_events, parking_on_steps
from turnlog.core.tools.verdicts import Run, assumed_cost, failed, unknown
from turnlog.util.truncation import cut_middle
from turnlog.util.units import KIB

logger = logging.getLogger(__name__)

QUICK_RETRY_PAUSES_S = (0.1, 0.3)
MAX_FILES = 10
MAX_NAMED_DELAYS = 5
START_WITHIN_S = 5.0
SMALL_RESULT_CHARS = 16 * KIB
MAX_TRACE_CHARS = 32 * KIB

# What ordinary code raises for a mistyped argument.
BAD_ARGUMENT = (LookupError, ValueError)
# These return stored results, whose masks are the server's.
STORED_RESULT_TOOLS = (READER_TOOL, jobs.COLLECT_TOOL)

REFUSED_CREDENTIAL: dict[str, ConnectionState] = {
    "connection_expired": "needs_sign_in",
    "connection_revoked": "revoked",
}


@dataclass(frozen=True, slots=True)
class Returned:
    value: Any


class NotDispatched:
    """The turn was cancelled, or ran out of time, first."""


Outcome = Returned | NotDispatched | Exception


class Execution:
    """Make it before the claim is committed: the time within which the handler must start runs from then."""

    def __init__(self, call_context: CallContext, call: CallState, run: Run) -> None:
        self._call_context, self._writer, self._call, self._run, self._spec = (
            call_context,
            call_context.writer,
            call,
            run,
            run.spec,
        )
        self._is_read = run.spec.effect == "read"
        self.is_plain_read = self._is_read and not run.spec.metered
        self._start_by = time.monotonic() + START_WITHIN_S
        # Whether an earlier try may have taken effect.
        self._in_doubt = run.start is None and not self._is_read
        # A held call has been under way since before its question, so "nothing happened" cannot be said of it.
        self._was_held = bool(call.waiting and call.waiting.held) and not self._is_read
        self._contexts: list[ToolContext] = []

    @property
    def _secrets(self) -> tuple[str, ...]:
        gathered = [credential for context in self._contexts for credential in inner(context).credentials]
        held = secrets_in([self._run.credential, *gathered]) if gathered or self._run.credential else ()
        held += secret_arguments(self._call)
        # A turn's token looks the same inside JSON and inside a URL.
        tokens = [context.turn_token for context in self._contexts[:1] if context.turn_token]
        return (
            longest_first((*tokens, *held, *self._call_context.secrets))
            if tokens or held
            else self._call_context.secrets
        )

    async def events(self) -> list[EventData]:
        """The call's result, or the events that park it."""
        began_at = time.monotonic()
        outcome = await self._try_enough()
        value = outcome.value if isinstance(outcome, Returned) else None
        is_refused = _is_reported(outcome) or isinstance(outcome, NotDispatched)
        if self._call.job_id and isinstance(value, (Question, Suspension)):
            outcome, value, is_refused = ToolError("A tool that starts a job cannot ask a question."), None, True
        if self._call.job_id and (not is_refused or await self._has_job_reported()):
            # With no answer too: the provider may have the job, and then its report still finds the call.
            vendor_id = jobs.vendor_id_in(value, self._secrets)
            parked = jobs.parked(self._call, self._spec, unconfirmed=self._in_doubt, vendor_id=vendor_id)
            return [parked.model_copy(update=self._reported_cost())]
        if isinstance(value, PlanMade):
            return parking_on_steps(self._call, value)
        if isinstance(value, (Question, Suspension)):
            first, *rest = self._park(value.suspension() if isinstance(value, Question) else value)
            return [first.model_copy(update=self._reported_cost()), *rest]
        result = await self._conclude(outcome)
        may_be_charged = self._in_doubt or not is_refused
        cost = self._reported_cost() or (assumed_cost(self._call) if may_be_charged and self._is_uncharged else {})
        return [result.model_copy(update={"duration_ms": int((time.monotonic() - began_at) * 1000), **cost})]

    async def _has_job_reported(self) -> bool:
        """If so the provider has the job, whatever it answered to the submit."""
        if self._call.job_id:
            await self._writer.commit()
        return self._call.report is not None

    @property
    def _is_uncharged(self) -> bool:
        return all(waiting.cost_nano_usd is None for waiting, _, _ in self._call.answered)

    def _reported_cost(self) -> dict[str, Any]:
        costs = [cost for context in self._contexts for cost in inner(context).costs_nano_usd]
        return {"cost_nano_usd": sum(costs), "cost_estimated": False} if costs else {}

    def _park(self, suspension: Suspension) -> list[EventData]:
        call = self._call
        if self._in_doubt:
            return [unknown(call, "One try was cut off, and the next asked a question.")]
        if self._writer.state.command.never_asks:
            cause = "The tool had a question for a person, and this run asks nobody."
            return [unknown(call, cause) if suspension.held and not self._is_read else failed(call, "denied", cause)]
        if len(call.answered) >= MAX_QUESTIONS:
            cause = f"The tool asked more than {MAX_QUESTIONS} questions."
            return [
                unknown(call, cause) if suspension.held and not self._is_read else failed(call, "unavailable", cause)
            ]
        return parking_events(
            call, self._spec, suspension, self._call_context.tool_runtime.approvals.expires_s, self._secrets
        )

    async def _try_enough(self) -> Outcome:
        outcome = await self._try_once()
        # A metered read has money for one try, and the vendor may charge for each.
        for pause_s in QUICK_RETRY_PAUSES_S if self.is_plain_read or self._spec.idempotent else ():
            # A read that timed out, or refused its arguments, has nothing to find out by trying again.
            settled = _is_reported(outcome) or (self._is_read and isinstance(outcome, (Interrupted, *BAD_ARGUMENT)))
            if not isinstance(outcome, Exception) or settled or not await self._pause(pause_s):
                break
            outcome = await self._try_once()
        return outcome

    async def _try_once(self) -> Outcome:
        """One timeout's worth, within which the delays that the upstream names are waited out."""
        give_up_at = time.monotonic() + min(self._spec.timeout_s, self._writer.remaining_s)
        outcome = await self._dispatch(give_up_at)
        for _ in range(MAX_NAMED_DELAYS):
            delay_s = outcome.after_s if isinstance(outcome, Retryable) else None
            # Some time must be left over, or the next try would be cut off with its outcome unknown.
            latest_s = give_up_at - time.monotonic() - self._spec.timeout_s / 10
            if not isinstance(delay_s, (int, float)) or not delay_s < latest_s or not await self._pause(delay_s):
                break
            if await self._has_job_reported():
                break
            outcome = await self._dispatch(give_up_at)
        return outcome

    async def _dispatch(self, give_up_at: float) -> Outcome:
        writer = self._writer
        if not self._is_read:
            await self._confirm_hold()
        if writer.cancelled or (timeout_s := give_up_at - time.monotonic()) <= 0:
            return NotDispatched()
        self._contexts.append(context := self._call_context.context(self._call, timeout_s, self._run.credential))
        # A cancel does not cut a write off: that would only make its outcome unknown.
        wait = writer.until_cancelled if self._is_read else writer.until_timeout
        try:
            with ExitStack() as wrappers:
                for wrapper in self._call_context.tool_runtime.call_wrappers:
                    wrappers.enter_context(wrapper(context.turn_id, self._call.call_id))
                value = await wait(self._spec.handler.run(self._call.arguments, context), timeout_s)
        except Exception as error:
            if self._is_read and isinstance(error, BAD_ARGUMENT):
                # The cause may be a bug instead, and its author needs the place.
                place = traceback.extract_tb(error.__traceback__)[-1]
                logger.warning(
                    "tool %s raised %s at %s:%s", self._spec.name, type(error).__name__, place.filename, place.lineno
                )
            elif not _is_reported(error):
                self._in_doubt = not self._is_read
                self._log(error)
            return error
        crash_points.reach("handler_returned")
        return Returned(value)

    async def _confirm_hold(self) -> None:
        """After a pause, such as a frozen process's, the thread may be another's. A commit is refused then."""
        allowance_s = START_WITHIN_S
        while time.monotonic() > self._start_by:
            self._start_by = time.monotonic() + allowance_s
            await self._writer.commit()
            allowance_s *= 2

    async def _pause(self, seconds: float) -> bool:
        """False if there is to be no further try."""
        try:
            await self._writer.until_cancelled(asyncio.sleep(seconds), self._writer.remaining_s)
        except Interrupted:
            return False
        return True

    async def _conclude(self, outcome: Outcome) -> CallResult:
        call, name = self._call, self._spec.name
        if isinstance(outcome, Returned):
            return await self._completed(outcome.value)
        if isinstance(outcome, OutcomeUnknown):
            cause = bound_message(str(outcome) or f"No answer came from {name}.", self._secrets, untrusted=True)
            return failed(call, "unavailable", cause) if self._is_read else unknown(call, cause)
        if isinstance(outcome, ToolError):
            return await self._reported(outcome)
        if self._is_read and isinstance(outcome, BAD_ARGUMENT):
            return await self._reported(_as_tool_error(outcome))
        if isinstance(outcome, (NotDispatched, Interrupted)):
            if self._in_doubt or self._was_held:
                return unknown(call, f"The tool {name} did not finish in time.")
            if self._writer.cancelled or isinstance(outcome, NotDispatched):
                return failed(call, "cancelled", "The turn was stopped before this call had done anything.")
            return failed(call, "timeout", f"The tool {name} did not answer in time.")
        cause = f"The tool {name} failed with {type(outcome).__name__}."
        return unknown(call, cause, fault=True) if self._in_doubt else failed(call, "internal_error", cause, fault=True)

    async def _reported(self, error: ToolError) -> CallResult:
        if self._run.connection and (state := REFUSED_CREDENTIAL.get(error.code)):
            await self._writer.write_aside(
                connections.mark_refused, self._call_context.caller, self._run.connection, state
            )
        # A refusal of this try says nothing of the one before.
        if self._in_doubt or (self._was_held and error.code in NOTHING_HAPPENED):
            return unknown(self._call, f"One try was cut off, and the next ended {error.code}.")
        untrusted = self._spec.untrusted
        message = bound_message(str(error) or type(error).__name__, self._secrets, untrusted)
        # Only the invoker can say that the money is gone.
        code = ToolError.code if error.code == "budget_exhausted" else error.code
        return failed(self._call, code, message, untrusted=untrusted)

    async def _completed(self, value: Any) -> CallResult:
        small = value is None or isinstance(value, (int, float)) or _is_short_text(value)
        bounded = self._bound(value) if small else await asyncio.to_thread(self._bound, value)
        if isinstance(bounded, str):
            ran = "" if self._is_read else " The call itself did take effect: do not repeat it."
            message = bound_message(f"The result {bounded}.", self._secrets, True)
            return failed(self._call, "invalid_output", message + ran)
        files = await self._files()
        # Attached only now, with no wait to come, so that they share the commit of the event that names them.
        for blob in [*files, *([bounded.artifact] if bounded.artifact else ())]:
            self._writer.attach(blob)
        return ToolCallCompleted(
            call_id=self._call.call_id,
            tool=self._call.tool,
            result=bounded.result,
            untrusted=self._spec.untrusted,
            attachments=tuple(file.attachment for file in files),
            discloses=tuple(inner(self._contexts[-1]).disclosed),
            skill=inner(self._contexts[-1]).skill,
            truncated=bounded.artifact is not None,
            artifact_id=bounded.artifact.artifact_id if bounded.artifact else None,
            literal_mask=bounded.literal_mask and self._call.tool not in STORED_RESULT_TOOLS,
        )

    async def _files(self) -> list[NewFile]:
        limit = self._writer.store.limits.attachment_bytes
        files = [file for file in inner(self._contexts[-1]).files if len(file.content) <= limit][:MAX_FILES]
        return [await asyncio.to_thread(NewFile.of, self._call_context.caller, file) for file in files]

    def _bound(self, value: Any) -> Bounded | str:
        """The result as it is stored, or what is wrong with it."""
        spec, limit = self._spec, self._writer.store.limits.result_bytes
        try:
            if fault := spec.handler.output_fault(value):
                return f"does not fit the tool's schema ({fault})"
            return bound(
                value,
                max_bytes=min(spec.max_bytes or limit, limit),
                max_items=spec.max_items,
                secrets=self._secrets,
                untrusted=spec.untrusted,
            )
        except TooLarge as error:
            return f"cannot be kept: {error}"
        except Exception as error:
            self._log(error)
            return f"cannot be kept: reading it raised {type(error).__name__}"

    def _log(self, error: Exception) -> None:
        if not isinstance(error, (Interrupted, OutcomeUnknown)):
            # Formatted here and not by the logger, so that the credential can be taken out.
            trace = redact_text("".join(traceback.format_exception(error)), self._secrets)
            trace = cut_middle(trace, MAX_TRACE_CHARS)
            logger.error("tool %s failed in turn %s\n%s", self._spec.name, self._writer.state.turn_id, trace)


def _is_reported(outcome: Outcome) -> bool:
    """Whether the handler has said what happened."""
    return isinstance(outcome, ToolError) and not isinstance(outcome, OutcomeUnknown)


def _as_tool_error(error: LookupError | ValueError) -> ToolError:
    # Pydantic's own text quotes the data that it was given.
    said = f"{type(error).__name__}: {describe_faults(error) if isinstance(error, ValidationError) else error}"
    return NotFound(f"Nothing was found. {said}") if isinstance(error, LookupError) else InvalidInput(said)


def _is_short_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= SMALL_RESULT_CHARS
