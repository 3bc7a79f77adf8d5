"""Maintains and reads the search index. A new message only marks its chat as pending, and `add_batch` indexes it later.

Whatever changes a chat's rows holds the lock on its thread, or acts on a closed thread, so erased words never return.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import bindparam, delete, false, select, true, update

from turnlog.core.log import field_rights
from turnlog.core.log.events import EventData
from turnlog.core.store.row_types import EventPosition
from turnlog.core.store.search import full_text, messages
from turnlog.core.store.search.full_text import Position
from turnlog.core.store.search.terms import terms_of
from turnlog.core.store.sql import Tx, delete_by, given, matching
from turnlog.core.store.tables import search_terms, threads
from turnlog.util.units import KIB

# A batch holds SQLite's write lock, so it is small.
BATCH_THREADS = 50
BATCH_CHARS = 64 * KIB
BATCH_TERMS = 6000
# A long message is indexed in pieces. They overlap, so that each term is whole in one of them.
PIECE_CHARS = 2 * KIB
OVERLAP_CHARS = 256
# This bounds the size of a shard, and so the time that it takes to rewrite one.
ROW_TERMS = 100
# Terms in this many of a chat's latest rows are not stored again.
COMPARED_ROWS = 100
REMOVED_ROWS = 200
UNLIMITED = 2**62

# Stands for text that needs a right. Its words are not indexed, since the candidates for a guess would reveal them.
# Like the owner's term, it starts with a sign that no text's term has.
_GUARDED = "¶"

#: The chats that the index does not yet cover.
IS_PENDING = (threads.c.search_pending == true()) & (threads.c.closed == false())

_THIS = update(threads).where(matching(threads, "thread_key"))
_MARK = _THIS.values(search_pending=true())
_RESET = _THIS.values(search_seq=0, search_offset=0, search_pending=threads.c.thread_class == "chat")
_ADVANCE = _THIS.values(given("search_seq", "search_offset", "search_pending"))
_ANY_PENDING = select(threads.c.thread_key).where(IS_PENDING).limit(1)
_LOCK_PENDING = (
    select(*threads.c["thread_key", "org_id", "user_id", "title", "search_seq", "search_offset"])
    .where(IS_PENDING)
    .order_by(*threads.c["org_id", "user_id", "updated_ms"])
    .limit(BATCH_THREADS)
    .with_for_update(skip_locked=True)
)
_LATEST_ROWS = (
    select(search_terms.c.terms)
    .where(matching(search_terms, "thread_key"))
    .order_by(search_terms.c.row_key.desc())
    .limit(COMPARED_ROWS)
)
_SHARDS = select(full_text.SHARD).distinct().where(matching(search_terms, "thread_key"))
_ROWS_IN_SHARD = select(search_terms.c.row_key).where(
    matching(search_terms, "thread_key"), bindparam("shard") == full_text.SHARD
)
_ANY_IN_SHARD = _ROWS_IN_SHARD.limit(1)
_DELETE_IN_SHARD = delete(search_terms).where(search_terms.c.row_key.in_(_ROWS_IN_SHARD.limit(bindparam("limit"))))


def index_event(tx: Tx, at: EventPosition, event: EventData) -> None:
    if event.type in messages.TYPES and at.thread.thread_class == "chat" and not at.thread.search_pending:
        at.thread.search_pending = True
        tx.queue(_MARK, thread_key=at.thread.thread_key)


def has_pending(tx: Tx) -> bool:
    return tx.one(_ANY_PENDING) is not None


def add_batch(tx: Tx) -> bool:
    """Index some pending chats, and return whether the batch was full."""
    pending, shard = tx.all(_LOCK_PENDING), full_text.last_shard(tx)
    rows: list[tuple[int, str]] = []
    chars_left, terms_left, is_full = BATCH_CHARS, BATCH_TERMS, False
    for thread_key, org_id, user_id, title, seq, offset in pending:
        terms = terms_of(title)
        for piece in _pieces(tx, thread_key, seq, offset):
            terms |= {_GUARDED} if piece.is_guarded else terms_of(piece.text)
            seq, offset, chars_left = piece.seq, piece.offset, chars_left - len(piece.text)
            if is_full := chars_left <= 0 or len(terms) >= terms_left:
                break
        rows += _new_rows(tx, thread_key, _owner_term(org_id, user_id), terms)
        tx.queue(_ADVANCE, thread_key=thread_key, search_seq=seq, search_offset=offset, search_pending=is_full)
        terms_left -= len(terms)
        if is_full:
            break
    full_text.add(tx, rows)
    # A full shard is merged once, so that searches read it quickly and later deletions skip it.
    if full_text.last_shard(tx) > shard:
        full_text.compact(tx)
    return is_full or len(pending) == BATCH_THREADS


class _Piece(NamedTuple):
    text: str
    is_guarded: bool
    #: The thread's `search_seq` and `search_offset` once this piece is indexed.
    seq: int
    offset: int


def _pieces(tx: Tx, thread_key: int, seq: int, offset: int) -> Iterator[_Piece]:
    """The text that is not indexed yet."""
    for message in messages.read(tx, thread_key, after=seq):
        text = messages.text_of(message.data)
        is_guarded = bool(field_rights.fields_of(message.type, message.data)["text"])
        while not is_guarded and offset + PIECE_CHARS + OVERLAP_CHARS < len(text):
            yield _Piece(text[offset : offset + PIECE_CHARS + OVERLAP_CHARS], False, seq, offset + PIECE_CHARS)
            offset += PIECE_CHARS
        yield _Piece(text[offset:], is_guarded, message.seq, 0)
        seq, offset = message.seq, 0


def reset(tx: Tx, thread_keys: Iterable[int]) -> None:
    """Remove these threads' words from the index and its pages, and mark the chats to be indexed again.

    A long chat has many rows, so first remove most of them with `remove_from_shard`.
    """
    removed = 0
    for thread_key in thread_keys:
        tx.run(_RESET, thread_key=thread_key)
        removed += tx.run(delete_by(search_terms, "thread_key"), thread_key=thread_key)
    if removed:
        full_text.compact(tx)


def threads_by_shard(tx: Tx, thread_keys: Iterable[int]) -> dict[int, list[int]]:
    """Which of these threads have words in each shard."""
    found = defaultdict(list)
    for thread_key in thread_keys:
        for shard in tx.column(_SHARDS, thread_key=thread_key):
            found[shard].append(thread_key)
    return found


def remove_from_shard(tx: Tx, shard: int, thread_keys: list[int]) -> list[int]:
    """Remove a batch of the threads' rows from one shard. Returns the threads that may have more.

    The last batch also removes the words from the shard's pages. An open chat is indexed again.
    """
    rows_left = REMOVED_ROWS
    for done, thread_key in enumerate(thread_keys):
        tx.run(_RESET, thread_key=thread_key)
        rows_left -= tx.run(_DELETE_IN_SHARD, thread_key=thread_key, shard=shard, limit=rows_left)
        if not rows_left:
            if _has_rows(tx, shard, thread_keys[done:]):
                return thread_keys[done:]
            break
    full_text.compact(tx)
    return []


def _has_rows(tx: Tx, shard: int, thread_keys: list[int]) -> bool:
    return any(tx.one(_ANY_IN_SHARD, thread_key=thread_key, shard=shard) for thread_key in thread_keys)


def chats_with(tx: Tx, owner: dict[str, str], prefix: str, limit: int) -> set[Position] | None:
    """The owner's indexed chats that have a term with this prefix. None if it is in more than `limit` rows."""
    return full_text.find(tx, owner, _owner_term(**owner), prefix, limit)


def chats_with_guarded_text(tx: Tx, owner: dict[str, str]) -> set[Position]:
    return chats_with(tx, owner, _GUARDED, UNLIMITED) or set()


def _new_rows(tx: Tx, thread_key: int, owner_term: str, terms: set[str]) -> list[tuple[int, str]]:
    new = sorted(terms.difference(*(row.split(" ") for row in tx.column(_LATEST_ROWS, thread_key=thread_key))))
    starts = range(0, len(new), ROW_TERMS)
    return [(thread_key, " ".join([owner_term, *new[start : start + ROW_TERMS]])) for start in starts]


def _owner_term(org_id: str, user_id: str) -> str:
    """A term in each of a user's rows, with which the full-text index itself leaves out other users' rows."""
    return "§" + sha256(f"{org_id}\n{user_id}".encode()).hexdigest()[:12]
