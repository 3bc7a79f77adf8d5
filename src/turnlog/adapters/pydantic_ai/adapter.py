"""One try at a provider, through pydantic-ai. A stream that does not say why it ended is a cut one.

MERGED: Translates what pydantic-ai and the SDKs raise, so that no error of theirs leaves this package."""

from contextlib import suppress

import httpx2
from pydantic_ai import exceptions, messages

from turnlog.adapters.pydantic_ai.client import ProviderClient
from turnlog.adapters.pydantic_ai.conversion import arguments_of, replay_for
from turnlog.adapters.pydantic_ai.transport import Exchange, RoutedTransport
from turnlog.core.config.models import ModelChoice
from turnlog.core.models import errors
from turnlog.core.models.endpoints import Endpoint
from turnlog.core.models.errors import TryFailed
from turnlog.core.models.messages import DraftListener, Finish, ModelReply, ModelRequest, ProposedCall
from turnlog.core.models.pricing import Metered, Pricing
from turnlog.core.models.streaming import StreamedText
from turnlog.util.json_text import JsonObject, as_amount, as_count, clean_text, decode


class NativeAdapter:
    """Building one blocks, while certificates are loaded."""

    def __init__(self, choice: ModelChoice, endpoint: Endpoint, pricing: Pricing) -> None:
        self._transport = RoutedTransport(endpoint)
        self._client = ProviderClient(choice, endpoint, self._transport)
        self._pricing = pricing

    async def try_once(self, request: ModelRequest, draft: DraftListener) -> ModelReply:
        writer = _DraftWriter(draft)
        exchange = Exchange()
        try:
            async with self._transport.one_try(exchange), self._client.stream(request) as stream:
                async for event in stream:
                    writer.add(event)
            response = stream.get()
        except Exception as error:  # On a chunk of an unexpected shape, an SDK may raise anything.
            failed = translate(error)
            # Some SDKs give an error inside a stream the status of a refusal.
            failed.refused &= not exchange.accepted
            raise failed from error
        finish = _finish(response)
        reasoning = writer.reasoning.finish()
        return ModelReply(
            text=writer.text.finish(),
            reasoning=reasoning,
            calls=tuple(map(_proposed, response.tool_calls)),
            finish=finish,
            usage=await self._pricing.usage(_metered(response)),
            replay=replay_for(response, reasoning),
        )

    async def aclose(self) -> None:
        await self._client.aclose()


async def body_for(request: ModelRequest, choice: ModelChoice, endpoint: Endpoint) -> JsonObject:
    """Send the request to a transport in memory, which keeps its body and refuses it."""
    bodies: list[JsonObject] = []

    def keep(sent: httpx2.Request) -> httpx2.Response:
        bodies.append(decode(sent.content))
        return httpx2.Response(400, json={"error": {"message": "This was a rehearsal."}})

    client = ProviderClient(choice, endpoint, httpx2.MockTransport(keep))
    try:
        with suppress(exceptions.ModelHTTPError):
            async with client.stream(request):
                pass
    finally:
        await client.aclose()
    return bodies[0]


class _DraftWriter:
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
        raise TryFailed(errors.CUT)
    if response.finish_reason == "error":
        raise TryFailed(errors.CUT, f"its finish reason was {reason}")
    return "length" if response.finish_reason == "length" else "stop"


def _proposed(call: messages.ToolCallPart) -> ProposedCall:
    return ProposedCall(clean_text(call.tool_call_id), clean_text(call.tool_name), arguments_of(call))


def _metered(response: messages.ModelResponse) -> Metered:
    usage = response.usage
    return Metered(
        input_tokens=as_count(usage.input_tokens),
        output_tokens=as_count(usage.output_tokens),
        cached_tokens=as_count(usage.cache_read_tokens),
        cache_write_tokens=as_count(usage.cache_write_tokens),
        reasoning_tokens=as_count(usage.output_reasoning_tokens),
        reported_usd=None if usage.cost is None else as_amount(float(usage.cost)),
    )


# Where pydantic-ai has recognised an error, it knows the provider better than our general rules do.
_RECOGNISED = (
    (exceptions.ModelQuotaExceededError, errors.NO_QUOTA),
    (exceptions.ModelContextWindowExceededError, errors.TOO_LONG),
    (exceptions.ModelAuthenticationError, errors.BAD_KEY),
    (exceptions.ModelNotFoundError, errors.NOT_FOUND),
    (exceptions.ModelRateLimitError, errors.RATE_LIMITED),
)


def translate(error: Exception) -> TryFailed:
    match error:
        case TryFailed():
            return TryFailed(error.fault, error.detail, refused=error.refused)
        case exceptions.ModelConnectionError() | httpx2.TransportError() | OSError():
            return errors.connection_failure(error, httpx2.ConnectTimeout, (httpx2.ConnectError, httpx2.ProxyError))
        case exceptions.ModelEmptyResponseError():
            return TryFailed(errors.CUT)
        case exceptions.UserError():
            return TryFailed(errors.REJECTED, str(error), refused=True)
        case exceptions.ModelRequestRejectedError() if (
            type(error) is exceptions.ModelRequestRejectedError and not error.body
        ):
            # pydantic-ai knew that the provider would refuse it, and sent nothing.
            return TryFailed(errors.REJECTED, error.message, refused=True)
        case exceptions.UnexpectedModelBehavior():
            return TryFailed(errors.GARBLED, error.message)
        case exceptions.ModelAPIError():
            return _provider_error(error)
    return TryFailed(errors.GARBLED, f"{type(error).__name__}: {error}")


def _provider_error(error: exceptions.ModelAPIError) -> TryFailed:
    if isinstance(error, exceptions.ModelHTTPError) and error.status_code >= 300:
        failed = errors.refusal(error.status_code, error.body, error.headers or {})
    else:
        failed = errors.error_in_reply(error.body or error.message)
    fault = failed.fault
    if fault is not errors.NO_QUOTA:
        fault = next((known for kind, known in _RECOGNISED if isinstance(error, kind)), fault)
    return TryFailed(fault, failed.detail, failed.retry_after_s or error.retry_after, refused=failed.refused)
