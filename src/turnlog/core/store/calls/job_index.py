"""Reserves a job with its call's claim, and notes what became of the submit."""

from sqlalchemy import bindparam, case, func, insert, update

from turnlog.core.log.events import EventData, ToolCallFailed, ToolCallStarted, ToolCallWaiting
from turnlog.core.store.rows import EventPosition
from turnlog.core.store.sql import Tx, given, matching, word
from turnlog.core.store.tables import jobs
from turnlog.util.ids import parse_rfc3339

OPEN_STATES = ("reserved", "submitted", "refused", "running")

IS_OPEN = jobs.c.state.in_([word(state) for state in OPEN_STATES])

_RESERVE = (
    insert(jobs)
    .inline()
    .values(given("job_id", "provider", "org_id", "user_id", "thread_key", "turn_id", "root_turn_id", "call_id"))
    .values(state="reserved", **given("tool", "created_ms", "max_nano_usd"))
)
_OF_CALL = update(jobs).where(matching(jobs, "thread_key", "call_id"), IS_OPEN)
# A callback may have come first, and what it said stands.
_PARK = _OF_CALL.values(
    state=case((jobs.c.state == "reserved", bindparam("new_state", type_=jobs.c.state.type)), else_=jobs.c.state),
    vendor_id=func.coalesce(jobs.c.vendor_id, bindparam("given_id", type_=jobs.c.vendor_id.type)),
    held_until_ms=case((jobs.c.max_nano_usd > 0, bindparam("until_ms", type_=jobs.c.held_until_ms.type))),
)
_REFUSE = _OF_CALL.where(jobs.c.state == "reserved").values(state="refused")


def note(tx: Tx, at: EventPosition, event: EventData) -> None:
    if at.is_copy:
        return
    match event:
        case ToolCallStarted(job_id=str()):
            tx.run(
                _RESERVE,
                **event.model_dump(include={"job_id", "provider", "call_id", "tool"}),
                org_id=at.thread.org_id,
                user_id=at.thread.user_id,
                thread_key=at.thread.thread_key,
                turn_id=at.turn_id,
                root_turn_id=event.root.turn_id if event.root else at.turn_id,
                created_ms=at.time_ms,
                max_nano_usd=event.max_cost_nano_usd,
            )
        case ToolCallWaiting(on="job", until=str(until)):
            state = "reserved" if event.unconfirmed else "submitted"
            heard = {"new_state": state, "given_id": event.vendor_id, "until_ms": parse_rfc3339(until)}
            tx.run(_PARK, thread_key=at.thread.thread_key, call_id=event.call_id, **heard)
        case ToolCallFailed() if event.duration_ms is not None and event.error.code != "outcome_unknown":
            tx.run(_REFUSE, thread_key=at.thread.thread_key, call_id=event.call_id)
