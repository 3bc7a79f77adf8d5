"""Replaces the ids of a map's steps, which are made from their items, when the items are erased."""

from collections import defaultdict

from sqlalchemy import bindparam, select, update

from turnlog.core.log.events import EventData, InputRequested, InputResolved
from turnlog.core.log.plan_events import StepEvent, StepExpanded
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import steps
from turnlog.features.privacy.copies import EventRef

#: Maps old step ids to new ones.
Renames = dict[str, str]

_RENAME = update(steps).where(matching(steps, "thread_key")).values(step_id=bindparam("new_id"))
_LINKS_UNDER = select(steps.c.thread_key, steps.c.call_id, steps.c.step_id).where(matching(steps, "parent_thread_key"))


class MapStepIndex:
    """An index of the events that name a map's steps. Add each thread's events in order."""

    def __init__(self) -> None:
        self._expansions: dict[EventRef, str] = {}
        self._renames: defaultdict[str, Renames] = defaultdict(dict)
        self._mentions: defaultdict[str, list[EventRef]] = defaultdict(list)
        #: An echoed input does not name its plan. These are the candidate plan calls, by turn and step, and by input.
        self._plans_in_turn: defaultdict[tuple[str | None, str], set[str]] = defaultdict(set)
        self._plans_of_input: dict[str, set[str]] = {}

    def add(self, ref: EventRef, turn_id: str | None, event: EventData) -> None:
        match event:
            case StepExpanded():
                self._expansions[ref] = event.call_id
                self._mentions[event.call_id].append(ref)
                for number, step in enumerate(event.steps, 1):
                    self._renames[event.call_id][step.step_id] = f"{event.step_id}/erased-{number}"
                    self._plans_in_turn[turn_id, step.step_id].add(event.call_id)
            case StepEvent() if getattr(event, "step_id", None) in self._renames.get(event.call_id, ()):
                self._mentions[event.call_id].append(ref)
            case InputRequested(step_id=str(step_id)) | InputResolved(step_id=str(step_id)):
                # The decision on a deferred call comes later, in no turn.
                candidates = set(self._plans_in_turn[turn_id, step_id])
                for call_id in self._plans_of_input.setdefault(event.input_id, candidates):
                    self._mentions[call_id].append(ref)

    def renames_for(self, erased: set[EventRef]) -> dict[str, Renames]:
        """For each plan that loses items, by its call's id."""
        return {call_id: self._renames[call_id] for ref, call_id in self._expansions.items() if ref in erased}

    def mentions_of(self, call_id: str) -> set[EventRef]:
        return set(self._mentions[call_id])


def renamed(event: EventData, renames: Renames) -> EventData:
    if isinstance(event, StepExpanded):
        outlines = []
        for step in event.steps:
            edges = tuple(renames.get(edge, edge) for edge in step.depends_on)
            outlines.append(step.model_copy(update={"step_id": renames[step.step_id], "depends_on": edges}))
        items = {renames.get(step_id, step_id): item for step_id, item in event.items.items()}
        return event.model_copy(update={"steps": tuple(outlines), "items": items})
    new_id = renames.get(getattr(event, "step_id", ""))
    return event.model_copy(update={"step_id": new_id}) if new_id else event


def rename_links(tx: Tx, parent_thread_key: int, renames: dict[str, Renames]) -> None:
    for thread_key, call_id, step_id in tx.all(_LINKS_UNDER, parent_thread_key=parent_thread_key):
        if new_id := renames.get(call_id, {}).get(step_id):
            tx.run(_RENAME, thread_key=thread_key, new_id=new_id)
