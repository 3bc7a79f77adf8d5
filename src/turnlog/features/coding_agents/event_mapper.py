"""The one mapping from a CLI's updates to our events. What it does not know is shown live, and never stored.

A call is recorded as a reply with the text before it. Its start is recorded when it is allowed or has ended: a CLI
may say that a call is in progress, and only then ask for permission.

MERGED: A text that a CLI sends in pieces. Unlike a model, a CLI has keys that it can repeat, and a piece may end in one."""

from collections.abc import Container, Sequence
from typing import Any

from turnlog.core.log.cli_events import CliPlanned, PlanEntry
from turnlog.core.log.events import AssistantMessage, Call, CallDetail, ToolCallCompleted, ToolCallStarted
from turnlog.core.log.state import CallState
from turnlog.core.models.messages import Usage
from turnlog.core.store.feed import DraftWriter
from turnlog.core.store.turn_writer import TurnWriter
from turnlog.core.tools.context import MAX_COST_USD
from turnlog.core.tools.redaction import mask_for, redact_text
from turnlog.core.tools.results import MAX_MESSAGE_CHARS, bound, bound_message
from turnlog.core.tools.serialization import as_json
from turnlog.core.tools.verdicts import failed, unknown
from turnlog.features.coding_agents.calls import CliCall, spec_for, text_in
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject, as_object, as_objects, as_text, encode, one_line
from turnlog.util.truncation import cut_middle
from turnlog.util.units import nano_usd

MAX_PLAN_ENTRIES = 100
MAX_COUNT = 10**12
UNASKED_RULE = "cli"

#: The updates that show a prompt to be in hand. Others may come at any time.
WORK = ("agent_message_chunk", "agent_thought_chunk", "user_message_chunk", "tool_call", "tool_call_update", "plan")


