"""Builds a turn's conversation from the store, starting at its branch's last summary, and caches recent ones."""

from collections import OrderedDict
from collections.abc import Sequence
from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary

from turnlog.core.config.models import ModelChoice
from turnlog.core.log.events import ContentOmitted, ContextPart, ResultsShrunk
from turnlog.core.log.state import TurnState
from turnlog.core.runner import content_filter
from turnlog.core.runner.conversation import CONTEXT_VERSION, Conversation
from turnlog.core.runner.refusal_search import RefusalSearch
from turnlog.core.store import history
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.util.units import MIB

CACHE_BYTES = 32 * MIB

REFUSED_SUMMARY = "[The summary is left out, because the model's provider refuses it.]"


def conversation_before(
    tx: Tx,
    thread_key: int,
    turn: TurnState,
    model: ModelChoice,
    parts_sent: int | None = None,
    version: int = CONTEXT_VERSION,
) -> Conversation:
    """The conversation up to a turn. With `parts_sent`, it is for a probe of the `RefusalSearch`."""
    earlier = history.context_turns(tx, thread_key, turn.opening.parent_turn_id)
    return conversation_of(tx, earlier, turn, model, parts_sent, version)


def conversation_of(
    tx: Tx,
    earlier: Sequence[TurnState],
    turn: TurnState,
    model: ModelChoice,
    parts_sent: int | None = None,
    version: int = CONTEXT_VERSION,
    *,
    until_tokens: float = inf,
) -> Conversation:
    """The same, from turns that are already read. It stops at the first turn that takes it past `until_tokens`."""
    compactions = [event for state in (*earlier, turn) for _, event in state.compactions]
    omitted = _omitted((*earlier, turn), model)
    if parts_sent is not None:
        omitted |= dict.fromkeys(RefusalSearch.of((*earlier, turn), model, omitted).parts[parts_sent:], "refused")
    kept_bytes = {one.part: one.kept_bytes for one in _omissions((*earlier, turn), model) if one.kept_bytes}
    summary = None
    if holder := next((state for state in reversed((*earlier, turn)) if state.summaries), None):
        summary = holder.summaries[-1]
        if ContextPart(turn_id=holder.turn_id, kind="summary", index=len(holder.summaries) - 1) in omitted:
            summary = summary.model_copy(update={"summary": REFUSED_SUMMARY})
    shrunk = next((event for event in reversed(compactions) if isinstance(event, ResultsShrunk)), None)
    turn_ids = [state.turn_id for state in (*earlier, turn)]
    # A mark in a turn that was not loaded lies before all that were.
    shrunk_until = turn_ids.index(shrunk.before.turn_id) if shrunk and shrunk.before.turn_id in turn_ids else 0
    conversation = Conversation(
        model,
        summary,
        shrunk,
        frozenset(turn_ids[:shrunk_until]),
        omitted=omitted,
        kept_bytes=kept_bytes,
        version=version,
    )
    for state in earlier[turn_ids.index(summary.before.turn_id) if summary else 0 :]:
        conversation.load_files(tx, state)
        conversation.add_ended(state)
        if conversation.tokens > until_tokens:
            break
    conversation.load_files(tx, turn)
    return conversation


def new_search(tx: Tx, thread_key: int, turn: TurnState, model: ModelChoice) -> RefusalSearch:
    turns = (*history.context_turns(tx, thread_key, turn.opening.parent_turn_id), turn)
    return RefusalSearch.of(turns, model, _omitted(turns, model))


def filtered_parts(tx: Tx, thread_key: int, turn: TurnState) -> list[ContextPart]:
    return content_filter.parts_to_omit((*history.context_turns(tx, thread_key, turn.opening.parent_turn_id), turn))


def count_rewrites(turn: TurnState) -> int:
    """How often the turn has changed earlier parts of its conversation, which must then be rebuilt."""
    return len(turn.compactions) + len(turn.omissions)


def _omitted(turns: Sequence[TurnState], model: ModelChoice) -> dict[ContextPart, str]:
    return {one.part: one.reason for one in _omissions(turns, model) if one.kept_bytes is None}


def _omissions(turns: Sequence[TurnState], model: ModelChoice) -> list[ContentOmitted]:
    return [one for turn in turns for one in turn.omissions if one.model in (None, model.name)]


class _Position(NamedTuple):
    """How far a conversation reaches: to the end of a turn, or to where the turn waits."""

    turn_id: str | None
    #: The `count_rewrites` of a turn that waits. None if it has ended.
    rewrites: int | None = None


class ConversationCache:
    """An LRU cache by thread, so that the cost of a turn does not grow with the number of earlier turns."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cached: OrderedDict[int, tuple[_Position, Conversation]] = OrderedDict()
        self._size_bytes = 0
        # The thread's erasure count when each was built. Any process may erase, so it is compared with the store's.
        self._erasures: WeakKeyDictionary[Conversation, int] = WeakKeyDictionary()

    async def before(self, thread_key: int, turn: TurnState, model: ModelChoice) -> Conversation:
        """The conversation up to a turn, or into one that waited. The caller owns it until it calls `keep`."""
        position, kept = self._cached.get(thread_key, (None, None))
        self.forget(thread_key)
        parent_turn_id, rewrites = turn.opening.parent_turn_id, count_rewrites(turn)
        if parent_turn_id is None and not rewrites:
            return Conversation(model)
        erasures = await self._store.read(history.erasures, thread_key)
        leads_here = position == _Position(turn.turn_id, rewrites) or (
            position == _Position(parent_turn_id) and not rewrites
        )
        if kept and leads_here and kept.model == model and self._erasures.get(kept, 0) == erasures:
            return kept
        built = await self._store.read_in_thread(conversation_before, thread_key, turn, model)
        self._erasures[built] = erasures
        return built

    def keep(self, thread_key: int, conversation: Conversation, turn: TurnState) -> None:
        if turn.status == "completed" and not conversation.files_missing(turn):
            conversation.add_ended(turn)
            position = _Position(turn.turn_id)
        # A thread's first turn is quick to build again, so it takes no memory while it waits.
        elif turn.status == "waiting" and turn.opening.parent_turn_id:
            position = _Position(turn.turn_id, count_rewrites(turn))
        else:
            # Other outcomes are rare, and may leave calls or omissions that the conversation does not include.
            return
        self._cached[thread_key] = position, conversation
        self._size_bytes += conversation.size_bytes
        while self._size_bytes > CACHE_BYTES:
            self.forget(next(iter(self._cached)))

    def forget(self, thread_key: int) -> None:
        _, kept = self._cached.pop(thread_key, (None, None))
        self._size_bytes -= kept.size_bytes if kept else 0
