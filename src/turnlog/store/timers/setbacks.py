"""After the clock is set back, what was timed by the old one would wait until the new one catches up."""

from dataclasses import replace

from sqlalchemy import bindparam, select

from turnlog.domain.errors import Damaged
from turnlog.domain.ids import now_ms, parse_rfc3339
from turnlog.domain.jsontext import decode
from turnlog.domain.timing import InvalidTiming, first_after, timing_of
from turnlog.log.events import TurnPaused
from turnlog.store import cold, outbox
from turnlog.store.sql import Tx, word
from turnlog.store.store import Store
from turnlog.store.tables import events, turns
from turnlog.store.timers import pauses, schedules
from turnlog.store.timers.schedules import ScheduleRow

# The clocks of a cluster's machines may differ by this much.
SLACK_MS = 30_000
AT_ONCE = 100

_PAUSES = (
    select(*cold.STORED, turns.c.thread_key, turns.c.turn_id, turns.c.wake_ms)
    .join_from(turns, events, (events.c.thread_key == turns.c.thread_key) & (events.c.seq > turns.c.first_seq))
    .where(turns.c.wake_ms > bindparam("after_ms"), events.c.type == word(TurnPaused.type))
)


async def mend(store: Store, longest_retry_s: float) -> None:
    """Changes nothing if the clock never went back. Times that were promised, such as an expiry, stay as they are."""
    paused, late, has_deliveries = await store.read_bulky(_stranded, longest_retry_s)
    for pause in paused:
        await store.write(pauses.resume, *pause)
    for schedule in late:
        await store.write(_retime, schedule)
    if has_deliveries:
        await store.write(outbox.bring_forward, longest_retry_s)


def _stranded(tx: Tx, longest_retry_s: float) -> tuple[list[tuple[int, str, int]], list[ScheduleRow], bool]:
    paused, future_ms = [], now_ms() + SLACK_MS
    for row in tx.all(_PAUSES, after_ms=future_ms):
        try:
            event, (thread_key, turn_id, wake_ms) = decode(cold.checked(row).body), row[-3:]
        except Damaged:
            continue
        if parse_rfc3339(event["time"]) > future_ms and parse_rfc3339(event["data"]["until"]) == wake_ms:
            paused.append((thread_key, turn_id, wake_ms))
    late, after = [], ""
    while page := schedules.page(tx, after, AT_ONCE):
        late += [schedule for schedule in page if _sooner_time(tx, schedule)]
        after = page[-1].schedule_id
    return paused, late, outbox.has_later_than(tx, longest_retry_s)


def _retime(tx: Tx, seen: ScheduleRow) -> None:
    schedule = schedules.get(tx, seen.schedule_id, lock=True)
    if schedule and (next_ms := _sooner_time(tx, schedule)):
        schedules.save(tx, replace(schedule, next_ms=next_ms))


def _sooner_time(tx: Tx, schedule: ScheduleRow) -> int | None:
    if schedule.next_ms is None:
        return None
    try:
        next_ms = first_after(timing_of(schedule.defined), now_ms() + SLACK_MS)
    except InvalidTiming:
        return None
    next_ms = schedules.unfired_from(tx, schedule, next_ms) if next_ms and next_ms < schedule.next_ms else None
    return next_ms if next_ms and next_ms < schedule.next_ms else None
