"""The API's resources for schedules, shared by the routes and the client."""

from typing import Literal

from pydantic import Field

from turnlog.core.agents import DEFAULT_AGENT
from turnlog.core.schemas.threads import Resource, TurnStatus
from turnlog.util.json_text import JsonObject

DEFAULT_ZONE = "UTC"

OnInput = Literal["wait", "refuse"]
ScheduleStatus = Literal["active", "paused", "finished", "offboarded"]
FiringOutcome = Literal["started", "skipped", "failed"]


class ScheduleDefinition(Resource, frozen=True):
    """The fields of a schedule that its owner sets. It has either `cron` or `at`."""

    name: str = ""
    text: str
    cron: str | None = None
    at: str | None = None
    timezone: str = DEFAULT_ZONE
    agent: str = DEFAULT_AGENT
    profile: str | None = None
    context: JsonObject = Field(default_factory=dict)
    on_input: OnInput = "wait"
    skip_approvals: bool = False
    #: The chat that a follow-up posts to. Without it, each run has a new thread.
    thread_id: str | None = None


class Firing(Resource, frozen=True):
    """One entry in a schedule's history: a run, a skip or a failure."""

    number: int
    #: None for a run on request.
    due_at: str | None
    fired_at: str
    outcome: FiringOutcome
    #: For a skip: `still_working` (the last run had not ended), `missed` (no server was running) or `lost_in_restore`
    #: (it ran in the store that a restore replaced). For a failure: `admission_failed` (`on_admit` raised an exception
    #: or took over 10 seconds), or the error code of the refused message. After `invalid_schedule`, give the schedule
    #: new times.
    reason: str | None
    #: The number of due times that the entry covers. Consecutive missed times share one entry, up to 1,000.
    count: int
    thread_id: str | None
    turn_id: str | None
    turn_status: TurnStatus | None
    #: The `partial_reason` of that turn, such as `content_filter`.
    partial_reason: str | None = None
    #: How many of that turn's calls still have an unknown outcome.
    unknown_outcomes: int = 0


class FiringPage(Resource, frozen=True):
    firings: list[Firing]
    has_more: bool
    next_cursor: str | None


class Schedule(ScheduleDefinition, frozen=True):
    """A message that is sent to an agent at set times."""

    schedule_id: str
    user_id: str
    user_name: str
    status: ScheduleStatus
    next_at: str | None
    created_at: str
    last_firing: Firing | None
    #: If a tool created it: the turn that made the call.
    origin_turn_id: str | None = None


class SchedulePage(Resource, frozen=True):
    schedules: list[Schedule]
    has_more: bool
    next_cursor: str | None


class Preview(Resource, frozen=True):
    """The next times of a cron expression."""

    times: list[str]
