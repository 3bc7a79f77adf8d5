"""Parses a Chat Completions response, whether it is an event stream or one JSON document, into a reply.

A chunk of an unexpected shape is ignored. The attempt fails if a chunk holds an error, or if the body is too large, is
malformed or ends before the reply has finished.
"""

import json
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from turnlog.adapters.openai_compatible.reasoning import ReasoningAssembler
from turnlog.adapters.openai_compatible.tool_calls import CallAssembler
from turnlog.core.models import errors
from turnlog.core.models.errors import MAX_REPLY_BYTES, AttemptFailed
from turnlog.core.models.messages import DraftListener, Finish, ModelReply, Usage
from turnlog.core.models.pricing import ReportedUsage
from turnlog.core.models.streaming import StreamedText, pack_replay
from turnlog.util.json_text import JsonObject, as_amount, as_count, as_object, as_objects, as_text
from turnlog.util.sse import Frame, SseParser

_LENGTH_REASONS = frozenset({"length", "max_tokens", "model_length"})
_ERROR_REASONS = frozenset({"error", "abort", "insufficient_system_resource", "network_error"})


class ReplyAssembler:
    def __init__(self, draft: DraftListener) -> None:
        self._text = StreamedText(draft.add_text)
        self._reasoning = ReasoningAssembler(StreamedText(draft.add_reasoning))
        self._calls = CallAssembler()
        self._finish: Finish | None = None
        self._usage: JsonObject = {}
        self._streamed = False

    @property
    def finished(self) -> bool:
        return self._finish is not None

    def add_chunk(self, chunk: JsonObject) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            raise errors.error_in_reply(chunk)
        if usage := chunk.get("usage"):
            self._usage |= as_object(usage)
        choices = chunk.get("choices")
        if choices and isinstance(choices, list) and isinstance(choices[0], dict):
            self._add_choice(choices[0])

    def flush(self) -> None:
        """Send the draft listener what was added since the last flush."""
        self._reasoning.text.flush()
        self._text.flush()

    def reported_usage(self) -> ReportedUsage:
        usage = self._usage
        input_details = as_object(usage.get("prompt_tokens_details"))
        return ReportedUsage(
            input_tokens=as_count(usage.get("prompt_tokens")),
            output_tokens=as_count(usage.get("completion_tokens")),
            cached_tokens=as_count(input_details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
            cache_write_tokens=as_count(input_details.get("cache_write_tokens")),
            reasoning_tokens=as_count(as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")),
            reported_usd=as_amount(usage.get("cost")),
        )

    def reply(self, usage: Usage) -> ModelReply:
        reasoning = self._reasoning.text.finish()
        replay = self._reasoning.replay(reasoning) | self._calls.replay()
        return ModelReply(
            text=self._text.finish(),
            reasoning=reasoning,
            calls=self._calls.proposed(),
            finish=self._finish or "stop",
            usage=usage,
            replay=pack_replay(replay, reasoning) if replay else None,
        )

    def _add_choice(self, choice: JsonObject) -> None:
        if choice.get("error"):
            raise errors.error_in_reply(choice)
        if (delta := choice.get("delta")) and isinstance(delta, dict):
            self._streamed = True
            self._add_delta(delta, whole=False)
        # Some streams end by repeating the whole message.
        elif not self._streamed and isinstance(message := choice.get("message"), dict):
            self._add_delta(message, whole=True)
        if reason := choice.get("finish_reason"):
            self._set_finish(as_text(reason).lower())

    def _add_delta(self, delta: JsonObject, *, whole: bool) -> None:
        content = delta.get("content")
        if isinstance(content, str):
            self._text.add(content)
            if len(delta) == 1:
                return
        elif content:
            self._add_content_parts(content)
        if refusal := delta.get("refusal"):
            self._text.add(as_text(refusal))
        self._reasoning.add_delta(delta)
        if calls := delta.get("tool_calls"):
            for call in as_objects(calls):
                self._calls.add(call, whole=whole)

    def _add_content_parts(self, parts: Any) -> None:
        for part in as_objects(parts):
            if part.get("type") == "thinking":
                self._reasoning.add_content_part(part)
            else:
                self._text.add(as_text(part.get("text")))

    def _set_finish(self, reason: str) -> None:
        if reason in _ERROR_REASONS:
            raise AttemptFailed(errors.INCOMPLETE, f"its finish_reason was {reason}")
        if reason in _LENGTH_REASONS:
            self._finish = "length"
        elif reason == "content_filter":
            self._finish = "content_filter"
        elif reason and self._finish is None:
            self._finish = "stop"


class BodyReader:
    def __init__(self, assembler: ReplyAssembler) -> None:
        self.done = False
        self._assembler = assembler
        self._size_bytes = 0
        self._first_byte = b""
        self._parser = SseParser()
        self._document = bytearray()

    def feed(self, data: bytes) -> None:
        self._size_bytes += len(data)
        if self._size_bytes > MAX_REPLY_BYTES:
            raise AttemptFailed(errors.TOO_LARGE)
        self._first_byte = self._first_byte or data.lstrip()[:1]
        if self._is_document():
            self._document += data
            return
        try:
            frames = self._parser.feed(data)
        except ValueError as error:
            raise AttemptFailed(errors.MALFORMED, str(error)) from None
        self._read_frames(frames)

    def finish(self) -> None:
        if self._is_document():
            self._read_document(self._document.decode("utf-8", "replace"))
        else:
            self._read_last_frame()
        if not (self.done or self._assembler.finished):
            raise AttemptFailed(errors.INCOMPLETE)

    def _is_document(self) -> bool:
        # Servers mislabel what they send, so the first byte decides: JSON, a web page, or else a stream.
        return self._first_byte in (b"{", b"[", b"<")

    def _read_frames(self, frames: list[Frame]) -> None:
        for frame in frames:
            if self.done:
                return
            data = frame.data.strip()
            if frame.event == "error":
                raise errors.error_in_reply(_json_or_text(data))
            if data.startswith("{"):
                self._assembler.add_chunk(_parse(data))
            elif data == "[DONE]":
                self.done = True

    def _read_last_frame(self) -> None:
        try:
            self._read_frames(self._parser.finish())
        except AttemptFailed as failed:
            # Half a frame means that the stream was cut, which matters only if the reply had not finished.
            if failed.kind is not errors.MALFORMED:
                raise

    def _read_document(self, text: str) -> None:
        if self._first_byte == b"<":
            raise AttemptFailed(errors.WRONG_ADDRESS, "it sent a web page", refused=True)
        document = _parse(text)
        if not isinstance(document, dict) or not ("choices" in document or document.get("error")):
            raise AttemptFailed(errors.WRONG_ADDRESS, text)
        self._assembler.add_chunk(document)
        self.done = True


def _parse(text: str) -> Any:
    """Unlike `json_text.parse`, this keeps half a surrogate pair, since the next chunk may hold the other half."""
    try:
        return from_json(text)
    except ValueError:
        pass
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise AttemptFailed(errors.MALFORMED, text) from None


def _json_or_text(text: str) -> Any:
    with suppress(AttemptFailed):
        return _parse(text)
    return text
