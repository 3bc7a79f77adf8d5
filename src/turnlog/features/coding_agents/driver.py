"""Runs a turn on a coding CLI. The log says which prompt is open, and one that its process no longer has is lost."""

import time

from turnlog.core.errors import TurnFailure
from turnlog.core.log.cli_events import CliStopped, CliTook
from turnlog.core.log.events import AssistantMessage, InputResolved, TurnLimited, TurnWaiting
from turnlog.core.models.messages import Finish
from turnlog.core.runner import answers
from turnlog.core.runner.deps import RunnerDeps
from turnlog.core.runner.prompt_builder import TurnPrompt
from turnlog.core.store.turn_writer import Interrupted, TurnWriter
from turnlog.core.tools.call_context import CallContext, build_call_context
from turnlog.features.coding_agents import delivery, permissions
from turnlog.features.coding_agents.event_mapper import WORK, cut_off, usage_in
from turnlog.features.coding_agents.json_rpc import Gone, Refusal
from turnlog.features.coding_agents.process_pool import Pool
from turnlog.features.coding_agents.session import CANCELLED, Permission, Run, Session
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject, as_text, one_line

# How long a call that has yet to show its arguments goes unrecorded.
SILENCE_S = 0.3
MAY_HAVE_ACTED = "It may have acted on your message, so that is not sent again. Send another to go on."
FINISHES: dict[str, Finish] = {"max_tokens": "length", "max_turn_requests": "length", "refusal": "content_filter"}


