"""Parses the steps that a model wrote. Any input gives a graph that can run, and a list of the repairs made.

A plan has at most 12 steps. An invalid one goes back to the model. The server repairs a second invalid one, by renaming
ids and dropping edges and steps. A last step that only summarises is dropped, based on the English words of its goal.
"""

import re
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from turnlog.core.log.plan_events import PlanMade, StepOutline, StepTask
from turnlog.util.json_text import decode, encode, one_line
from turnlog.util.patterns import lazy_pattern

MAX_STEPS = 12
MAX_ITEMS = 8
MAX_ID_CHARS = 64
MAX_PROBLEMS = 20
TITLE_CHARS = 120
#: Between a map's id and its item's, in the id of the step for that item.
ITEM_SEPARATOR = "/"

_SUMMARY_GOAL = lazy_pattern(
    r"\W*(summari[sz]e|synthesi[sz]e|consolidate|(write|give|provide|produce|compose|compile|combine|present)\b"
    r"[^.]{0,60}\b(summary|final (answer|report|response)|(findings|results|answers) (above|into)))\b",
    re.IGNORECASE,
)
_ACTION_WORDS = lazy_pattern(
    r"\b(send|e?mail|post|publish|save|store|upload|files?|tickets?|create|update|notify|fetch|look up|search|run)\b",
    re.IGNORECASE,
)


class PlanProblem(NamedTuple):
    what: str
    repair: str


@dataclass(slots=True)
class ParsedStep:
    step_id: str
    goal: str
    depends_on: list[str]
    criteria: str
    map_over: str
    map_reason: str
    agent: str


@dataclass(slots=True)
class ParsedPlan:
    steps: dict[str, ParsedStep] = field(default_factory=dict)
    problems: list[PlanProblem] = field(default_factory=list)
    dropped: ParsedStep | None = None

    @property
    def agents(self) -> list[str]:
        return [step.agent for step in self.steps.values() if step.agent]

    def add_problem(self, what: str, repair: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(PlanProblem(what, repair))

    def as_event(self, call_id: str) -> PlanMade:
        notes = [f"The plan was repaired. {problem.what} {problem.repair}" for problem in self.problems]
        if self.dropped:
            notes.append(f"The step {self.dropped.step_id!r} was left out: it only summarises, as the answer will.")
        steps = self.steps.values()
        return PlanMade(
            call_id=call_id,
            steps=tuple(_outline(step) for step in steps),
            notes=tuple(notes),
            tasks={step.step_id: StepTask(goal=step.goal, criteria=step.criteria or None) for step in steps},
        )


def parse_plan(given: Any) -> ParsedPlan:
    parsed, listed = ParsedPlan(), _as_list(given)
    if not listed:
        parsed.add_problem("steps must be a list of at least one step, each with an id and a goal.", "")
    if len(listed) > MAX_STEPS:
        parsed.add_problem(
            f"It has {len(listed)} steps, and {MAX_STEPS} is the most.", f"Only the first {MAX_STEPS} were kept."
        )
    for number, entry in enumerate(listed[:MAX_STEPS], 1):
        _add(parsed, number, entry if isinstance(entry, dict) else {})
    for step in parsed.steps.values():
        _check_edges(parsed, step)
    _break_cycles(parsed)
    _drop_closing_summary(parsed)
    return parsed


def _as_list(given: Any) -> list[Any]:
    """Small models often send a list as JSON inside a text."""
    try:
        given = decode(given) if isinstance(given, str) else given
    except ValueError:
        return []
    return given if isinstance(given, list) else []


def _text(value: Any) -> str:
    """An object is kept as JSON. As an edge it is then reported, while dropping it would start the step early."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if isinstance(value, dict):
        return encode(value).decode() if value else ""
    return "" if value is None or value is False else str(value).strip()


def _id(value: Any) -> str:
    return one_line(_text(value), MAX_ID_CHARS).replace(ITEM_SEPARATOR, "-")


def _add(parsed: ParsedPlan, number: int, entry: dict[str, Any]) -> None:
    step_id, goal = _id(entry.get("id")), _text(entry.get("goal"))
    if not goal:
        parsed.add_problem(f"Step {number} has no goal.", "It was left out.")
        return
    if not step_id or step_id in parsed.steps:
        problem = f"The id {step_id!r} is repeated." if step_id else f"Step {number} has an empty id."
        step_id = next(name for n in count(number) if (name := f"{step_id or 'step'}-{n}") not in parsed.steps)
        parsed.add_problem(problem, f"Step {number} is now {step_id!r}.")
    edges, map_over = entry.get("depends_on"), _id(entry.get("map_over"))
    depends_on = [_id(edge) for edge in [*(edges if isinstance(edges, list) else [edges]), map_over]]
    agent = _text(entry.get("agent"))
    criteria, map_reason = _text(entry.get("success_criteria")), _text(entry.get("map_reason"))
    parsed.steps[step_id] = ParsedStep(
        step_id, goal, [*filter(None, dict.fromkeys(depends_on))], criteria, map_over, map_reason, agent
    )


def _check_edges(parsed: ParsedPlan, step: ParsedStep) -> None:
    for edge in list(step.depends_on):
        if edge == step.step_id:
            _remove_edge(parsed, step, edge, f"The step {edge!r} depends on itself.")
        elif edge not in parsed.steps:
            _remove_edge(parsed, step, edge, f"The step {step.step_id!r} depends on the unknown step {edge!r}.")
    if step.map_over and not step.map_reason:
        parsed.add_problem(
            f"The step {step.step_id!r} has a map_over and no map_reason.", "It runs once, on all the items."
        )
        step.map_over = ""


def _remove_edge(parsed: ParsedPlan, step: ParsedStep, edge: str, problem: str) -> None:
    parsed.add_problem(problem, f"{step.step_id!r} no longer waits for {edge!r}.")
    step.depends_on.remove(edge)
    step.map_over = "" if step.map_over == edge else step.map_over


def _break_cycles(parsed: ParsedPlan) -> None:
    """Remove the edge to the step that is listed later, so that the order of the list decides."""
    order = list(parsed.steps)
    for step in parsed.steps.values():
        for edge in [edge for edge in step.depends_on if order.index(edge) > order.index(step.step_id)]:
            if way_back := _path(parsed, edge, step.step_id, set()):
                _remove_edge(parsed, step, edge, f"There is a cycle: {' -> '.join([step.step_id, *way_back])}.")


def _path(parsed: ParsedPlan, start: str, end: str, seen: set[str]) -> list[str] | None:
    if start == end:
        return [end]
    seen.add(start)
    for edge in parsed.steps[start].depends_on:
        if edge not in seen and (rest := _path(parsed, edge, end, seen)):
            return [start, *rest]
    return None


def _drop_closing_summary(parsed: ParsedPlan) -> None:
    needed = {edge for step in parsed.steps.values() for edge in step.depends_on}
    match [step for step in parsed.steps.values() if step.step_id not in needed]:
        case [last] if last.depends_on and not (last.map_over or last.agent):
            if _SUMMARY_GOAL.match(last.goal) and not _ACTION_WORDS.search(last.goal):
                parsed.dropped = parsed.steps.pop(last.step_id)


def _outline(step: ParsedStep) -> StepOutline:
    title = one_line(step.goal, TITLE_CHARS)
    return StepOutline(
        step_id=step.step_id,
        title=title,
        depends_on=tuple(step.depends_on),
        map_over=step.map_over or None,
        agent=step.agent or None,
    )
