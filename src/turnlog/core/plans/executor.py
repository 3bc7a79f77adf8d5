"""Moves a turn's plans forward: hears its steps, and commits all that follows together with the turns that it starts.

It keeps nothing between passes, so after a crash the next pass finds the same news and decides the same.
"""

from collections.abc import Iterator, Sequence

from turnlog.core.log.events import EventData, InputRequested
from turnlog.core.log.step_events import StepCompleted
from turnlog.core.plans.results import result_of
from turnlog.core.plans.scheduler import Mode, Schedule
from turnlog.core.plans.step_launch import Launcher
from turnlog.core.runner.deps import RunnerDeps
from turnlog.core.runner.prompt_builder import TurnPrompt
from turnlog.core.store import steps, turns
from turnlog.core.store.sql import Tx
from turnlog.core.store.steps import Launch, News
from turnlog.core.store.turn_writer import TurnWriter
from turnlog.core.tools import crash_points


class PlanExecutor:
    def __init__(self, deps: RunnerDeps, writer: TurnWriter) -> None:
        self._deps, self._writer, self._turn = deps, writer, writer.state

    async def run(self, turn_prompt: TurnPrompt) -> bool:
        """False if there was nothing to do."""
        news, schedules = await self._settle("runs")
        room = self._deps.plans.steps_at_once - sum(len(schedule.plan.running) for schedule in schedules)
        for schedule in schedules:
            room = schedule.start(room)
        launches = await Launcher(self._deps, self._writer, turn_prompt).launches(schedules)
        return await self._commit(news, schedules, launches)

    async def wind_up(self) -> bool:
        """For a cancelled turn, whose steps were cancelled with it. False if there was nothing to do."""
        return await self._commit(*await self._settle("winds_up"))

    async def abandon(self) -> None:
        """For a turn that fails. Its steps are stopped, and not waited for."""
        await self._commit(*await self._settle("abandoned"))

    async def _settle(self, mode: Mode) -> tuple[list[News], list[Schedule]]:
        where = self._writer.thread_key, self._turn.turn_id
        news = await self._writer.store.read(steps.news_for, *where, of_all=mode == "abandoned")
        schedules = [
            Schedule(plan, {one.link.step_id: one for one in news if one.link.call_id == call.call_id}, mode)
            for call, plan in self._turn.open_plans
        ]
        for schedule in schedules:
            schedule.settle()
        return news, schedules

    async def _commit(self, news: list[News], schedules: list[Schedule], launches: Sequence[Launch] = ()) -> bool:
        writer, events = self._writer, [*_echoes(news), *self._outcomes(schedules)]
        if not (events or news):
            return False
        ended = {(event.call_id, event.step_id) for event in events if isinstance(event, StepCompleted)}

        def go_on(tx: Tx) -> None:
            if any(schedule.mode == "abandoned" for schedule in schedules):
                turns.stop_steps(tx, writer.thread_key, self._turn.turn_id, "parent_failed")
            for launch in launches:
                steps.admit(tx, writer.thread_key, self._turn.turn_id, launch)
            for link in (one.link for one in news):
                steps.hear(tx, link, is_over=(link.call_id, link.step_id) in ended)

        for event in events:
            writer.propose(event)
        crash_points.reach("steps_decided")
        await writer.commit_with(go_on)
        crash_points.reach("steps_stored")
        return True

    def _outcomes(self, schedules: list[Schedule]) -> Iterator[EventData]:
        for schedule in schedules:
            yield from schedule.events
            if not schedule.plan.unfinished:
                call, limits = self._turn.calls[schedule.call_id], self._writer.store.limits
                result, whole = result_of(call, schedule.plan, limits, was_stopped=schedule.mode != "runs")
                if whole:
                    self._writer.attach(whole)
                yield result


def _echoes(news: list[News]) -> Iterator[EventData]:
    for one in news:
        for event in one.inputs:
            step_id = one.link.step_id
            yield (
                event.model_copy(update={"step_id": step_id})
                if isinstance(event, InputRequested)
                else event.echo(step_id)
            )
