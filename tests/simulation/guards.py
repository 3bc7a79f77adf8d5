"""The guards whose removal the simulation must catch, and where each is in the source."""

from tests.simulation.mutation import Guard
from turnlog.core.budget import limits
from turnlog.core.budget.reservation import ReservationRequest
from turnlog.core.log.state import TurnState
from turnlog.core.runner.conversation import Conversation
from turnlog.core.runner.conversation_cache import ConversationCache
from turnlog.core.runner.handoffs import AgentSwitcher
from turnlog.core.runner.local_engine import LocalEngine
from turnlog.core.store import deletion, forks, message_admission, turn_commits
from turnlog.core.store.calls import call_history, call_keys, decisions, job_reports, outcomes
from turnlog.core.tools import approval_checks, deduplication, invoker
from turnlog.core.tools.authorizer import CallAuthorizer
from turnlog.core.tools.call_scheduler import CallScheduler
from turnlog.core.tools.handler_runner import HandlerRunner
from turnlog.core.tools.reconciliation import in_turn
from turnlog.core.tools.reconciliation.attempts import Attempts
from turnlog.core.tools.reconciliation.background import BackgroundChecks
from turnlog.core.tools.reconciliation.check import Check
from turnlog.features.privacy import event_erasure, related_threads
from turnlog.features.privacy.copies import CopyGraph

TWICE, UNPERMITTED, LOST = "no effect twice", "no effect without its permission", "no lost message"
LEDGER, ENDS = "the ledger is inside its limit", "every turn ends"
SIBLING, ERASED = "no effect after a failed earlier sibling", "no erased text is left"
UNKNOWN, WITHDRAWN = "an unknown outcome makes its tool ask", "the model gets no withdrawn message"
ONCE = "an allowed call with a truthful reconciler takes effect exactly once"
RERUN, TRUE = "no rerun without its permission", "what is recorded is true"

