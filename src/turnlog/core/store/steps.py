"""Admits a step's turns in its parent's commit, and reads the step's progress for the parent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import insert

from turnlog.core.errors import Problem
from turnlog.core.log.events import InputRequested, InputResolved, UserMessage
from turnlog.core.log.state import TurnState
from turnlog.core.log.turn_config import RootTurn
from turnlog.core.models.messages import Usage
from turnlog.core.store import history, profiles, step_links, tables, threads, turns
from turnlog.core.store.append import append
from turnlog.core.store.calls import call_history, input_queries
from turnlog.core.store.calls.call_history import ClaimRow
from turnlog.core.store.content import prompts
from turnlog.core.store.content.prompts import Prompt
from turnlog.core.store.row_types import SELECT_TURNS, TurnRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.step_links import StepLink

_LINK = insert(tables.steps).inline()
_TURNS = SELECT_TURNS.where(matching(tables.turns, "thread_key")).order_by(tables.turns.c.first_seq)


@dataclass(frozen=True, slots=True, kw_only=True)
class StepLaunch:
    step_id: str
    thread_id: str
    turn_id: str
    opening: UserMessage
    prompts: Sequence[Prompt]


class StepUpdate(NamedTuple):
    """The current state of a step's thread."""

    link: StepLink
    #: The step's input events that its parent has not yet read.
    inputs: list[InputRequested | InputResolved]
    #: The turns that its parent started there, oldest first.
    turns: list[TurnState]
    unknown_outcomes: int

    @property
    def spent(self) -> Usage:
        return sum((turn.usage for turn in self.turns), Usage())


def admit(tx: Tx, parent_thread_key: int, parent_turn_id: str, launch: StepLaunch) -> None:
    command = launch.opening.command
    assert command and command.root and command.step
    threads.create(
        tx, command.caller, launch.thread_id, f"A step of {parent_turn_id}", "execution", source=command.source
    )
    thread = threads.lock(tx, command.caller, launch.thread_id)
    if thread is None or thread.closed or thread.thread_class != "execution":
        raise Problem(409, "thread_exists", f"The thread {launch.thread_id} is a chat, or is being deleted.")
    if not thread.tip:
        profiles.assign(tx, thread, launch.opening.profile)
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


def updates_for(tx: Tx, thread_key: int, turn_id: str, *, of_all: bool) -> list[StepUpdate]:
    links = step_links.open_under(tx, thread_key, turn_id)
    return [_update_of(tx, link) for link in links if of_all or link.told_seq > link.heard_seq]


def spent_under(tx: Tx, thread_key: int, turn_id: str) -> Usage:
    """The usage of a turn's open steps, which the turn's own usage does not yet include."""
    spent = Usage()
    for link in step_links.open_under(tx, thread_key, turn_id):
        for turn in _turns_in(tx, link.thread_key):
            spent += turn.usage + spent_under(tx, turn.thread_key, turn.turn_id)
    return spent


def done_in_earlier_attempt(
    tx: Tx, root: RootTurn, thread_key: int, turn_id: str, identity: str, connection_id: str | None
) -> ClaimRow | None:
    """The same call's latest claim in an earlier attempt of the step.

    Delegates are searched too, since a retry may divide the work differently.
    """
    for link in step_links.ancestors(tx, thread_key)[:-1]:
        thread_key, turn_id = link.parent_thread_key, link.parent_turn_id
    if turns.get(tx, turn_id).parent_turn_id is None:
        return None
    keys = [thread_key, *step_links.descendants(tx, thread_key, excluded_turn_id=turn_id)]
    found = (call_history.in_earlier_attempt(tx, root, key, turn_id, identity, connection_id) for key in keys)
    return max(filter(None, found), key=lambda claim: claim.ordinal, default=None)


def mark_read(tx: Tx, link: StepLink, *, is_over: bool) -> None:
    """Record that the parent has read the step's updates up to the link's `told_seq`."""
    step_links.mark_read(tx, link.thread_key, step_links.UNFOLLOWED if is_over else link.told_seq)
    if is_over and (now := step_links.get(tx, link.thread_key)) and now.told_seq > link.told_seq:
        for event in history.inputs_between(tx, link.thread_key, link.told_seq, now.told_seq):
            if isinstance(event, InputResolved) and input_queries.get(tx, event.input_id).deferred:
                echo_late_decision(tx, now, event)


def echo_late_decision(tx: Tx, link: StepLink, decision: InputResolved) -> None:
    """Copy the decision on a deferred input to the parent's thread, if the parent no longer follows the step."""
    if link.heard_seq == step_links.UNFOLLOWED and (parent := threads.lock_by_key(tx, link.parent_thread_key)):
        append(tx, parent, None, [decision.echo(link.step_id)])


def _update_of(tx: Tx, link: StepLink) -> StepUpdate:
    unread = history.inputs_between(tx, link.thread_key, link.heard_seq, link.told_seq)
    rows = _turns_in(tx, link.thread_key)
    states = (history.state_of(tx, turn) for turn in rows)
    input_events = [event for event in unread if isinstance(event, (InputRequested, InputResolved))]
    unknown = sum(turn.unknown_outcomes for turn in rows)
    return StepUpdate(link, input_events, [state for state in states if state.command.step], unknown)


def _turns_in(tx: Tx, thread_key: int) -> list[TurnRow]:
    return [TurnRow(*row) for row in tx.all(_TURNS, thread_key=thread_key)]
