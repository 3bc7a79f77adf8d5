"""Parses a Chat Completions response, whether it is an event stream or one JSON document, into a reply.

A chunk of an unexpected shape is ignored. The attempt fails if a chunk holds an error, or if the body is too large, is
malformed or ends before the reply has finished.
"""

import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from turnlog.adapters.openai_compatible.reasoning import ReasoningAssembler
from turnlog.adapters.openai_compatible.think_tags import ThinkTagSplitter
from turnlog.adapters.openai_compatible.tool_calls import CallAssembler
from turnlog.core.models import errors
from turnlog.core.models.errors import MAX_REPLY_BYTES, AttemptFailed
from turnlog.core.models.messages import DraftListener, Finish, ModelReply, Usage
from turnlog.core.models.pricing import ReportedUsage
from turnlog.core.models.streaming import StreamedText, pack_replay
from turnlog.util.exact_numbers import read_float
from turnlog.util.json_text import JsonObject, as_amount, as_count, as_object, as_objects, as_text
from turnlog.util.sse import Frame, SseParser

_OBJECT_ARGUMENTS = re.compile(r'"arguments"\s*:\s*\{')
_STRING_CONTENT = rb'[^"\\\n]* (?: \\. [^"\\\n]* )*'
# Consecutive chunks whose bytes differ only in their text, and whose delta holds nothing else.
_TEXT_RUN = re.compile(
    rb"""^(?P<head>
        data:\ ?\{ [^{[\n]* "choices":\ ?\[\{ [^{[\n]* "delta":\ ?\{ (?:"role":\ ?"assistant",\ ?)? "content":\ ?"
    ) %b (?P<tail> " (?:,\ ?"\w+":\ ?null)* \} .* \n\r?\n )
    (?: (?P=head) %b (?P=tail) )+"""
    % (_STRING_CONTENT, _STRING_CONTENT),
    re.MULTILINE | re.VERBOSE,
)


class ReplyAssembler:
    def __init__(self, draft: DraftListener, *, starts_in_reasoning: bool | None = None) -> None:
        self._text = StreamedText(draft.add_text)
        self._reasoning = ReasoningAssembler(StreamedText(draft.add_reasoning))
        self._content = ThinkTagSplitter(self._text, self._reasoning.text, starts_inside=starts_in_reasoning)
        self._calls = CallAssembler()
        self._finish: Finish | None = None
        self._usage: JsonObject = {}
        self._is_refusal = False
        self._streamed = False
        #: The model has written something, so the request was accepted.
        self.has_begun = False
        self.is_from_ollama = False

    @property
    def started_in_reasoning(self) -> bool:
        return self._content.started_inside

    @property
    def finished(self) -> bool:
        return self._finish is not None

    def add_chunk(self, chunk: JsonObject) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            raise errors.error_in_reply(chunk)
        if usage := chunk.get("usage") or ("x_groq" in chunk and as_object(chunk["x_groq"]).get("usage")):
            self._usage |= as_object(usage)
        if not self.has_begun:
            self.is_from_ollama = chunk.get("system_fingerprint") == "fp_ollama"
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
        input_tokens, output_tokens = as_count(usage.get("prompt_tokens")), as_count(usage.get("completion_tokens"))
        cached_tokens = as_count(input_details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
        cache_write_tokens = as_count(input_details.get("cache_write_tokens"))
        reasoning_tokens = as_count(as_object(usage.get("completion_tokens_details")).get("reasoning_tokens"))
        # Gemini and xAI count reasoning only in the total, and some gateways count cached tokens only there.
        has_parts = input_tokens and as_amount(usage.get("completion_tokens", 0)) is not None
        rest = max(0, as_count(usage.get("total_tokens")) - input_tokens - output_tokens) if has_parts else 0
        if rest == cached_tokens + cache_write_tokens and rest != reasoning_tokens:
            input_tokens, rest = input_tokens + rest, 0
        return ReportedUsage(
            input_tokens=input_tokens,
            output_tokens=output_tokens + rest,
            cached_tokens=cached_tokens,
            cache_write_tokens=cache_write_tokens,
            reasoning_tokens=max(reasoning_tokens, rest),
            reported_usd=as_amount(usage.get("cost")),
        )

    def reply(self, usage: Usage, replay_marks: JsonObject | None = None, *, may_quote_tag: bool = False) -> ModelReply:
        calls, finish = self._calls.proposed(), "content_filter" if self._is_refusal else self._finish or "stop"
        text, reasoning = self._content.finish(
            has_calls=bool(calls), is_cut_off=finish != "stop", may_quote=may_quote_tag
        )
        replay = self._reasoning.replay(reasoning) | self._calls.replay() | (replay_marks or {})
        # A model needs its reasoning between calls. Chat templates drop that of a finished answer.
        if calls and reasoning and self._content.tag and not self._reasoning.is_separate:
            replay["think_tag"] = self._content.tag
        return ModelReply(
            text=text,
            reasoning=reasoning,
            calls=calls,
            finish=finish,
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
        if (reason := choice.get("finish_reason")) and isinstance(reason, str):
            # Moonshot puts the usage here.
            self._usage = as_object(choice.get("usage")) | self._usage
            finish = errors.finish_for(reason)
            self._finish = self._finish or finish if finish == "stop" else finish

    def _add_delta(self, delta: JsonObject, *, whole: bool) -> None:
        if not self.has_begun:
            self.has_begun = any(value for key, value in delta.items() if key != "role")
        content = delta.get("content")
        if isinstance(content, str) and len(delta) == 1:
            self._content.add(content)
            return
        self._reasoning.add_delta(delta)
        if self._reasoning.is_separate:
            self._content.expect_no_tags()
        if isinstance(content, str):
            self._content.add(content)
        elif content:
            self._add_content_parts(content)
        if refusal := as_text(delta.get("refusal")):
            self._is_refusal = True
            self._content.add(refusal)
        if calls := delta.get("tool_calls"):
            for call in as_objects(calls):
                self._calls.add(call, whole=whole)

    def _add_content_parts(self, parts: Any) -> None:
        for part in as_objects(parts):
            if part.get("type") == "thinking":
                self._reasoning.add_content_part(part)
                self._content.expect_no_tags()
            else:
                self._content.add(as_text(part.get("text")))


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
            frames = self._parser.feed(_TEXT_RUN.sub(_as_one_chunk, data))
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
        for frame in () if self.done else frames:
            data = frame.data.strip()
            if frame.event == "error":
                raise errors.error_in_reply(_json_or_text(data))
            if data[:1] == "{":
                self._assembler.add_chunk(_parse(data))
            elif data == "[DONE]":
                self.done = True
                return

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


def _as_one_chunk(run: re.Match[bytes]) -> bytes:
    """Parsing each chunk of a fast stream would be a third of what its turn costs."""
    return run[0].replace(run["tail"] + run["head"], b"")


def _parse(text: str) -> Any:
    """Unlike `json_text.parse`, this keeps half a surrogate pair, since the next chunk may hold the other half."""
    # Some servers send a call's arguments as an object, and the fast parser would round the numbers in it.
    if '"arguments"' not in text or not _OBJECT_ARGUMENTS.search(text):
        try:
            return from_json(text)
        except ValueError:
            pass
    try:
        return json.loads(text, strict=False, parse_float=read_float)
    except (ValueError, RecursionError):
        raise AttemptFailed(errors.MALFORMED, text) from None


def _json_or_text(text: str) -> Any:
    with suppress(AttemptFailed):
        return _parse(text)
    return text