class Driver:
    def __init__(self, pool: Pool, deps: RunnerDeps, writer: TurnWriter) -> None:
        self._pool, self._tool_runtime = pool, deps.invoker.tool_runtime
        self._writer, self._turn = writer, writer.state

    def release(self) -> None:
        """However its runner leaves the turn, a CLI must not go on acting with nobody to record it."""
        pool, thread_key = self._pool, self._writer.thread_key
        session = pool.get(thread_key)
        if session and session.run and not self._turn.waiting:
            pool.close(thread_key)
        pool.hold(thread_key, is_taken=False)

    async def prompt(self, turn_prompt: TurnPrompt) -> None:
        writer = self._writer
        if self._turn.command.output_schema is not None:
            raise TurnFailure("invalid_output", f"A coding CLI cannot be held to an output_schema. {delivery.NOT_SENT}")
        call_context = await build_call_context(self._tool_runtime, writer, turn_prompt.catalog)
        if right := call_context.lacking_right:
            raise TurnFailure("denied", f"You no longer have the right {right!r}. {delivery.NOT_SENT}")
        if not (await self._tool_runtime.budget.left_for_steps(writer)).nano_usd:
            message = "Too little is left of the budget to go on."
            writer.stage(TurnLimited(must="answer", reason="budget_exhausted", message=message))
            self._answer_in_place(f"{message} {delivery.NOT_SENT}", len(self._turn.steers))
            return
        await delivery.deliver(self._pool, call_context, turn_prompt.instructions)

    async def follow(self, turn_prompt: TurnPrompt) -> None:
        """Until the open prompt has ended, or waits for a person."""
        session, claim = self._pool.get(self._writer.thread_key), self._turn.open_prompt
        assert claim
        if session is None or (run := session.run) is None or run.prompt_id != claim.prompt_id:
            await self.give_up("The server stopped while this call was open.")
            raise TurnFailure("cli_died", f"The agent's process was lost with its server. {MAY_HAVE_ACTED}")
        self._pool.hold(self._writer.thread_key, is_taken=True)
        run.projector.write_to(self._writer)
        if await self._listen(session, run, turn_prompt):
            await self._conclude(
                session, run, await build_call_context(self._tool_runtime, self._writer, turn_prompt.catalog)
            )

    async def give_up(self, why: str) -> None:
        """Ends the open prompt, of which nothing more will be heard."""
        await self._close_prompt("lost", why)

    async def _listen(self, session: Session, run: Run, turn_prompt: TurnPrompt) -> bool:
        """False if the turn now waits."""
        give_up_at = None
        while True:
            run.has_news.clear()
            self._stop_if_due(session)
            if is_over := run.answer.done():
                session.withdraw_requests()
            await self._record(session, run)
            await self._answer_requests(session, run, turn_prompt)
            if is_over and not run.heard:
                give_up_at = give_up_at or time.monotonic() + self._pool.settings.open_calls_s
                if time.monotonic() > give_up_at or not self._may_report_on_calls(session, run):
                    return True
            if run.has_news.is_set() or len(self._turn.pending_inputs) < len(run.asked):
                continue
            if run.asked and await self._writer.commit(TurnWaiting()):
                return False
            await self._wait_for_news(run)

    def _stop_if_due(self, session: Session) -> None:
        if self._writer.cancelled or self._writer.remaining_s <= 0:
            session.stop(self._pool.settings.cancel_s)

    def _may_report_on_calls(self, session: Session, run: Run) -> bool:
        """Those that outlast its answer."""
        is_clean = session.peer.is_alive and not (run.was_told_to_stop or run.answer.exception())
        return is_clean and run.projector.has_running_calls and not self._turn.pending_inputs

    async def _wait_for_news(self, run: Run) -> None:
        wait = self._writer.until_timeout if run.was_told_to_stop else self._writer.until_cancelled
        try:
            await wait(run.has_news.wait(), SILENCE_S)
        except Interrupted:
            run.projector.record_calls()

    async def _record(self, session: Session, run: Run) -> None:
        writer, projector = self._writer, run.projector
        while run.heard:
            item = run.heard.popleft()
            if isinstance(item, Permission) or item.get("sessionUpdate") in WORK:
                self._note_taken(run)
            if isinstance(item, Permission):
                call_id, described = projector.call_asked_about(item.tool_call, besides=run.asked)
                run.asked[call_id] = item._replace(tool_call=described.arguments)
            else:
                if projector.starts_a_message(item):
                    projector.end_message()
                    await writer.flush()
                projector.take(item)
            await writer.flush()
            # It may send updates faster than they are stored.
            self._stop_if_due(session)

    async def _answer_requests(self, session: Session, run: Run, turn_prompt: TurnPrompt) -> None:
        for call_id, request in list(run.asked.items()):
            call = self._turn.calls[call_id]
            call_context = await build_call_context(self._tool_runtime, self._writer, turn_prompt.catalog)
            if (
                answer := CANCELLED
                if call.result
                else await permissions.decide(call_context, call, request, run.projector)
            ):
                session.peer.answer(run.asked.pop(call_id).request_id, answer)
        await self._writer.flush()
        self._stop_if_due(session)

    def _note_taken(self, run: Run) -> None:
        if self._turn.taken is None or self._turn.taken.prompt_id != run.prompt_id:
            self._writer.stage(CliTook(prompt_id=run.prompt_id))

    async def _conclude(self, session: Session, run: Run, call_context: CallContext) -> None:
        writer, projector = self._writer, run.projector
        error = run.answer.exception()
        answer = {} if error else run.answer.result()
        reason = "lost" if error else one_line(as_text(answer.get("stopReason")), 40) or "end_turn"
        is_whole = not (error or writer.cancelled or reason == "cancelled" or writer.remaining_s <= 0)
        if not error and reason != "cancelled":
            self._note_taken(run)
        projector.record_calls()
        # It may still be at a call, or at the prompt.
        if error or projector.has_running_calls:
            self._pool.close(writer.thread_key)
        await self._close_prompt(reason, "The CLI did not report on this call.", session, answer)
        session.finish()
        if is_whole and not projector.end_answer(finish=FINISHES.get(reason, "stop")):
            why = "The agent declined." if reason == "refusal" else "The agent gave no answer."
            self._answer_in_place(answers.from_findings(self._turn, why), self._turn.prompts[-1].steers_seen)
        if is_whole:
            return
        projector.end_message(interrupted=True)
        if writer.remaining_s <= 0:
            message = f"The turn worked for more than {writer.store.limits.turn_s:g} seconds (limits.turn_s)."
            raise TurnFailure("deadline_exceeded", f"{message} {MAY_HAVE_ACTED}")
        if isinstance(error, (Gone, Refusal)) and not writer.cancelled:
            raise delivery.failure_of(error, session, call_context, MAY_HAVE_ACTED)
        if not writer.cancelled:
            raise TurnFailure("cli_refused", f"The agent cancelled its own work. {MAY_HAVE_ACTED}")

    async def _close_prompt(
        self, reason: str, why: str, session: Session | None = None, answer: JsonObject | None = None
    ) -> None:
        writer, claim, started = self._writer, self._turn.open_prompt, self._turn.started
        assert claim and started
        while pending := self._turn.pending_inputs:
            named = (request.model_dump(include={"input_id", "call_id", "tool"}) for request in pending)
            await writer.commit(*(InputResolved(**one, decision="expire") for one in named))
        if session and session.run:
            session.run.projector.settle_ended()
        for call in self._turn.open_calls:
            cut_off(writer, call, why)
        cost = None
        if session and session.run and (total := session.run.projector.session_nano_usd) is not None:
            # A CLI that has loaded a conversation may count its cost from nothing again.
            cost, session.nano_usd = total - session.nano_usd if total >= session.nano_usd else total, total
        writer.stage(
            CliStopped(
                prompt_id=claim.prompt_id,
                model=started.model,
                reason=reason,
                usage=usage_in(answer or {}, cost),
                session_nano_usd=session.nano_usd if session else 0,
            )
        )

    def _answer_in_place(self, text: str, steers_seen: int) -> None:
        reply = AssistantMessage(message_id=new_id("msg"), text=text, calls=(), by_server=True, steers_seen=steers_seen)
        self._writer.stage(reply)
