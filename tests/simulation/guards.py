"""The guards whose removal the simulation must catch, and where each is in the source."""

from tests.simulation.removal import Guard
from turnlog.budget import meters
from turnlog.budget.claims import Claim
from turnlog.engines.local import LocalEngine
from turnlog.log.state import TurnState
from turnlog.store import admission, running
from turnlog.store.calls import decisions, jobs
from turnlog.store.retention import deletion
from turnlog.tools import invoker, permits, repeats
from turnlog.tools.judge import Judge
from turnlog.tools.scheduling import Scheduler

TWICE, UNPERMITTED, LOST = "no effect twice", "no effect without its permission", "no lost message"
LEDGER, ENDS = "the ledger is inside its limit", "every turn ends"

GUARDS = [
    Guard(
        "fence",
        (
            running._fence,
            "tx.one(_FENCE, thread_key=thread_key, token=token)",
            "tx.one(_FENCE, thread_key=thread_key, token=2**62 - 1)",
        ),
        "a runner that was taken over writes nothing",
        "mostly_mail handler_returned",
    ),
    Guard(
        "lock-held-after-token",
        (LocalEngine._keep_charge, "if not await store.db.has_sole_use():", "if False:"),
        ENDS,
        "before_commit",
    ),
    Guard("sweep", (LocalEngine._sweep, "self._run(thread.thread_key)", "pass"), ENDS),
    Guard(
        "conditional-commit",
        (running.commit, "accepted = not news and ", "accepted = "),
        LOST,
        "steer one_thread slow_model",
    ),
    Guard(
        "repeated-commit-adds-nothing",
        (running.commit, "raise Outdated", "news = []"),
        "one result per call",
        "commit_seems_to_fail mostly_mail",
    ),
    Guard(
        "idempotency-key", (admission.admit, "tx.run(_REMEMBER, ", "dict("), "a message is admitted once", "send_again"
    ),
    Guard(
        "steer-seen-before-end",
        (TurnState.answer.fget, " or reply.steers_seen < len(self.steers)", ""),
        LOST,
        "steer one_thread slow_model",
    ),
    Guard(
        "claim-before-handler",
        (
            invoker._make,
            "if not await journal.commit(*decided, ",
            "if [journal.stage(event) for event in decided if executions]: pass\n"
            "    elif not await journal.commit(*decided, ",
        ),
        TWICE,
        "mail handler_returned",
    ),
    Guard(
        "cancel-check-in-claim",
        (
            running.commit,
            "accepted = not news and ",
            "accepted = all(isinstance(one, CancelRequested) for one in news) and ",
        ),
        "a cancel starts nothing more",
        "interrupt races one_thread mostly_mail",
    ),
    Guard(
        "counts-in-claim",
        (Judge._authorise, "verdict.only_if(still_right)", "verdict"),
        UNPERMITTED,
        "mostly_text plan",
    ),
    Guard(
        "unknown-outcome-never-rerun",
        (Judge._resume, " and call.started.idempotent and again.spec.idempotent", ""),
        TWICE,
        "mail handler_returned",
    ),
    Guard(
        "repeat-of-unknown-asks",
        (permits._Case.without_approval, 'self._doubt is None and action == "allow"', 'action == "allow"'),
        TWICE,
        "mostly_mail tool_loses_its_answer",
    ),
    Guard(
        "unknown-stored-before-next-call",
        (Scheduler._place, 'call.started and call.started.effect != "read"', "False"),
        TWICE,
        "mostly_mail handler_returned",
    ),
    Guard("journal-replay", (repeats.replay, 'earlier.state not in ("done", "failed")', "True"), TWICE, "mail"),
    Guard(
        "steps-claim-in-turn",
        (repeats.outwait_rivals, 'valid.spec.effect == "read"', "True"),
        TWICE,
        "mostly_mail plan",
    ),
    Guard(
        "first-decision-wins", (decisions.decide, 'asked.status != "pending"', "False"), "one decision per input", "pay"
    ),
    Guard("rule-that-asks", (permits._Case.without_approval, ' and action == "allow"', ""), UNPERMITTED, "pay"),
    Guard(
        "limit-check", (meters.decide, "if tightest and units < least:", "if not (units := wanted):"), LEDGER, "budget"
    ),
    Guard("reservations-count", (meters.decide, "if meter.reserved and ", "if False and "), LEDGER, "budget plan"),
    Guard(
        "stale-reservation-dropped",
        (Claim.drop_stale, "if not await self._journal.store.read(reservations.is_held_by, turn_id):", "if True:"),
        ENDS,
        "budget mostly_search before_claim",
    ),
    Guard(
        "first-final-report-wins",
        (jobs.take, " or job.state not in OPEN_STATES", ""),
        "a job's first final report wins",
        "render",
    ),
    Guard(
        "deletion-closes-first",
        (deletion.close_locked, "tx.run(_CLOSE, ", "dict("),
        "deleted means gone",
        "delete races one_thread",
    ),
]
