"""Reads source histories from the store, and caches the passages of ended turns.

The cache holds up to 64 MiB in each process. Provenance is worked out only for a rule that reads it, an approval or a
new memory.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Any, NamedTuple

from sqlalchemy import select

from turnlog.core.errors import ResourceNotFound
from turnlog.core.log.events import ToolCallCompleted
from turnlog.core.log.plan_events import StepContinued, StepStarted
from turnlog.core.log.state import CallState, TurnState, fold
from turnlog.core.log.turn_config import IMPORT_SOURCE
from turnlog.core.provenance.passages import Passage, TurnContent, is_trusted, passages_of, untrusted_in
from turnlog.core.provenance.source_history import SourceHistory
from turnlog.core.provenance.values import Text, without_last_word
from turnlog.core.store import history, step_links, turns
from turnlog.core.store.calls import input_queries
from turnlog.core.store.content import artifacts, file_texts, prompts
from turnlog.core.store.row_types import TurnRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.store import Store
from turnlog.core.store.tables import threads
from turnlog.util.file_inspection import kind_of
from turnlog.util.json_text import decode
from turnlog.util.units import MIB

CACHE_BYTES = 64 * MIB
PASSAGE_OVERHEAD_BYTES = 600

#: Stands for what a turn had been shown, if it was deleted with a fork's original.
_UNKNOWN_CONTENT = Passage("untrusted", Text(""))
_THREAD_ID = select(threads.c.thread_id).where(matching(threads, "thread_key"))


class TurnPassages(NamedTuple):
    parent_id: str | None
    #: The turns whose content reached it other than by its branch: those that a step's message quotes, and the one
    #: that made a deferred run's call.
    source_ids: tuple[str, ...]
    passages: list[Passage]


@dataclass(slots=True)
class EndedTurns:
    """The ended turns of a thread and its steps that have been read, by id."""

    erasures: int = 0
    turns: dict[str, TurnPassages] = field(default_factory=dict)
    size_bytes: int = 0
    #: Ended turns that are folded already, and so need not be read from the store.
    folded: dict[str, TurnState] = field(default_factory=dict)

    def add(self, turn_id: str, turn: TurnPassages) -> None:
        self.turns[turn_id] = turn
        # A text is kept as it is, and in about two forms to search.
        self.size_bytes += sum(3 * len(one.text) + PASSAGE_OVERHEAD_BYTES for one in turn.passages)


class SourceHistoryReader:
    """Reads the source histories of one thread's calls in one transaction."""

    def __init__(self, tx: Tx, thread_key: int, ended: EndedTurns | None = None, as_of_ms: int | None = None) -> None:
        """`ended` gets the turns that are read. With `as_of_ms`, the later events of other turns are left out."""
        self._as_of_ms = as_of_ms
        self._tx, self._thread_key, self._ended = tx, thread_key, ended or EndedTurns()
        self._links = step_links.ancestors(tx, thread_key)
        self._own_keys = {thread_key, *(link.parent_thread_key for link in self._links)}
        self._root_id = ""
        self._prompts: dict[str, Passage] = {}
        self._on_branches: dict[str, TurnPassages] = {}
        self._of_replies: dict[tuple[str, str], dict[int, list[Passage]]] = {}

    def source_history(self, turn: TurnState, before_reply: int | None = None) -> SourceHistory:
        """The history at the end of a turn, or before a reply. A step's includes its ancestors' branches."""
        root_key = turn.command.root.thread_key if turn.command.root else self._thread_key
        self._root_id = self._root_id or self._tx.value(_THREAD_ID, thread_key=root_key) or ""
        self._on_branches = {}
        passages = [one for ancestor in self._ancestors(turn) for one in self._branch(ancestor)]
        passages += self._branch(turn, before_reply)
        return SourceHistory([*passages, *untrusted_in(list(self._from_sources()))])

    def _ancestors(self, turn: TurnState) -> list[TurnState]:
        if turn.command.root and not self._links:
            # A program calls with a turn token. Any of the root's running steps may have started it.
            self._own_keys.clear()
            return [self._state(turn.command.root.turn_id)]
        return [self._state(link.parent_turn_id) for link in reversed(self._links)]

    def _branch(self, turn: TurnState, before_reply: int | None = None) -> list[Passage]:
        branch = {turn.turn_id: (oldest := self._read(turn, before_reply))}
        # A parent is admitted before its child, so this ends.
        while turn_id := oldest.parent_id:
            oldest = branch[turn_id] = self._earlier(turn_id)
        self._on_branches |= branch
        passages = chain.from_iterable(one.passages for one in reversed(branch.values()))
        return [*passages, *self._instructions(turn, before_reply)]

    def _from_sources(self) -> Iterator[Passage]:
        """The passages of the turns that the branches drew on, and of all that those had been shown."""
        seen = set(self._on_branches)
        waiting: list[str | None] = [one for turn in self._on_branches.values() for one in turn.source_ids]
        while waiting:
            if (turn_id := waiting.pop()) and turn_id not in seen:
                seen.add(turn_id)
                try:
                    source = self._earlier(turn_id)
                except ResourceNotFound:
                    yield _UNKNOWN_CONTENT
                else:
                    waiting += [source.parent_id, *source.source_ids]
                    yield from source.passages

    def _earlier(self, turn_id: str) -> TurnPassages:
        if (known := self._ended.turns.get(turn_id)) is None:
            known = self._read(state := self._ended.folded.pop(turn_id, None) or self._state(turn_id))
            if state.end:
                self._ended.add(turn_id, known)
        return known

    def _read(self, turn: TurnState, before_reply: int | None = None) -> TurnPassages:
        passages = self._passages(turn, _reported_id(turn), before_reply)
        source_ids = turn.command.step.sources if turn.command.step else ()
        if turn.opening.input_id and turn.command.source != IMPORT_SOURCE:
            try:
                source_ids = (input_queries.get(self._tx, turn.opening.input_id).turn_id,)
            except ResourceNotFound:
                passages.append(_UNKNOWN_CONTENT)
        return TurnPassages(turn.opening.parent_turn_id, source_ids, passages)

    def _passages(self, turn: TurnState, reported_id: str, before_reply: int | None = None) -> list[Passage]:
        calls = [turn.calls[call.call_id] for reply in turn.replies[:before_reply] for call in reply.calls]
        steps = {call.call_id: self._from_steps(call, reported_id) for call in calls if call.plan}
        of_replies = self._of_replies.setdefault((turn.turn_id, reported_id), {})
        content = TurnContent(self._root_id, reported_id, dict(self._stored(turn, calls)), steps, of_replies)
        return passages_of(turn, content, before_reply)

    def _from_steps(self, call: CallState, reported_id: str) -> list[Passage]:
        """What the steps wrote and, once they have reported, the outside content that they read. They lend no trust."""
        assert call.plan
        is_open, passages = call.result is None and bool(self._own_keys), []
        for event in call.plan.events:
            if isinstance(event, (StepStarted, StepContinued)):
                # A fork reads its original's steps, which may have been deleted.
                with suppress(ResourceNotFound):
                    row = turns.get(self._tx, event.step_turn_id)
                    if not (is_open and row.thread_key in self._own_keys):
                        passages += self._passages(self._fold(row), reported_id)
        written = [one for one in passages if one.role in ("written", "erased")]
        return written if is_open else [*written, *untrusted_in(passages)]

    def _stored(self, turn: TurnState, calls: list[CallState]) -> Iterator[tuple[str, Any]]:
        results = [call.result for call in calls if isinstance(call.result, ToolCallCompleted)]
        files = [file for message in (turn.opening, *turn.steers) for file in message.attachments]
        files += [file for result in results for file in result.attachments]
        for attachment in (file for file in files if file.kind in ("text", "pdf")):
            with suppress(ResourceNotFound):
                file = file_texts.for_model(self._tx, attachment, ())
                if kind_of(file.media_type) == "text":
                    text, is_cut = file.content.decode(errors="ignore"), isinstance(file, file_texts.TextStart)
                    yield attachment.attachment_id, without_last_word(text) if is_cut else text
        for artifact_id in (result.artifact_id for result in results if result.artifact_id and is_trusted(result)):
            with suppress(ResourceNotFound):
                thread_key = turns.get(self._tx, turn.turn_id).thread_key
                yield artifact_id, decode(artifacts.get(self._tx, thread_key, artifact_id)).get("result")

    def _instructions(self, turn: TurnState, before_reply: int | None) -> Iterator[Passage]:
        handoffs = (event for reply, event in turn.handoffs if before_reply is None or reply <= before_reply)
        for prompt_hash in {event.instructions_hash for event in (turn.started, *handoffs) if event}:
            if prompt_hash not in self._prompts:
                self._prompts[prompt_hash] = Passage("user", Text(prompts.get(self._tx, prompt_hash)))
            yield self._prompts[prompt_hash]

    def _state(self, turn_id: str) -> TurnState:
        return self._fold(turns.get(self._tx, turn_id))

    def _fold(self, row: TurnRow) -> TurnState:
        if (as_of_ms := self._as_of_ms) is None:
            return history.state_of(self._tx, row)
        (_, opening), *rest = history.timed_events(self._tx, row)
        return fold(row.turn_id, [opening, *(event for _, event in takewhile(lambda one: one[0] <= as_of_ms, rest))])


