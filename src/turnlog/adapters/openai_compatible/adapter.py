"""The adapter for Chat Completions servers: sends one request over aiohttp and reads its response.

The connection is reused after a complete response, and closed after any other.

- Text in `<think>` or `[THINK]` tags at the start of a reply is reasoning. If the chat template writes the opening tag,
  the first reply's reasoning streams as text, and the stored reply is correct.
- Tokens that appear only in `total_tokens` are charged as reasoning.
- An `output_schema` is sent as `response_format`. Most servers then allow no tool calls, so beside tools it is sent
  only to GPT, or once the model has given an invalid answer.
- No cache markers are sent.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp

from turnlog.adapters.model_http import CONNECTION_ERRORS, post
from turnlog.adapters.openai_compatible.options import RequestOptions
from turnlog.adapters.openai_compatible.request import RequestEncoder, assistant_repairs
from turnlog.adapters.openai_compatible.response import BodyReader, ReplyAssembler
from turnlog.adapters.openai_compatible.responses_api import ResponsesAdapter, needs_responses, responses_repairs
from turnlog.adapters.openai_compatible.think_tags import mentions_closing_tag
from turnlog.adapters.openai_compatible.window import ServerWindow
from turnlog.core.config.models import ModelChoice
from turnlog.core.models import errors
from turnlog.core.models.endpoints import ModelEndpoint
from turnlog.core.models.errors import AttemptFailed
from turnlog.core.models.messages import DraftListener, ModelReply, ModelRequest
from turnlog.core.models.pricing import Pricing
from turnlog.core.models.replays import replay_repairs, select_replays
from turnlog.core.models.streaming import KeepAliveLimit
from turnlog.util.http_session import open_session
from turnlog.util.json_text import JsonObject, decode, parse
from turnlog.util.network import is_private
from turnlog.util.watchdog import Watchdog

MAX_ERROR_BYTES = 64 * 1024
MAX_METADATA_BYTES = 4 * 1024 * 1024
METADATA_TIMEOUT_S = 2
LINGER_S = 0.1


class CompatibleAdapter:
    def __init__(self, choice: ModelChoice, endpoint: ModelEndpoint, pricing: Pricing) -> None:
        base = urlsplit(endpoint.url or "")
        host, path = base.hostname or "", base.path.rstrip("/")
        self._root = base._replace(netloc=endpoint.host or "", path=path.removesuffix("/v1"))
        self._url = self._root._replace(path=f"{path}/chat/completions").geturl()
        self._headers = _headers(endpoint)
        self._options = RequestOptions(choice, host)
        self._encoder = RequestEncoder(self._options)
        self._responses = ResponsesAdapter(choice, endpoint, pricing)
        self._window = ServerWindow(choice.name, self._fetch, is_local=is_private(host))
        self._endpoint, self._pricing = endpoint, pricing
        self._session: aiohttp.ClientSession | None = None
        # The last reply had only the closing tag of its reasoning, so the next streams as reasoning until that tag.
        self._starts_in_reasoning: bool | None = None

    async def prepare(self) -> None:
        pass

    async def reported_window(self, *, may_ask: bool) -> int | None:
        return await self._window.current(may_ask=may_ask)

    async def complete(self, request: ModelRequest, draft: DraftListener) -> ModelReply:
        if needs_responses(request):
            return await self._responses.complete(request, draft)
        request, replay_marks = _with_selected_replays(request)
        assembler = ReplyAssembler(draft, starts_in_reasoning=self._starts_in_reasoning)
        try:
            await self._post(self._encoder.encode(request), assembler)
        except AttemptFailed as failed:
            # LM Studio and gateways answer 200 before they have rendered the prompt.
            failed.refused |= not assembler.has_begun and failed.kind in (errors.REJECTED, errors.TOO_LONG)
            if failed.may_be_about_shape:
                failed.repairs = (
                    responses_repairs(failed.text, request)
                    or self._options.repairs_for(failed.text, request)
                    or assistant_repairs(failed.text, request)
                    or replay_repairs(request, failed.text)
                )
            raise
        usage = assembler.reported_usage()
        await self._window.check_reply(request, usage.input_tokens, is_from_ollama=assembler.is_from_ollama)
        may_quote_tag = mentions_closing_tag(request)
        reply = assembler.reply(await self._pricing.usage(usage), replay_marks, may_quote_tag=may_quote_tag)
        # A reply that was cut off, or held to a schema, may lack the tag whatever the template does.
        shows_template = assembler.started_in_reasoning or (reply.finish == "stop" and request.output_schema is None)
        if shows_template and not may_quote_tag:
            self._starts_in_reasoning = assembler.started_in_reasoning
        return reply

    async def describe(self, request: ModelRequest) -> JsonObject:
        if needs_responses(request):
            return await self._responses.describe(request)
        body: JsonObject = decode(self._encoder.encode(_with_selected_replays(request)[0]))
        return body

    async def aclose(self) -> None:
        await self._responses.aclose()
        if self._session:
            await self._session.close()

    def _open_session(self) -> aiohttp.ClientSession:
        self._session = self._session or open_session(self._endpoint.ca_file, self._endpoint.environ)
        return self._session

    async def _fetch(self, path: str, *, query: dict[str, str] | None = None, body: JsonObject | None = None) -> Any:
        """The JSON at a path from the server's root, or None after any failure."""
        url = self._root._replace(path=self._root.path + path).geturl()
        with suppress(*CONNECTION_ERRORS, ValueError):
            async with (
                asyncio.timeout(METADATA_TIMEOUT_S),
                self._open_session().request(
                    "POST" if body else "GET",
                    url,
                    params=query,
                    json=body,
                    headers=self._headers,
                    allow_redirects=False,
                ) as response,
            ):
                data = await _read_rest(response, METADATA_TIMEOUT_S, MAX_METADATA_BYTES)
                return parse(data) if response.status == 200 else None
        return None

    async def _post(self, body: bytes, assembler: ReplyAssembler) -> None:
        stall_timeout_s = self._endpoint.stall_timeout_s
        try:
            async with await post(self._open_session(), self._url, self._headers, body, stall_timeout_s) as response:
                if response.status != 200:
                    raise await _http_error(response, stall_timeout_s)
                async with asyncio.timeout(None) as cutoff:
                    with Watchdog(cutoff, stall_timeout_s) as watchdog:
                        await _read(response, assembler, watchdog, KeepAliveLimit(stall_timeout_s))
        except CONNECTION_ERRORS as error:
            # Once the reply has finished, only its usage can be missing.
            if not assembler.finished:
                raise AttemptFailed(errors.STALLED if isinstance(error, TimeoutError) else errors.INCOMPLETE) from None


