"""The transactions that fire a schedule. Each records the firing, admits its turn and advances the schedule.

The scheduler prepares a firing from a snapshot of the schedule. The firing is stored only if the schedule still has
that revision. So exactly one process fires each time, and none fires a schedule that has changed since it was read.
"""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from sqlalchemy import insert, select

from turnlog.core.errors import NotFound, Offboarded, Problem
from turnlog.core.log.events import TurnRestored, UserMessage
from turnlog.core.store import audit, carried_keys, profiles, restored, threads, turns
from turnlog.core.store.admission import Admitted
from turnlog.core.store.append import append
from turnlog.core.store.identity import message_rate, users
from turnlog.core.store.sql import Tx, matching
from turnlog.features.schedules import store
from turnlog.features.schedules.schemas import FiringOutcome
from turnlog.features.schedules.store import ScheduleRow
from turnlog.features.schedules.tables import firings
from turnlog.features.schedules.timing import Overdue
from turnlog.util.ids import new_id, now_ms
from turnlog.util.json_text import digest

_RECORD = insert(firings).inline()
_RECALL = select(firings.c.turn_id).where(matching(firings, "schedule_id", "key_hash"))


class Run(NamedTuple):
    """A run that is ready to be admitted."""

    thread_id: str
    opening: UserMessage


@dataclass(frozen=True, slots=True)
class Entry:
    """The outcome of a firing, as it is stored in the schedule's history."""

    outcome: FiringOutcome
    reason: str | None = None
    count: int = 1
    thread_id: str | None = None
    turn_id: str | None = None


STILL_WORKING = Entry("skipped", "still_working")
RAN_BEFORE_RESTORE = Entry("skipped", "lost_in_restore")


def still_works(tx: Tx, schedule: ScheduleRow) -> bool:
    """Whether the last run's thread has an unfinished turn. A waiting turn is unfinished."""
    if schedule.last_turn_id:
        with suppress(NotFound):  # its thread was deleted
            return turns.active(tx, turns.get(tx, schedule.last_turn_id).thread_key) is not None
    return False


def fire(tx: Tx, seen: ScheduleRow, times: Overdue, plan: Run | Entry) -> None:
    """Record a due time and start its run, unless `plan` is a skip or a failure, or the schedule has changed."""
    try:
        users.hold_active(tx, seen.creator)
    except Offboarded:
        store.stop_all(tx, seen.org_id, seen.user_id)
        return
    schedule = store.get(tx, seen.schedule_id, lock=True)
    if schedule is None or schedule.revision != seen.revision:
        return
    if times.missed:
        schedule = _record(tx, schedule, Entry("skipped", "missed", times.missed), due_ms=schedule.next_ms)
    if not store.has_fired(tx, schedule.schedule_id, times.due_ms):
        if carried_keys.has(tx, schedule.creator, schedule.schedule_id, times.due_ms):
            plan = RAN_BEFORE_RESTORE
        elif isinstance(plan, Run):
            doubts = restored.if_before_restore(tx, times.due_ms, restored.FIRING)
            plan = STILL_WORKING if still_works(tx, schedule) else _start(tx, schedule, plan, *doubts)
        schedule = _record(tx, schedule, plan, due_ms=times.due_ms)
    next_ms = store.unfired_from(tx, schedule, times.next_ms)
    store.save(tx, replace(schedule, next_ms=next_ms, status="active" if next_ms else "finished"))


def recall(tx: Tx, schedule: ScheduleRow, key: str | None) -> Admitted | None:
    """The turn that this idempotency key started, if any. The key stays used even after that turn is deleted."""
    turn_id = key and tx.value(_RECALL, schedule_id=schedule.schedule_id, key_hash=digest(key))
    if key and not turn_id:
        carried_keys.refuse(tx, schedule.creator, schedule.schedule_id, key)
    return Admitted(turns.find(tx, schedule.creator, turn_id), is_new=False) if turn_id else None


def run_now(tx: Tx, seen: ScheduleRow, run: Run, key: str | None, *, per_minute: int | None) -> Admitted:
    """Start a run on request. A repeated key returns the earlier turn."""
    users.hold_active(tx, seen.creator)
    schedule = store.find(tx, seen.org_id, seen.schedule_id, lock=True)
    if earlier := recall(tx, schedule, key):
        return earlier
    if still_works(tx, schedule):
        raise Problem(409, "schedule_busy", f"The run {schedule.last_turn_id} has not ended. Wait, or cancel it.")
    message_rate.spend_message(tx, schedule.creator, per_minute)
    started = _start(tx, schedule, run)
    assert started.turn_id
    store.save(tx, _record(tx, schedule, started, key_hash=digest(key) if key else None))
    audit.record(tx, schedule.creator, "schedule.run", schedule_id=schedule.schedule_id, turn_id=started.turn_id)
    return Admitted(turns.get(tx, started.turn_id), is_new=True)


def _start(tx: Tx, schedule: ScheduleRow, run: Run, *doubts: TurnRestored) -> Entry:
    threads.create(tx, schedule.creator, run.thread_id, schedule.defined.name, "execution")
    thread, turn_id = threads.lock(tx, schedule.creator, run.thread_id), new_id("turn")
    assert thread and thread.tip == 0
    profiles.keep(tx, thread, run.opening.profile)
    append(tx, thread, turn_id, [run.opening, *doubts])
    tx.wakeups.append(thread.thread_key)
    return Entry("started", thread_id=run.thread_id, turn_id=turn_id)


def _record(
    tx: Tx, schedule: ScheduleRow, entry: Entry, *, due_ms: int | None = None, key_hash: str | None = None
) -> ScheduleRow:
    """Add a firing to the history. Returns the updated schedule, which the caller must save."""
    number = schedule.firings + 1
    owner_filter = {"schedule_id": schedule.schedule_id, "org_id": schedule.org_id, "user_id": schedule.user_id}
    tx.run(_RECORD, **owner_filter, **asdict(entry), number=number, due_ms=due_ms, key_hash=key_hash, fired_ms=now_ms())
    return replace(schedule, firings=number, last_turn_id=entry.turn_id or schedule.last_turn_id)