class Projector:
    def __init__(self, secrets: Sequence[str], steers_seen: int) -> None:
        self._secrets, self._steers_seen = secrets, steers_seen
        self._writer: TurnWriter
        self._calls: dict[str, CliCall] = {}
        self._text, self._reasoning = Words(secrets), Words(secrets)
        self._message_id, self._their_message_id = new_id("msg"), ""
        self._draft_writer: DraftWriter | None = None
        self._context, self._last_words = (0, 0), ""
        self.session_nano_usd: int | None = None

    def write_to(self, writer: TurnWriter) -> None:
        """Each runner of the turn has a journal, and a draft, of its own."""
        self._writer, self._draft_writer = writer, None
        if self._text or self._reasoning:
            self._draft.add_reasoning(self._reasoning.shown)
            self._draft.add_text(self._text.shown)

    @property
    def has_running_calls(self) -> bool:
        return any(not call.is_over and self._open_of(call) for call in self._calls.values())

    def starts_a_message(self, update: JsonObject) -> bool:
        """Whether the last is to be stored first, so that readers get its end before the next one's draft."""
        is_words = update.get("sessionUpdate") in ("agent_message_chunk", "agent_thought_chunk")
        their_id = as_text(update.get("messageId")) if is_words else ""
        is_new = their_id not in ("", self._their_message_id)
        self._their_message_id = their_id or self._their_message_id
        return is_new and bool(self._text)

    def take(self, update: JsonObject) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                self._draft.add_reasoning(self._reasoning.rest())
                self._draft.add_text(self._text.add(text_in(as_object(update.get("content")))))
            case "agent_thought_chunk":
                self._draft.add_reasoning(self._reasoning.add(text_in(as_object(update.get("content")))))
            case "tool_call" | "tool_call_update":
                self._take_call(update)
            case "plan":
                self._take_plan(as_objects(update.get("entries"))[:MAX_PLAN_ENTRIES])
            case "usage_update":
                self._take_usage(update)
            case kind if kind != "user_message_chunk":
                self._draft.add_cli_update(encode(self._screened(update)).decode() + "\n")

    def call_asked_about(self, tool_call: JsonObject, besides: Container[str]) -> tuple[str, CliCall]:
        """With our id for it. That is of a call which has neither begun nor asked before."""
        call = self._call_for(tool_call)
        call.update(tool_call | {"status": "pending"})
        fresh = (one for one in self._open_of(call) if not (one.started or one.request) and one.tool == call.tool)
        state = next((one for one in fresh if one.call_id not in besides), None)
        return state.call_id if state else self._record(call), call

    def shown(self, arguments: JsonObject) -> JsonObject:
        masked: JsonObject = self._screened(arguments)
        return masked

    def record_calls(self) -> None:
        for call in self._calls.values():
            if not call.call_ids:
                self._record(call)

    def settle_ended(self) -> None:
        """For those that it ended while a person was still asked."""
        for call in self._calls.values():
            self._settle_if_over(call)

    def end_answer(self, **fields: Any) -> bool:
        """False if it has said nothing. If a call came after its last words, those are the answer still."""
        if not self._text.whole.strip():
            self._draft.add_text(self._text.add(self._last_words))
        self.end_message(**fields)
        return bool(self._last_words)

    def end_message(self, *, only_with_words: bool = True, **fields: Any) -> None:
        text, reasoning = self._text.whole, self._reasoning.whole
        if only_with_words and not (text.strip() or reasoning):
            return
        if self._draft_writer:
            self._draft_writer.add_reasoning(self._reasoning.rest())
            self._draft_writer.add_text(self._text.rest())
        fields.setdefault("calls", ())
        self._last_words = text if text.strip() else self._last_words
        self._writer.stage(
            AssistantMessage(
                message_id=self._message_id,
                text=text,
                reasoning=reasoning,
                by_cli=True,
                steers_seen=self._steers_seen,
                context_tokens=self._context[0],
                context_window=self._context[1],
                **fields,
            )
        )
        self._text, self._reasoning = Words(self._secrets), Words(self._secrets)
        self._message_id, self._draft_writer = new_id("msg"), None

    @property
    def _draft(self) -> DraftWriter:
        self._draft_writer = self._draft_writer or self._writer.draft(self._message_id)
        return self._draft_writer

    def _screened(self, value: Any) -> Any:
        return as_json(value, lambda text: redact_text(text, self._secrets), mask_for)

    def _call_for(self, fields: JsonObject) -> CliCall:
        return self._calls.setdefault(as_text(fields.get("toolCallId")) or new_id("call"), CliCall())

    def _open_of(self, call: CliCall) -> list[CallState]:
        return [state for call_id in call.call_ids if (state := self._writer.state.calls[call_id]).result is None]

    def _take_call(self, update: JsonObject) -> None:
        their_id = as_text(update.get("toolCallId"))
        # Some take the same id for a call of a later step.
        if update["sessionUpdate"] == "tool_call" and their_id in self._calls and self._calls[their_id].is_over:
            del self._calls[their_id]
        (call := self._call_for(update)).update(update)
        if not call.call_ids and (call.status != "pending" or call.fields.get("rawInput")):
            self._record(call)
        self._settle_if_over(call)

    def _settle_if_over(self, call: CliCall) -> None:
        for state in self._open_of(call) if call.is_over else ():
            # One that waits for a person is settled once that input is.
            if not state.is_asking:
                self._settle(call, state)

    def _record(self, call: CliCall) -> str:
        call.call_ids.append(call_id := new_id("call"))
        recorded = Call(call_id=call_id, tool=call.tool, arguments=self.shown(call.arguments))
        details = {call_id: CallDetail(name=call.tool.replace(".", "_"))}
        self.end_message(only_with_words=False, calls=(recorded,), details=details)
        return call_id

    def _settle(self, call: CliCall, state: CallState) -> None:
        writer = self._writer
        if call.status == "failed" and state.request and not state.started:
            cut_off(writer, state, "The CLI gave it up.")
            return
        note_unasked(writer, state, is_read=call.is_read)
        if call.status == "failed":
            words = cut_middle(redact_text(call.output, self._secrets) or "The CLI gave no reason.", MAX_MESSAGE_CHARS)
            writer.stage(failed(state, "unavailable", bound_message(words, self._secrets, untrusted=False)))
            return
        result = {"title": as_text(call.fields.get("title")), "output": call.output, "diffs": call.diffs}
        result = {name: value for name, value in result.items() if value}
        bounded = bound(result, max_bytes=writer.store.limits.result_bytes, secrets=self._secrets)
        where = {"truncated": True, "artifact_id": bounded.artifact.artifact_id} if bounded.artifact else {}
        if bounded.artifact:
            writer.attach(bounded.artifact)
        writer.stage(
            ToolCallCompleted(call_id=state.call_id, tool=state.tool, result=bounded.result).model_copy(update=where)
        )

    def _take_plan(self, entries: list[JsonObject]) -> None:
        plan = (
            PlanEntry(
                content=self._screened(as_text(one.get("content"))), status=one_line(as_text(one.get("status")), 20)
            )
            for one in entries
        )
        self._writer.stage(CliPlanned(entries=tuple(plan)))

    def _take_usage(self, update: JsonObject) -> None:
        self._context = _count(update.get("used")), _count(update.get("size"))
        cost = as_object(update.get("cost"))
        amount = cost.get("amount")
        if cost.get("currency") == "USD" and isinstance(amount, (int, float)) and 0 <= amount <= MAX_COST_USD:
            self.session_nano_usd = nano_usd(float(amount))