class SourceHistoryCache:
    """An LRU cache by root thread, so that a call does not read its thread's earlier turns again."""

    def __init__(self) -> None:
        self._cached: OrderedDict[int, EndedTurns] = OrderedDict()

    async def source_history(
        self, store: Store, thread_key: int, turn: TurnState, before_reply: int | None = None
    ) -> SourceHistory:
        root_key = turn.command.root.thread_key if turn.command.root else thread_key
        # Any process may erase, so the count is compared with the store's.
        erasures, ended = await store.read(history.erasures, root_key), self._cached.pop(root_key, None)
        ended = self._cached[root_key] = ended if ended and ended.erasures == erasures else EndedTurns(erasures)
        size_before = ended.size_bytes
        source_history = await store.read_in_thread(
            lambda tx: SourceHistoryReader(tx, thread_key, ended).source_history(turn, before_reply)
        )
        if not ended.turns:
            self.forget(root_key)
        elif ended.size_bytes > size_before:
            excess = sum(one.size_bytes for one in self._cached.values()) - CACHE_BYTES
            while excess > 0:
                excess -= self._cached.popitem(last=False)[1].size_bytes
        return source_history

    def forget(self, thread_key: int) -> None:
        self._cached.pop(thread_key, None)


def any_untrusted(tx: Tx, turn_ids: Iterable[str]) -> bool:
    """Whether the model has been shown untrusted content in one of these turns or before it. True if one is gone."""
    ended = EndedTurns()
    try:
        rows = [turns.get(tx, turn_id) for turn_id in set(turn_ids)]
        return any(
            SourceHistoryReader(tx, row.thread_key, ended).source_history(history.state_of(tx, row)).is_untrusted
            for row in rows
        )
    except ResourceNotFound:
        return True


def _reported_id(turn: TurnState) -> str:
    return turn.command.root.turn_id if turn.command.root else turn.turn_id
