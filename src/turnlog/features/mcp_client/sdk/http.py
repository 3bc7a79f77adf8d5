"""The HTTP client for MCP servers, with turnlog's proxy, certificate and size settings.

Each failure states whether the request may have been sent.
"""

import re
import ssl
from collections import deque
from collections.abc import AsyncIterator, Mapping

import httpx2

from turnlog.core.tools.errors import OutcomeUnknown, Retryable
from turnlog.features.mcp_client.sdk.errors import HttpRequestFailed
from turnlog.util.errors import ConfigError
from turnlog.util.network import CONNECT_TIMEOUT_S, proxy_for
from turnlog.util.units import MIB

MAX_MESSAGE_BYTES = 32 * MIB

_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<lone>\\ud[89a-f]..)", re.IGNORECASE)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.UnsupportedProtocol)


def new_client(
    context: ssl.SSLContext,
    environ: Mapping[str, str],
    headers: Mapping[str, str] | None = None,
    auth: httpx2.Auth | None = None,
) -> httpx2.AsyncClient:
    """Create a client with no read timeout, since a stream may be idle indefinitely. Callers set their own."""
    return httpx2.AsyncClient(
        transport=_ProxyAwareTransport(context, environ),
        headers={"user-agent": "turnlog", **{name.lower(): value for name, value in (headers or {}).items()}},
        auth=auth,
        timeout=httpx2.Timeout(CONNECT_TIMEOUT_S, read=None),
        trust_env=False,
    )


class _ProxyAwareTransport(httpx2.AsyncBaseTransport):
    def __init__(self, context: ssl.SSLContext, environ: Mapping[str, str]) -> None:
        self._ssl_context, self._environ = context, environ
        self._pools_by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}
        self._known_redirects: deque[tuple[str, str]] = deque(maxlen=16)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # The size limit counts bytes before they are decompressed.
        request.headers["accept-encoding"] = "identity"
        try:
            response = await self._pool(proxy_for(str(request.url), self._environ)).handle_async_request(request)
        except (ConfigError, *_NEVER_SENT) as error:
            raise HttpRequestFailed(Retryable(f"It could not be reached: {str(error) or 'no answer'}.")) from None
        except httpx2.TransportError:
            raise HttpRequestFailed(OutcomeUnknown("The connection ended before the server answered.")) from None
        if response.has_redirect_location:
            await self._check_redirect(request, response)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        is_event_stream = response.headers.get("content-type", "").startswith("text/event-stream")
        response.stream = _BoundedBody(response.stream, is_event_stream)
        return response

    async def _check_redirect(self, request: httpx2.Request, response: httpx2.Response) -> None:
        """Following a redirect resends the call, so allow only one that an earlier, harmless request also received."""
        redirect = str(request.url), response.headers["location"]
        if request.method != "POST" or b'"tools/call"' not in request.content:
            self._known_redirects.append(redirect)
        elif redirect not in self._known_redirects:
            await response.aclose()
            raise HttpRequestFailed(OutcomeUnknown(f"The server answered the call with HTTP {response.status_code}."))

    async def aclose(self) -> None:
        for pool in self._pools_by_proxy.values():
            await pool.aclose()

    def _pool(self, proxy: str | None) -> httpx2.AsyncHTTPTransport:
        if proxy not in self._pools_by_proxy:
            via = proxy and httpx2.Proxy(proxy, ssl_context=self._ssl_context if proxy.startswith("https:") else None)
            # A write on a connection that the server is closing has an unknown outcome. Most servers wait 5 s or more.
            limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
            self._pools_by_proxy[proxy] = httpx2.AsyncHTTPTransport(verify=self._ssl_context, proxy=via, limits=limits)
        return self._pools_by_proxy[proxy]


class _BoundedBody(httpx2.AsyncByteStream):
    """A size-limited response body. Lone surrogates are replaced, since the SDK would reject the whole message."""

    def __init__(self, inner: httpx2.AsyncByteStream, is_event_stream: bool) -> None:
        self._inner, self._is_event_stream = inner, is_event_stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # No escape spans a line end, so each complete line can be repaired as it arrives.
        unfinished, size_bytes = bytearray(), 0
        async for data in self._inner:
            size_bytes = len(data) + (len(unfinished) if self._is_event_stream else size_bytes)
            if size_bytes > MAX_MESSAGE_BYTES:
                message = f"The server's answer is larger than {MAX_MESSAGE_BYTES} bytes."
                raise HttpRequestFailed(OutcomeUnknown(message))
            if end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
                yield _replace_lone_surrogates(bytes(unfinished) + data[:end])
                unfinished.clear()
            unfinished += data[end:]
        yield _replace_lone_surrogates(bytes(unfinished))

    async def aclose(self) -> None:
        await self._inner.aclose()


def _replace_lone_surrogates(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["lone"] else escape[0], text)
