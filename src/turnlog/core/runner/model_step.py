"""The model step of the turn loop: compact the conversation until it fits, then request the next reply."""

from contextlib import suppress
from typing import Any, NamedTuple

from turnlog.core.budget import limits
from turnlog.core.config.models import ModelChoice
from turnlog.core.errors import TurnFailure
from turnlog.core.log.events import (
    AssistantMessage,
    BranchPosition,
    ContentOmitted,
    ContextPart,
    ContextProbed,
    ContextSummarised,
    ResultsShrunk,
    TurnPaused,
)
from turnlog.core.log.omissions import attachment_at
from turnlog.core.log.state import TurnState
from turnlog.core.models.messages import ModelRequest
from turnlog.core.runner import answers, compaction, summaries, text_files, tokens, unconverted_files
from turnlog.core.runner.conversation import Conversation
from turnlog.core.runner.conversation_cache import (
    conversation_before,
    conversation_of,
    count_rewrites,
    filtered_parts,
    new_search,
)
from turnlog.core.runner.deps import RunnerDeps
from turnlog.core.runner.fallback import REJECTED, TOO_LONG, ModelRoute, next_route, turn_failure
from turnlog.core.runner.model_attempt import ModelRequester, ModelResponse, OutOfBudget
from turnlog.core.runner.prompt_builder import TurnPrompt
from turnlog.core.runner.refusal_search import RefusalSearch
from turnlog.core.runner.text_calls import is_text_call
from turnlog.core.runner.tool_calls import record_calls
from turnlog.core.schemas.threads import Attachment
from turnlog.core.store import history
from turnlog.core.store.content import file_texts
from turnlog.core.store.turn_writer import Interrupted, TurnWriter
from turnlog.util.ids import new_id

# After these errors the server writes the summary itself. Otherwise the thread could never continue.
SUMMARY_REFUSED_CODES = frozenset({REJECTED, TOO_LONG})


class _Backlog(NamedTuple):
    """The ended turns of a conversation that needs many summaries. An erasure cancels the turn that holds them."""

    turns: list[TurnState]
    model: ModelChoice
    max_tokens: int


