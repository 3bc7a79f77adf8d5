"""What the protocols before 2026 keep in a session, with none stored.

The id that such a client is given says how it can be asked, and tells its requests apart from others'. It grants
nothing, so it holds across restarts. What a client posts about a request reaches it only from the same caller and id.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from turnlog.core.identity.caller import Caller
from turnlog.features.mcp_server.request import Exchange
from turnlog.util.json_text import JsonObject

HEADER = "mcp-session-id"
MODES = frozenset({"form", "url"})


def modes_in(elicitation: object) -> frozenset[str]:
    """Those of a client's capability. One that names no mode means forms."""
    if not isinstance(elicitation, dict):
        return frozenset()
    return frozenset(mode for mode in MODES if elicitation.get(mode) is not None) or frozenset({"form"})


def modes_of(exchange: Exchange) -> frozenset[str]:
    return MODES.intersection(exchange.headers.get(HEADER, "").split("."))


class Sessions:
    def __init__(self) -> None:
        self._open: dict[tuple[Caller, str], set[Exchange]] = {}

    @contextmanager
    def holding(self, caller: Caller, exchange: Exchange) -> Iterator[None]:
        if exchange.message.get("method") == "initialize":
            modes = modes_in(_at(exchange.message, "params", "capabilities", "elicitation"))
            exchange.response_headers[HEADER] = ".".join([secrets.token_hex(16), *sorted(modes)])
        key = (caller, exchange.headers.get(HEADER) or secrets.token_hex(16))
        others = self._open.setdefault(key, set())
        for other in others:
            _pass_on(exchange.message, other)
        others.add(exchange)
        try:
            yield
        finally:
            others.remove(exchange)
            if not others:
                del self._open[key]


def _pass_on(message: JsonObject, other: Exchange) -> None:
    if "method" not in message:
        other.hear(message)
    elif message["method"] == "notifications/cancelled":
        # The client may leave that request's connection open, and will not read it.
        given_up = _at(message, "params", "requestId")
        if given_up is not None and given_up == other.message.get("id"):
            other.abandon()


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
