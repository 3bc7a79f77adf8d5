"""The route for usage and cost reports."""

from datetime import date
from typing import Annotated

from pydantic import BeforeValidator

from turnlog.core.schemas.usage import Grouping, UsageReport
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import authenticated_router

router = authenticated_router("usage")

# By default, pydantic would also accept a number as a Unix time.
Day = Annotated[date, BeforeValidator(date.fromisoformat)]


@router.get("/usage")
async def report_usage(
    request: AuthenticatedRequest,
    by: Grouping = "day",
    since: Day | None = None,
    until: Day | None = None,
    user_id: str | None = None,
) -> UsageReport:
    """Report tokens and cost, by default for the last 30 days in UTC.

    An admin gets the organisation's usage, or one user's. Other users get their own.
    """
    return await request.services.reports.usage(request.caller, by, since, until, user_id)
