"""Routes in OpenAI's format."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Header, Request, Response

from turnlog.core.errors import Problem
from turnlog.features.openai_api.answer import Answer
from turnlog.features.openai_api.conversation import Conversation
from turnlog.features.openai_api.matching import Attempt
from turnlog.features.openai_api.responses import error_response, plain_response, stream_response
from turnlog.features.openai_api.schemas import CompletionRequest, ListedModel, ModelList
from turnlog.features.openai_api.service import CompletionService, model_not_found, models_of
from turnlog.server.auth.authenticator import AuthenticatedRequest, AuthenticatedRoute
from turnlog.server.auth.origins import server_url
from turnlog.server.routing import IdempotencyKeyHeader, api_router


class _OpenAiRoute(AuthenticatedRoute):
    """A route whose errors are in OpenAI's format, including those of authentication and validation."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_report(request: Request) -> Response:
            try:
                return await handle(request)
            except Exception as error:
                return error_response(error)

        return handle_or_report


_ERROR = {"description": "An error in OpenAI's format", "content": {"application/json": {}}}
_COMPLETION = {
    "description": "The completion",
    "content": {"application/json": {}, "text/event-stream": {}},
}

router = api_router("openai", route_class=_OpenAiRoute, responses={"4XX": _ERROR, "5XX": _ERROR})


@router.get("/models")
async def list_models(request: AuthenticatedRequest) -> ModelList:
    """List the agents that you may use, and a model with no tools, in OpenAI's format.

    `turnlog:no-tools` is the model of the caller's first agent, with no tools or instructions. Its requests are not
    listed as chats, and are deleted after an hour. Open WebUI's default prompts for titles, tags and follow-ups, and
    LibreChat's for titles, go to it whatever model they name.
    """
    return ModelList(data=models_of(request.services, request.caller))


@router.get("/models/{model}")
async def get_model(request: AuthenticatedRequest, model: str) -> ListedModel:
    """Get one item of that list."""
    for listed in models_of(request.services, request.caller):
        if listed.id == model:
            return listed
    raise model_not_found(request.services, request.caller, model)


@router.post("/chat/completions", response_class=Response, responses={200: _COMPLETION})
async def create_chat_completion(
    request: AuthenticatedRequest,
    body: CompletionRequest,
    idempotency_key: IdempotencyKeyHeader = None,
    x_stainless_retry_count: Annotated[int, Header(description="Above 0, the request is an SDK's retry.")] = 0,
    x_openwebui_chat_id: Annotated[str | None, Header(description="Like `user`, it keeps chats apart.")] = None,
) -> Response:
    """Talk to an agent in OpenAI's format. A history that matches one of your threads continues it.

    Matching ignores system messages, whitespace, reasoning, files and dropped older messages. It stays within one value
    of `user` and of `X-OpenWebUI-Chat-Id`. Of several chats with the same words, a request takes one with the same
    files and system message, and then the newest that nobody has continued.

    - A history that ends with a part of an answer, or with none after a stop or an error, continues its branch too.
      Text that the thread does not have is an untrusted quote.
    - A history that matches no thread begins one, with its newest 64 KiB as untrusted quotes.
    - A request joins an earlier turn if it has the same `Idempotency-Key`, is an SDK's retry within an hour, or is
      identical to one whose answer is not delivered. That is once the turn has ended and its last byte was written to
      an open connection.
    - Any other repeat of a first message is a new thread, which may act again. That of a later message is a regenerate,
      which asks before it repeats a send.

    The answer is all that the agent said in the turn, including before its calls. Reasoning is in `reasoning_content`.
    The response, or a stream's finishing chunk, has a field `turnlog` with `turn_id`, `thread_id`, `status`,
    `partial_reason` and `unknown_outcomes`.

    - An unknown outcome adds a warning with a link, and a limit gives the `finish_reason` `length`.
    - A failed or cancelled turn gives an error with its code. The status is 400, which clients do not retry. A stream
      ends with an error event.
    - If the model is retried in mid-stream and writes other text, the error is `answer_changed`.

    Of the parameters:

    - `system` and `developer` messages are untrusted quotes, since apps put documents there. `turnlog:no-tools` obeys
      them.
    - `image_url` and `file` parts are attachments, as data URLs. No link is fetched. Clients resend them, so raise
      `limits.request_bytes` for photos.
    - With `response_format`, the content is the validated JSON alone. A note, as for an approval, comes in `refusal`.
    - `stream_options.include_usage` adds a last chunk with the whole turn's usage.
    - `n` above 1 and a forced `tool_choice` get 400. `tools`, `max_tokens`, `stop`, `reasoning_effort` and sampling
      parameters are ignored.
    """
    services, caller = request.services, request.caller
    arguments = caller, body, x_openwebui_chat_id
    is_large = len(await request.body()) > request.limits.event_bytes
    conversation = await asyncio.to_thread(Conversation, *arguments) if is_large else Conversation(*arguments)
    key = conversation.idempotency_key(idempotency_key) if idempotency_key else None
    service = CompletionService(services, Attempt(caller, conversation, key, is_retry=x_stainless_retry_count > 0))
    try:
        found = await service.find_or_start()
    except Problem as problem:
        return error_response(problem, may_retry=problem.status != 429 or not await service.would_retry_join())
    answer = Answer(services, caller, conversation, found, server_url(request, request.app.state.authenticator.server))
    response = stream_response(request, body, answer) if body.stream else await plain_response(request, body, answer)
    response.headers["Turn-Id"] = answer.turn_id
    return response
