"""One turn: look at the state, do the next thing, and repeat. A first run and a recovery are this same path."""

from typing import Any

from turnlog.agent import answers
from turnlog.agent.asking import Asker
from turnlog.agent.briefing import Briefing, stored_briefing
from turnlog.agent.coding.driver import Driver
from turnlog.agent.parts import Parts
from turnlog.agent.plans.conductor import Conductor
from turnlog.agent.repetition import loop_in
from turnlog.agent.replies import given_call, record_calls
from turnlog.budget import shares
from turnlog.domain.errors import TurnFailure
from turnlog.domain.ids import new_id
from turnlog.domain.messages import ProposedCall
from turnlog.domain.resources import ErrorInfo, TurnUsage
from turnlog.log.events import AssistantMessage, TurnCancelled, TurnCompleted, TurnFailed, TurnStarted, TurnWaiting
from turnlog.store.assets import switches
from turnlog.store.journal import Interrupted, Journal

MAX_DEATHS = 5

PARTIAL_REASONS = {"length": "output_limit", "content_filter": "content_filter"}


class TurnLoop:
    def __init__(self, parts: Parts, journal: Journal) -> None:
        self._parts, self._journal, self._turn = parts, journal, journal.state
        self._limits = journal.store.limits
        self._briefing: Briefing | None = None
        self._asker = Asker(parts, journal)
        self._conductor = Conductor(parts, journal)
        self._cli = Driver(parts, journal)
        self._left = False

    async def run(self) -> None:
        """Until the turn ends, waits, or is left for the next process."""
        try:
            while not (self._turn.end or self._turn.waiting or self._left):
                await self._step()
        except TurnFailure as failure:
            await self.fail(failure.code, failure.message)
        finally:
            self._cli.release()
        self._asker.hand_back()

    async def _step(self) -> None:
        turn = self._turn
        if turn.open_prompt:
            await self._cli.follow(await self._brief())
        elif turn.cancel:
            await self._end_cancelled()
        elif self._journal.cancelled:
            await self._journal.commit()
        elif turn.answer:
            await self._end_completed(turn.answer)
        elif failure := self._reason_to_fail():
            raise failure
        elif not turn.started:
            await self._start()
        elif turn.is_cli:
            await self._prompt_cli()
        else:
            await self._work()

    async def _prompt_cli(self) -> None:
        # A prompt that a stop cuts off cannot be sent again, so a process that is stopping leaves it to the next.
        if self._journal.lease.draining:
            self._left = await self._journal.flush()
        else:
            await self._cli.prompt(await self._brief())

    async def _work(self) -> None:
        turn = self._turn
        if turn.open_calls:
            await self._move_calls(await self._brief())
        elif not turn.replies and (given := given_call(turn.command)):
            await self._make_given_call(given)
        elif turn.command.direct_call:
            self._stage_reply(new_id("msg"), text=answers.from_findings(turn, "The call has ended."), by_server=True)
        elif why := self._reason_not_to_ask():
            self._answer_in_place(why)
        elif not turn.stop and (notice := loop_in(turn) or shares.notice_for(turn)):
            self._journal.stage(notice)
        else:
            await self._asker.step(await self._brief())

    async def _move_calls(self, briefing: Briefing) -> None:
        if not (self._turn.open_plans and await self._conductor.run(briefing)):
            self._left = not await self._parts.invoker.step(self._journal, briefing.catalogue)

    def _reason_not_to_ask(self) -> str | None:
        turn, most = self._turn, self._limits.replies_per_turn
        if turn.stop and (self._asker.is_out_of_money or answers.has_had_its_last_word(turn)):
            return turn.stop.message
        if answers.is_out_of_asks(turn):
            return answers.why_none(turn)
        if len(turn.replies) >= most and turn.replies[-1].steers_seen == len(turn.steers):
            return f"The turn reached its limit of {most} replies."
        return None

    def _reason_to_fail(self) -> TurnFailure | None:
        if self._journal.attempts > MAX_DEATHS:
            message = f"The server died {MAX_DEATHS} times at the same point of this turn, which may be the cause."
            return TurnFailure("too_many_crashes", f"{message} See its log before you send the message again.")
        if fault := self._turn.fault:
            return TurnFailure(
                "tool_failed", f"The tool {fault.tool} met a fault ({fault.error.code}). See the server's log."
            )
        if self._journal.remaining_s <= 0 and (step := self._turn.command.step):
            return TurnFailure(
                "deadline_exceeded", f"It worked for more than {step.deadline_s:g} seconds (plans.step_s)."
            )
        if self._journal.remaining_s <= 0:
            message = f"The turn worked for more than {self._limits.turn_s:g} seconds (limits.turn_s)."
            return TurnFailure("deadline_exceeded", f"{message} Ask for less at a time, or raise the limit.")
        return None

    async def _start(self) -> None:
        journal = self._journal
        try:
            self._briefing = self._briefing or await self._first_briefing()
        except Interrupted:
            return
        instructions, tools = self._briefing.prompts
        journal.attach(instructions)
        journal.attach(tools)
        programs, agent = self._parts.clis.programs, self._turn.opening.agent or ""
        asks = given_call(self._turn.command) is None
        cli = asks and agent in programs.agents and self._turn.command.step is None
        model = programs.label_of(agent) if cli else self._turn.command.model.name
        # The start shares a commit with the first call's reservation.
        journal.propose(TurnStarted(model=model, instructions_hash=instructions.hash, tools_hash=tools.hash, cli=cli))
        if asks and not cli:
            await self._asker.step(self._briefing)
        if not self._turn.started:
            await journal.flush()

    async def _first_briefing(self) -> Briefing:
        journal, command = self._journal, self._turn.command
        if command.step:
            return await journal.store.read(stored_briefing, command.step.instructions_hash, command.step.tools_hash)
        disabled = await journal.store.read(switches.disabled, command.caller.org_id)
        briefing = self._parts.briefer.brief(self._turn, journal.thread_id, disabled)
        return await journal.until_cancelled(briefing, journal.remaining_s)

    async def _brief(self) -> Briefing:
        if self._briefing is None:
            assert self._turn.started
            hashes = self._turn.started.instructions_hash, self._turn.started.tools_hash
            self._briefing = await self._journal.store.read(stored_briefing, *hashes)
        return self._briefing

    async def _make_given_call(self, call: ProposedCall) -> None:
        catalogue = (await self._brief()).catalogue
        calls, details = record_calls((call,), catalogue, self._parts.invoker.declared, self._limits.json_depth)
        self._stage_reply(new_id("msg"), text="", calls=calls, details=details, by_server=True, steers_seen=0)

    def _answer_in_place(self, why: str) -> None:
        is_out_of_money = self._turn.stop is not None and self._turn.stop.reason == "budget_exhausted"
        if self._turn.command.output_schema is not None and not is_out_of_money:
            told = self._turn.replies[-1].correction
            raise TurnFailure("invalid_output", f"{why} It was last told: {told}" if told else why)
        self._stage_reply(new_id("msg"), text=answers.from_findings(self._turn, why), by_server=True)

    def _stage_reply(self, message_id: str, **fields: Any) -> None:
        fields = {"calls": (), "steers_seen": len(self._turn.steers), **fields}
        self._journal.stage(AssistantMessage(message_id=message_id, **fields))

    async def _end_completed(self, answer: AssistantMessage) -> None:
        in_models_place = answer.by_server and not self._turn.command.direct_call
        reason = "no_answer" if in_models_place else PARTIAL_REASONS.get(answer.finish)
        stop, usage = self._turn.stop, TurnUsage.of(self._turn.usage)
        detail = stop.message if stop else None
        await self._journal.commit(
            TurnCompleted(usage=usage, partial_reason=stop.reason if stop else reason, partial_detail=detail)
        )

    async def _end_cancelled(self) -> None:
        assert self._turn.cancel
        if self._turn.open_plans:
            # A step's write in flight is recorded before the turn ends, as the turn's own would be.
            if not await self._conductor.wind_up():
                await self._journal.commit(TurnWaiting(on="steps"))
            return
        withdrawals = self._parts.invoker.abandon(self._journal, "The turn was stopped.")
        usage = TurnUsage.of(self._turn.usage)
        await self._journal.commit(*withdrawals, TurnCancelled(usage=usage, partial_reason=self._turn.cancel.reason))

    async def fail(self, code: str, message: str) -> None:
        error = ErrorInfo(code=code, message=message)
        while not self._turn.end:
            if self._turn.open_plans:
                await self._conductor.abandon()
            elif self._turn.open_prompt:
                await self._cli.give_up("The turn failed while this call was open.")
            elif self._turn.cancel:
                await self._end_cancelled()
            else:
                withdrawals = self._parts.invoker.abandon(self._journal, "The turn failed.")
                await self._journal.commit(*withdrawals, TurnFailed(usage=TurnUsage.of(self._turn.usage), error=error))
