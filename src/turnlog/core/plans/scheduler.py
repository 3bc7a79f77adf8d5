"""Decides what happens next in a plan, from its state and its steps' news. No I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from turnlog.core.log.plan_state import PlanState, StepState
from turnlog.core.log.step_events import StepCompleted, StepContinued, StepEvent, StepStarted
from turnlog.core.plans import maps, step_outcome
from turnlog.core.plans.step_outcome import Check, End, Retry
from turnlog.core.schemas.threads import TurnUsage
from turnlog.core.store.steps import News
from turnlog.util.json_text import digest
from turnlog.util.truncation import cut_middle

REASON_CHARS = 1500

#: A plan that `winds_up` starts nothing and waits for its running steps. One that is `abandoned` does not wait.
Mode = Literal["runs", "winds_up", "abandoned"]


@dataclass(slots=True)
class Schedule:
    """Works on a copy of the plan, and collects the events that would bring the real one as far."""

    plan: PlanState
    news: Mapping[str, News]
    mode: Mode
    events: list[StepEvent] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.plan = PlanState.of(self.plan.events)

    @property
    def call_id(self) -> str:
        return self.plan.made.call_id

    def settle(self) -> None:
        for step in self.plan.running:
            self._take_news(step, self.news.get(step.step_id))
        while event := next(self._consequences(), None):
            self._emit(event)

    def start(self, room: int) -> int:
        """Returns the room that is left."""
        for step in self.plan.unfinished:
            is_ready = not (step.started or step.awaits_items) and all(one.has_passed for one in self.plan.needs(step))
            if is_ready and room > 0:
                room -= 1
                self._emit(
                    StepStarted(
                        call_id=self.call_id,
                        step_id=step.step_id,
                        step_thread_id=f"step-{digest([self.call_id, step.step_id])[:24]}",
                        step_turn_id=self._turn_id(step, "work", 1),
                    )
                )
        return room

    def _emit(self, event: StepEvent) -> None:
        self.plan.apply(event)
        self.events.append(event)

    def _take_news(self, step: StepState, news: News | None) -> None:
        if news and news.turns[-1].end:
            match step_outcome.what_follows(step, news.turns, may_go_on=self.mode == "runs"):
                case Check():
                    self._emit(self._continuation(step, "check", step.attempt))
                case Retry(rejection):
                    retry = self._continuation(step, "retry", step.attempt + 1)
                    self._emit(retry.model_copy(update={"rejection": rejection, "sources": _ids_in(news)}))
                case End() as end:
                    self._emit(self._ending(step, end, news))
        elif self.mode == "abandoned":
            self._emit(self._ending(step, End("cancelled", step_outcome.STOPPED), news))

    def _consequences(self) -> Iterator[StepEvent]:
        for step in (step for step in self.plan.unfinished if not step.started):
            source = self.plan.steps[step.outline.map_over or ""] if step.awaits_items else None
            if self.mode != "runs":
                yield self._ending(step, End("cancelled", "It had not started when the turn was stopped."))
            elif source and source.expansion and source.is_replaced:
                yield maps.over_steps(self.call_id, step, source.expansion)
            elif fallen := next((one for one in self.plan.needs(step) if one.end and not one.has_passed), None):
                yield self._ending(step, End("skipped", _why_skipped(fallen)))
            elif source and source.has_passed:
                # The source has ended in this very pass, so its answer is at hand uncut.
                turns = self.news[source.step_id].turns
                last_turn_id = step_outcome.attempts_in(turns)[-1].turn_id
                yield maps.over_items(self.call_id, step, step_outcome.answer_of(turns), last_turn_id)

    def _continuation(self, step: StepState, stage: Literal["check", "retry"], attempt: int) -> StepContinued:
        turn_id = self._turn_id(step, stage, attempt)
        return StepContinued(
            call_id=self.call_id, step_id=step.step_id, step_turn_id=turn_id, stage=stage, attempt=attempt
        )

    def _ending(self, step: StepState, end: End, news: News | None = None) -> StepCompleted:
        reason = end.reason and cut_middle(end.reason, REASON_CHARS)
        ending = StepCompleted(call_id=self.call_id, step_id=step.step_id, status=end.status, reason=reason)
        if news is None:
            return ending.model_copy(update={"sources": tuple(self.plan.sources_for(step))})
        done = {
            "answer": cut_middle(step_outcome.answer_of(news.turns), step_outcome.ANSWER_CHARS),
            "files": step_outcome.files_of(news.turns),
            "verified": end.verified,
            "attempts": step.attempt,
            "untrusted": self._was_told_outside_content(step) or step_outcome.saw_outside_content(news.turns),
            "usage": TurnUsage.of(news.spent),
            "spent": news.spent,
            "sources": _ids_in(news),
        }
        return ending.model_copy(update=done)

    def _was_told_outside_content(self, step: StepState) -> bool:
        tainted = {
            source for one in self.plan.steps.values() if one.end and one.end.untrusted for source in one.end.sources
        }
        return not tainted.isdisjoint(self.plan.sources_for(step))

    def _turn_id(self, step: StepState, stage: str, attempt: int) -> str:
        return f"turn_{digest([self.call_id, step.step_id, stage, attempt])[:27]}"


def _ids_in(news: News) -> tuple[str, ...]:
    return tuple(turn.turn_id for turn in news.turns)


def _why_skipped(fallen: StepState) -> str:
    assert fallen.end
    fate = "failed" if fallen.end.status == "failed" else f"was {fallen.end.status}"
    return f"It needs {fallen.step_id!r}, which {fate}. {fallen.end.reason or ''}".strip()
