"""An HTTP protocol that disconnects a client whose request stalls or whose headers are too large.

By itself, uvicorn would wait and buffer without limit.
"""

from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from turnlog.core.errors import Problem
from turnlog.server.errors import problem_response
from turnlog.util.units import KIB

MAX_HEAD_BYTES = 64 * KIB
# Less than this does not count as progress, or an occasional byte could hold a connection open forever.
PROGRESS_BYTES = 4 * KIB


class GuardedHttpProtocol(HttpToolsProtocol):
    #: How long we have waited for more of a request. None if the request is complete.
    _idle_s: float | None = 0.0
    _has_begun = False
    _head_bytes = _body_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._idle_s = self._idle_s or 0.0
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(Problem(431, "headers_too_large", f"The headers are larger than {MAX_HEAD_BYTES} bytes."))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._idle_s, self._has_begun, self._head_bytes = 0.0, True, 0

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._head_bytes = 0
        self._body_bytes += len(body)
        if self._body_bytes >= PROGRESS_BYTES:
            self._idle_s, self._body_bytes = 0.0, 0

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._idle_s, self._has_begun, self._head_bytes = None, False, 0

    def check_stalled(self, seconds: float, limit_s: float) -> None:
        """Add to the idle time.

        It is counted in server ticks, so a blocked event loop does not count against a client.
        """
        if self._idle_s is None or self.flow.read_paused:
            return
        self._idle_s += seconds
        if self._idle_s > limit_s:
            detail = f"The request stalled for {limit_s:g} s (limits.stalled_reader_s)."
            self._refuse(Problem(408, "request_stalled", detail))

    def _refuse(self, problem: Problem) -> None:
        cycle = self.cycle
        is_responding = cycle and cycle.response_started and (cycle.more_body or not cycle.response_complete)
        if self._has_begun and not (is_responding or self.transport.is_closing()):
            response = problem_response(problem)
            headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
            status = f"HTTP/1.1 {problem.status} {HTTPStatus(problem.status).phrase}\r\n".encode()
            self.transport.write(b"%b%bconnection: close\r\n\r\n%b" % (status, headers, bytes(response.body)))
        self.transport.close()
