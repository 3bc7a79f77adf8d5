"""POSTs to one address, over connections that are kept. For model requests, which are too many for aiohttp's cost.

It honours the proxy variables and the CA file, keeps no cookie and follows no redirect. Its failures are OSErrors.
"""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from aiohappyeyeballs import start_connection
from yarl import URL

from turnlog.util.answers import Connection
from turnlog.util.network import CONNECT_TIMEOUT_S, proxy_for, ssl_context

KEPT_IDLE_S = 15
NEXT_ADDRESS_AFTER_S = 0.25


class NotConnected(OSError):
    """So nothing was sent."""


class ConnectingTimedOut(NotConnected):
    pass


class Poster:
    def __init__(self, url: str, headers: Mapping[str, str], ca_file: Path | None, environ: Mapping[str, str]) -> None:
        """The headers' names are in lower case, and their values are printable ASCII."""
        self._url, self._ca_file = URL(url), ca_file
        self._proxy = URL(proxy) if (proxy := proxy_for(url, environ)) else None
        self._idle: dict[Connection, asyncio.TimerHandle] = {}
        self._is_closed = False
        host, target = self._url.host_port_subcomponent or "", self._url.raw_path_qs
        fields = {"host": host, **_credentials(self._url, "authorization"), **headers}
        if self._proxy and self._url.scheme == "http":
            target, fields = f"http://{host}{target}", fields | _credentials(self._proxy, "proxy-authorization")
        self._head = _head(f"POST {target}", fields)

    def request(self, body: bytes) -> bytes:
        return b"%bcontent-length: %d\r\n\r\n%b" % (self._head, len(body), body)

    async def connection(self) -> Connection:
        """Give it to `release` afterwards."""
        while self._idle:
            connection, expiry = self._idle.popitem()
            expiry.cancel()
            if connection.is_free:
                return connection
            connection.close()
        limit = asyncio.timeout(CONNECT_TIMEOUT_S)
        try:
            async with limit:
                return await self._connect()
        except OSError as error:
            raise (ConnectingTimedOut() if limit.expired() else NotConnected(str(error))) from error

    def release(self, connection: Connection) -> None:
        if connection.is_free and not self._is_closed:
            self._idle[connection] = asyncio.get_running_loop().call_later(KEPT_IDLE_S, self._drop, connection)
        else:
            connection.close()

    def close(self) -> None:
        self._is_closed = True
        for connection in list(self._idle):
            self._drop(connection)

    def _drop(self, connection: Connection) -> None:
        self._idle.pop(connection).cancel()
        connection.close()

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        return ssl_context(self._ca_file)

    async def _connect(self) -> Connection:
        loop, hop = asyncio.get_running_loop(), self._proxy or self._url
        addresses = await loop.getaddrinfo(hop.raw_host, hop.port, type=socket.SOCK_STREAM)
        connected = await start_connection(addresses, happy_eyeballs_delay=NEXT_ADDRESS_AFTER_S)
        _, connection = await loop.create_connection(Connection, sock=connected)
        with _closed_on_failure(connection):
            if hop.scheme == "https":
                await self._secure(connection, hop)
            if self._proxy and self._url.scheme == "https":
                await _tunnel(connection, self._proxy, self._url)
                await self._secure(connection, self._url)
        return connection

    async def _secure(self, connection: Connection, peer: URL) -> None:
        name, loop = (peer.raw_host or "").rstrip("."), asyncio.get_running_loop()
        plain = connection.transport
        # On one that has closed, uvloop logs a traceback and reports success.
        secured = not plain.is_closing() and await loop.start_tls(plain, connection, self._trust, server_hostname=name)
        if not secured:
            raise ConnectionError("the server closed the connection")
        connection.transport = secured


async def _tunnel(connection: Connection, proxy: URL, url: URL) -> None:
    target = f"{url.host_subcomponent}:{url.port}"
    head = _head(f"CONNECT {target}", {"host": target, **_credentials(proxy, "proxy-authorization")})
    answer = connection.send(head + b"\r\n")
    await answer.head()
    if answer.status != 200:
        raise ConnectionError(f"the proxy answered {answer.status}")


@contextmanager
def _closed_on_failure(connection: Connection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


def _head(request_line: str, fields: Mapping[str, str]) -> bytes:
    return "".join([f"{request_line} HTTP/1.1\r\n", *(f"{name}: {text}\r\n" for name, text in fields.items())]).encode()


def _credentials(url: URL, field: str) -> dict[str, str]:
    pair = f"{url.user or ''}:{url.password or ''}"
    return {} if pair == ":" else {field: f"Basic {b64encode(pair.encode()).decode()}"}
