"""After the clock is set back, what was timed by the old one would wait until the new one catches up."""

from sqlalchemy import bindparam, select

from turnlog.core.errors import Damaged
from turnlog.core.log.events import TurnPaused
from turnlog.core.store import event_bytes, paused_turns
from turnlog.core.store.sql import Tx, word
from turnlog.core.store.store import Store
from turnlog.core.store.tables import events, turns
from turnlog.util.ids import now_ms, parse_rfc3339
from turnlog.util.json_text import decode

# The clocks of a cluster's machines may differ by this much.
SLACK_MS = 30_000

_PAUSES = (
    select(*event_bytes.STORED, turns.c.thread_key, turns.c.turn_id, turns.c.wake_ms)
    .join_from(turns, events, (events.c.thread_key == turns.c.thread_key) & (events.c.seq > turns.c.first_seq))
    .where(turns.c.wake_ms > bindparam("after_ms"), events.c.type == word(TurnPaused.type))
)


async def mend(store: Store) -> None:
    """Changes nothing if the clock never went back. Times that were promised, such as an expiry, stay as they are."""
    for pause in await store.read_in_thread(_stranded):
        await store.write(paused_turns.resume, *pause)
    for extension in store.extensions:
        if extension.after_clock_rollback:
            await extension.after_clock_rollback(store)


def _stranded(tx: Tx) -> list[tuple[int, str, int]]:
    paused, future_ms = [], now_ms() + SLACK_MS
    for row in tx.all(_PAUSES, after_ms=future_ms):
        try:
            event, (thread_key, turn_id, wake_ms) = decode(event_bytes.checked(row).body), row[-3:]
        except Damaged:
            continue
        if parse_rfc3339(event["time"]) > future_ms and parse_rfc3339(event["data"]["until"]) == wake_ms:
            paused.append((thread_key, turn_id, wake_ms))
    return paused
