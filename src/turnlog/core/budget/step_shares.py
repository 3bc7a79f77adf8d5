"""A step's share of its turn's money. It steers the step; the turn's own limits are what holds."""

from turnlog.core.log.events import TurnLimited
from turnlog.core.log.state import TurnState
from turnlog.core.log.turn_config import Share
from turnlog.core.models.messages import Quote

STOP_AT = 3
LEAST_CEILING_TOKENS = 4096


def divide(left: Share, parent: TurnState, depth: int, width: int) -> Share:
    """For one of `width` steps in flight, the first of a chain of `depth`."""
    nano_usd, tokens = left.nano_usd, left.tokens
    if own := parent.command.step:
        # Even at its stop, a step's delegate must stay within the step's own stop.
        nano_usd = min(nano_usd, own.share.nano_usd - (parent.usage.cost_nano_usd or 0) // STOP_AT)
        tokens = min(tokens, own.share.tokens - parent.usage.unpriced_tokens // STOP_AT)
    return Share(nano_usd=max(0, nano_usd) // (depth * width), tokens=max(0, tokens) // (depth * width))


def notice_for(turn: TurnState) -> TurnLimited | None:
    """What a step has yet to be told."""
    if turn.command.step is None or turn.stop:
        return None
    share, usage = turn.command.step.share, turn.usage

    def has_spent(shares: int) -> bool:
        return (usage.cost_nano_usd or 0) > share.nano_usd * shares or usage.unpriced_tokens > share.tokens * shares

    if has_spent(STOP_AT):
        message = f"This step has spent {STOP_AT} times its share of the turn's budget."
        return TurnLimited(must="answer", reason="budget_exhausted", message=message)
    if has_spent(1) and not turn.notices:
        message = "This step has spent its share of the turn's budget."
        return TurnLimited(must="converge", reason="budget_exhausted", message=message)
    return None


def ceiling_for(turn: TurnState, quote: Quote | None, wanted: int) -> int:
    """If each step reserved its model's whole ceiling, few could be in flight at once."""
    if turn.command.step is None or (quote and not quote.nano_usd_per_output_token):
        return wanted
    share, usage = turn.command.step.share, turn.usage
    affordable = share.tokens - usage.unpriced_tokens
    if quote:
        left = share.nano_usd - (usage.cost_nano_usd or 0) - quote.input_nano_usd
        affordable = left // quote.nano_usd_per_output_token
    return min(wanted, max(affordable, LEAST_CEILING_TOKENS))
