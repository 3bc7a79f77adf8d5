"""Reads the steps that a model wrote. Whatever they are, what comes out is a graph that can run, and its faults."""

import re
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from turnlog.core.log.step_events import Outline, PlanMade, Task
from turnlog.util.json_text import decode, encode, one_line

MAX_STEPS = 12
MAX_ITEMS = 8
MAX_ID_CHARS = 64
MAX_FAULTS = 20
TITLE_CHARS = 120
#: Between a map's id and its item's, in the id of the step for that item.
ITEM_MARK = "/"

_SUMMARISES = re.compile(
    r"\W*(summari[sz]e|synthesi[sz]e|consolidate|(write|give|provide|produce|compose|compile|combine|present)\b"
    r"[^.]{0,60}\b(summary|final (answer|report|response)|(findings|results|answers) (above|into)))\b",
    re.IGNORECASE,
)
_DOES_MORE = re.compile(
    r"\b(send|e?mail|post|publish|save|store|upload|files?|tickets?|create|update|notify|fetch|look up|search|run)\b",
    re.IGNORECASE,
)


class Fault(NamedTuple):
    what: str
    repair: str


@dataclass(slots=True)
class Step:
    step_id: str
    goal: str
    depends_on: list[str]
    criteria: str
    map_over: str
    map_reason: str


@dataclass(slots=True)
class Draft:
    steps: dict[str, Step] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    dropped: Step | None = None

    def note(self, what: str, repair: str) -> None:
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(Fault(what, repair))

    def as_event(self, call_id: str) -> PlanMade:
        notes = [f"The plan was repaired. {fault.what} {fault.repair}" for fault in self.faults]
        if self.dropped:
            notes.append(f"The step {self.dropped.step_id!r} was left out: it only summarises, as the answer will.")
        steps = self.steps.values()
        return PlanMade(
            call_id=call_id,
            steps=tuple(_outline(step) for step in steps),
            notes=tuple(notes),
            tasks={step.step_id: Task(goal=step.goal, criteria=step.criteria or None) for step in steps},
        )


def read(given: Any) -> Draft:
    draft, listed = Draft(), _as_list(given)
    if not listed:
        draft.note("steps must be a list of at least one step, each with an id and a goal.", "")
    if len(listed) > MAX_STEPS:
        draft.note(
            f"It has {len(listed)} steps, and {MAX_STEPS} is the most.", f"Only the first {MAX_STEPS} were kept."
        )
    for number, entry in enumerate(listed[:MAX_STEPS], 1):
        _add(draft, number, entry if isinstance(entry, dict) else {})
    for step in draft.steps.values():
        _check_edges(draft, step)
    _break_cycles(draft)
    _drop_closing_summary(draft)
    return draft


def _as_list(given: Any) -> list[Any]:
    """Small models often send a list as JSON inside a text."""
    try:
        given = decode(given) if isinstance(given, str) else given
    except ValueError:
        return []
    return given if isinstance(given, list) else []


def _text(value: Any) -> str:
    """An object is kept as JSON. As an edge it is then a fault, where dropping it would start the step early."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if isinstance(value, dict):
        return encode(value).decode() if value else ""
    return "" if value is None or value is False else str(value).strip()


def _id(value: Any) -> str:
    return one_line(_text(value), MAX_ID_CHARS).replace(ITEM_MARK, "-")


def _add(draft: Draft, number: int, entry: dict[str, Any]) -> None:
    step_id, goal = _id(entry.get("id")), _text(entry.get("goal"))
    if not goal:
        draft.note(f"Step {number} has no goal.", "It was left out.")
        return
    if not step_id or step_id in draft.steps:
        fault = f"The id {step_id!r} is repeated." if step_id else f"Step {number} has an empty id."
        step_id = next(name for n in count(number) if (name := f"{step_id or 'step'}-{n}") not in draft.steps)
        draft.note(fault, f"Step {number} is now {step_id!r}.")
    edges, map_over = entry.get("depends_on"), _id(entry.get("map_over"))
    depends_on = [_id(edge) for edge in [*(edges if isinstance(edges, list) else [edges]), map_over]]
    criteria, map_reason = _text(entry.get("success_criteria")), _text(entry.get("map_reason"))
    draft.steps[step_id] = Step(
        step_id, goal, [*filter(None, dict.fromkeys(depends_on))], criteria, map_over, map_reason
    )


def _check_edges(draft: Draft, step: Step) -> None:
    for edge in list(step.depends_on):
        if edge == step.step_id:
            _cut(draft, step, edge, f"The step {edge!r} depends on itself.")
        elif edge not in draft.steps:
            _cut(draft, step, edge, f"The step {step.step_id!r} depends on the unknown step {edge!r}.")
    if step.map_over and not step.map_reason:
        draft.note(f"The step {step.step_id!r} has a map_over and no map_reason.", "It runs once, on all the items.")
        step.map_over = ""


def _cut(draft: Draft, step: Step, edge: str, fault: str) -> None:
    draft.note(fault, f"{step.step_id!r} no longer waits for {edge!r}.")
    step.depends_on.remove(edge)
    step.map_over = "" if step.map_over == edge else step.map_over


def _break_cycles(draft: Draft) -> None:
    """A cycle loses an edge to a step that was listed later, so that the order of the list decides."""
    order = list(draft.steps)
    for step in draft.steps.values():
        for edge in [edge for edge in step.depends_on if order.index(edge) > order.index(step.step_id)]:
            if way_back := _path(draft, edge, step.step_id, set()):
                _cut(draft, step, edge, f"There is a cycle: {' -> '.join([step.step_id, *way_back])}.")


def _path(draft: Draft, start: str, end: str, seen: set[str]) -> list[str] | None:
    if start == end:
        return [end]
    seen.add(start)
    for edge in draft.steps[start].depends_on:
        if edge not in seen and (rest := _path(draft, edge, end, seen)):
            return [start, *rest]
    return None


def _drop_closing_summary(draft: Draft) -> None:
    needed = {edge for step in draft.steps.values() for edge in step.depends_on}
    match [step for step in draft.steps.values() if step.step_id not in needed]:
        case [last] if last.depends_on and not last.map_over:
            if _SUMMARISES.match(last.goal) and not _DOES_MORE.search(last.goal):
                draft.dropped = draft.steps.pop(last.step_id)


def _outline(step: Step) -> Outline:
    title = one_line(step.goal, TITLE_CHARS)
    return Outline(step_id=step.step_id, title=title, depends_on=tuple(step.depends_on), map_over=step.map_over or None)
