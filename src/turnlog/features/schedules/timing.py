"""Computes when a schedule is due. These functions never read the clock."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import islice, pairwise, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from turnlog.core.errors import Problem
from turnlog.features.schedules.schemas import ScheduleDefinition
from turnlog.util.timezones import zone_named, zone_problem
from turnlog.util.units import DAY_S

MAX_CRON_CHARS = 500
MAX_MISSED = 1000
YEARS = range(1971, 3000)
MINUTES_IN_A_DAY = 24 * 60

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class InvalidTiming(Problem):
    def __init__(self, detail: str) -> None:
        super().__init__(422, "invalid_schedule", detail)


@dataclass(frozen=True, slots=True)
class Once:
    """The timing of a schedule with `at`."""

    at_ms: int

    def after(self, time_ms: int) -> Iterator[int]:
        if self.at_ms > time_ms:
            yield self.at_ms


@dataclass(frozen=True, slots=True)
class Cron:
    """The timing of a schedule with `cron`.

    An expression has Debian's five fields, with `L`, `LW`, `5L` and `FRI#2`, or is a name such as `@daily`. If neither
    day field starts with `*`, either may match. When clocks change, a fixed time that is skipped fires at the end of
    the gap, and one that occurs twice fires once. A minute or hour that starts with `*` follows elapsed time. Time
    zones come from the package `tzdata`, not from the machine.
    """

    expression: str
    zone: tzinfo

    def __post_init__(self) -> None:
        # cronsim accepts a sixth field, for seconds, but then ignores daylight saving time.
        if len(self.expression) > MAX_CRON_CHARS or len(self.expression.split()) != 5:
            raise InvalidTiming(
                "A cron expression has five fields: minute, hour, day of the month, month and day of the week. "
                "Or give @hourly, @daily, @weekly, @monthly or @yearly."
            )
        try:
            CronSim(self.expression, datetime.fromtimestamp(0, UTC))
        except CronSimError as error:
            field = str(error).removeprefix("Bad ").replace("-of-", " of the ")
            raise InvalidTiming(f"The cron expression's {field} is not valid.") from None

    def after(self, time_ms: int) -> Iterator[int]:
        """The times after `time_ms`. The iterator ends if nothing matches for fifty years."""
        for time in CronSim(self.expression, datetime.fromtimestamp(time_ms // 1000, self.zone)):
            # Daylight saving time: started in the repeat of an hour, cronsim returns a time from the first occurrence.
            # It also maps all times in a skipped hour to that hour's end. So yield only increasing times.
            if (found_ms := int(time.timestamp()) * 1000) > time_ms:
                yield (time_ms := found_ms)

    def has_gap_below(self, seconds: int, from_ms: int) -> bool:
        """Whether two consecutive times are less than `seconds` apart.

        It uses wall-clock time, so a 23-hour day counts as a full day. Checking one year, or two days of minutes, is
        enough.
        """
        times = islice(Cron(self.expression, UTC).after(from_ms), 2 * MINUTES_IN_A_DAY)
        within_a_year = takewhile(lambda pair: pair[0] < from_ms + 366 * DAY_S * 1000, pairwise(times))
        return seconds > 60 and any(later - earlier < seconds * 1000 for earlier, later in within_a_year)


Timing = Once | Cron


class Overdue(NamedTuple):
    """The latest due time, the number of missed times before it (up to MAX_MISSED), and the first future time."""

    due_ms: int
    missed: int
    next_ms: int | None


def timing_of(definition: ScheduleDefinition) -> Timing:
    zone = load_zone(definition.timezone)
    match definition.cron, definition.at:
        case str(expression), None:
            return Cron(standard_cron(expression), zone)
        case None, str(at):
            return Once(parse_time("at", at))
    raise InvalidTiming("Give either cron or at.")


def standard_cron(expression: str) -> str:
    """The expression with single spaces, or the five fields that a nickname such as `@daily` stands for."""
    expression = " ".join(expression.split())
    return NICKNAMES.get(expression.lower(), expression)


def first_after(timing: Timing, time_ms: int) -> int | None:
    return next(timing.after(time_ms), None)


def overdue(timing: Timing, first_ms: int, now_ms: int) -> Overdue:
    """The times of a schedule that has been due since `first_ms`. Bisection keeps this fast after a long outage."""

    def is_past_the_last(time_ms: int) -> bool:
        return (found_ms := first_after(timing, time_ms)) is None or found_ms > now_ms

    later = list(islice(takewhile(lambda time_ms: time_ms <= now_ms, timing.after(first_ms)), MAX_MISSED))
    due_ms = max(later, default=first_ms)
    if len(later) == MAX_MISSED:
        due_ms += bisect_left(range(due_ms, now_ms), True, key=is_past_the_last)
    return Overdue(due_ms, len(later), first_after(timing, now_ms))


def parse_time(field: str, text: str) -> int:
    """Parse an RFC 3339 time to milliseconds. `field` names it in the error."""
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        time = None
    if time is None or time.tzinfo is None or time.year not in YEARS:
        span = f"from {YEARS[0]} to {YEARS[-1]}"
        raise InvalidTiming(f"{field} is a time {span} with its offset, such as 2030-01-02T08:00:00Z.")
    return round(time.timestamp() * 1000)


def load_zone(name: str) -> ZoneInfo:
    if problem := zone_problem(name):
        raise InvalidTiming(problem)
    return zone_named(name)
