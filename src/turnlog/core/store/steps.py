"""Admitting a step's turns, in its parent's commit, and reading how they stand."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import insert

from turnlog.core.errors import Problem
from turnlog.core.log.events import InputRequested, InputResolved, UserMessage
from turnlog.core.log.state import TurnState
from turnlog.core.log.turn_config import Root
from turnlog.core.models.messages import Usage
from turnlog.core.store import history, profiles, step_links, tables, threads, turns
from turnlog.core.store.append import append
from turnlog.core.store.calls import claims, inputs
from turnlog.core.store.calls.claims import Claim
from turnlog.core.store.content import prompts
from turnlog.core.store.content.prompts import Prompt
from turnlog.core.store.rows import SELECT_TURNS, TurnRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.step_links import Link

_LINK = insert(tables.steps).inline()
_TURNS = SELECT_TURNS.where(matching(tables.turns, "thread_key")).order_by(tables.turns.c.first_seq)


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    step_id: str
    thread_id: str
    turn_id: str
    opening: UserMessage
    prompts: Sequence[Prompt]


@dataclass(frozen=True, slots=True)
class News:
    """A step's thread as it stands."""

    link: Link
    #: What was asked and decided there since its parent last heard.
    inputs: list[InputRequested | InputResolved]
    #: The turns that its parent started there, oldest first.
    turns: list[TurnState]

    @property
    def spent(self) -> Usage:
        return sum((turn.usage for turn in self.turns), Usage())


def admit(tx: Tx, parent_thread_key: int, parent_turn_id: str, launch: Launch) -> None:
    command = launch.opening.command
    assert command and command.root and command.step
    threads.create(tx, command.caller, launch.thread_id, f"A step of {parent_turn_id}", "execution")
    thread = threads.lock(tx, command.caller, launch.thread_id)
    if thread is None or thread.closed or thread.thread_class != "execution":
        raise Problem(409, "thread_exists", f"The thread {launch.thread_id} is a chat, or is being deleted.")
    if not thread.tip:
        profiles.keep(tx, thread, launch.opening.profile)
        tx.run(
            _LINK,
            thread_key=thread.thread_key,
            call_id=command.step.call_id,
            step_id=launch.step_id,
            parent_thread_key=parent_thread_key,
            parent_turn_id=parent_turn_id,
            root_thread_key=command.root.thread_key,
            root_turn_id=command.root.turn_id,
            told_seq=0,
            heard_seq=0,
        )
    for prompt in launch.prompts:
        prompts.put(tx, thread.thread_key, prompt)
    append(tx, thread, launch.turn_id, [launch.opening])
    tx.wakeups.append(thread.thread_key)


def news_for(tx: Tx, thread_key: int, turn_id: str, *, of_all: bool) -> list[News]:
    links = step_links.open_under(tx, thread_key, turn_id)
    return [_news(tx, link) for link in links if of_all or link.told_seq > link.heard_seq]


def spent_under(tx: Tx, thread_key: int, turn_id: str) -> Usage:
    """By a turn's open steps, which its own usage has yet to take in."""
    spent = Usage()
    for link in step_links.open_under(tx, thread_key, turn_id):
        for turn in _turns_in(tx, link.thread_key):
            spent += turn.usage + spent_under(tx, turn.thread_key, turn.turn_id)
    return spent


def done_in_earlier_attempt(
    tx: Tx, root: Root, thread_key: int, turn_id: str, identity: str, connection_id: str | None
) -> Claim | None:
    """An attempt's work includes its delegates', and a retry may share the work out in another way."""
    for link in step_links.way_up(tx, thread_key)[:-1]:
        thread_key, turn_id = link.parent_thread_key, link.parent_turn_id
    if turns.get(tx, turn_id).parent_turn_id is None:
        return None
    keys = [thread_key, *step_links.descendants(tx, thread_key, but_for_turn_id=turn_id)]
    found = (claims.in_earlier_attempt(tx, root, key, turn_id, identity, connection_id) for key in keys)
    return max(filter(None, found), key=lambda claim: claim.ordinal, default=None)


def hear(tx: Tx, link: Link, *, is_over: bool) -> None:
    """The parent has taken in the news up to the link's `told_seq`."""
    step_links.hear(tx, link.thread_key, step_links.HEARD_ALL if is_over else link.told_seq)
    if is_over and (now := step_links.get(tx, link.thread_key)) and now.told_seq > link.told_seq:
        for event in history.inputs_between(tx, link.thread_key, link.told_seq, now.told_seq):
            if isinstance(event, InputResolved) and inputs.get(tx, event.input_id).deferred:
                echo_late_decision(tx, now, event)


def echo_late_decision(tx: Tx, link: Link, decision: InputResolved) -> None:
    """A deferred call outlives its step, whose parent then no longer listens."""
    if link.heard_seq == step_links.HEARD_ALL and (parent := threads.lock_by_key(tx, link.parent_thread_key)):
        append(tx, parent, None, [decision.echo(link.step_id)])


def _news(tx: Tx, link: Link) -> News:
    unheard = history.inputs_between(tx, link.thread_key, link.heard_seq, link.told_seq)
    states = (history.state_of(tx, turn) for turn in _turns_in(tx, link.thread_key))
    said = [event for event in unheard if isinstance(event, (InputRequested, InputResolved))]
    return News(link, said, [state for state in states if state.command.step])


def _turns_in(tx: Tx, thread_key: int) -> list[TurnRow]:
    return [TurnRow(*row) for row in tx.all(_TURNS, thread_key=thread_key)]
