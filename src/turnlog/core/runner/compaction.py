"""Chooses the next compaction step for a conversation that is too long: shrink results, then summarize old turns.

Once started, it continues to about half the token limit, so that the provider's cache serves many requests before the
next compaction.

A request may fill the context window, less the output limit or a quarter of the window, whichever is smaller. A token
is estimated as three bytes, corrected by the provider's last count. The steps, in order:

1. Unread results are shortened, if they alone take half the space.
2. Older results shrink to 120 bytes. The model can get the rest with `read_result`.
3. The oldest turns are summarised. The running turn's user messages stay word for word.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

from turnlog.core.log.events import BranchPosition, ResultsShrunk
from turnlog.core.log.state import TurnState
from turnlog.core.models.messages import ToolChatMessage
from turnlog.core.runner.conversation import REFERENCE_BYTES, Conversation
from turnlog.core.runner.tokens import BYTES_PER_TOKEN

MIN_SUMMARY_TOKENS = 50
#: A conversation of this many times the limit is a backlog, as after its summaries were erased. Each summary is then
#: made from the oldest part alone, since to rebuild all of it each time would take quadratic time.
BACKLOG_LIMITS = 4


@dataclass(frozen=True, slots=True)
class SummaryOptions:
    """The points at which a summary could end, oldest first, each with the tokens that it would free."""

    points: list[tuple[BranchPosition, int]]
    goal_tokens: int
    max_summary_tokens: int

    def choose(self, capacity_tokens: int) -> tuple[BranchPosition, int]:
        """The first point that frees enough, or else the last that the summary model can read, and the summary size."""
        readable = [point for point in self.points if point[1] <= capacity_tokens] or self.points[:1]
        mark, freed = next((point for point in readable if point[1] >= self.goal_tokens), readable[-1])
        return mark, max(MIN_SUMMARY_TOKENS, min(self.max_summary_tokens, freed // 2))


def next_step(
    conversation: Conversation, turn: TurnState, tokens: int, max_tokens: int
) -> ResultsShrunk | SummaryOptions | None:
    """The step for a request of `tokens`. None if it fits, or if no further step is worthwhile."""
    has_begun = bool(turn.compactions) and turn.compactions[-1][0] == len(turn.replies)
    if tokens <= (max_tokens * 3 // 4 if has_begun else max_tokens):
        return None
    goal = tokens - max_tokens // 2
    return (
        _truncate_newest(conversation, max_tokens)
        or _shrink_old(conversation, goal)
        or _summary_options(conversation, turn, tokens, max_tokens)
    )


def backlog_step(oldest: Conversation, turn: TurnState, max_tokens: int) -> SummaryOptions | None:
    """The next summary of a backlog, from its oldest part. None once the rest is no backlog."""
    if oldest.tokens <= BACKLOG_LIMITS * max_tokens:
        return None
    options = _summary_options(oldest, turn, oldest.tokens, max_tokens)
    # A point in the running turn would skip the turns that this part lacks.
    points = [point for point in options.points if point[0].turn_id != turn.turn_id] if options else []
    return replace(options, points=points) if options and points else None


def _truncate_newest(conversation: Conversation, max_tokens: int) -> ResultsShrunk | None:
    """Truncate the results that the model has not read yet, if they alone take more than half the limit."""
    newest, shrunk = conversation.groups[-1], conversation.shrunk
    if newest.result_tokens <= max_tokens // 2:
        return None
    count = sum(isinstance(message, ToolChatMessage) for message in newest.messages) or 1
    share = max(2 * REFERENCE_BYTES, max_tokens // 3 * BYTES_PER_TOKEN // count)
    if shrunk and shrunk.before == newest.mark and shrunk.newest_bytes and shrunk.newest_bytes <= share:
        return None
    return ResultsShrunk(before=newest.mark, newest_bytes=share)


def _shrink_old(conversation: Conversation, goal: int) -> ResultsShrunk | None:
    groups, saved, mark = conversation.groups, 0, None
    for group, following in pairwise(groups):
        if group.shrinkable_tokens and saved < goal:
            saved, mark = saved + group.shrinkable_tokens, following.mark
    return ResultsShrunk(before=mark) if mark else None


def _summary_options(
    conversation: Conversation, turn: TurnState, tokens: int, max_tokens: int
) -> SummaryOptions | None:
    groups, freed, points = conversation.groups, 0, []
    after_all = BranchPosition(turn_id=turn.turn_id, reply=len(turn.replies))
    for group, mark in zip(groups, [*(group.mark for group in groups[1:]), after_all], strict=True):
        # The user's messages in the running turn are never summarized.
        freed += group.tokens - (group.user_tokens if group.mark.turn_id == turn.turn_id else 0)
        if freed >= max(max_tokens // 10, 2 * MIN_SUMMARY_TOKENS) and (mark.turn_id == turn.turn_id or mark.reply == 0):
            points.append((mark, freed))
    # The newest results are summarized only if the request cannot fit otherwise.
    keeping_newest = [point for point in points if point[0] != after_all or not turn.replies]
    points = keeping_newest or (points if tokens > max_tokens else [])
    return SummaryOptions(points, tokens - max_tokens // 2, max_tokens // 8) if points else None
