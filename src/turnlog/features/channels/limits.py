"""The limits on a channel's messages. One that is over a limit stays stored, and starts its turn once there is room.

A message waits if it is past a limit on messages, including `rate_limits.messages_per_minute` and
`limits.queued_turns`, or if 90% of a daily budget is spent. There is room again after 00:00 UTC, or within an hour of a
higher limit. Up to 1,000 messages or 500 MiB wait, for up to 14 days: that much of those that may be forged, and as
much of the others. One sender gets a tenth. More are set aside.
"""

import time
from math import ceil
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, func, select, true, update

from turnlog.core.budget.limits import outside_limits
from turnlog.core.channel_interface import Channel
from turnlog.core.errors import Problem, RateLimited
from turnlog.core.store.budget import reservations
from turnlog.core.store.budget.reservations import Payer
from turnlog.core.store.sql import Tx, given, matching
from turnlog.features.channels.senders import Unanswered
from turnlog.features.channels.tables import IS_PENDING, messages
from turnlog.util.units import DAY_S, HOUR_S, MIB

MAX_WAIT_DAYS = 14
#: The most that waits: of the messages that may be forged, and of the others. One sender gets a tenth.
MAX_WAITING, MAX_WAITING_BYTES = 1000, 500 * MIB
#: The rest of a daily budget is left for the turns that are running.
START_BELOW_PERCENT = 90
#: How often a message looks for room in a thread whose queue is full.
FULL_THREAD_WAIT_S = 300
TOO_MANY_WAIT = "Too many messages were waiting for a limit."


class OverLimit(Exception):
    """A message must wait. The text says for which limit."""

    def __init__(self, reason: str, wait_s: float) -> None:
        super().__init__(reason)
        self.wait_s = wait_s


def _nth_newest_start(*where: ColumnElement[bool]) -> Select[Any]:
    started = messages.c.started_us
    recent = select(started).where(*where, started >= bindparam("from_us"))
    return recent.order_by(started.desc()).limit(1).offset(bindparam("n"))


_THIS = matching(messages, "message_key")
_ROW = select(*messages.c["started_us", "received_us", "rate_key", "may_be_forged", "user_id"]).where(_THIS, IS_PENDING)
_START = update(messages).where(_THIS).values(given("started_us"))
_NTH_OF_SENDER = _nth_newest_start(matching(messages, "rate_key"))
_NTH_OF_CHANNEL = _nth_newest_start(matching(messages, "channel"))
_NTH_FORGED = _NTH_OF_CHANNEL.where(messages.c.may_be_forged == true())
_WAITING = select(func.count(), func.coalesce(func.sum(func.length(messages.c.payload)), 0)).where(
    IS_PENDING, messages.c.received_us < bindparam("before_us")
)
_WAITING_OF_SENDER = _WAITING.where(matching(messages, "rate_key"))
_WAITING_OF_KIND = _WAITING.where(matching(messages, "channel", "may_be_forged"))


def has_limits(channel: Channel) -> bool:
    return bool(channel.outsiders or channel.max_per_hour)


def has_room(tx: Tx, channel: Channel, rate_key: str, may_be_forged: bool) -> bool:
    """Whether a new message can be stored. Other senders cannot keep out one that is known to be genuine."""
    now_us = time.time_ns() // 1000
    count, size = tx.all(_WAITING_OF_SENDER, rate_key=rate_key, before_us=now_us)[0]
    return not (_are_too_many(10 * count, 10 * size) or (may_be_forged and _is_queue_full(tx, channel, True, now_us)))


def count_start(tx: Tx, channel: Channel, message_key: str) -> None:
    """Count a message toward the limits, once. Raises OverLimit, or Unanswered if it cannot wait."""
    tx.lock("channel_limits", channel.name)
    row, now_us = tx.one(_ROW, message_key=message_key), time.time_ns() // 1000
    if row is None or row[0]:
        return
    _, received_us, rate_key, may_be_forged, user_id = row
    over = _hourly_limit(tx, channel, rate_key, now_us)
    if over is None and (reason := _daily_limit(tx, channel, user_id, may_be_forged, now_us)):
        over = OverLimit(reason, DAY_S - now_us / 1e6 % DAY_S)
    if over:
        raise wait_or_refusal(tx, channel, over, bool(may_be_forged), received_us)
    tx.run(_START, message_key=message_key, started_us=now_us)


def of_server(channel: Channel, problem: Problem) -> OverLimit | None:
    """The server's own limit that a message must wait for. None if it is refused, and its sender can send it again."""
    if problem.code not in ("rate_limited", "queue_full") or not (has_limits(channel) or channel.governs_replies):
        return None
    return OverLimit(problem.detail, problem.retry_after_s if isinstance(problem, RateLimited) else FULL_THREAD_WAIT_S)


def wait_or_refusal(
    tx: Tx, channel: Channel, over: OverLimit, may_be_forged: bool, received_us: int
) -> OverLimit | Unanswered:
    """The error for a message that is over a limit: `over`, unless it cannot wait."""
    if time.time_ns() // 1000 - received_us > MAX_WAIT_DAYS * DAY_S * 1_000_000:
        return Unanswered(f"It waited for {MAX_WAIT_DAYS} days. {over}")
    return Unanswered(TOO_MANY_WAIT) if _is_queue_full(tx, channel, may_be_forged, received_us) else over


def _is_queue_full(tx: Tx, channel: Channel, may_be_forged: bool, before_us: int) -> bool:
    (waiting,) = tx.all(_WAITING_OF_KIND, channel=channel.name, may_be_forged=may_be_forged, before_us=before_us)
    return _are_too_many(*waiting)


def _are_too_many(count: int, size_bytes: int) -> bool:
    return count >= MAX_WAITING or size_bytes >= MAX_WAITING_BYTES


def _hourly_limit(tx: Tx, channel: Channel, rate_key: str, now_us: int) -> OverLimit | None:
    limit, from_us = channel.max_per_hour, now_us - HOUR_S * 1_000_000
    if limit and (started_us := tx.value(_NTH_OF_SENDER, rate_key=rate_key, from_us=from_us, n=limit - 1)):
        return OverLimit(
            f"A sender has reached the limit of {limit} messages in an hour.", (started_us - from_us) / 1e6
        )
    return None


def _daily_limit(tx: Tx, channel: Channel, user_id: str, may_be_forged: bool, now_us: int) -> str | None:
    if (outsiders := channel.outsiders) is None:
        return None
    counts = [(_NTH_OF_CHANNEL, outsiders.day_messages, "day_messages")]
    if may_be_forged:
        counts.append((_NTH_FORGED, ceil(outsiders.day_messages * outsiders.unverified_share), "unverified_share"))
    for statement, count, setting in counts:
        if tx.one(statement, channel=channel.name, from_us=now_us - now_us % (DAY_S * 1_000_000), n=count - 1):
            return f"The day's limit of {count} messages is reached (channels.{channel.name}.{setting})."
    for limit in outside_limits(user_id, outsiders):
        spent = reservations.totals(tx, Payer(channel.org_id, user_id, "", ""), [limit.scope])[limit.scope].spent
        if spent and 100 * spent >= START_BELOW_PERCENT * limit.amount:
            return f"The day's budget is nearly spent ({limit.setting})."
    return None
