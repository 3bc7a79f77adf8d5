"""Full-text search of a user's threads. It scans the log itself, so there is no index to store, repair or erase."""

import re
import unicodedata
from collections.abc import Callable

from sqlalchemy import bindparam, select

from turnlog.core.errors import StoreDamaged
from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import AssistantMessage, UserMessage
from turnlog.core.schemas.threads import ThreadPage
from turnlog.core.store import stored_events, threads
from turnlog.core.store.content import artifacts
from turnlog.core.store.pages import END_OF_LOG
from turnlog.core.store.sql import Tx, matching, sql_literal
from turnlog.core.store.tables import events
from turnlog.util.json_text import JsonObject, decode, one_line
from turnlog.util.units import MIB

# One request reads about this much, then returns a cursor.
SCAN_THREADS = 2000
SCAN_BYTES = 16 * MIB
PAGE_MESSAGES = 200
SNIPPET_CHARS = 140
LEAD_CHARS = 30

#: Takes an event's type and `data`, and returns the part that the caller may see.
FieldFilter = Callable[[str, JsonObject], JsonObject]

_ACCENTS = re.compile("[\u0300-\u036f]")
_MESSAGES = (
    select(*stored_events.STORED)
    .where(matching(events, "thread_key"), events.c.seq < bindparam("before"))
    .where(events.c.type.in_([sql_literal(UserMessage.type), sql_literal(AssistantMessage.type)]))
    .order_by(events.c.seq.desc())
    .limit(PAGE_MESSAGES)
)


def page(tx: Tx, caller: Caller, query: str, before: tuple[int, ...], limit: int, screen: FieldFilter) -> ThreadPage:
    """Threads whose title, or one of whose messages, has every word of the query. Case and accents do not count."""
    words, hits, scanned = _normalize(query).split(), [], 0
    candidates = threads.list_chats(tx, caller, before, SCAN_THREADS + 1)
    for done, (thread, thread_key, cursor) in enumerate(candidates, 1):
        snippet, size = _newest_match(tx, thread_key, words, screen)
        scanned += size
        if snippet or _snippet(thread.title, words):
            hits.append(thread.model_copy(update={"snippet": snippet}))
        if done < len(candidates) and (len(hits) == limit or scanned >= SCAN_BYTES or done == SCAN_THREADS):
            return ThreadPage(threads=hits, has_more=True, next_cursor=cursor)
    return ThreadPage(threads=hits, has_more=False, next_cursor=None)


def _newest_match(tx: Tx, thread_key: int, words: list[str], screen: FieldFilter) -> tuple[str | None, int]:
    before, size = END_OF_LOG, 0
    while rows := tx.all(_MESSAGES, thread_key=thread_key, before=before):
        for row in rows:
            try:
                _, _, _, kind, overflow_id, body, _ = stored_events.checked(row)
                uncut = overflow_id and artifacts.overflow_of(tx, thread_key, overflow_id)
            except StoreDamaged:
                continue  # it is logged, and the other messages can still be searched
            data = decode(uncut) if uncut else decode(body)["data"]
            size += len(body) + len(data["text"])
            if snippet := _snippet(screen(kind, data)["text"], words):
                return snippet, size
        before = rows[-1][1]
    return None, size


def _snippet(text: str, words: list[str]) -> str | None:
    folded = _normalize(text)
    if not words or not all(word in folded for word in words):
        return None
    # Normalization may change the length slightly. The leading context covers the error.
    start = max(0, folded.index(words[0]) * len(text) // len(folded) - LEAD_CHARS)
    return ("…" if start else "") + one_line(text[start:], SNIPPET_CHARS)


def _normalize(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())))
