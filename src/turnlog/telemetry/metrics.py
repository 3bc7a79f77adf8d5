"""Prometheus metrics, in a separate registry for each server. Every label has a bounded number of values."""

import collections
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from sqlalchemy import exists, false, func, select

from turnlog.core.log.cli_events import CliStopped
from turnlog.core.log.events import CallResult, ModelCall, TurnEnd, TurnLimited
from turnlog.core.models.messages import Usage
from turnlog.core.store.quota import StorageUsage
from turnlog.core.store.sql import Tx, sql_literal
from turnlog.core.store.tables import inputs, steps, turns
from turnlog.telemetry.timeline import outcome_of, reason_for
from turnlog.util.units import NANO_USD_PER_USD

MAX_LABEL_VALUES = 100
MAX_LABEL_CHARS = 128
OTHER = "_other"
BUCKETS_S = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 20, 40, 80, 160, 600, 3600)

# Most open turns wait for a person. They are only counted, in an index, and all other kinds are subtracted.
_IS_OPEN, _IS_WAITING = turns.c.end_seq.is_(None), turns.c.status == sql_literal("waiting")
_OPEN = select(func.count()).select_from(turns).where(_IS_OPEN)
_IN_STEP = steps.c.thread_key == turns.c.thread_key
_MOVING = select(turns.c.status).where(_IS_OPEN, turns.c.status != sql_literal("waiting"), ~exists().where(_IN_STEP))
_ROOTS_OF_STEPS = select(select(steps.c.root_turn_id).where(_IN_STEP).scalar_subquery()).where(
    _IS_OPEN, exists().where(_IN_STEP)
)
_ASKS = (inputs.c.status == sql_literal("pending")) & (inputs.c.deferred == false())
_STEPS_THREADS = select(steps.c.thread_key).where(
    steps.c.root_thread_key == turns.c.thread_key, steps.c.root_turn_id == turns.c.turn_id
)
# A turn that waits only for its steps counts as running.
_ON_STEPS = (
    select(func.count())
    .select_from(turns)
    .where(turns.c.turn_id.in_(_ROOTS_OF_STEPS.correlate(None)), _IS_WAITING, turns.c.wake_ms.is_(None))
    .where(~exists().where(inputs.c.thread_key == turns.c.thread_key, inputs.c.turn_id == turns.c.turn_id, _ASKS))
    .where(~exists().where(inputs.c.thread_key.in_(_STEPS_THREADS.correlate(turns)), _ASKS))
)
_STEPS = _OPEN.where(exists().where(_IN_STEP))
_INPUTS = select(func.count()).where(inputs.c.status == sql_literal("pending"))


class OpenWork(NamedTuple):
    """Counts of unfinished work in all organisations."""

    turns_by_status: dict[str, int]
    steps: int
    pending_inputs: int


def open_work(tx: Tx) -> OpenWork:
    by_status, open_steps = collections.Counter(tx.column(_MOVING)), tx.value(_STEPS)
    by_status["running"] += tx.value(_ON_STEPS) if open_steps else 0
    by_status["waiting"] = tx.value(_OPEN) - open_steps - by_status.total()
    return OpenWork(by_status, open_steps, tx.value(_INPUTS))


