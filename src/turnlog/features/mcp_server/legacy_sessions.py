"""Stateless support for the sessions of legacy MCP protocols (before 2026).

The session id encodes the client's elicitation modes, and separates its requests from other clients'. It grants no
access, so it stays valid across restarts. A response or cancellation reaches only requests with the same caller and
session id.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.core.identity.caller import Caller
from turnlog.features.mcp_server.request import HttpExchange
from turnlog.util.json_text import JsonObject, as_object

SESSION_HEADER = "mcp-session-id"
MODES = frozenset({"form", "url"})


def modes_in(elicitation: object) -> frozenset[str]:
    """The modes in a client's elicitation capability. A capability that names no mode means "form"."""
    if not isinstance(elicitation, dict):
        return frozenset()
    return frozenset(mode for mode in MODES if elicitation.get(mode) is not None) or frozenset({"form"})


def modes_of(exchange: HttpExchange) -> frozenset[str]:
    return MODES.intersection(exchange.headers.get(SESSION_HEADER, "").split("."))


class LegacySessions:
    def __init__(self) -> None:
        self._open: dict[tuple[Caller, str], set[HttpExchange]] = {}

    @contextmanager
    def track(self, caller: Caller, exchange: HttpExchange) -> Iterator[None]:
        if exchange.message.get("method") == "initialize":
            capabilities = as_object(as_object(exchange.message.get("params")).get("capabilities"))
            modes = modes_in(capabilities.get("elicitation"))
            exchange.response_headers[SESSION_HEADER] = ".".join([secrets.token_hex(16), *sorted(modes)])
        key = (caller, exchange.headers.get(SESSION_HEADER) or secrets.token_hex(16))
        others = self._open.setdefault(key, set())
        for other in others:
            _forward(exchange.message, other)
        others.add(exchange)
        try:
            yield
        finally:
            others.remove(exchange)
            if not others:
                del self._open[key]


def _forward(message: JsonObject, other: HttpExchange) -> None:
    if "method" not in message:
        other.resolve_response(message)
    elif message["method"] == "notifications/cancelled":
        # The client may leave that request's connection open, and will not read it.
        cancelled_id = as_object(message.get("params")).get("requestId")
        if cancelled_id is not None and cancelled_id == other.message.get("id"):
            other.abandon()
