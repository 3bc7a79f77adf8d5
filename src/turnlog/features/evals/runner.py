"""Runs cases in parallel with a candidate, under one spending cap, then compares and scores each run."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from turnlog.app import Turnlog
from turnlog.core.config.models import ModelChoice
from turnlog.core.errors import Problem, TurnFailure
from turnlog.core.runner import tokens
from turnlog.features.evals.case import Case, Outcome, Stub
from turnlog.features.evals.comparison import compare
from turnlog.features.evals.replay.replayer import Replayer, open_replayer
from turnlog.features.evals.results import CaseResult, Evaluation, Run, Score, Spending
from turnlog.features.evals.saved_replies import SavedReplies, fingerprint
from turnlog.features.evals.spending import CAP_REACHED, RunMeter, SpendingCap
from turnlog.util.errors import ConfigError, describe_extra, traceback_without_messages
from turnlog.util.units import nano_usd

if TYPE_CHECKING:
    from turnlog.features.evals.scoring import Scorer, Scorers

logger = logging.getLogger(__name__)

DEFAULT_MAX_USD = 5.0
# For the estimate: what a request holds besides the message and the answer, if no count was recorded.
PROMPT_TOKENS, VERDICT_TOKENS = 600, 100


@dataclass(frozen=True, slots=True, kw_only=True)
class RunOptions:
    repeats: int = 1
    parallel: int = 4
    #: If it is given, a model that has no price is refused.
    max_usd: float | None = None
    stubs: Sequence[Stub] = ()
    #: Patterns of the read tools that may run.
    live_reads: Sequence[str] = ()
    #: A Python file of evaluators.
    evaluators: Path | None = None
    rubrics: Sequence[str] = ()
    judge_model: str | None = None
    #: Discard the replies that an unfinished evaluation saved.
    restart: bool = False


class Estimate(NamedTuple):
    """The recorded turns' tokens at the candidate's prices, with the judge's."""

    nano_usd: int
    tokens: int
    unpriced_models: list[str]


@dataclass(slots=True)
class _CaseRuns:
    case: Case
    saved: SavedReplies
    model: ModelChoice | None = None
    #: Why the candidate has no model for it.
    error: str | None = None
    scorers: Sequence[Scorer] = ()
    recorded_scores: Sequence[Score] = ()
    runs: dict[int, Run] = field(default_factory=dict)

    def result(self) -> CaseResult:
        return CaseResult(
            turn_id=self.case.turn_id,
            thread_id=self.case.thread_id,
            name=self.case.name,
            message=self.case.message.text,
            recorded=self.case.recorded,
            recorded_scores=self.recorded_scores,
            runs=[self.runs[repeat] for repeat in sorted(self.runs)],
        )


