"""Seeded random logs, with the state that the server folds from each prefix. The web app's fold is tested against them.

At each step the generator lists the events that could come next, and appends one that the server's fold accepts.
"""

import json
import random

from turnlog.core.log.base import BrokenLog
from turnlog.core.log.codec import pack
from turnlog.core.log.events import EVENT_TYPES
from turnlog.core.log.state import effect_state, fold
from turnlog.core.log.turn_config import TurnConfig

LOGS = 30
EVENTS_PER_LOG = 70
#: The events that happen once in a turn would otherwise end most turns early, or crowd out the others.
WEIGHTS = {"turn_started": 8, "turn_resumed": 2, "cancel_requested": 0.15, "turn_restored": 0.2, "turn_failed": 0.1}
WEIGHTS |= {"user_message": 0.4, "turn_requeued": 0.3, "tool_call_failed": 0.5, "plan_made": 6, "step_started": 3}
WEIGHTS |= {"tool_call_started": 3, "tool_call_waiting": 3, "step_continued": 2, "step_expanded": 3}
ERROR_CODES = ["tool_error", "outcome_unknown", "invalid_output", "timeout"]
ERROR_CODES += ["cancelled", "retryable_upstream", "connection_expired", "connection_revoked"]
USAGE = {"input_tokens": 1, "output_tokens": 1, "cost_usd": None}
TIME = "2030-01-01T00:00:00.000Z"


def summarize(turn):
    """What both folds know of a turn. `summarize` in fold.test.ts gives the same for the app's fold."""
    summary = {
        "status": turn.status,
        "position": [turn.opening.parent_turn_id, turn.opening.sibling_index],
        "steers": len(turn.steers),
        "replies": len(turn.replies),
        "cancelling": turn.cancel is not None,
        "withdrawn": turn.is_withdrawn,
        "pending": sorted(one.input_id for one in (*turn.pending_inputs, turn.restored) if one),
        "wakes_at": turn.wake_at if turn.waiting else None,
        "prompt_open": turn.open_prompt is not None,
    }
    for call in turn.calls.values():
        has_effect = call.started and call.started.effect != "read"
        summary[call.call_id] = [
            "ended" if call.result else "waiting" if call.waiting else "running" if call.started else "proposed",
            effect_state(call.result) if has_effect else None,
            call.shown,
        ]
        for step in call.plan.steps.values() if call.plan else ():
            summary[f"{call.call_id}/{step.step_id}"] = [step.status, step.attempt]
    return summary