def _with_selected_replays(request: ModelRequest) -> tuple[ModelRequest, JsonObject]:
    """The request without the signed reasoning that its server has refused, and the marks for the reply's replay."""
    selected = select_replays(request, binds_to_prefix=False)
    is_whole = selected.messages is request.messages
    return request if is_whole else replace(request, messages=selected.messages), selected.marks


def _headers(endpoint: ModelEndpoint) -> dict[str, str]:
    # A compressed stream is often buffered until a block is full.
    headers = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "turnlog"}
    url = urlsplit(endpoint.url or "")
    if endpoint.key:
        headers["authorization"] = f"Bearer {endpoint.key}"
    elif url.username or url.password:
        # In UTF-8. aiohttp would encode the credentials of a URL in Latin-1.
        headers["authorization"] = aiohttp.encode_basic_auth(unquote(url.username or ""), unquote(url.password or ""))
    return {**headers, **endpoint.headers}


async def _read(
    response: aiohttp.ClientResponse, assembler: ReplyAssembler, watchdog: Watchdog, keep_alives: KeepAliveLimit
) -> None:
    body = BodyReader(assembler)
    watchdog.begin_wait()
    while not body.done and (data := await response.content.readany()):
        body.feed(data)
        assembler.flush()
        keep_alives.feed(data)
        watchdog.begin_wait()
    watchdog.end_wait()
    body.finish()
    if not response.content.is_eof():
        # The connection can be reused only if the end of the body, which follows [DONE], is read.
        await _read_rest(response, LINGER_S)


async def _read_rest(response: aiohttp.ClientResponse, timeout_s: float, max_bytes: int = MAX_ERROR_BYTES) -> bytes:
    """As much of the body as arrives in time."""
    data = b""
    with suppress(*CONNECTION_ERRORS):
        async with asyncio.timeout(timeout_s):
            while len(data) < max_bytes and (more := await response.content.readany()):
                data += more
    return data[:max_bytes]


async def _http_error(response: aiohttp.ClientResponse, timeout_s: float) -> AttemptFailed:
    data = await _read_rest(response, timeout_s)
    try:
        body = parse(data)
    except ValueError:
        body = data.decode("utf-8", "replace")
    return errors.http_failure(response.status, body, response.headers)
