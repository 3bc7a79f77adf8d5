"""Gets a turn its next reply, one step at a time: make the conversation fit, then ask."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from turnlog.core.budget import limits
from turnlog.core.config.models import ModelChoice
from turnlog.core.errors import TurnFailure
from turnlog.core.log.events import (
    AssistantMessage,
    ContentOmitted,
    ContextPart,
    ContextProbed,
    ContextSummarised,
    Mark,
    ResultsShrunk,
    TurnPaused,
)
from turnlog.core.models.messages import ModelRequest
from turnlog.core.runner import answers, compaction, summaries, tokens
from turnlog.core.runner.conversation import Conversation
from turnlog.core.runner.conversation_cache import conversation_before, new_search, rewrites_in
from turnlog.core.runner.deps import RunnerDeps
from turnlog.core.runner.fallback import REJECTED, TOO_LONG, Route, failure_of, next_route
from turnlog.core.runner.model_attempt import ModelResponse, OutOfMoney, Tries
from turnlog.core.runner.prompt_builder import TurnPrompt
from turnlog.core.runner.refusals import Search
from turnlog.core.runner.tool_calls import record_calls
from turnlog.core.store.turn_writer import Interrupted, TurnWriter
from turnlog.util.ids import new_id

# With these a thread could never be summarised, and so never go on.
UNSUMMARISABLE = frozenset({REJECTED, TOO_LONG})


class ModelStep:
    def __init__(self, deps: RunnerDeps, writer: TurnWriter) -> None:
        self._deps, self._writer, self._turn = deps, writer, writer.state
        self._tries = Tries(writer, deps.invoker.tool_runtime.budget)
        self._conversation: Conversation | None = None
        self._rewrites_seen = 0
        #: With the state of the turn that it is valid for. After a crash it starts again.
        self._search: tuple[object, Search] | None = None
        self._may_economise = True
        #: The turn cannot pay for another word.
        self.is_out_of_money = False

    async def step(self, turn_prompt: TurnPrompt) -> None:
        route = await next_route(self._turn, self._deps.models, may_economise=self._may_economise)
        if isinstance(route, TurnPaused):
            await self._writer.commit(route)
            return
        if route.is_rejected:
            await self._find_refused_part(route, turn_prompt)
            return
        conversation = await self._conversation_for(route.choice)
        request, estimate = turn_prompt.request(conversation, self._turn)
        if conversation.unsupported:
            name = route.choice.name
            await self._writer.commit(
                *(ContentOmitted(part=part, reason="unsupported", model=name) for part in conversation.unsupported)
            )
            return
        irremovable = estimate - conversation.removable_tokens
        if route.economy and not tokens.may_fit(route, irremovable):
            self._may_economise = False
            return
        own = {part: size for part, size in conversation.unanswered.items() if part.turn_id == self._turn.turn_id}
        with self._omitting_if_too_long(route, own, irremovable):
            tokens.check_fit(route, irremovable)
        size = tokens.corrected(estimate, conversation.measure)
        # Compaction counts in estimates.
        room = tokens.room_for_request(route) * estimate // size
        match compaction.next_step(conversation, self._turn, estimate, room):
            case ResultsShrunk() as shrunk:
                await self._writer.commit(shrunk)
            case compaction.Cuts() as cuts:
                await self._summarise(conversation, cuts)
            case None:
                with self._omitting_if_too_long(route, conversation.unanswered, size):
                    request = request.with_ceiling(tokens.ceiling_for(route, size))
                if heard := await self._try(route, request, size):
                    await self._stage_reply(heard, turn_prompt, route, estimate)

    def hand_back(self) -> None:
        """Leave the conversation for the thread's next turn."""
        if self._conversation and self._rewrites_seen == rewrites_in(self._turn):
            self._deps.conversations.keep(self._writer.thread_key, self._conversation, self._turn)

    async def _conversation_for(self, model: ModelChoice) -> Conversation:
        writer, turn, conversation = self._writer, self._turn, self._conversation
        if conversation is None or conversation.model != model or self._rewrites_seen < rewrites_in(turn):
            conversation = self._conversation = await self._deps.conversations.before(writer.thread_key, turn, model)
            self._rewrites_seen = rewrites_in(turn)
        if conversation.files_missing(turn):
            await writer.store.read_in_thread(conversation.load_files, turn)
        return conversation

    @contextmanager
    def _omitting_if_too_long(self, route: Route, sizes: dict[ContextPart, int], request_tokens: int) -> Iterator[None]:
        """The omissions are stored with the turn's failure, so that no turn answers a message that was cut."""
        try:
            yield
        except TurnFailure:
            for part in tokens.too_long_parts(route, sizes, request_tokens):
                self._writer.propose(ContentOmitted(part=part, reason="too_long", model=_stand_in(route)))
            raise

    async def _find_refused_part(self, route: Route, turn_prompt: TurnPrompt) -> None:
        """One step of the search. Raises TurnFailure if no part of the conversation is the cause."""
        writer, turn = self._writer, self._turn
        valid_for = route.choice, len(turn.replies), len(turn.steers), rewrites_in(turn)
        if self._search is None or self._search[0] != valid_for:
            self._search = (
                valid_for,
                await writer.store.read_in_thread(new_search, writer.thread_key, turn, route.choice),
            )
        search = self._search[1]
        if search.cause:
            await writer.commit(ContentOmitted(part=search.cause, reason="refused", model=_stand_in(route)))
        elif search.is_over:
            raise failure_of(route, turn)
        else:
            await self._probe(route, turn_prompt, search)

    async def _probe(self, route: Route, turn_prompt: TurnPrompt, search: Search) -> None:
        writer, turn, count = self._writer, self._turn, search.next_count
        conversation = await writer.store.read_in_thread(
            conversation_before, writer.thread_key, turn, route.choice, count
        )
        request, estimate = turn_prompt.request(conversation, turn)
        request, failures = request.with_ceiling(tokens.least_for_reply(route)), len(turn.failed_tries)
        if heard := await self._try(route, request, tokens.corrected(estimate, conversation.measure), probe=True):
            writer.stage(ContextProbed(parts_sent=count, steers_seen=len(turn.steers), **heard.fields))
            search.record(count, accepted=True)
        elif (code := next((failed.error.code for failed in turn.failed_tries[failures:]), None)) == REJECTED:
            search.record(count, accepted=False)
        elif code == TOO_LONG:
            search.is_over = True

    async def _try(
        self, route: Route, request: ModelRequest, request_tokens: int, least: int = 0, *, probe: bool = False
    ) -> ModelResponse | None:
        heard = await self._tries.make(route, request, request_tokens, least, probe=probe)
        self.is_out_of_money = isinstance(heard, OutOfMoney)
        return heard if isinstance(heard, ModelResponse) else None

    async def _summarise(self, conversation: Conversation, cuts: compaction.Cuts) -> None:
        try:
            route = await next_route(self._turn, self._deps.models, for_summary=True, may_economise=self._may_economise)
            if isinstance(route, TurnPaused):
                await self._writer.commit(route)
                return
            capacity = max(tokens.room_for_request(route) - tokens.in_text(summaries.INSTRUCTIONS), 0)
            before, summary_tokens = cuts.choose(capacity)
            sizes = capacity * tokens.BYTES_PER_TOKEN, summary_tokens * tokens.BYTES_PER_TOKEN
            request = summaries.request_for(conversation, before, *sizes)
            size = tokens.in_text(request.instructions) + tokens.in_message(request.messages[0])
            request = request.with_ceiling(tokens.ceiling_for(route, size))
        except TurnFailure as failure:
            if failure.code not in UNSUMMARISABLE:
                raise
            before, summary_tokens = cuts.choose(cuts.goal_tokens * 2)
            fields = {"message_id": new_id("msg"), "by_server": True}
            await self._writer.commit(
                _summary(conversation, before, "", 0, summary_tokens * tokens.BYTES_PER_TOKEN, fields)
            )
            return
        # A summary stays for good, so short of money it is better not made than made short.
        if heard := await self._try(route, request, size, least=summary_tokens):
            is_cut_early = heard.reply.finish != "stop" and tokens.in_text(heard.reply.text) < summary_tokens // 2
            self._writer.stage(
                _summary(conversation, before, "" if is_cut_early else heard.reply.text, *sizes, heard.fields)
            )

    async def _stage_reply(self, heard: ModelResponse, turn_prompt: TurnPrompt, route: Route, estimate: int) -> None:
        writer, reply, usage = self._writer, heard.reply, heard.fields["usage"]
        said: dict[str, Any] = {"text": reply.text, "calls": (), "interrupted": True}
        if not heard.interrupted:
            try:
                said = await self._understand(heard, turn_prompt)
            except Interrupted:
                said["finish"] = reply.finish
        instructions, tools = turn_prompt.prompts
        message = AssistantMessage(
            reasoning=reply.reasoning,
            instructions_hash=instructions.hash,
            tools_hash=tools.hash,
            # No commit is made while the model writes, so the state still holds just the steers that it was sent.
            steers_seen=len(self._turn.steers),
            estimated_input=estimate,
            context_tokens=usage.input_tokens + usage.output_tokens,
            context_window=route.facts.context_window,
            **heard.fields,
            **said,
        )
        writer.stage(message)
        if heard.lowered_by and reply.finish == "length" and not self._turn.stop:
            writer.stage(limits.exhausted(heard.lowered_by))

    async def _understand(self, heard: ModelResponse, turn_prompt: TurnPrompt) -> dict[str, Any]:
        writer, reply, schema = self._writer, heard.reply, self._turn.command.output_schema
        if reply.calls and self._turn.stop:
            return {"text": reply.text, "calls": (), "correction": answers.CALLED_TOO_LATE}
        depth, text, correction = writer.store.limits.json_depth, reply.text, None
        calls, details = record_calls(reply.calls, turn_prompt.catalog, self._deps.invoker.declared, depth)
        if not calls and not text.strip():
            correction = answers.WAS_EMPTY
        elif not calls and schema is not None:
            fitting = answers.fit_to_schema(text, schema, self._deps.schemas, depth)
            text, correction = await writer.until_cancelled(fitting, writer.remaining_s)
        kept = {"finish": reply.finish, "replay": reply.replay}
        return {"text": text, "calls": calls, "details": details, "correction": correction, **kept}


def _stand_in(route: Route) -> str | None:
    """What a fallback or economy model cannot take is not kept from the turn's own."""
    return route.choice.name if route.fallback or route.economy else None


def _summary(
    conversation: Conversation, before: Mark, text: str, transcript_bytes: int, max_bytes: int, fields: dict[str, Any]
) -> ContextSummarised:
    summary = summaries.usable(text, max_bytes) or summaries.transcript(conversation, before, max_bytes)
    return ContextSummarised(
        before=before, summary=summary, transcript_bytes=transcript_bytes, max_bytes=max_bytes, **fields
    )