class RandomLog:
    """One thread. An event is proposed as its type and its fields."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.events, self.turns, self.lines = {}, {}, []
        self.deferred = []

    def generate(self):
        while len(self.lines) < EVENTS_PER_LOG:
            options = list(self.thread_options())
            weights = [WEIGHTS.get(kind, 1) for _, kind, _ in options]
            self.append(*self.random.choices(options, weights)[0])
        return self.lines

    def append(self, turn_id, kind, fields):
        """Adds the event, with the parts of its turn's summary that it changes, unless the fold refuses it."""
        event, changes = EVENT_TYPES[kind](**fields), {}
        if turn_id:
            events = [*self.events.get(turn_id, ()), event]
            try:
                turn = fold(turn_id, events)
            except BrokenLog:
                return
            before = summarize(self.turns[turn_id]) if turn_id in self.turns else {}
            changes = {key: value for key, value in summarize(turn).items() if before.get(key, ...) != value}
            self.events[turn_id], self.turns[turn_id] = events, turn
        if kind == "input_requested" and event.deferred:
            self.deferred.append((turn_id, event))
        elif kind == "input_resolved":
            self.deferred = [one for one in self.deferred if one[1].input_id != event.input_id]
        # The private part is not served, and an opening's is incomplete here.
        public = event.model_copy(update={"command": None}) if kind == "user_message" else event
        packed = pack(public, thread_id="t", turn_id=turn_id, seq=1, time_ms=0, max_bytes=10_000)
        self.lines.append([turn_id, kind, json.loads(packed.served.body)["data"], changes])

    def pick(self, *values):
        return self.random.choice(values)

    def new_id(self, prefix):
        return f"{prefix}{len(self.lines)}"

    def thread_options(self):
        unfinished = [turn for turn in self.turns.values() if not turn.end]
        if len(unfinished) < 3:
            parent = self.pick(None, *self.turns)
            siblings = sum(turn.opening.parent_turn_id == parent for turn in self.turns.values())
            opening = {"text": "", "key": None, "parent_turn_id": parent, "sibling_index": siblings}
            yield self.new_id("t"), "user_message", opening | {"command": TurnConfig.model_construct()}
        for turn_id, request in self.deferred:
            if request.step_id or self.turns[turn_id].calls[request.call_id].result:
                yield None, "input_resolved", self.decision(request)
        for turn in unfinished:
            for kind, fields in self.turn_options(turn, is_active=turn is unfinished[0]):
                yield turn.turn_id, kind, fields

    def turn_options(self, turn, is_active):
        # What other writers add, whether the turn runs or not.
        if turn.cancel:
            yield "turn_cancelled", {"usage": USAGE, "partial_reason": "stopped"}
        else:
            yield "cancel_requested", {"reason": "stopped"}
        if turn.restored:
            restore = {"input_id": turn.restored.input_id, "call_id": "", "tool": ""}
            yield "input_resolved", restore | {"decision": self.pick("approve", "cancel")}
        else:
            yield "turn_restored", {"input_id": self.new_id("i"), "message": ""}
        if not is_active:
            yield "turn_requeued", {"parent_turn_id": self.pick(None, next(iter(self.turns)))}
            return
        yield "user_message", {"text": "", "key": None, "steer": True}
        for request in turn.pending_inputs:
            yield "input_resolved", self.decision(request)
        for call in turn.open_calls:
            if call.job_id and call.waiting and not call.report:
                yield "job_reported", self.ids(call) | {"job_id": call.job_id, "status": "completed"}
            if call.plan:
                yield from self.step_options(call)
        if turn.waiting:
            yield "turn_resumed", {}
        elif not turn.started and not turn.restored and not turn.cancel:
            started = {"model": "m", "instructions_hash": "", "tools_hash": "", "cli": self.random.random() < 0.15}
            yield "turn_started", started
        elif turn.started and not turn.restored:
            yield from self.runner_options(turn)

    def runner_options(self, turn):
        error = {"code": self.pick(*ERROR_CODES), "message": ""}
        if turn.is_cli:
            prompt = {"prompt_id": "p", "process": "first", "history": "none", "version": None}
            yield "cli_prompted", prompt | {"session_id": "", "fingerprint": ""}
            yield "cli_took", {"prompt_id": "p"}
            yield "cli_stopped", {"prompt_id": "p", "model": "m", "reason": "end_turn"}
        calls = [
            {"call_id": self.new_id(name), "tool": "x", "arguments": {}} for name in "cd"[: self.pick(0, 1, 1, 1, 2)]
        ]
        yield "assistant_message", {"message_id": self.new_id("m"), "text": "", "calls": calls, "by_cli": turn.is_cli}
        if turn.answer:
            yield "turn_completed", {"usage": USAGE, "partial_reason": None}
        if not turn.open_calls:
            yield self.pick(
                ("model_call_failed", {"message_id": self.new_id("m"), "error": error}),
                ("turn_paused", {"until": self.new_id("time"), "gives_up_at": TIME}),
                ("turn_limited", {"must": "converge", "reason": "loop_detected", "message": ""}),
            )
            yield "turn_failed", {"usage": USAGE, "error": error}
        elif turn.pending_inputs:
            yield "turn_waiting", {"until": self.pick(None, self.new_id("time"))}
        elif turn.open_plans:
            yield "turn_waiting", {"on": "steps"}
        elif any(call.job_id and call.waiting for call in turn.open_calls):
            yield "turn_waiting", {"on": "job", "until": self.new_id("time")}
        for call in turn.open_calls:
            yield from self.call_options(call, error)

    def call_options(self, call, error):
        ids = self.ids(call)
        if call.request and call.request.deferred:
            yield "tool_call_failed", ids | {"error": {"code": "deferred", "message": ""}}
        elif call.is_asking:
            return
        elif not call.started:
            yield "input_requested", self.request(call.call_id, deferred=self.random.random() < 0.3)
            job_id = self.pick(None, None, self.new_id("j"))
            yield (
                "tool_call_started",
                ids | {"effect": self.pick("read", "write", "send"), "rule": "", "job_id": job_id},
            )
        elif call.plan:
            yield "tool_call_completed", ids | {"result": None}
        elif not call.waiting:
            on = "job" if call.job_id else self.pick("input", "steps")
            yield "tool_call_waiting", ids | {"on": on, "until": None}
            yield "tool_call_completed", ids | {"result": None}
        elif call.waiting.on == "steps":
            steps = [{"step_id": "a", "title": ""}, {"step_id": "b", "title": "", "map_over": self.pick(None, "a")}]
            yield "plan_made", {"call_id": call.call_id, "steps": steps}
        else:
            yield "tool_call_resumed", {"call_id": call.call_id}
            if call.waiting.on == "input":
                yield "input_requested", self.request(call.call_id, kind="form")
        yield "tool_call_failed", ids | {"error": error, "job_id": self.pick(None, call.job_id)}

    def step_options(self, call):
        for step in call.plan.unfinished:
            ids = {"call_id": call.call_id, "step_id": step.step_id}
            if step.awaits_items:
                items = [{"step_id": f"b{number}", "title": ""} for number in range(self.pick(0, 2))]
                yield "step_expanded", ids | {"steps": items}
            elif not step.started:
                yield "step_started", ids | {"step_thread_id": "s", "step_turn_id": "s"}
            else:
                stage, attempt = ("retry", step.attempt + 1) if step.is_being_checked else ("check", step.attempt)
                yield "step_continued", ids | {"step_turn_id": "s", "stage": stage, "attempt": attempt}
                yield "input_requested", self.request("s", step_id=step.step_id, deferred=self.random.random() < 0.3)
            yield (
                "step_completed",
                ids | {"status": self.pick("completed", "partial", "failed", "skipped", "cancelled")},
            )

    def ids(self, call):
        return {"call_id": call.call_id, "tool": call.tool}

    def request(self, call_id, **fields):
        request = {"input_id": self.new_id("i"), "kind": "approval", "call_id": call_id, "tool": "x", "arguments": {}}
        request |= {"preview": None, "why": "policy", "rule": "", "expires_at": TIME}
        return request | {"terms": {"identity": "", "effect": "send"}} | fields

    def decision(self, request):
        decision = self.pick("approve", "approve", "approve", "reject", "expire", "cancel")
        fields = {"input_id": request.input_id, "call_id": request.call_id, "tool": "x", "step_id": request.step_id}
        can_edit = decision == "approve" and request.kind == "approval" and not request.step_id
        edited = self.pick(None, {"edit": len(self.lines)}) if can_edit else None
        return fields | {"decision": decision, "arguments": edited, "edited": edited}


def fixtures():
    """JSON Lines. Each line is a log's seed, an event's turn, type and data, and the changes to its turn's summary."""
    lines = [[seed, *line] for seed in range(LOGS) for line in RandomLog(seed).generate()]
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
