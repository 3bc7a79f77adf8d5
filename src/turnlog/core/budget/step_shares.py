"""Each step's share of its turn's budget. A share only guides the step: the turn's own limits are what is enforced.

Steps spend from their turn's budget, except the 20% kept for its answer. An attempt's share is what is left, divided by
the number of running steps and by the longest chain of steps that starts with it. Above its share, the model is told to
converge. At three times its share, it must answer.
"""

from turnlog.core.log.events import TurnLimited
from turnlog.core.log.state import TurnState
from turnlog.core.log.turn_config import BudgetShare
from turnlog.core.models.messages import Quote

HARD_LIMIT_SHARES = 3
MIN_OUTPUT_TOKENS = 4096


def divide(left: BudgetShare, parent: TurnState, depth: int, width: int) -> BudgetShare:
    """The share for one of `width` concurrent steps that is the first of a chain of `depth` steps."""
    nano_usd, tokens = left.nano_usd, left.tokens
    if own := parent.command.step:
        # A delegate that spends up to its hard limit must stay within its parent step's hard limit.
        nano_usd = min(nano_usd, own.share.nano_usd - (parent.usage.cost_nano_usd or 0) // HARD_LIMIT_SHARES)
        tokens = min(tokens, own.share.tokens - parent.usage.unpriced_tokens // HARD_LIMIT_SHARES)
    return BudgetShare(nano_usd=max(0, nano_usd) // (depth * width), tokens=max(0, tokens) // (depth * width))


def notice_for(turn: TurnState) -> TurnLimited | None:
    """The budget notice that a step is due and has not received yet."""
    if turn.command.step is None or turn.stop:
        return None
    share, usage = turn.command.step.share, turn.usage

    def has_spent(shares: int) -> bool:
        return (usage.cost_nano_usd or 0) > share.nano_usd * shares or usage.unpriced_tokens > share.tokens * shares

    if has_spent(HARD_LIMIT_SHARES):
        message = f"This step has spent {HARD_LIMIT_SHARES} times its share of the turn's budget."
        return TurnLimited(must="answer", reason="budget_exhausted", message=message)
    if has_spent(1) and not turn.notices:
        message = "This step has spent its share of the turn's budget."
        return TurnLimited(must="converge", reason="budget_exhausted", message=message)
    return None


def output_limit_for(turn: TurnState, quote: Quote | None, wanted: int) -> int:
    """The output token limit for a step. If each reserved its model's maximum, few steps could run at once."""
    if turn.command.step is None or (quote and not quote.nano_usd_per_output_token):
        return wanted
    share, usage = turn.command.step.share, turn.usage
    affordable = share.tokens - usage.unpriced_tokens
    if quote:
        left = share.nano_usd - (usage.cost_nano_usd or 0) - quote.input_nano_usd
        affordable = left // quote.nano_usd_per_output_token
    return min(wanted, max(affordable, MIN_OUTPUT_TOKENS))