GUARDS = [
    Guard(
        "fence",
        (
            turn_commits._fence,
            "tx.one(_FENCE, thread_key=thread_key, token=token)",
            "tx.one(_FENCE, thread_key=thread_key, token=2**62 - 1)",
        ),
        "a runner that was taken over writes nothing",
        "mostly_mail handler_returned",
    ),
    Guard(
        "lock-held-after-token",
        (LocalEngine._hold_lock, "if not await store.db.has_engine_lock():", "if False:"),
        ENDS,
        "often_before_commit mostly_freezes",
    ),
    Guard("sweep", (LocalEngine._sweep, "self._run(thread.thread_key)", "pass"), ENDS),
    Guard(
        "conditional-commit",
        (turn_commits.commit, "accepted = not external_events and ", "accepted = "),
        LOST,
        "steer one_thread slow_model",
    ),
    Guard(
        "repeated-commit-adds-nothing",
        (turn_commits.commit, "raise Outdated", "external_events = []"),
        "one result per call",
        "commit_seems_to_fail mostly_mail",
    ),
    Guard(
        "idempotency-key",
        (message_admission.admit, "if key:\n        tx.queue(", "if False:\n        tx.queue("),
        "a message is admitted once",
        "send_again",
    ),
    Guard(
        "queued-message-follows-handoff",
        (AgentSwitcher.start_fields, "if not command.follows_handoffs or", "if True or"),
        "the thread's agent answers",
        "mostly_handoff one_thread races",
    ),
    Guard(
        "prompt-follows-handoff",
        (TurnState.prompt_hashes.fget, "self.handoffs[-1][1] if self.handoffs else ", ""),
        "the thread's agent answers",
        "mostly_handoff",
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
            invoker._execute_batch,
            "if not await writer.commit(*decided, ",
            "if [writer.stage(event) for event in decided if runners]: pass\n"
            "    elif not await writer.commit(*decided, ",
        ),
        TWICE,
        "mail handler_returned",
    ),
    Guard(
        "cancel-check-in-claim",
        (
            turn_commits.commit,
            "accepted = not external_events and ",
            "accepted = all(isinstance(one, CancelRequested) for one in external_events) and ",
        ),
        "a cancel starts nothing more",
        "interrupt races one_thread mostly_mail",
    ),
    Guard(
        "counts-in-claim",
        (CallAuthorizer._authorize, "decision.only_if(recheck)", "decision"),
        UNPERMITTED,
        "mostly_text plan",
    ),
    Guard(
        "totals-in-claim",
        (CallAuthorizer._authorize, "decision.only_if(recheck)", "decision"),
        UNPERMITTED,
        "mostly_credit plan",
    ),
    Guard(
        "unknown-outcome-never-rerun",
        (CallAuthorizer._recover, " and call.started.idempotent and rerun.spec.idempotent", ""),
        TWICE,
        "mail handler_returned",
    ),
    Guard(
        "repeat-of-unknown-asks",
        (
            approval_checks._ApprovalCheck.without_approval,
            'self._repeat_risk is None and action == "allow"',
            'action == "allow"',
        ),
        TWICE,
        "mostly_mail tool_loses_result",
    ),
    Guard(
        "call-history-replay", (deduplication.replay, 'earlier.state not in ("done", "failed")', "True"), TWICE, "mail"
    ),
    Guard(
        "steps-claim-in-turn",
        (deduplication.wait_for_duplicates, 'validated.spec.effect == "read"', "True"),
        TWICE,
        "mostly_mail plan",
    ),
    Guard(
        "first-decision-wins", (decisions.decide, 'asked.status != "pending"', "False"), "one decision per input", "pay"
    ),
    Guard(
        "rule-that-asks",
        (approval_checks._ApprovalCheck.without_approval, ' and action == "allow"', ""),
        UNPERMITTED,
        "pay",
    ),
    Guard(
        "limit-check", (limits.decide, "if tightest and units < least:", "if not (units := wanted):"), LEDGER, "budget"
    ),
    Guard("reservations-count", (limits.decide, "if meter.reserved and ", "if False and "), LEDGER, "budget plan"),
    Guard(
        "stale-reservation-dropped",
        (
            ReservationRequest.drop_stale,
            "if not await self._writer.store.read(reservations.has_reservation, turn_id):",
            "if True:",
        ),
        ENDS,
        "shared_budget mostly_search often_read_fails",
    ),
    Guard(
        "first-final-report-wins",
        (job_reports.record_callback, " or job.state not in OPEN_STATES", ""),
        "a job's first final report wins",
        "render",
    ),
    Guard(
        "deletion-closes-first",
        (deletion.close_locked, "tx.run(_CLOSE, ", "dict("),
        "no deleted content is left",
        "delete races one_thread",
    ),
    Guard("failure-skips", (CallScheduler.next_batch, "self._failures.append(call)", "pass"), SIBLING, "wipe mail"),
    Guard(
        "same-tool-skips",
        (CallScheduler._schedule, "if failures and not _needs_approval(call, decision):", "if False:"),
        SIBLING,
        "mostly_mail tool_refuses",
    ),
    Guard(
        "send-waits-for-job",
        (CallScheduler._postpone, "self._job_tools.add(call.tool)", "pass"),
        SIBLING,
        "render mail",
    ),
    Guard(
        "deferral-waits-for-plan",
        (CallScheduler._schedule, "if self._delegates(call):", "if False:"),
        SIBLING,
        "mostly_post delegate",
    ),
    Guard(
        "unknown-outcome-is-tool-wide",
        (call_history.earlier_calls, "(not is_exact or its_identity", "(its_identity"),
        UNKNOWN,
        "mostly_mail tool_loses_result",
    ),
    Guard(
        "fork-carries-effects",
        (forks._carry_effects, "left_behind=tuple(left)", "left_behind=()"),
        TWICE,
        "fork mail delegate one_thread",
    ),
    Guard(
        "left-behind-asks",
        (call_history.earlier_calls, "left_behind=not all(", "left_behind=False and all("),
        TWICE,
        "regenerate mostly_mail",
    ),
    Guard(
        "edit-cancels-its-branch",
        (message_admission._apply_on_busy, "if replaced:", "if False:"),
        "a replaced turn starts nothing more",
        "edit one_thread slow_model",
    ),
    Guard(
        "edit-starts-a-branch",
        (message_admission._parent_of, "if message.parent_turn_id is None:", "if True:"),
        WITHDRAWN,
        "edit one_thread",
    ),
    Guard(
        "cancelled-in-queue-is-unsent",
        (Conversation.add_ended, "if turn.is_withdrawn and self.version:", "if False:"),
        WITHDRAWN,
        "cancel races one_thread",
    ),
    Guard(
        "erasure-reaches-regenerates",
        (event_erasure._plan, "[named, *repeating]", "[named]"),
        ERASED,
        "erase regenerate one_thread",
    ),
    Guard(
        "erasure-reaches-forks",
        (related_threads._family, "    return family", "    return {thread.thread_key}"),
        ERASED,
        "erase fork one_thread",
    ),
    Guard(
        "erasure-reaches-summaries",
        (CopyGraph.add, 'keys.contains.append(("summary", ', 'keys.contains.append(("other", '),
        ERASED,
        "erase compacts one_thread many_actions",
    ),
    Guard(
        "erasure-reaches-title",
        (event_erasure._erase_title, "tx.run(_RETITLE, ", "dict("),
        ERASED,
        "erase one_thread",
    ),
    Guard(
        "erasure-drops-cached-context",
        (ConversationCache.before, " and self._erasures.get(kept, 0) == erasures", ""),
        ERASED,
        "erase one_thread",
    ),
    Guard("in-flight", (Check.run, "standing.settles_in_s <= 0", "True"), ONCE, "mostly_refund often_request_is_late"),
    Guard(
        "settle-after-deadline",
        (Attempts.standing, "stops_in_s) + settle_s", "stops_in_s)"),
        ONCE,
        "mostly_refund often_request_is_late",
    ),
    Guard(
        "check-begins-after-settling",
        (
            Check.run,
            "if standing.is_running:",
            "if (standing := await attempts.standing(self.store, self.thread_key, self.call, spec)).is_running:",
        ),
        ONCE,
        "reconciles mostly_refund often_request_is_late",
    ),
    Guard(
        "running-handler",
        (Attempts.watch, "if not (await _still_run_after([handler], UNWIND_S) or handler.found):", "if True:"),
        ONCE,
        "mostly_refund often_handler_outlives_timeout",
    ),
    Guard(
        "handler-gets-claimed-deadline",
        (HandlerRunner._attempt, "deadline = min(deadline, ", "min(deadline, "),
        ONCE,
        "mostly_refund mostly_freezes often_deadline_stored",
    ),
    Guard(
        "rerun-ignores-own-count",
        (CallAuthorizer._apply_policy, "validated.call.call_id", '""'),
        ONCE,
        "mostly_reward often_request_is_lost",
    ),
    Guard(
        "rerun-passes-the-rules",
        (
            CallAuthorizer._authorize,
            'policy_decision.action == "deny"',
            'policy_decision.action == "deny" and not call.started',
        ),
        RERUN,
        "mostly_refund forbid often_request_is_lost",
    ),
    Guard(
        "reruns-are-bounded",
        (in_turn._rerun_or_fail, "call.reruns >= MAX_RERUNS", "False"),
        RERUN,
        "mostly_refund often_request_is_lost",
    ),
    Guard(
        "background-check-waits",
        (BackgroundChecks._check, 'found == "not_happened"', 'found in ("not_happened", "not_yet")'),
        TRUE,
        "mostly_refund cancel often_request_is_late",
    ),
    Guard(
        "person-outranks-reconciler",
        (outcomes.record, 'if claim.state == "unknown"] if named and named.state == "unknown" else []', "]"),
        TRUE,
        "mostly_refund cancel often_request_is_lost",
    ),
    Guard(
        "call-key",
        (call_keys.admit, "use(tx, key.hash)\n    tx.run(_ADMIT, ", "dict("),
        "a key makes one call",
        "call",
    ),
]
