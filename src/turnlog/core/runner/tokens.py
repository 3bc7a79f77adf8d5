"""Estimates of tokens, with no tokenizer. They lean high: prose takes about four bytes a token, and JSON three.

MERGED: How a model's window is shared between a request and its reply."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from turnlog.core.errors import TurnFailure
from turnlog.core.log.events import ContextPart
from turnlog.core.models.messages import Message, ModelSaid, ToolDefinition, UserSaid
from turnlog.core.runner.fallback import TOO_LONG, Route
from turnlog.util.files import File, count_pages
from turnlog.util.truncation import size_of

BYTES_PER_TOKEN = 3
TOKENS_PER_MESSAGE = 8
TOKENS_PER_CALL = 30
TOKENS_PER_IMAGE = 1600
TOKENS_PER_PAGE = 2000


class Measure(NamedTuple):
    estimated: int
    counted: int


def corrected(estimate: int, measure: Measure | None) -> int:
    """The provider's count holds for as much of a request as it measured."""
    # A count far below the estimate is a cut prompt's, or leaves the cache out.
    if measure is None or measure.counted < measure.estimated / 2:
        return estimate
    # A token is at least a byte, whatever a server may claim.
    ratio = min(measure.counted / measure.estimated, BYTES_PER_TOKEN)
    return max(1, estimate + round((ratio - 1) * min(estimate, measure.estimated)))


def in_text(text: str) -> int:
    size_bytes = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size_bytes // BYTES_PER_TOKEN)


def in_message(message: Message) -> int:
    tokens = TOKENS_PER_MESSAGE + in_text(message.text)
    if isinstance(message, UserSaid):
        return tokens + sum(map(in_file, message.files))
    if isinstance(message, ModelSaid):
        tokens += sum(TOKENS_PER_CALL + size_of(call.arguments) // BYTES_PER_TOKEN for call in message.calls)
        return tokens + (in_text(message.reasoning) if message.replay else 0)
    return tokens


def in_tools(tools: Iterable[ToolDefinition]) -> int:
    return sum([TOKENS_PER_MESSAGE + tool.size_bytes // BYTES_PER_TOKEN for tool in tools])


def in_file(file: File) -> int:
    if file.media_type.startswith("image/"):
        return TOKENS_PER_IMAGE
    return TOKENS_PER_PAGE * count_pages(file.content)


MIN_REPLY_TOKENS = 256
# Thinking comes out of the same ceiling as the answer.
MIN_THINKING_REPLY_TOKENS = 2048
MAX_REFUSALS = 6
# A server adds a template of its own, and the estimate may be a little low.
MARGIN_TOKENS, MARGIN_SHARE = 64, 0.05


def room_for_request(route: Route) -> int:
    window = route.facts.context_window
    room = max(1, int((window - min(route.facts.output_ceiling, window // 4) - MARGIN_TOKENS) / (1 + MARGIN_SHARE)))
    # The provider has counted for itself, and it has the last word.
    return min(room, route.refusals[-1].request_tokens * 7 // 10) if route.refusals else room


def least_for_reply(route: Route) -> int:
    thinks = route.choice.effort not in (None, "none")
    return min(route.facts.output_ceiling, MIN_THINKING_REPLY_TOKENS if thinks else MIN_REPLY_TOKENS)


def may_fit(route: Route, request_tokens: int) -> bool:
    """The estimate leans high, so what is nearly small enough is left for the provider to judge."""
    return request_tokens * 3 // 4 + min(route.facts.output_ceiling, MIN_REPLY_TOKENS) <= route.facts.context_window


def check_fit(route: Route, request_tokens: int) -> None:
    window = route.facts.context_window
    if not may_fit(route, request_tokens):
        raise TurnFailure(
            TOO_LONG,
            f"The message, with the instructions and tools, comes to about {request_tokens * 3 // 4:,} tokens, and "
            f"{route.choice.name} takes {window:,} with its reply. Send less, or set context_window if it takes more.",
        )


def ceiling_for(route: Route, request_tokens: int) -> int:
    """For a request that nothing more can be taken out of. Raises TurnFailure if the provider will not have it."""
    left = route.facts.context_window - int(request_tokens * (1 + MARGIN_SHARE)) - MARGIN_TOKENS
    ceiling = min(route.facts.output_ceiling, max(left, min(MIN_REPLY_TOKENS, route.facts.context_window // 4)))
    if not route.refusals:
        return ceiling
    last = route.refusals[-1]
    is_smaller, last_ceiling = request_tokens < last.request_tokens, last.max_output_tokens or ceiling
    if len(route.refusals) >= MAX_REFUSALS or not (is_smaller or last_ceiling > MIN_REPLY_TOKENS):
        raise TurnFailure(TOO_LONG, last.error.message)
    # Some servers count the ceiling against the window too.
    return (
        ceiling if is_smaller and len(route.refusals) == 1 else min(ceiling, max(last_ceiling // 4, MIN_REPLY_TOKENS))
    )


def too_long_parts(route: Route, sizes: Mapping[ContextPart, int], request_tokens: int) -> list[ContextPart]:
    """For a request that does not fit: the fewest of these parts, given with their tokens, that must go."""
    parts = []
    for part in sorted(sizes, key=lambda part: -sizes[part]):
        if request_tokens <= room_for_request(route) if route.refusals else may_fit(route, request_tokens):
            break
        parts.append(part)
        request_tokens -= sizes[part]
    # If it does not fit without them either, the cause is the instructions, the tools or the window's setting.
    return parts if may_fit(route, request_tokens) else []
