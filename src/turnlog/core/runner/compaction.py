"""Decides the next step towards a conversation that fits: results shrink first, and then old turns are summarised.

Once it must begin, it goes on to about half the room, so that a provider's cache serves many requests in between.
"""

from dataclasses import dataclass
from itertools import pairwise

from turnlog.core.log.events import Mark, ResultsShrunk
from turnlog.core.log.state import TurnState
from turnlog.core.models.messages import ToolSaid
from turnlog.core.runner.conversation import REFERENCE_BYTES, Conversation
from turnlog.core.runner.tokens import BYTES_PER_TOKEN

MIN_SUMMARY_TOKENS = 50


@dataclass(frozen=True, slots=True)
class Cuts:
    """The places up to which a summary could reach, oldest first, with the tokens that each would free."""

    places: list[tuple[Mark, int]]
    goal_tokens: int
    max_summary_tokens: int

    def choose(self, capacity_tokens: int) -> tuple[Mark, int]:
        """The first that frees enough, or else the last that the summary's model can read. With the summary's size."""
        readable = [place for place in self.places if place[1] <= capacity_tokens] or self.places[:1]
        mark, freed = next((place for place in readable if place[1] >= self.goal_tokens), readable[-1])
        return mark, max(MIN_SUMMARY_TOKENS, min(self.max_summary_tokens, freed // 2))


def next_step(conversation: Conversation, turn: TurnState, tokens: int, room: int) -> ResultsShrunk | Cuts | None:
    """For a request of `tokens`. None if it fits, or if nothing more is worth doing."""
    has_begun = bool(turn.compactions) and turn.compactions[-1][0] == len(turn.replies)
    if tokens <= (room * 3 // 4 if has_begun else room):
        return None
    goal = tokens - room // 2
    return _cut_newest(conversation, room) or _shrink_old(conversation, goal) or _cuts(conversation, turn, tokens, room)


def _cut_newest(conversation: Conversation, room: int) -> ResultsShrunk | None:
    """The results that the model has yet to read, if they alone would crowd out all else."""
    newest, shrunk = conversation.exchanges[-1], conversation.shrunk
    if newest.result_tokens <= room // 2:
        return None
    count = sum(isinstance(message, ToolSaid) for message in newest.messages) or 1
    share = max(2 * REFERENCE_BYTES, room // 3 * BYTES_PER_TOKEN // count)
    if shrunk and shrunk.before == newest.mark and shrunk.newest_bytes and shrunk.newest_bytes <= share:
        return None
    return ResultsShrunk(before=newest.mark, newest_bytes=share)


def _shrink_old(conversation: Conversation, goal: int) -> ResultsShrunk | None:
    exchanges, saved, mark = conversation.exchanges, 0, None
    for exchange, following in pairwise(exchanges):
        if exchange.spare_tokens and saved < goal:
            saved, mark = saved + exchange.spare_tokens, following.mark
    return ResultsShrunk(before=mark) if mark else None


def _cuts(conversation: Conversation, turn: TurnState, tokens: int, room: int) -> Cuts | None:
    exchanges, freed, places = conversation.exchanges, 0, []
    after_all = Mark(turn_id=turn.turn_id, reply=len(turn.replies))
    for exchange, mark in zip(exchanges, [*(exchange.mark for exchange in exchanges[1:]), after_all], strict=True):
        # What the user has said in the running turn is never summarised.
        freed += exchange.tokens - (exchange.user_tokens if exchange.mark.turn_id == turn.turn_id else 0)
        if freed >= max(room // 10, 2 * MIN_SUMMARY_TOKENS) and (mark.turn_id == turn.turn_id or mark.reply == 0):
            places.append((mark, freed))
    # The newest results go only if the request cannot do without that.
    sparing = [place for place in places if place[0] != after_all or not turn.replies]
    places = sparing or (places if tokens > room else [])
    return Cuts(places, tokens - room // 2, room // 8) if places else None
