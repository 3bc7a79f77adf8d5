"""The state of one plan, folded from its events: each step's progress and the current graph."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from turnlog.core.log.base import BrokenLog
from turnlog.core.log.plan_events import (
    PlanMade,
    StepCompleted,
    StepContinued,
    StepEvent,
    StepExpanded,
    StepOutline,
    StepStarted,
    StepTask,
)


@dataclass(slots=True, eq=False)
class StepState:
    outline: StepOutline
    task: StepTask
    item: str | None = None
    expansion: StepExpanded | None = None
    started: StepStarted | None = None
    continuations: list[StepContinued] = field(default_factory=list)
    end: StepCompleted | None = None

    @property
    def step_id(self) -> str:
        return self.outline.step_id

    @property
    def status(self) -> str:
        if self.end:
            return self.end.status
        if self.started:
            return "checking" if self.is_being_checked else "running"
        return "expanded" if self.is_replaced else "pending"

    @property
    def has_passed(self) -> bool:
        return self.end is not None and self.end.status in ("completed", "partial")

    @property
    def is_replaced(self) -> bool:
        return bool(self.expansion and self.expansion.steps)

    @property
    def awaits_items(self) -> bool:
        return self.outline.map_over is not None and self.expansion is None

    @property
    def attempt(self) -> int:
        return self.continuations[-1].attempt if self.continuations else int(self.started is not None)

    @property
    def is_being_checked(self) -> bool:
        return bool(self.continuations) and self.continuations[-1].stage == "check"

    @property
    def rejections(self) -> list[str]:
        return [one.rejection or "" for one in self.continuations if one.stage == "retry"]


class PlanState:
    def __init__(self, made: PlanMade) -> None:
        self.made = made
        self.events: list[StepEvent] = [made]
        self.steps = {
            step.step_id: StepState(step, made.tasks.get(step.step_id, StepTask(goal=""))) for step in made.steps
        }

    @classmethod
    def of(cls, events: Iterable[StepEvent]) -> "PlanState":
        made, *rest = events
        assert isinstance(made, PlanMade)
        plan = cls(made)
        for event in rest:
            plan.apply(event)
        return plan

    @property
    def unfinished(self) -> list[StepState]:
        return [step for step in self.steps.values() if not (step.end or step.is_replaced)]

    @property
    def running(self) -> list[StepState]:
        return [step for step in self.unfinished if step.started]

    def replacements_of(self, step_id: str) -> list[StepState]:
        """The steps that replaced this one, or else the step itself."""
        step = self.steps[step_id]
        return [self.steps[child.step_id] for child in step.expansion.steps] or [step] if step.expansion else [step]

    def needs(self, step: StepState) -> Iterator[StepState]:
        for step_id in step.outline.depends_on:
            yield from self.replacements_of(step_id)

    def sources_for(self, step: StepState) -> list[str]:
        """The ids of the turns that the step's item and its dependencies' answers came from."""
        expansions = (
            one.expansion for one in self.steps.values() if one.expansion and step.step_id in one.expansion.items
        )
        events = (*expansions, *(needed.end for needed in self.needs(step) if needed.end))
        return [source for event in events for source in event.sources]

    def depth_from(self, step: StepState) -> int:
        """The length of the longest dependency chain that starts at this step."""
        needs = {later: set(self.needs(later)) for later in self.unfinished}

        @cache
        def depth(first: StepState) -> int:
            return 1 + max((depth(later) for later, needed in needs.items() if first in needed), default=0)

        return depth(step)

    def apply(self, event: StepEvent) -> None:
        step = self.steps.get(getattr(event, "step_id", ""))
        if step is None or step.end or step.is_replaced:
            raise BrokenLog(f"call {event.call_id}: {event.type} does not belong to an open step")
        self.events.append(event)
        match event:
            case StepExpanded() if step.awaits_items:
                step.expansion = event
                for child in event.steps:
                    self.steps[child.step_id] = StepState(child, step.task, event.items.get(child.step_id, ""))
            case StepStarted() if not step.started and all(needed.has_passed for needed in self.needs(step)):
                step.started = event
            case StepContinued() if step.started:
                step.continuations.append(event)
            case StepCompleted():
                step.end = event
            case _:
                raise BrokenLog(f"call {event.call_id}: {event.type} of the step {step.step_id!r} is out of order")
