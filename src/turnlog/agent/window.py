"""How a model's window is shared between a request and its reply."""

from collections.abc import Mapping

from turnlog.agent.routes import TOO_LONG, Route
from turnlog.domain.errors import TurnFailure
from turnlog.log.events import ContextPart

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