class ModelStep:
    def __init__(self, deps: RunnerDeps, writer: TurnWriter) -> None:
        self._deps, self._writer, self._turn = deps, writer, writer.state
        tool_runtime = deps.invoker.tool_runtime
        self._requester = ModelRequester(writer, tool_runtime.budget, tool_runtime.hooks)
        self._conversation: Conversation | None = None
        self._rewrites_seen = 0
        self._backlog: _Backlog | None = None
        #: The search, and the turn state that it is valid for. It restarts after a crash.
        self._search: tuple[object, RefusalSearch] | None = None
        self._may_use_economy = True
        #: The budget allows no further model request.
        self.is_out_of_budget = False

    async def step(self, turn_prompt: TurnPrompt) -> None:
        route = await next_route(self._turn, self._deps.models, may_use_economy=self._may_use_economy)
        if isinstance(route, TurnPaused):
            await self._writer.commit(route)
            return
        if route.is_rejected:
            if not await self._find_refused_part(route, turn_prompt):
                raise turn_failure(route, self._turn)
        elif not (self._backlog and await self._summarize_backlog(route, self._backlog)):
            await self._reply_or_compact(route, turn_prompt)

    async def _reply_or_compact(self, route: ModelRoute, turn_prompt: TurnPrompt) -> None:
        conversation = await self._conversation_for(route.choice)
        today = self._deps.today(self._turn)
        request, estimate = turn_prompt.request(conversation, self._turn, today)
        # The filtered turn itself omits nothing if it was steered, cancelled, or stored by an older release.
        if conversation.was_filtered and await self._omit_filtered():
            return
        if conversation.unsupported:
            name = route.choice.name
            await self._writer.commit(
                *(ContentOmitted(part=part, reason="unsupported", model=name) for part in conversation.unsupported)
            )
            return
        irremovable = estimate - conversation.removable_tokens
        if route.economy and not tokens.may_fit(route, irremovable):
            self._may_use_economy = False
            return
        size = tokens.corrected(estimate, conversation.measurement)
        # Compaction counts in estimates.
        max_tokens = tokens.max_request_tokens(route) * estimate // size
        own = {part: size for part, size in conversation.unanswered.items() if part.turn_id == self._turn.turn_id}
        has_files = own or conversation.attached_texts
        if has_files and (cuts := await self._files_to_cut(route, conversation, own, irremovable, max_tokens)):
            scope = _omission_scope(route)
            await self._writer.commit(
                *(ContentOmitted(part=part, reason="too_long", model=scope, kept_bytes=cuts[part]) for part in cuts)
            )
            return
        try:
            tokens.check_fit(route, irremovable)
        except TurnFailure:
            self._omit_too_long(route, own, irremovable)
            raise
        match compaction.next_step(conversation, self._turn, estimate, max_tokens):
            case ResultsShrunk() as shrunk:
                await self._writer.commit(shrunk)
            case compaction.SummaryOptions() as options:
                await self._summarize(conversation, options, for_fallback=route.fallback)
                if estimate > compaction.BACKLOG_LIMITS * max_tokens:
                    branch = self._writer.thread_key, self._turn.opening.parent_turn_id
                    earlier = await self._writer.store.read_in_thread(history.context_turns, *branch)
                    self._backlog = _Backlog(earlier, route.choice, max_tokens)
            case None:
                try:
                    request = request.with_output_limit(tokens.output_limit(route, size))
                except TurnFailure:
                    self._omit_too_long(route, conversation.unanswered, size)
                    raise
                if response := await self._attempt(route, request, size):
                    await self._stage_reply(response, turn_prompt, route, estimate, today)

    async def clear_filtered(self, turn_prompt: TurnPrompt) -> bool:
        """Take one step to remove what a content filter stopped from the context. False if none is left."""
        if await self._omit_filtered():
            return True
        with suppress(TurnFailure):
            route = await next_route(self._turn, self._deps.models, may_use_economy=self._may_use_economy)
            return isinstance(route, ModelRoute) and await self._find_refused_part(route, turn_prompt)
        return False

    async def _files_to_cut(
        self, route: ModelRoute, conversation: Conversation, own: dict[ContextPart, int], used: int, max_tokens: int
    ) -> dict[ContextPart, int]:
        """This turn's attachments that leave too little room, each with the bytes of its text to keep.

        `used` is the tokens that compaction cannot remove, and `own` has those of the turn's unanswered parts.
        """
        too_long = tokens.too_long_parts(route, own, used)
        files = {part: attachment_at(part, {self._turn.turn_id: self._turn}) for part in too_long}
        # A PDF's pages tell more than its text, so they give way only if the turn would fail.
        pdfs = {
            part: file.attachment_id
            for part, file in files.items()
            if file and file.kind == "pdf" and part not in conversation.attached_texts
        }
        if pdfs:
            readable = await self._writer.store.read_in_thread(file_texts.readable_in, self._writer.thread_key)
            if with_text := [part for part in pdfs if any(file.attachment_id == pdfs[part] for file in readable)]:
                return dict.fromkeys(with_text, file_texts.START_BYTES)
        return text_files.shorten_to_fit(conversation.attached_texts, max_tokens - used)

    async def _omit_filtered(self) -> bool:
        parts = await self._writer.store.read_in_thread(filtered_parts, self._writer.thread_key, self._turn)
        if parts:
            await self._writer.commit(*(ContentOmitted(part=part, reason="filtered") for part in parts))
        return bool(parts)

    def release_conversation(self) -> None:
        """Return the conversation to the cache, for the thread's next turn, or for this one after its wait."""
        if self._conversation and self._rewrites_seen == count_rewrites(self._turn):
            self._deps.conversations.keep(self._writer.thread_key, self._conversation, self._turn)

    async def _conversation_for(self, model: ModelChoice) -> Conversation:
        writer, turn, conversation = self._writer, self._turn, self._conversation
        # Comparing two choices is slow, and they are nearly always one object.
        is_same_model = conversation and (conversation.model is model or conversation.model == model)
        if conversation is None or not is_same_model or self._rewrites_seen < count_rewrites(turn):
            conversation = self._conversation = await self._deps.conversations.before(writer.thread_key, turn, model)
            self._rewrites_seen = count_rewrites(turn)
        if conversation.files_missing(turn):
            await writer.store.read_in_thread(conversation.load_files, turn)
        if conversation.unconverted:
            self._conversation = None
            await unconverted_files.convert(writer.store, conversation.unconverted)
            return await self._conversation_for(model)
        return conversation

    def _omit_too_long(self, route: ModelRoute, sizes: dict[ContextPart, int], request_tokens: int) -> None:
        """Store omissions together with the turn's failure, so that no turn answers a truncated message."""
        for part in tokens.too_long_parts(route, sizes, request_tokens):
            self._writer.propose(ContentOmitted(part=part, reason="too_long", model=_omission_scope(route)))

    async def _find_refused_part(self, route: ModelRoute, turn_prompt: TurnPrompt) -> bool:
        """Run one step of the search. False if no part of the conversation causes the refusal."""
        writer, turn = self._writer, self._turn
        valid_for = route.choice, len(turn.replies), len(turn.steers), count_rewrites(turn)
        if self._search is None or self._search[0] != valid_for:
            search = await writer.store.read_in_thread(new_search, writer.thread_key, turn, route.choice)
            self._search = valid_for, search
        search = self._search[1]
        if search.cause:
            await writer.commit(ContentOmitted(part=search.cause, reason="refused", model=_omission_scope(route)))
        elif search.is_over:
            return False
        else:
            await self._probe(route, turn_prompt, search)
        return True

    async def _probe(self, route: ModelRoute, turn_prompt: TurnPrompt, search: RefusalSearch) -> None:
        writer, turn, count = self._writer, self._turn, search.next_count
        conversation = await writer.store.read_in_thread(
            conversation_before, writer.thread_key, turn, route.choice, count
        )
        if conversation.unconverted:
            await unconverted_files.convert(writer.store, conversation.unconverted)
            return
        today = self._deps.today(turn)
        request, estimate = turn_prompt.request(conversation, turn, today)
        request, failures = request.with_output_limit(tokens.min_reply_tokens(route)), len(turn.failed_attempts)
        size = tokens.corrected(estimate, conversation.measurement)
        if response := await self._attempt(route, request, size, probe=True):
            writer.stage(ContextProbed(parts_sent=count, steers_seen=len(turn.steers), today=today, **response.fields))
            search.record(count, accepted=response.reply.finish != "content_filter")
        elif (code := next((failed.error.code for failed in turn.failed_attempts[failures:]), None)) == REJECTED:
            search.record(count, accepted=False)
        # A turn that has its last reply does not wait for a model or a budget.
        elif code == TOO_LONG or turn.answer:
            search.is_over = True

    async def _attempt(
        self, route: ModelRoute, request: ModelRequest, request_tokens: int, least: int = 0, *, probe: bool = False
    ) -> ModelResponse | None:
        response = await self._requester.attempt(route, request, request_tokens, least, probe=probe)
        self.is_out_of_budget = isinstance(response, OutOfBudget)
        return response if isinstance(response, ModelResponse) else None

    async def _summarize_backlog(self, route: ModelRoute, backlog: _Backlog) -> bool:
        """Make the backlog's next summary. False if the whole conversation is needed from here on."""
        if backlog.model == route.choice:
            until_tokens = compaction.BACKLOG_LIMITS * backlog.max_tokens
            oldest = await self._writer.store.read_in_thread(
                conversation_of, backlog.turns, self._turn, backlog.model, until_tokens=until_tokens
            )
            if options := compaction.backlog_step(oldest, self._turn, backlog.max_tokens):
                await self._summarize(oldest, options, for_fallback=route.fallback)
                return True
        self._backlog = None
        return False

    async def _summarize(
        self, conversation: Conversation, options: compaction.SummaryOptions, *, for_fallback: bool
    ) -> None:
        files = await self._writer.store.read_in_thread(file_texts.readable_in, self._writer.thread_key)
        try:
            route = await next_route(
                self._turn, self._deps.models, for_summary=True, may_use_economy=self._may_use_economy
            )
            if isinstance(route, TurnPaused):
                await self._writer.commit(route)
                return
            overhead = tokens.in_text(summaries.INSTRUCTIONS + summaries.CLOSING_REQUEST)
            capacity = max(tokens.max_request_tokens(route) - overhead, 0)
            before, summary_tokens = options.choose(capacity)
            sizes = capacity * tokens.BYTES_PER_TOKEN, summary_tokens * tokens.BYTES_PER_TOKEN
            request = summaries.request_for(conversation, before, *sizes)
            size = tokens.in_text(request.instructions) + tokens.in_message(request.messages[0])
            request = request.with_output_limit(tokens.output_limit(route, size))
        except TurnFailure as failure:
            if failure.code not in SUMMARY_REFUSED_CODES:
                raise
            before, summary_tokens = options.choose(options.goal_tokens * 2)
            fields = {"message_id": new_id("msg"), "by_server": True}
            max_bytes = summary_tokens * tokens.BYTES_PER_TOKEN
            await self._writer.commit(_summary_event(conversation, before, "", 0, max_bytes, fields, files))
            return
        # A summary is permanent, so on a low budget it is better to make none than a short one.
        if response := await self._attempt(route, request, size, least=summary_tokens):
            is_cut_early = response.reply.finish != "stop" and tokens.in_text(response.reply.text) < summary_tokens // 2
            text = "" if is_cut_early or response.reply.finish == "content_filter" else response.reply.text
            fields = response.fields | {"for_fallback": for_fallback}
            self._writer.stage(_summary_event(conversation, before, text, *sizes, fields, files))

    async def _stage_reply(
        self, response: ModelResponse, turn_prompt: TurnPrompt, route: ModelRoute, estimate: int, today: str
    ) -> None:
        writer, reply, usage = self._writer, response.reply, response.fields["usage"]
        content: dict[str, Any] = {"text": reply.text, "calls": (), "interrupted": True}
        if not response.interrupted:
            try:
                content = await self._parse_reply(response, turn_prompt)
            except Interrupted:
                content["finish"] = reply.finish
        instructions, tools = turn_prompt.prompts
        message = AssistantMessage(
            reasoning=reply.reasoning,
            instructions_hash=instructions.hash,
            tools_hash=tools.hash,
            # No commit is made while the model writes, so the state still holds just the steers that it was sent.
            steers_seen=len(self._turn.steers),
            estimated_input=estimate,
            today=today,
            context_tokens=usage.input_tokens + usage.output_tokens,
            context_window=route.limits.context_window,
            **response.fields,
            **content,
        )
        writer.stage(message)
        if response.lowered_by and reply.finish == "length" and not self._turn.stop:
            writer.stage(limits.exhausted(response.lowered_by))

    async def _parse_reply(self, response: ModelResponse, turn_prompt: TurnPrompt) -> dict[str, Any]:
        writer, reply, schema = self._writer, response.reply, self._turn.command.output_schema
        if reply.finish == "content_filter":
            return {"text": reply.text if reply.text.strip() else "", "calls": (), "finish": reply.finish}
        if reply.calls and self._turn.stop:
            return {"text": reply.text, "calls": (), "correction": answers.LATE_CALL_CORRECTION}
        depth, text, correction = writer.store.limits.json_depth, reply.text, None
        catalog, is_cut_off = turn_prompt.catalog, reply.finish == "length"
        calls, details = await record_calls(
            reply.calls, catalog, self._deps.invoker.declared, depth, is_cut_off=is_cut_off
        )
        if not calls and not text.strip():
            correction = answers.EMPTY_REPLY_CORRECTION
        elif not calls and schema is not None:
            validation = answers.validate_answer(text, schema, self._deps.schemas, depth)
            text, correction = await writer.until_cancelled(validation, writer.remaining_s)
        may_be_call = not calls and (schema is None or correction) and catalog.definitions()
        if may_be_call and is_text_call(text, catalog.names, is_cut_off=is_cut_off):
            correction = answers.LATE_CALL_CORRECTION if self._turn.stop else answers.TEXT_CALL_CORRECTION
        kept = {"finish": reply.finish, "replay": reply.replay}
        return {"text": text, "calls": calls, "details": details, "correction": correction, **kept}


def _omission_scope(route: ModelRoute) -> str | None:
    """The model that an omission is limited to. A fallback or economy model's limits do not affect the main one."""
    return route.choice.name if route.fallback or route.economy else None


def _summary_event(
    conversation: Conversation,
    before: BranchPosition,
    text: str,
    transcript_bytes: int,
    max_bytes: int,
    fields: dict[str, Any],
    files: list[Attachment],
) -> ContextSummarised:
    summary = summaries.trim(text, max_bytes) or summaries.transcript(conversation, before, max_bytes)
    # A model that writes a summary may drop a file's id, or copy it wrongly.
    summary += f"\n{text_files.listing(files)}" if files else ""
    return ContextSummarised(
        before=before, summary=summary, transcript_bytes=transcript_bytes, max_bytes=max_bytes, **fields
    )
