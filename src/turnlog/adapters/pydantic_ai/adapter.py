"""Sends one request to a provider through pydantic-ai.

A stream with no finish reason counts as incomplete. Every error of pydantic-ai or an SDK becomes an AttemptFailed.

With Anthropic, OpenAI and Google, on any cloud, a request that the provider would refuse is adapted:

- Claude's earlier thinking is left out after compaction or a change of tools, since it is bound to everything before
  it. So is a branch's earlier reasoning if the provider refuses its signature, as after a change of account.
- A tool whose schema is refused gets a basic one. Arguments are still checked against the full one.
- An argument such as `$top` gets an alias. Rules, approvals, the log and the tool keep the real name.
- GPT-5.4 and later take no tools on `openai-chat` while they reason. Reasoning is turned off if no effort is set and
  the model allows it, or if a gateway has no Responses API. Otherwise that API is used.
- If the output limit cuts off a reply, its last call does not run.

Reasoning is stored, and sent back to the model that wrote it. OpenAI is asked not to store the conversation. Claude,
and other Bedrock models that accept them, get five-minute cache markers. In `extra_body`, Google's options go inside
`generationConfig`, and Bedrock's are fields of the Converse request, such as `guardrailConfig`.
"""

from contextlib import suppress

import httpx2
from pydantic_ai import exceptions, messages

from turnlog.adapters.pydantic_ai.client import ProviderClient
from turnlog.adapters.pydantic_ai.conversion import arguments_of, replay_for
from turnlog.adapters.pydantic_ai.transport import HttpAttempt, RoutedTransport
from turnlog.core.config.models import ModelChoice
from turnlog.core.models import errors
from turnlog.core.models.endpoints import ModelEndpoint
from turnlog.core.models.errors import AttemptFailed
from turnlog.core.models.messages import DraftListener, Finish, ModelReply, ModelRequest, ProposedCall
from turnlog.core.models.pricing import Pricing, ReportedUsage
from turnlog.core.models.streaming import StreamedText
from turnlog.util.json_text import JsonObject, as_amount, as_count, as_text, clean_text, decode

# If pydantic-ai has classified an error, it knows the provider better than our general rules do.
_KNOWN_ERRORS = (
    (exceptions.ModelQuotaExceededError, errors.NO_QUOTA),
    (exceptions.ModelContextWindowExceededError, errors.TOO_LONG),
    (exceptions.ModelAuthenticationError, errors.BAD_KEY),
    (exceptions.ModelNotFoundError, errors.NOT_FOUND),
    (exceptions.ModelRateLimitError, errors.RATE_LIMITED),
)
# The finish reasons of Gemini, Claude and OpenAI that pydantic-ai leaves open.
_BROKEN_OFF_REASONS = ("OTHER", "IMAGE_OTHER", "FINISH_REASON_UNSPECIFIED")
_CUT_OFF_REASONS = ("pause_turn", "max_messages", "incomplete")


class PydanticAiAdapter:
    """Its constructor blocks while the SDK builds its client."""

    def __init__(self, choice: ModelChoice, endpoint: ModelEndpoint, pricing: Pricing) -> None:
        self._transport = RoutedTransport(endpoint)
        self._client = ProviderClient(choice, endpoint, self._transport)
        self._pricing = pricing

    async def complete(self, request: ModelRequest, draft: DraftListener) -> ModelReply:
        reader = _StreamReader(draft)
        attempt = HttpAttempt()
        try:
            prepared = self._client.prepare(request)
            async with self._transport.track_attempt(attempt), prepared.stream as stream:
                # A model object that the host gave us does not use our transport.
                attempt.accepted = True
                async for event in stream:
                    reader.add(event)
                    attempt.has_begun |= isinstance(event, messages.PartDeltaEvent)
            response = stream.get()
        except Exception as error:  # On a chunk of an unexpected shape, an SDK may raise anything.
            failed = _translate_error(error)
            # Some SDKs give an error inside a stream the status of a refusal.
            failed.refused &= not attempt.accepted
            if isinstance(error, exceptions.UserError):
                failed.repairs = self._client.unconvertible_schemas(request)
            elif failed.may_be_about_shape:
                failed.repairs = self._client.repairs_for(request, failed)
            raise failed from error
        finish = _finish(response)
        if finish == "content_filter" and not response.text:
            reader.text.add(as_text((response.provider_details or {}).get("refusal")))
        reasoning = reader.reasoning.finish()
        return ModelReply(
            text=reader.text.finish(),
            reasoning=reasoning,
            calls=tuple(map(_proposed, response.tool_calls)),
            finish=finish,
            usage=await self._pricing.usage(_reported_usage(response, attempt.total_tokens)),
            replay=replay_for(response, reasoning, prepared.replay_marks),
        )

    async def aclose(self) -> None:
        await self._client.aclose()


