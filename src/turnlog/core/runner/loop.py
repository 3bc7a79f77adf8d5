"""The turn loop. It repeats these steps until the turn ends or must wait:

1. Check the turn's state: end the turn if it is cancelled, has its answer, or has reached a limit.
2. If the turn has not started, store its instructions and tools.
3. If tool calls are open, run them, or wait for their approvals, jobs or plans.
4. Otherwise request the next reply from the model. A reply without tool calls is the answer.
   On a channel that governs its replies, the server then calls the tool that sends it.

Each step depends only on the state that is folded from the log, so a first run and a recovery use the same code. For an
agent that runs on an external program, a `TurnDriver` replaces steps 3 and 4.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from turnlog.core.budget import step_shares
from turnlog.core.errors import TurnFailure
from turnlog.core.log.events import AssistantMessage, TurnCancelled, TurnCompleted, TurnFailed, TurnStarted, TurnWaiting
from turnlog.core.models.messages import ProposedCall
from turnlog.core.runner import answers, governed_reply
from turnlog.core.runner.answers import detect_loop
from turnlog.core.runner.deps import RunnerDeps, TurnDriver
from turnlog.core.runner.model_step import ModelStep
from turnlog.core.runner.prompt_builder import TurnPrompt, stored_turn_prompt
from turnlog.core.runner.tool_calls import preset_call, record_calls
from turnlog.core.schemas.threads import ErrorInfo, TurnUsage
from turnlog.core.store.calls import rule_state
from turnlog.core.store.content import file_texts
from turnlog.core.store.turn_writer import Interrupted, TurnWriter
from turnlog.core.tools.call_context import root_thread_id_of
from turnlog.util.ids import new_id

if TYPE_CHECKING:
    from turnlog.core.plans.executor import PlanExecutor

MAX_CRASHES = 5


class TurnLoop:
    def __init__(self, deps: RunnerDeps, writer: TurnWriter) -> None:
        self._deps, self._writer, self._turn = deps, writer, writer.state
        self._limits, self._hooks = writer.store.limits, deps.invoker.tool_runtime.hooks
        #: By the agent that it is for, and the number of handoffs before it.
        self._turn_prompts: dict[tuple[str, int], TurnPrompt] = {}
        self._model_step = ModelStep(deps, writer)
        self._driver: TurnDriver | None = None
        self._is_left_for_next_process = False

    async def run(self) -> None:
        """Loop until the turn ends, waits, or is left for the next process."""
        try:
            while not (self._turn.end or self._turn.waiting or self._is_left_for_next_process):
                await self._step()
        except TurnFailure as failure:
            await self.fail(failure.code, failure.message)
        finally:
            if self._driver:
                self._driver.release()
        self._model_step.release_conversation()

    @property
    def _turn_driver(self) -> TurnDriver:
        self._driver = self._driver or self._deps.create_driver(self._deps, self._writer)
        return self._driver

    async def _step(self) -> None:
        turn = self._turn
        if turn.open_prompt:
            await self._turn_driver.follow(await self._load_prompt())
        elif turn.cancel:
            await self._end_cancelled()
        elif self._writer.cancelled:
            await self._writer.commit()
        elif turn.command.reply and turn.answer and governed_reply.is_to_be_sent(turn):
            await self._stage_preset_call(governed_reply.call_for(turn))
        elif turn.answer:
            await self._end_completed(turn.answer)
        elif failure := self._reason_to_fail():
            raise failure
        elif not turn.started:
            await self._start()
        elif turn.is_cli and not turn.reply_call:
            await self._prompt_driver()
        else:
            await self._call_tools_or_model()

    async def _prompt_driver(self) -> None:
        # A prompt that a shutdown interrupts cannot be sent again, so it is left for the next process.
        if self._writer.lease.draining:
            self._is_left_for_next_process = await self._writer.flush()
        else:
            await self._turn_driver.prompt(await self._load_prompt())

    async def _call_tools_or_model(self) -> None:
        turn = self._turn
        if turn.open_calls:
            await self._run_calls(await self._prompt_for(turn.reply_call.tool if turn.reply_call else None))
        elif not turn.replies and (preset := preset_call(turn.command)):
            await self._stage_preset_call(preset)
        elif turn.reply_call:
            self._stage_server_reply(text=governed_reply.report_on(turn.reply_call))
        elif turn.command.direct_call:
            self._stage_server_reply(text=answers.answer_from_results(turn, "The call has ended."))
        elif why := self._reason_to_skip_model():
            await self._answer_without_model(why)
        elif not turn.stop and (notice := detect_loop(turn) or step_shares.notice_for(turn)):
            self._writer.stage(notice)
        else:
            await self._model_step.step(await self._load_prompt())

    @cached_property
    def _plan_executor(self) -> "PlanExecutor":
        from turnlog.core.plans.executor import PlanExecutor

        return PlanExecutor(self._deps, self._writer)

    async def _run_calls(self, turn_prompt: TurnPrompt) -> None:
        if not (self._turn.open_plans and await self._plan_executor.run(turn_prompt)):
            self._is_left_for_next_process = not await self._deps.invoker.step(self._writer, turn_prompt.catalog)

    def _reason_to_skip_model(self) -> str | None:
        turn, max_replies = self._turn, self._limits.replies_per_turn
        if turn.stop and (self._model_step.is_out_of_budget or answers.has_replied_after_stop(turn)):
            return turn.stop.message
        if answers.is_out_of_attempts(turn):
            return answers.no_answer_reason(turn)
        if len(turn.replies) >= max_replies and turn.replies[-1].steers_seen == len(turn.steers):
            return f"The turn reached its limit of {max_replies} replies."
        return None

    def _reason_to_fail(self) -> TurnFailure | None:
        if self._writer.attempts > MAX_CRASHES:
            message = f"The server died {MAX_CRASHES} times at the same point of this turn, which may be the cause."
            return TurnFailure("too_many_crashes", f"{message} See its log before you send the message again.")
        if self._turn.command.hooks and (refusal := self._hooks.missing_for(self._turn.command)):
            return TurnFailure(refusal.code, refusal.detail)
        if fault := self._turn.fault:
            message = f"The tool {fault.tool} raised an unexpected error ({fault.error.code}). See the server's log."
            return TurnFailure("tool_failed", message)
        if (attempts := self._turn.failed_attempts) and attempts[-1].is_withheld:
            return TurnFailure(attempts[-1].error.code, attempts[-1].error.message)
        if self._writer.remaining_s <= 0 and (step := self._turn.command.step):
            message = f"It worked for more than {step.deadline_s:g} seconds (plans.step_s)."
            return TurnFailure("deadline_exceeded", message)
        if self._writer.remaining_s <= 0:
            message = f"The turn worked for more than {self._limits.turn_s:g} seconds (limits.turn_s)."
            return TurnFailure("deadline_exceeded", f"{message} Ask for less at a time, or raise the limit.")
        return None

    async def _start(self) -> None:
        writer, fields = self._writer, await self._deps.agent_switcher.start_fields(self._writer)
        agent, driven = fields.get("agent", self._turn.agent), self._deps.driven_agents
        try:
            turn_prompt = self._turn_prompts.get((agent, 0)) or await self._build_prompt(agent)
        except Interrupted:
            return
        self._turn_prompts[agent, 0] = turn_prompt
        instructions, tools = turn_prompt.prompts
        writer.attach(instructions)
        writer.attach(tools)
        needs_model = preset_call(self._turn.command) is None
        cli = needs_model and agent in driven and self._turn.command.step is None
        model = driven[agent] if cli else fields.get("choice", self._turn.command.model).name
        writer.propose(
            TurnStarted(model=model, instructions_hash=instructions.hash, tools_hash=tools.hash, cli=cli, **fields)
        )
        # The start shares a commit with the first call's reservation, unless it changes the model for that call.
        if needs_model and not cli and agent == self._turn.agent:
            await self._model_step.step(turn_prompt)
        if not self._turn.started:
            await writer.flush()

    async def _build_prompt(self, agent: str) -> TurnPrompt:
        writer, command = self._writer, self._turn.command
        if (step := command.step) and step.instructions_hash and step.tools_hash:
            return await writer.store.read(stored_turn_prompt, step.instructions_hash, step.tools_hash)
        if step:
            from turnlog.core.plans.step_launch import check_specialist, prompt_for_step

            await check_specialist(self._deps, writer, step)
        disabled = await writer.store.read(rule_state.list_disabled_tools, command.caller.org_id)
        thread_id = await root_thread_id_of(writer.store, self._turn, writer.thread_id)
        building = self._deps.prompt_builder.build(self._turn, thread_id, disabled, agent)
        turn_prompt = await writer.until_cancelled(building, writer.remaining_s)
        if not step:
            return turn_prompt
        has_files = bool(await writer.store.read(file_texts.readable_in, writer.thread_key))
        return prompt_for_step(turn_prompt, step.depth, self._deps.plans, has_files=has_files)

    async def _load_prompt(self) -> TurnPrompt:
        key = self._turn.agent, len(self._turn.handoffs)
        if key not in self._turn_prompts:
            self._turn_prompts[key] = await self._writer.store.read(stored_turn_prompt, *self._turn.prompt_hashes)
        return self._turn_prompts[key]

    async def _prompt_for(self, servers_tool: str | None) -> TurnPrompt:
        """The turn's prompt, unless the server is calling the tool that sends its answer, which is in no catalog."""
        if (route := self._turn.command.reply) and route.tool == servers_tool:
            return TurnPrompt("", governed_reply.catalog_of(route.tool, self._deps.invoker.declared))
        return await self._load_prompt()

    async def _stage_preset_call(self, call: ProposedCall) -> None:
        catalog, declared = (await self._prompt_for(call.name)).catalog, self._deps.invoker.declared
        calls, details = await record_calls((call,), catalog, declared, self._limits.json_depth, is_preset=True)
        self._stage_server_reply(text="", calls=calls, details=details, steers_seen=0)

    async def _answer_without_model(self, why: str) -> None:
        is_out_of_budget = self._turn.stop is not None and self._turn.stop.reason == "budget_exhausted"
        if self._turn.command.output_schema is not None and not is_out_of_budget:
            correction = self._turn.replies[-1].correction
            raise TurnFailure("invalid_output", f"{why} It was last told: {correction}" if correction else why)
        check = self._hooks.for_answer(self._turn.command.caller, self._writer.thread_id)
        self._stage_server_reply(text=await answers.checked_answer_from_results(self._turn, why, check))

    def _stage_server_reply(self, **fields: Any) -> None:
        fields = {"calls": (), "steers_seen": len(self._turn.steers), **fields}
        self._writer.stage(AssistantMessage(message_id=new_id("msg"), by_server=True, **fields))

    async def _end_completed(self, answer: AssistantMessage) -> None:
        reason, detail = "output_limit" if answer.finish == "length" else None, None
        if answer.is_filtered:
            if not self._turn.is_cli and await self._model_step.clear_filtered(await self._load_prompt()):
                return
            reason = "content_filter"
        elif stop := self._turn.stop:
            reason, detail = stop.reason, stop.message
        elif answer.by_server and not (self._turn.command.direct_call or self._turn.reply_call):
            reason = "no_answer"
        usage = TurnUsage.of(self._turn.usage)
        await self._writer.commit(TurnCompleted(usage=usage, partial_reason=reason, partial_detail=detail))

    async def _end_cancelled(self) -> None:
        assert self._turn.cancel
        if self._turn.open_plans:
            # A step's write in flight is recorded before the turn ends, as the turn's own would be.
            if not await self._plan_executor.stop():
                await self._writer.commit(TurnWaiting(on="steps"))
            return
        withdrawals = self._deps.invoker.abandon(self._writer, "The turn was stopped.")
        usage = TurnUsage.of(self._turn.usage)
        await self._writer.commit(*withdrawals, TurnCancelled(usage=usage, partial_reason=self._turn.cancel.reason))

    async def fail(self, code: str, message: str) -> None:
        error = ErrorInfo(code=code, message=message)
        while not self._turn.end:
            if self._turn.open_plans:
                await self._plan_executor.abandon()
            elif self._turn.open_prompt:
                await self._turn_driver.give_up("The turn failed while this call was open.")
            elif self._turn.cancel:
                await self._end_cancelled()
            else:
                withdrawals = self._deps.invoker.abandon(self._writer, "The turn failed.")
                await self._writer.commit(*withdrawals, TurnFailed(usage=TurnUsage.of(self._turn.usage), error=error))
