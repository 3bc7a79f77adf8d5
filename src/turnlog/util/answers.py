"""One HTTP/1.1 connection, and the answers that come on it. The parser is llhttp, as in aiohttp and uvicorn."""

import asyncio
import zlib
from typing import cast

import httptools

from turnlog.util.units import KIB, MIB

# Of headers, trailers and the like, with no byte of a body between them.
MAX_FRAMING_BYTES = 256 * KIB
MAX_UNREAD_BYTES = 64 * KIB
MAX_INFLATED_AT_ONCE = MIB
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Answer:
    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.status = 0
        #: Names are in lower case.
        self.headers: dict[str, str] = {}
        self.is_whole = self.allows_another = False
        self._pieces: list[bytes] = []
        self._framing_bytes = self._unread_bytes = 0
        self._inflater: zlib._Decompress | None = None
        self._failure: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        # A stream has a chunk for each token, and this way none of them runs any Python.
        self.on_body = self._pieces.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    async def head(self) -> None:
        """Until the status and the headers are there. Raises OSError."""
        while not self.status:
            await self._more()

    async def read(self) -> bytes:
        """What has come of the body since the last time, or nothing at its end. Raises OSError if it breaks off."""
        while self._pieces or not self.is_whole:
            if not self._pieces:
                await self._more()
            elif data := self._take():
                return data
        return b""

    def feed(self, data: bytes) -> None:
        if self._parser is None:
            self.allows_another = False
            return
        pieces = len(self._pieces)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.allows_another = False
            self._failure = ConnectionError(f"its answer is not valid HTTP: {error}")
        self._framing_bytes = 0 if len(self._pieces) > pieces else self._framing_bytes + len(data)
        if self._framing_bytes > MAX_FRAMING_BYTES:
            self._failure = ConnectionError("the headers of its answer are too large")
        if self._failure or self.is_whole:
            self._parser = None
        self._unread_bytes += len(data)
        if self._unread_bytes > MAX_UNREAD_BYTES and self._parser:
            self._transport.pause_reading()
        self._wake()

    def end(self, error: Exception | None) -> None:
        """The connection has closed, which is how a body of no stated length ends."""
        has_length = "content-length" in self.headers or "transfer-encoding" in self.headers
        self.is_whole |= bool(self.status) and not (has_length or error or self._failure)
        self._failure = self._failure or ConnectionError(str(error or "the server closed the connection"))
        self._parser, self.allows_another = None, False
        self._wake()

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ValueError("an answer to no request")
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        assert self._parser
        # An interim answer, such as 100 Continue, is followed by the real one.
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
            if self.headers.get("content-encoding", "").lower() in ("gzip", "deflate"):
                self._inflater = zlib.decompressobj(GZIP_OR_ZLIB)

    def on_message_complete(self) -> None:
        assert self._parser
        if self.status:
            self.is_whole, self.allows_another = True, self._parser.should_keep_alive()

    def _take(self) -> bytes:
        data = b"".join(self._pieces)
        self._pieces.clear()
        if self._inflater is None or self._inflater.eof:
            return b"" if self._inflater else data
        try:
            data = self._inflater.decompress(data, MAX_INFLATED_AT_ONCE)
        except zlib.error as error:
            raise ConnectionError(f"its answer cannot be decompressed: {error}") from None
        if len(data) == MAX_INFLATED_AT_ONCE:
            self._pieces.append(self._inflater.unconsumed_tail)
        return data

    def _more(self) -> asyncio.Future[None]:
        if self._failure:
            raise self._failure
        if self._unread_bytes > MAX_UNREAD_BYTES:
            self._transport.resume_reading()
        self._unread_bytes = 0
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self._answer: Answer | None = None

    @property
    def is_free(self) -> bool:
        """Its last request was sent whole and answered whole, and nothing has happened since."""
        is_sound = not (self.transport.is_closing() or self.transport.get_write_buffer_size())
        return is_sound and self._answer is not None and self._answer.allows_another

    def send(self, request: bytes) -> Answer:
        if self.transport.is_closing():
            raise ConnectionError("the server closed the connection")
        self._answer = Answer(self.transport)
        self.transport.resume_reading()
        self.transport.write(request)
        return self._answer

    def close(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._answer:
            self._answer.feed(data)
        else:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answer:
            self._answer.end(exc)