class EvaluationRunner:
    """One evaluation. Building it raises ConfigError for a bad evaluator, and sends nothing to a model."""

    def __init__(self, app: Turnlog, replayer: Replayer, cases: Sequence[Case], options: RunOptions) -> None:
        self._replayer, self._options = replayer, options
        self._scorers = _scorers(replayer, cases, options)
        agents = [(agent.name, agent.instructions, agent.tools) for agent in app._setup.agents.values()]
        candidate = fingerprint([app.config.settings, agents])
        self._cases = [self._prepare(candidate, case) for case in cases]
        self._meters: list[RunMeter] = []
        self.saved_replies = sum(one.saved.count for one in self._cases)
        self.cap = SpendingCap(
            nano_usd(DEFAULT_MAX_USD if options.max_usd is None else options.max_usd),
            sum(one.saved.paid_nano_usd for one in self._cases),
            needs_prices=options.max_usd is not None,
        )
        self.is_complete = False

    async def estimate(self) -> Estimate:
        cost, total_tokens, unpriced = 0, 0, set()
        for one in self._cases:
            recorded, repeats = one.case.recorded, self._options.repeats
            written = tokens.in_text(recorded.answer)
            read = PROMPT_TOKENS + tokens.in_text(one.case.message.text)
            requests = max(recorded.requests, 1) if recorded.input_tokens else len(recorded.calls) + 1
            demands = [
                (
                    one.model,
                    recorded.input_tokens / requests or read,
                    recorded.output_tokens or written,
                    requests,
                    repeats,
                ),
                *((scorer.judge, read + written, VERDICT_TOKENS, 1, repeats + 1) for scorer in one.scorers),
            ]
            for choice, input_each, output, count, times in demands:
                if choice:
                    # By request, since some prices rise with a request's length.
                    usage = await self._replayer.models.get(choice).estimate(round(input_each), output // count)
                    cost += (usage.cost_nano_usd or 0) * count * times
                    total_tokens += (usage.input_tokens + usage.output_tokens) * count * times
                    unpriced |= {choice.name} if usage.cost_nano_usd is None else set()
        if unpriced and self._options.max_usd is not None:
            advice = "Set its input_usd_per_mtok and output_usd_per_mtok, to 0 if it is free"
            raise ConfigError(f"model {min(unpriced)}", f"has no price, so no spending cap can hold it. {advice}")
        return Estimate(cost, total_tokens, sorted(unpriced))

    async def run(self, on_run: Callable[[Run], object] = lambda _: None) -> Evaluation:
        estimate = await self.estimate()
        # Every case runs once before any is repeated, which is the best use of a cap.
        pending = ((one, repeat) for repeat in range(self._options.repeats) for one in self._cases)

        async def work() -> None:
            for one, repeat in pending:
                one.runs[repeat] = await self._run(one, repeat)
                on_run(one.runs[repeat])

        async with asyncio.TaskGroup() as group:
            for _ in range(self._options.parallel):
                group.create_task(work())
        results = [one.result() for one in self._cases]
        spending = Spending(
            spent_nano_usd=self.cap.spent_nano_usd,
            cap_nano_usd=self.cap.limit_nano_usd,
            is_cap_reached=self.cap.is_reached,
            reused_replies=sum(meter.reused for meter in self._meters),
            unpriced_models=estimate.unpriced_models,
        )
        turns = sum(bool(result.finished_runs) for result in results)
        evaluation = Evaluation(turns=turns, results=results, repeats=self._options.repeats, spending=spending)
        self.is_complete = evaluation.is_complete
        return evaluation

    def delete_saved_replies(self) -> None:
        for one in self._cases:
            one.saved.delete()

    def _prepare(self, candidate: bytes, case: Case) -> _CaseRuns:
        one = _CaseRuns(case, SavedReplies(candidate, case))
        if not self._options.restart:
            one.saved.load()
        try:
            one.model = self._replayer.model_for(case)
        except (Problem, TurnFailure) as error:
            one.error = str(error)
        if self._scorers and one.model:
            one.scorers = self._scorers.of(case, one.model)
        return one

    async def _run(self, one: _CaseRuns, repeat: int) -> Run:
        if one.error or (self.cap.is_reached and not one.saved.count):
            return Run(error=one.error or CAP_REACHED)
        if self._options.restart and repeat == 0:
            one.saved.delete()
        meter = self._meter(one, f"run {repeat}")
        try:
            outcome = await self._replayer.run(one.case, wrap_model=meter.wrap)
        except (Problem, TurnFailure) as error:
            return Run(error=str(error))
        except Exception as error:
            # One case must not keep the others from ever finishing.
            logger.warning("%s could not be run:\n%s", one.case.turn_id, traceback_without_messages(error))
            return Run(error=f"The run raised {type(error).__name__}.")
        # A model that could not be asked says nothing about what the candidate would do.
        if why := meter.refusal or (meter.failure and meter.failure.message):
            return Run(error=why)
        if outcome.stop_reason == "model_unavailable":
            return Run(error=outcome.detail or "The model is unavailable.")
        # The loop's own timing includes waiting for the cap, and leaves out the time of a reused reply.
        outcome = outcome.model_copy(update={"duration_ms": meter.duration_ms})
        scores, why = await self._score(one, outcome, f"scores {repeat}")
        if repeat == 0:
            one.recorded_scores, recorded_why = await self._score(one, one.case.recorded, "recorded scores")
            why = why or recorded_why
        return Run(differences=compare(one.case.recorded, outcome), outcome=outcome, scores=scores, error=why)

    async def _score(self, one: _CaseRuns, outcome: Outcome, name: str) -> tuple[list[Score], str | None]:
        if not (self._scorers and one.scorers):
            return [], None
        return await self._scorers.score(one.scorers, one.case, outcome, self._meter(one, name))

    def _meter(self, one: _CaseRuns, name: str) -> RunMeter:
        self._meters.append(meter := RunMeter(self.cap, one.saved, name))
        return meter


@asynccontextmanager
async def open_runner(app: Turnlog, cases: Sequence[Case], options: RunOptions) -> AsyncIterator[EvaluationRunner]:
    """The saved replies are deleted if every run has finished, and the block ends without an error."""
    async with open_replayer(app, stubs=options.stubs, live_reads=options.live_reads) as replayer:
        yield (runner := EvaluationRunner(app, replayer, cases, options))
        if runner.is_complete:
            runner.delete_saved_replies()


async def evaluate(app: Turnlog, cases: Sequence[Case], options: RunOptions | None = None) -> Evaluation:
    """Run the cases with `app`, which is not started, as the candidate."""
    async with open_runner(app, cases, options or RunOptions()) as runner:
        return await runner.run()


def _scorers(replayer: Replayer, cases: Sequence[Case], options: RunOptions) -> Scorers | None:
    if not (options.evaluators or options.rubrics or any(case.evaluators for case in cases)):
        return None
    if not find_spec("pydantic_evals"):
        raise ConfigError("evaluators", f"need {describe_extra('evals')}")
    from turnlog.features.evals.scoring import Scorers

    return Scorers(replayer.models, options.evaluators, options.rubrics, options.judge_model)