def usage_in(answer: JsonObject, cost_nano_usd: int | None) -> Usage:
    said = as_object(answer.get("usage"))
    names = ("inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens", "thoughtTokens")
    fresh, written, cached, kept, thought = (_count(said.get(name)) for name in names)
    read, written = fresh + cached + kept, written + thought
    return Usage(read, written, cached, thought, cost_nano_usd, 0 if cost_nano_usd is not None else read + written)


def note_unasked(writer: TurnWriter, call: CallState, *, is_read: bool) -> None:
    if call.started is None:
        started = ToolCallStarted(
            call_id=call.call_id,
            tool=call.tool,
            effect="read" if is_read else "write",
            rule=UNASKED_RULE,
            permit="unasked",
            identity=None if is_read else spec_for(call.tool).identify(call.arguments),
        )
        writer.stage(started)


def cut_off(writer: TurnWriter, call: CallState, why: str) -> None:
    """For a call that the CLI will never report on. It may have run, unless it was still waiting for permission."""
    if call.request and not call.started:
        code = {"reject": "rejected", "expire": "expired"}.get(
            call.resolution.decision if call.resolution else "", "cancelled"
        )
        writer.stage(failed(call, code, f"{why} This call was never allowed."))
    else:
        note_unasked(writer, call, is_read=False)
        writer.stage(unknown(call, why))


def _count(value: Any) -> int:
    return value if isinstance(value, int) and 0 <= value <= MAX_COUNT else 0


class Words:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets, self._held = secrets, ""
        self._pieces: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._pieces)

    @property
    def shown(self) -> str:
        return "".join(self._pieces)

    @property
    def whole(self) -> str:
        return self.shown + self._held

    def add(self, piece: str) -> str:
        """What can be shown now. An end that may be the start of a secret is held back for the next piece."""
        text = redact_text(self._held + piece, self._secrets)
        end = min((_start_of(secret, text) for secret in self._secrets), default=len(text))
        self._pieces.append(text[:end])
        self._held = text[end:]
        return text[:end]

    def rest(self) -> str:
        """What was held back, now that no piece follows it."""
        rest, self._held = self._held, ""
        self._pieces += [rest] if rest else []
        return rest


def _start_of(secret: str, text: str) -> int:
    """Where the text's end begins to spell the secret, or else the text's length."""
    starts = range(max(0, len(text) - len(secret)), len(text))
    return next((start for start in starts if secret.startswith(text[start:])), len(text))
