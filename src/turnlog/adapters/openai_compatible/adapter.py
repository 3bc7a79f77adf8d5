"""The adapter for Chat Completions servers: sends one request over aiohttp and reads its response.

The connection is reused after a complete response, and closed after any other.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import aiohttp

from turnlog.adapters.openai_compatible.request import RequestEncoder
from turnlog.adapters.openai_compatible.response import BodyReader, ReplyAssembler
from turnlog.core.config.models import ModelChoice
from turnlog.core.models import errors
from turnlog.core.models.endpoints import ModelEndpoint
from turnlog.core.models.errors import AttemptFailed
from turnlog.core.models.messages import DraftListener, ModelReply, ModelRequest
from turnlog.core.models.pricing import Pricing
from turnlog.util.http_session import open_session
from turnlog.util.json_text import JsonObject, decode, parse
from turnlog.util.watchdog import Watchdog

MAX_ERROR_BYTES = 64 * 1024
LINGER_S = 0.1
_CONNECTION_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class CompatibleAdapter:
    def __init__(self, choice: ModelChoice, endpoint: ModelEndpoint, pricing: Pricing) -> None:
        base = urlsplit(endpoint.url or "")
        self._url = base._replace(netloc=endpoint.host or "", path=f"{base.path.rstrip('/')}/chat/completions").geturl()
        self._headers = _headers(endpoint)
        self._encoder = RequestEncoder(choice, base.hostname or "")
        self._endpoint, self._pricing = endpoint, pricing
        self._session: aiohttp.ClientSession | None = None

    async def prepare(self) -> None:
        pass

    async def complete(self, request: ModelRequest, draft: DraftListener) -> ModelReply:
        assembler = ReplyAssembler(draft)
        await self._post(self._encoder.encode(request), assembler)
        return assembler.reply(await self._pricing.usage(assembler.reported_usage()))

    async def describe(self, request: ModelRequest) -> JsonObject:
        body: JsonObject = decode(self._encoder.encode(request))
        return body

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def _post(self, body: bytes, assembler: ReplyAssembler) -> None:
        self._session = self._session or open_session(self._endpoint.ca_file, self._endpoint.environ)
        headers, response, was_sent = self._headers | {"content-length": str(len(body))}, None, False

        async def upload() -> AsyncIterator[bytes]:
            """Runs once there is a connection. Connecting has its own timeout, and is never billed."""
            nonlocal was_sent
            was_sent = True
            watchdog.begin_wait()
            yield body

        try:
            # aiohttp's `sock_read` misses a server that does not read the request, and sets a timer for each packet.
            async with asyncio.timeout(None) as cutoff:
                with Watchdog(cutoff, self._endpoint.stall_timeout_s) as watchdog:
                    # A redirect would send the configured headers to another host.
                    post = self._session.post(self._url, data=upload(), headers=headers, allow_redirects=False)
                    async with post as response:
                        if response.status != 200:
                            watchdog.end_wait()
                            raise await _http_error(response, self._endpoint.stall_timeout_s)
                        await _read(response, assembler, watchdog)
        except _CONNECTION_ERRORS as error:
            if response is None:
                raise _connection_error(error, was_sent) from None
            # Once the reply has finished, only its usage can be missing.
            if not assembler.finished:
                raise AttemptFailed(errors.STALLED if isinstance(error, TimeoutError) else errors.INCOMPLETE) from None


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


async def _read(response: aiohttp.ClientResponse, assembler: ReplyAssembler, watchdog: Watchdog) -> None:
    body = BodyReader(assembler)
    watchdog.begin_wait()
    while not body.done and (data := await response.content.readany()):
        body.feed(data)
        assembler.flush()
        watchdog.begin_wait()
    watchdog.end_wait()
    body.finish()
    if not response.content.is_eof():
        # The connection can be reused only if the end of the body, which follows [DONE], is read.
        await _read_rest(response, LINGER_S)


async def _read_rest(response: aiohttp.ClientResponse, timeout_s: float) -> bytes:
    """As much of the body as arrives in time, up to MAX_ERROR_BYTES."""
    data = b""
    with suppress(*_CONNECTION_ERRORS):
        async with asyncio.timeout(timeout_s):
            while len(data) < MAX_ERROR_BYTES and (more := await response.content.readany()):
                data += more
    return data[:MAX_ERROR_BYTES]


async def _http_error(response: aiohttp.ClientResponse, timeout_s: float) -> AttemptFailed:
    data = await _read_rest(response, timeout_s)
    try:
        body = parse(data)
    except ValueError:
        body = data.decode("utf-8", "replace")
    return errors.http_failure(response.status, body, response.headers)


def _connection_error(error: Exception, was_sent: bool) -> AttemptFailed:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return AttemptFailed(errors.DISCONNECTED, f"the proxy answered {error.status}", refused=True)
    return errors.connection_failure(error, aiohttp.ConnectionTimeoutError, () if was_sent else (Exception,))