async def body_for(request: ModelRequest, choice: ModelChoice, endpoint: ModelEndpoint) -> JsonObject:
    """The request's JSON body, captured by an in-memory transport that refuses the request."""
    bodies: list[JsonObject] = []

    def keep(sent: httpx2.Request) -> httpx2.Response:
        bodies.append(decode(sent.content))
        return httpx2.Response(400, json={"error": {"message": "This was a dry run."}})

    client = ProviderClient(choice, endpoint, httpx2.MockTransport(keep))
    try:
        with suppress(exceptions.ModelHTTPError):
            async with client.prepare(request).stream:
                pass
    finally:
        await client.aclose()
    return bodies[0]


class _StreamReader:
    def __init__(self, draft: DraftListener) -> None:
        self.text = StreamedText(draft.add_text)
        self.reasoning = StreamedText(draft.add_reasoning)
        self._thinking_index: int | None = None

    def add(self, event: messages.ModelResponseStreamEvent) -> None:
        match event:
            case (
                messages.PartStartEvent(part=messages.TextPart(content=piece))
                | messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=piece))
            ):
                self.text.add(piece)
                self.text.flush()
            case (
                messages.PartStartEvent(part=messages.ThinkingPart(content=thought))
                | messages.PartDeltaEvent(delta=messages.ThinkingPartDelta(content_delta=thought))
            ) if thought:
                self._add_thought(thought, event.index)

    def _add_thought(self, thought: str, index: int) -> None:
        if self._thinking_index not in (None, index):
            self.reasoning.add("\n\n")
        self._thinking_index = index
        self.reasoning.add(thought)
        self.reasoning.flush()


def _finish(response: messages.ModelResponse) -> Finish:
    if response.finish_reason == "content_filter":
        return "content_filter"
    # pydantic-ai makes up a reason for some streams that gave none, so the provider's own is asked for.
    reason = (response.provider_details or {}).get("finish_reason")
    if not reason:
        raise AttemptFailed(errors.INCOMPLETE)
    if response.finish_reason == "error" or reason in _BROKEN_OFF_REASONS:
        raise AttemptFailed(errors.INCOMPLETE, f"its finish reason was {reason}")
    if response.finish_reason == "length" or reason in _CUT_OFF_REASONS:
        return "length"
    return errors.finish_for(str(reason))


def _proposed(call: messages.ToolCallPart) -> ProposedCall:
    return ProposedCall(clean_text(call.tool_call_id), clean_text(call.tool_name), arguments_of(call))


def _reported_usage(response: messages.ModelResponse, total_tokens: int) -> ReportedUsage:
    usage = response.usage
    input_tokens, output_tokens = as_count(usage.input_tokens), as_count(usage.output_tokens)
    # Some servers count thinking only in the total.
    uncounted = max(0, as_count(total_tokens) - input_tokens - output_tokens) if input_tokens else 0
    return ReportedUsage(
        input_tokens=input_tokens,
        output_tokens=output_tokens + uncounted,
        cached_tokens=as_count(usage.cache_read_tokens),
        cache_write_tokens=as_count(usage.cache_write_tokens),
        reasoning_tokens=max(as_count(usage.output_reasoning_tokens), uncounted),
        reported_usd=None if usage.cost is None else as_amount(float(usage.cost)),
    )


def _translate_error(error: Exception) -> AttemptFailed:
    match error:
        case AttemptFailed():
            return AttemptFailed(error.kind, error.detail, refused=error.refused)
        case exceptions.ModelConnectionError() | httpx2.TransportError() | OSError():
            return errors.connection_failure(error, httpx2.ConnectTimeout, (httpx2.ConnectError, httpx2.ProxyError))
        case exceptions.ModelEmptyResponseError():
            return AttemptFailed(errors.INCOMPLETE)
        case exceptions.UserError():
            return AttemptFailed(errors.REJECTED, str(error), refused=True)
        case exceptions.ModelRequestRejectedError() if (
            type(error) is exceptions.ModelRequestRejectedError and not error.body
        ):
            # pydantic-ai knew that the provider would refuse it, and sent nothing.
            return AttemptFailed(errors.REJECTED, error.message, refused=True)
        case exceptions.ContentFilterError():
            return AttemptFailed(errors.CONTENT_FILTER, error.message)
        case exceptions.UnexpectedModelBehavior():
            return AttemptFailed(errors.MALFORMED, error.message)
        case exceptions.ModelAPIError():
            return _provider_error(error)
    return AttemptFailed(errors.MALFORMED, f"{type(error).__name__}: {error}")


def _provider_error(error: exceptions.ModelAPIError) -> AttemptFailed:
    if isinstance(error, exceptions.ModelHTTPError) and error.status_code >= 300:
        failed = errors.http_failure(error.status_code, error.body, error.headers or {})
    else:
        failed = errors.error_in_reply(error.body or error.message)
    if failed.kind not in (errors.NO_QUOTA, errors.CONTENT_FILTER, errors.BAD_GENERATION):
        failed.kind = next((known for error_type, known in _KNOWN_ERRORS if isinstance(error, error_type)), failed.kind)
    failed.retry_after_s = failed.retry_after_s or error.retry_after
    return failed
