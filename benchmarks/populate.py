"""Makes a large store quickly, by appending one real turn's events again and again. No server may be running.

The copies called no model, so the ledger has no charge for them, and `turnlog verify` says so.
"""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import text

from turnlog.core.config.settings import LimitSettings
from turnlog.core.log.events import EventData, TurnStarted, UserMessage
from turnlog.core.store import history, profiles, threads
from turnlog.core.store.append import append
from turnlog.core.store.budget import daily_usage
from turnlog.core.store.content import prompts
from turnlog.core.store.schema import Location
from turnlog.core.store.search import index as search_index
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import open_store
from turnlog.util.ids import new_id
from turnlog.util.timestamps import now_ms

BATCH_TURNS = 1000

_SHARE_ALL = (
    text("UPDATE turnlog_threads SET user_id = 'ann' WHERE thread_key > 1"),
    text("INSERT OR IGNORE INTO turnlog_shares SELECT thread_key, '', org_id, 0, updated_ms FROM turnlog_threads"),
)
_ADD_CHARGES = text(
    "WITH RECURSIVE numbers(n) AS (SELECT :first UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :stop) "
    "INSERT INTO turnlog_charges SELECT 'turn', printf('%09d', n), 'default', 'user' || (n / 30 % 20), "
    ":now_ms - n % 30 * 86400000, 'model', 'scripted', 'reply', 'ok', 100, 0, 10, 0, NULL, false, false FROM numbers"
)


async def repeat_first_turn(location: Location, thread_ids: Sequence[str]) -> None:
    """Appends a copy of the store's first turn for each entry of `thread_ids`."""
    async with open_store(location, LimitSettings(), migrate=False) as store:
        events = await store.read(first_turn)
        for start in range(0, len(thread_ids), BATCH_TURNS):
            await store.write(add_turns, events, thread_ids[start : start + BATCH_TURNS])


async def index_for_search(location: Location) -> None:
    """Does at once what a server would do in the background, during the measurements. An idle one may be running."""
    async with open_store(location, LimitSettings(), migrate=False) as store:
        while await store.write(search_index.add_batch):
            pass


async def add_shares_and_charges(location: Location, charges: range) -> None:
    """Gives every thread to another user, who shares it with everyone. Adds charges over 30 days, and sums them."""
    async with open_store(location, LimitSettings(), migrate=False) as store:
        await store.write(lambda tx: [tx.run(statement) for statement in _SHARE_ALL])
        await store.write(lambda tx: tx.run(_ADD_CHARGES, first=charges.start, stop=charges.stop, now_ms=now_ms()))
        while await store.write(daily_usage.add_batch):
            pass


def rare_word(thread_id: str) -> str:
    """A word that only this thread has, as its title."""
    return f"{thread_id}x"


def sqlite_location(data: Path) -> Location:
    return Location(data / "turnlog.db")


def first_turn(tx: Tx) -> list[EventData]:
    entries = list(history.entries(tx, thread_key=1))
    return [entry.event for entry in entries if entry.turn_id == entries[0].turn_id]


def add_turns(tx: Tx, events: list[EventData], thread_ids: Sequence[str]) -> None:
    message, started, *rest = events
    assert isinstance(message, UserMessage)
    assert isinstance(started, TurnStarted)
    caller = message.command.caller
    for thread_id in thread_ids:
        threads.create(tx, caller, thread_id, title=rare_word(thread_id))
        thread = threads.lock(tx, caller, thread_id)
        profiles.assign(tx, thread, message.profile)
        for prompt_hash in filter(None, (started.instructions_hash, started.tools_hash)):
            prompts.share(tx, thread.thread_key, prompt_hash)
        opening = message.model_copy(update={"key": None, "parent_turn_id": thread.head_turn_id})
        append(tx, thread, new_id("turn"), [opening, started, *rest])
