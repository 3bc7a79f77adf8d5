"""Exports spans over OTLP/HTTP from a background thread. It is imported only when tracing is on.

It uses no tracer provider, so a host application's global provider is not affected.

A span is sent at most once, within half a second, so a kill loses the latest. While the collector is down, 4,096 spans
wait and the rest are dropped.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from turnlog.telemetry.spans import Attributes, SpanData, span_id, trace_id
from turnlog.util.version import version

logger = logging.getLogger(__name__)

MAX_QUEUED_SPANS = 4096
# With every opt-in at the default size, a batch stays near the few megabytes that collectors take.
BATCH_SPANS = 128
EXPORT_EVERY_S = 0.5
NS_PER_MS = 1_000_000


class OtlpSender:
    """Queues and exports spans. Headers, certificates and a missing `endpoint` come from the OTEL_ variables."""

    def __init__(self, endpoint: str | None, on_dropped: Callable[[int], None]) -> None:
        self._exporter, self._on_dropped = OTLPSpanExporter(endpoint), on_dropped
        self._scope = InstrumentationScope("turnlog", version())
        self._resource = _resource(self._scope)
        self._queue: deque[SpanData] = deque()
        self._wake = threading.Event()
        self._closing = self._failing = False
        self._last_error = ""
        self._thread = threading.Thread(target=self._run, name="turnlog-otlp", daemon=True)
        self._thread.start()

    def send(self, span: SpanData) -> None:
        if len(self._queue) >= MAX_QUEUED_SPANS:
            self._on_dropped(1)
            return
        self._queue.append(span)
        if len(self._queue) == BATCH_SPANS:
            self._wake.set()

    def close(self, timeout_s: float) -> None:
        """Export the remaining spans, and drop those that are not sent within the timeout."""
        self._closing = True
        self._wake.set()
        self._thread.join(timeout_s)
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    @staticmethod
    def span_context(root_turn_id: str, own_id: str) -> AbstractContextManager[Any]:
        parent = trace.NonRecordingSpan(_context(root_turn_id, own_id))
        return trace.use_span(parent, record_exception=False, set_status_on_exception=False)

    def _run(self) -> None:
        exporter_logger = logging.getLogger(OTLPSpanExporter.__module__)
        exporter_logger.addFilter(self._capture_error)
        try:
            while self._queue or not self._closing:
                if not self._closing:
                    self._wake.wait(EXPORT_EVERY_S)
                    self._wake.clear()
                while batch := [self._queue.popleft() for _ in range(min(len(self._queue), BATCH_SPANS))]:
                    self._export(batch)
        finally:
            exporter_logger.removeFilter(self._capture_error)

    def _capture_error(self, record: logging.LogRecord) -> bool:
        """The exporter logs every attempt. Suppress those of this thread, to log one line for each outage."""
        if record.thread != self._thread.ident:
            return True
        self._last_error = self._last_error or record.getMessage()
        return False

    def _export(self, batch: list[SpanData]) -> None:
        self._last_error = ""
        try:
            failed = self._exporter.export([self._readable(span) for span in batch]) is not SpanExportResult.SUCCESS
        except Exception as error:
            failed, self._last_error = True, type(error).__name__
        if failed:
            self._on_dropped(len(batch))
        if failed and not self._failing:
            logger.warning("the trace collector takes no spans, which are dropped until it does: %s", self._last_error)
        elif self._failing and not failed:
            logger.info("the trace collector takes spans again")
        self._failing = failed

    def _readable(self, span: SpanData) -> ReadableSpan:
        failed = span.attributes.get("error.type")
        return ReadableSpan(
            name=span.name,
            context=_context(span.root_turn_id, span.own_id),
            parent=_context(span.root_turn_id, span.parent_id) if span.parent_id else None,
            resource=self._resource,
            instrumentation_scope=self._scope,
            kind=trace.SpanKind.CLIENT if span.is_client else trace.SpanKind.INTERNAL,
            attributes=_without_none(span.attributes),
            events=[Event(name, _without_none(fields), time_ms * NS_PER_MS) for name, time_ms, fields in span.events],
            status=trace.Status(trace.StatusCode.ERROR, span.error_message) if failed else trace.Status(),
            start_time=span.start_ms * NS_PER_MS,
            end_time=span.end_ms * NS_PER_MS,
        )


def _context(root_turn_id: str, own_id: str) -> trace.SpanContext:
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(trace_id(root_turn_id), span_id(own_id), is_remote=False, trace_flags=sampled)


def _without_none(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _resource(scope: InstrumentationScope) -> Resource:
    resource = Resource.create()
    if not str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return resource
    return resource.merge(Resource({SERVICE_NAME: scope.name, SERVICE_VERSION: scope.version or ""}))