class BoundedLabel:
    """Passes the first `MAX_LABEL_VALUES` distinct values through, and maps all later ones to `OTHER`."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        value = value[:MAX_LABEL_CHARS]
        if len(self._seen) < MAX_LABEL_VALUES:
            self._seen.add(value)
        return value if value in self._seen else OTHER


class Metrics:
    """A server's metrics. Counters are for one process, and gauges are read from the database.

    - No label names a user or a thread, and each has at most 100 values before `_other`.
    - Of the kinds of token, add only `input` and `output`. They include `cached`, `reasoning` and `unpriced`.
    - A turn that waits only for its steps is `running`.
    - The store's size has the kinds `used` and `max`, and is there only with `retention.max_bytes`.
    - A notification's `outcome` is `delivered`, `failed` or `given_up`.
    - Linux also has the usual `process_*` metrics.
    """

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"turnlog_{name}", description, labels, registry=registry)

        def seconds(name: str, description: str, *labels: str) -> Histogram:
            return Histogram(
                f"turnlog_{name}_duration_seconds", description, labels, registry=registry, buckets=BUCKETS_S
            )

        self._turns = counter("turns", "Turns that ended, without steps.", "agent", "outcome", "reason")
        self._turn_time = seconds("turn", "From a turn's admission to its end, waits included.", "agent")
        self._step_turns = counter("step_turns", "Turns of steps that ended.", "stage", "outcome", "reason")
        self._step_turn_time = seconds("step_turn", "From the admission of a step's turn to its end.", "stage")
        self._model_calls = counter("model_calls", "Model call attempts.", "model", "outcome")
        self._model_time = seconds("model_call", "The duration of one model call attempt.", "model")
        self._tokens = counter("model_tokens", "Input and output tokens, and parts of those.", "model", "kind")
        self._model_cost = counter("model_cost_usd", "The cost of model calls that have a price.", "model")
        self._fallbacks = counter("model_fallbacks", "Attempts with a fallback model.", "model")
        self._tool_calls = counter("tool_calls", "Tool calls that ended, refused ones too.", "tool", "outcome")
        self._tool_time = seconds("tool_call", "How long a tool's handler ran.", "tool")
        self._tool_cost = counter("tool_cost_usd", "The cost of metered tools.", "tool")
        self._limits = counter("limits_reached", "Turns told to converge or to answer.", "limit", "must")
        self._open_turns = Gauge("turnlog_open_turns", "Turns that have not ended.", ["status"], registry=registry)
        self._open_steps = Gauge("turnlog_open_steps", "Steps that have not ended.", registry=registry)
        self._inputs = Gauge("turnlog_pending_inputs", "Inputs that wait for a person.", registry=registry)
        self._store_bytes = Gauge("turnlog_store_bytes", "The store's size and its limit.", ["kind"], registry=registry)
        self.notifications = counter("notifications", "Outcomes of outgoing webhooks.", "address", "outcome")
        self.dropped_events = counter("telemetry_dropped_events", "Events that are in no metric or span.")
        self.dropped_spans = counter("telemetry_dropped_spans", "Spans that the collector did not accept.")
        self._more: Sequence[Metric] = ()
        self._agent, self._model, self._tool, self._code = (BoundedLabel() for _ in range(4))
        # The library's label lookup costs several times more than an increment. Bounded labels bound this cache.
        self._series: Callable[..., Any] = cache(lambda metric, *labels: metric.labels(*labels))

    def count_turn(self, agent: str, stage: str | None, end: TurnEnd, duration_ms: int) -> None:
        turns, time = (self._step_turns, self._step_turn_time) if stage else (self._turns, self._turn_time)
        label = stage or self._agent(agent)
        self._series(turns, label, end.status, self._code(reason_for(end) or "")).inc()
        self._series(time, label).observe(duration_ms / 1000)

    def count_model_call(self, model: str, call: ModelCall) -> None:
        model = self._model(model)
        self._series(self._model_calls, model, self._code(outcome_of(call).name)).inc()
        self._series(self._model_time, model).observe(call.duration_ms / 1000)
        self._count_usage(model, call.usage)
        if call.fallback:
            self._fallbacks.labels(model).inc()

    def count_prompt(self, stopped: CliStopped) -> None:
        """Count a coding CLI's prompt. It is not timed, because tool calls and approvals dominate its duration."""
        model = self._model(stopped.model)
        self._series(self._model_calls, model, self._code(outcome_of(stopped).name)).inc()
        self._count_usage(model, stopped.usage)

    def _count_usage(self, model: str, usage: Usage) -> None:
        for kind, tokens in (
            ("input", usage.input_tokens),
            ("cached", usage.cached_tokens),
            ("output", usage.output_tokens),
            ("reasoning", usage.reasoning_tokens),
            ("unpriced", usage.unpriced_tokens),
        ):
            if tokens > 0:
                self._series(self._tokens, model, kind).inc(tokens)
        if usage.cost_nano_usd is not None:
            self._series(self._model_cost, model).inc(usage.cost_nano_usd / NANO_USD_PER_USD)

    def count_tool_call(self, tool: str, result: CallResult) -> None:
        tool = self._tool(tool)
        self._series(self._tool_calls, tool, self._code(outcome_of(result).name)).inc()
        if result.duration_ms is not None:
            self._series(self._tool_time, tool).observe(result.duration_ms / 1000)

    def count_tool_cost(self, tool: str, cost_nano_usd: int) -> None:
        self._tool_cost.labels(self._tool(tool)).inc(cost_nano_usd / NANO_USD_PER_USD)

    def count_limit(self, limited: TurnLimited) -> None:
        self._limits.labels(self._code(limited.limit or limited.reason), limited.must).inc()

    def exposition(self, work: OpenWork, fill: StorageUsage | None = None, more: Sequence[Metric] = ()) -> bytes:
        self._more = more
        if fill:
            self._store_bytes.labels("used").set(fill.used_bytes)
            self._store_bytes.labels("max").set(fill.max_bytes)
        for status in ("queued", "running", "waiting"):
            self._open_turns.labels(status).set(work.turns_by_status.get(status, 0))
        self._open_steps.set(work.steps)
        self._inputs.set(work.pending_inputs)
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics without the `_created` series, which the library can disable only for the whole process."""
        for metric in self._registry.collect():
            metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
            yield metric
        yield from self._more
