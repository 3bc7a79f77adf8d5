"""HTTP routes for schedules, and their request bodies."""

import asyncio
from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import Field

from turnlog.core.schemas.threads import Turn
from turnlog.core.store.message_admission import TITLE_CHARS
from turnlog.features.schedules.schemas import (
    DEFAULT_ZONE,
    FiringPage,
    OnInput,
    Preview,
    Schedule,
    ScheduleDefinition,
    SchedulePage,
)
from turnlog.features.schedules.service import ScheduleService, preview
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Body, IdempotencyKeyHeader, Limit, authenticated_router
from turnlog.util.json_text import JsonObject

router = authenticated_router("schedules")

MAX_PREVIEW = 100


class ScheduleChange(Body):
    text: str | None = None
    cron: str | None = None
    at: str | None = None
    timezone: str | None = None
    name: Annotated[str | None, Field(max_length=TITLE_CHARS)] = None
    agent: str | None = None
    profile: Annotated[str | None, Field(description="Empty for the organisation's default profile.")] = None
    context: JsonObject | None = None
    on_input: OnInput | None = None
    skip_approvals: bool | None = None
    paused: bool | None = None

    def given_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None and name != "paused"}


class NewSchedule(ScheduleChange):
    text: str
    thread_id: Annotated[str | None, Field(description="With `at`: one of your chats, to post the text to.")] = None


@router.post("/schedules", status_code=201, responses={200: {"model": Schedule}})
async def add_schedule(
    request: AuthenticatedRequest,
    response: Response,
    body: NewSchedule,
    key: IdempotencyKeyHeader = None,
) -> Schedule:
    """Create a schedule. Give either `cron` or `at`. A repeated `Idempotency-Key` returns it, with status 200.

    Its message may be 64 KiB, including its `context`. Only the creator can change or run it, with the rights
    `schedule`, `chat` and its agent. Pausing and deleting need only `chat`. Admins can read schedules and histories,
    but not the runs' threads. `on_admit` may be called by several processes for one firing, and does not see steps or
    deferred runs.
    """
    definition = ScheduleDefinition(**body.given_fields())
    service = request.services.get(ScheduleService)
    schedule, is_new = await service.add(request.caller, definition, key, paused=bool(body.paused))
    response.status_code = 201 if is_new else 200
    return schedule


@router.get("/schedules")
async def list_schedules(
    request: AuthenticatedRequest,
    cursor: str = "",
    limit: Limit = 100,
    everyones: Annotated[bool, Query(alias="all", description="Admins only: include all users.")] = False,
    thread_id: Annotated[str | None, Query(description="Only the follow-ups of this thread of yours.")] = None,
) -> SchedulePage:
    """List the caller's schedules, oldest first."""
    service = request.services.get(ScheduleService)
    return await service.page(request.caller, cursor, limit, everyones=everyones, thread_id=thread_id)


@router.get("/schedules/preview")
async def preview_schedule(
    cron: str,
    timezone: str = DEFAULT_ZONE,
    after: str | None = None,
    count: Annotated[int, Query(ge=1, le=MAX_PREVIEW)] = 5,
) -> Preview:
    """Compute the next times of a cron expression, without creating a schedule."""
    # On a thread, because an expression that matches once in decades is slow to evaluate.
    return await asyncio.to_thread(preview, cron, timezone, after, count)


@router.get("/schedules/{schedule_id}")
async def get_schedule(request: AuthenticatedRequest, schedule_id: str) -> Schedule:
    """Get one schedule, with its next time and its last firing."""
    return await request.services.get(ScheduleService).get(request.caller, schedule_id)


@router.patch("/schedules/{schedule_id}")
async def change_schedule(request: AuthenticatedRequest, schedule_id: str, body: ScheduleChange) -> Schedule:
    """Change the fields that are given. `cron` replaces `at`, and the reverse."""
    service = request.services.get(ScheduleService)
    return await service.change(request.caller, schedule_id, body.given_fields(), paused=body.paused)


@router.delete("/schedules/{schedule_id}", status_code=204)
async def delete_schedule(request: AuthenticatedRequest, schedule_id: str) -> None:
    """Delete a schedule. The threads of its runs are kept.

    Its current run is not stopped. Runs' threads are listed only in its history, so note their ids first.
    """
    await request.services.get(ScheduleService).delete(request.caller, schedule_id)


@router.post("/schedules/{schedule_id}/run", status_code=201, responses={200: {"model": Turn}})
async def run_schedule(
    request: AuthenticatedRequest,
    response: Response,
    schedule_id: str,
    key: IdempotencyKeyHeader = None,
) -> Turn:
    """Start a run now. A repeated `Idempotency-Key` returns the earlier turn, with status 200."""
    turn, is_new = await request.services.get(ScheduleService).run(request.caller, schedule_id, key)
    response.status_code = 201 if is_new else 200
    return await request.services.turns.describe(request.caller, turn)


@router.get("/schedules/{schedule_id}/firings")
async def list_firings(
    request: AuthenticatedRequest, schedule_id: str, cursor: str = "", limit: Limit = 50
) -> FiringPage:
    """List a schedule's runs, skips and failures, newest first. Runs on request are included."""
    return await request.services.get(ScheduleService).firings(request.caller, schedule_id, cursor, limit)
