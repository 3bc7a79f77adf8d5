"""Carries requests by our rules for proxies, certificates and sizes. A failure says whether its request was sent."""

import re
import ssl
from collections import deque
from collections.abc import AsyncIterator, Mapping

import httpx2

from turnlog.core.tools.errors import OutcomeUnknown, Retryable
from turnlog.features.mcp_client.sdk.errors import RequestFailed
from turnlog.util.errors import ConfigError
from turnlog.util.network import CONNECT_TIMEOUT_S, proxy_for
from turnlog.util.units import MIB

MAX_MESSAGE_BYTES = 32 * MIB

_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<lone>\\ud[89a-f]..)", re.IGNORECASE)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.UnsupportedProtocol)


def new_client(
    trust: ssl.SSLContext,
    environ: Mapping[str, str],
    headers: Mapping[str, str] | None = None,
    auth: httpx2.Auth | None = None,
) -> httpx2.AsyncClient:
    """Reads have no time limit, since a stream may be quiet for ever. Each request's maker sets one."""
    return httpx2.AsyncClient(
        transport=_RoutedTransport(trust, environ),
        headers={"user-agent": "turnlog", **{name.lower(): value for name, value in (headers or {}).items()}},
        auth=auth,
        timeout=httpx2.Timeout(CONNECT_TIMEOUT_S, read=None),
        trust_env=False,
    )


class _RoutedTransport(httpx2.AsyncBaseTransport):
    def __init__(self, trust: ssl.SSLContext, environ: Mapping[str, str]) -> None:
        self._trust, self._environ = trust, environ
        self._pools_by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}
        self._known_hops: deque[tuple[str, str]] = deque(maxlen=16)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # The size limit counts bytes before they are decompressed.
        request.headers["accept-encoding"] = "identity"
        try:
            response = await self._pool(proxy_for(str(request.url), self._environ)).handle_async_request(request)
        except (ConfigError, *_NEVER_SENT) as error:
            raise RequestFailed(Retryable(f"It could not be reached: {str(error) or 'no answer'}.")) from None
        except httpx2.TransportError:
            raise RequestFailed(OutcomeUnknown("The connection ended before the server answered.")) from None
        if response.has_redirect_location:
            await self._check_redirect(request, response)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Body(
            response.stream, response.headers.get("content-type", "").startswith("text/event-stream")
        )
        return response

    async def _check_redirect(self, request: httpx2.Request, response: httpx2.Response) -> None:
        """Following one sends the call again. That is safe only where the handshake was sent on in the same way."""
        hop = str(request.url), response.headers["location"]
        if request.method != "POST" or b'"tools/call"' not in request.content:
            self._known_hops.append(hop)
        elif hop not in self._known_hops:
            await response.aclose()
            raise RequestFailed(OutcomeUnknown(f"The server answered the call with HTTP {response.status_code}."))

    async def aclose(self) -> None:
        for pool in self._pools_by_proxy.values():
            await pool.aclose()

    def _pool(self, proxy: str | None) -> httpx2.AsyncHTTPTransport:
        if proxy not in self._pools_by_proxy:
            via = proxy and httpx2.Proxy(proxy, ssl_context=self._trust if proxy.startswith("https:") else None)
            # A write on a connection that the server is just closing would be in doubt. Most close after 5 s or more.
            limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
            self._pools_by_proxy[proxy] = httpx2.AsyncHTTPTransport(verify=self._trust, proxy=via, limits=limits)
        return self._pools_by_proxy[proxy]


class _Body(httpx2.AsyncByteStream):
    """Bounded, and without the lone surrogates for which the SDK would refuse a whole message."""

    def __init__(self, inner: httpx2.AsyncByteStream, is_endless: bool) -> None:
        self._inner, self._is_endless = inner, is_endless

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # No escape spans a line end, so whole lines can be mended as they come.
        unfinished, size_bytes = bytearray(), 0
        async for data in self._inner:
            size_bytes = len(data) + (len(unfinished) if self._is_endless else size_bytes)
            if size_bytes > MAX_MESSAGE_BYTES:
                raise RequestFailed(OutcomeUnknown(f"The server's answer is larger than {MAX_MESSAGE_BYTES} bytes."))
            if end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
                yield _mended(bytes(unfinished) + data[:end])
                unfinished.clear()
            unfinished += data[end:]
        yield _mended(bytes(unfinished))

    async def aclose(self) -> None:
        await self._inner.aclose()


def _mended(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["lone"] else escape[0], text)
