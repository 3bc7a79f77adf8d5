"""One try at a Chat Completions server. The connection is kept after a whole answer, and closed after any other."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from turnlog.adapters.openai_compatible.request import RequestEncoder
from turnlog.adapters.openai_compatible.response import BodyReader, Completion
from turnlog.core.config.models import ModelChoice
from turnlog.core.models import errors
from turnlog.core.models.endpoints import Endpoint
from turnlog.core.models.errors import TryFailed
from turnlog.core.models.messages import DraftListener, ModelReply, ModelRequest
from turnlog.core.models.pricing import Pricing
from turnlog.util.answers import Answer
from turnlog.util.json_text import JsonObject, decode, parse
from turnlog.util.posting import ConnectingTimedOut, NotConnected, Poster
from turnlog.util.watchdog import Watchdog

MAX_ERROR_BYTES = 64 * 1024
LINGER_S = 0.1


class CompatibleAdapter:
    def __init__(self, choice: ModelChoice, endpoint: Endpoint, pricing: Pricing) -> None:
        base = urlsplit(endpoint.url or "")
        url = base._replace(path=f"{base.path.rstrip('/')}/chat/completions").geturl()
        self._poster = Poster(url, _headers(endpoint), endpoint.ca_file, endpoint.environ)
        self._encoder = RequestEncoder(choice, base.hostname or "")
        self._endpoint = endpoint
        self._pricing = pricing

    async def prepare(self) -> None:
        pass

    async def try_once(self, request: ModelRequest, draft: DraftListener) -> ModelReply:
        completion = Completion(draft)
        try:
            await self._ask(self._encoder.encode(request), completion)
        except OSError as error:
            raise errors.connection_failure(error, ConnectingTimedOut, (NotConnected,)) from None
        return completion.reply(await self._pricing.usage(completion.metered()))

    async def describe(self, request: ModelRequest) -> JsonObject:
        body: JsonObject = decode(self._encoder.encode(request))
        return body

    async def aclose(self) -> None:
        self._poster.close()

    async def _ask(self, body: bytes, completion: Completion) -> None:
        connection, answer = await self._poster.connection(), None
        try:
            async with asyncio.timeout(None) as cutoff:
                with Watchdog(cutoff, self._endpoint.stall_timeout_s) as watchdog:
                    watchdog.begin_wait()
                    answer = connection.send(self._poster.request(body))
                    await answer.head()
                    if answer.status != 200:
                        watchdog.end_wait()
                        raise await _refusal(answer, self._endpoint.stall_timeout_s)
                    await _read(answer, completion, watchdog)
        except OSError as error:
            if answer is None or not answer.status:
                raise
            # Once the reply has finished, only its usage can be missing.
            if not completion.finished:
                raise TryFailed(errors.STALLED if isinstance(error, TimeoutError) else errors.CUT) from None
        finally:
            self._poster.release(connection)


def _headers(endpoint: Endpoint) -> dict[str, str]:
    # A compressed stream is often held back until a block is full.
    ours = {"content-type": "application/json", "accept": "*/*", "accept-encoding": "identity", "user-agent": "turnlog"}
    if endpoint.key:
        ours["authorization"] = f"Bearer {endpoint.key}"
    return {**ours, **endpoint.headers}


async def _read(answer: Answer, completion: Completion, watchdog: Watchdog) -> None:
    body = BodyReader(completion)
    watchdog.begin_wait()
    while not body.done and (data := await answer.read()):
        body.feed(data)
        completion.flush()
        watchdog.begin_wait()
    watchdog.end_wait()
    body.finish()
    if not answer.is_whole:
        # The connection can be used again only if the end of the body, which follows [DONE], is read.
        await _rest_of(answer, LINGER_S)


async def _rest_of(answer: Answer, timeout_s: float) -> bytes:
    """As much as comes in time."""
    data = b""
    with suppress(OSError):
        async with asyncio.timeout(timeout_s):
            while len(data) < MAX_ERROR_BYTES and (more := await answer.read()):
                data += more
    return data[:MAX_ERROR_BYTES]


async def _refusal(answer: Answer, timeout_s: float) -> TryFailed:
    data = await _rest_of(answer, timeout_s)
    try:
        body = parse(data)
    except ValueError:
        body = data.decode("utf-8", "replace")
    return errors.refusal(answer.status, body, answer.headers)
