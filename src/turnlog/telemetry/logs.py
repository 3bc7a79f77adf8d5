"""Log formatters that add the thread and turn to each line.

By default, JSON logs omit exception messages, because those may quote user content.

Records inside a turn have `thread_id`, `turn_id` and `trace_id`. At `info`, each turn's end is one line, with `agent`,
`outcome`, `duration_ms`, `input_tokens`, `output_tokens` and `cost_usd`. A step's line has `stage`, and its usage is
also in its parent's.
"""

import json
import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from turnlog.core.log.events import TurnEnd
from turnlog.core.log_context import current_activity
from turnlog.core.tools.redaction import redact_text
from turnlog.telemetry.settings import TelemetrySettings
from turnlog.telemetry.spans import trace_id
from turnlog.telemetry.timeline import reason_for
from turnlog.util.json_text import JsonObject
from turnlog.util.timestamps import rfc3339

logger = logging.getLogger("turnlog.turns")

Secrets = Callable[[], Sequence[str]]

MAX_MESSAGE_CHARS = 4000
MAX_FRAMES = 40
MAX_EXCEPTIONS = 8

# These libraries quote the payloads that they failed to read or send in their messages.
_QUOTING_LIBRARIES = frozenset({"mcp", "client", "openai", "anthropic", "google_genai", "pydantic_ai", "slack_sdk"})


def add_turn_ids(record: logging.LogRecord) -> bool:
    """A logging filter that sets `thread_id`, `turn_id` and `trace_id` on a record.

    Add it to your own handler. The values are None outside a turn.
    """
    vars(record).update(dict.fromkeys(("thread_id", "turn_id", "trace_id")) | _turn_ids())
    return True


def log_turn_end(agent: str, stage: str | None, end: TurnEnd, duration_ms: int) -> None:
    if logger.isEnabledFor(logging.INFO):
        fields = {"agent": agent, "outcome": end.status, "reason": reason_for(end), "duration_ms": duration_ms}
        logger.info("turn ended", extra={"turnlog": fields | {"stage": stage} | end.usage.model_dump()})


def formatter_for(settings: TelemetrySettings, secrets: Secrets) -> logging.Formatter:
    if settings.log_format == "json":
        return JsonFormatter(secrets, with_content=settings.capture_content)
    return TextFormatter(secrets)


class TextFormatter(logging.Formatter):
    """Formats records for a developer's terminal, with full tracebacks."""

    def __init__(self, secrets: Secrets = tuple) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        first, newline, rest = super().format(record).partition("\n")
        pairs = "".join(f" {name}={value}" for name, value in _fields_of(record).items())
        return redact_text(first + pairs + newline + rest, self._secrets())


class JsonFormatter(logging.Formatter):
    """Formats each record as one line of JSON, with its thread, turn and trace ids.

    The ids come from the current context, so it must run where the record was created, not behind a queue.

    Args:
        secrets: A function that returns the strings to mask.
        with_content: Include exception messages and whole multi-line messages, which may quote user content.
    """

    def __init__(self, secrets: Secrets = tuple, *, with_content: bool = False) -> None:
        super().__init__()
        self._secrets, self._with_content = secrets, with_content

    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        if self._with_content:
            message = record.getMessage()
        else:
            # Further lines are a traceback or a dump. For a traceback, the exception is still being handled.
            message, has_more_lines, _ = _without_exceptions(record).partition("\n")
            error = error or (sys.exception() if has_more_lines else None)
        line: JsonObject = {
            "time": rfc3339(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._redact(message),
            **_fields_of(record),
        }
        if error:
            line["exceptions"] = [self._describe(one) for one in _with_causes(error)]
        return json.dumps(line, separators=(",", ":"))

    def _describe(self, error: BaseException) -> JsonObject:
        frames = [
            f"{frame.f_code.co_filename}:{number} in {frame.f_code.co_qualname}"
            for frame, number in traceback.walk_tb(error.__traceback__)
        ]
        described = {"type": type(error).__qualname__, "frames": frames[-MAX_FRAMES:]}
        return described | {"message": self._redact(str(error))} if self._with_content else described

    def _redact(self, text: str) -> str:
        return redact_text(text, self._secrets())[:MAX_MESSAGE_CHARS]


def _turn_ids() -> dict[str, str]:
    if (activity := current_activity.get()) is None:
        return {}
    thread_id, turn_id, root_turn_id = activity
    return {"thread_id": thread_id, "turn_id": turn_id, "trace_id": f"{trace_id(root_turn_id):032x}"}


def _fields_of(record: logging.LogRecord) -> dict[str, Any]:
    fields = _turn_ids() | getattr(record, "turnlog", {})
    return {name: value for name, value in fields.items() if value is not None}


def _without_exceptions(record: logging.LogRecord) -> str:
    """Return the message, with each exception in it replaced by its type."""
    if record.name.partition(".")[0] in _QUOTING_LIBRARIES:
        return f"a message from {record.filename}:{record.lineno} is withheld"
    if isinstance(record.msg, BaseException):
        return type(record.msg).__name__
    if record.args and isinstance(record.args, tuple):
        return str(record.msg) % tuple(
            type(arg).__name__ if isinstance(arg, BaseException) else arg for arg in record.args
        )
    return record.getMessage()


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    pending = [error]
    for _ in range(MAX_EXCEPTIONS):
        if not pending:
            return
        yield (one := pending.pop(0))
        if isinstance(one, BaseExceptionGroup):
            pending += one.exceptions
        if cause := one.__cause__ or (None if one.__suppress_context__ else one.__context__):
            pending.append(cause)
