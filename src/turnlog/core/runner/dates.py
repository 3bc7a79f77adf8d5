"""Tells the model today's date and the time zone, without changing the start of its conversation.

The instructions end with the date of the conversation's first request. A change of day or zone is a note in the
messages. So the provider's cache and signed thinking stay valid.

The zone is the schedule's, or the message's `timezone`, or the server's. turnlog's own clients send their machine's. A
coding CLI is told no date.
"""

from datetime import UTC, datetime
from functools import lru_cache

from turnlog.core.log.state import TurnState
from turnlog.core.models.messages import ChatMessage, UserChatMessage
from turnlog.util.timestamps import now_ms
from turnlog.util.timezones import local_zone_name, zone_named

# `strftime` would follow the host's locale.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def today_in(timezone: str | None, time_ms: int | None = None) -> str:
    """The date and zone as the model is told them. The default is the server's zone."""
    seconds = (time_ms or now_ms()) // 1000
    if name := timezone or local_zone_name():
        return _date_in(name, seconds)
    now = datetime.fromtimestamp(seconds, UTC).astimezone()
    return _described(now, f"UTC{now.isoformat()[-6:]}")


@lru_cache(maxsize=16)
def _date_in(zone: str, seconds: int) -> str:
    return _described(datetime.fromtimestamp(seconds, zone_named(zone)), zone)


def _described(now: datetime, zone: str) -> str:
    return f"{WEEKDAYS[now.weekday()]}, {now.date()} (time zone: {zone})"


def today_for(turn: TurnState) -> str:
    return today_in(turn.command.timezone)


def dated_instructions(instructions: str, today: str) -> str:
    line = f"Today is {today}, unless a later note gives another date."
    return f"{instructions}\n\n{line}" if instructions else line


def with_date_note(last: ChatMessage, today: str) -> list[ChatMessage]:
    """What replaces a request's last message when the date has changed. A user's text still comes last."""
    note = f"[Today is now {today}.]"
    if isinstance(last, UserChatMessage):
        return [UserChatMessage(f"{note}\n\n{last.text}", last.files)]
    return [last, UserChatMessage(note)]
