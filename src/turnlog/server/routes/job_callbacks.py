"""The route on which providers report the results of jobs. It is authenticated by a signature, not a token."""

from typing import Literal

from fastapi import Request

from turnlog.core.schemas.jobs import CALLBACKS_PATH
from turnlog.core.schemas.threads import Resource
from turnlog.server.auth.authenticator import Authenticator, read_body
from turnlog.server.errors import PROBLEM_RESPONSES
from turnlog.server.routing import api_router

router = api_router("jobs", CALLBACKS_PATH, responses=PROBLEM_RESPONSES)


class Receipt(Resource, frozen=True):
    outcome: Literal["recorded", "ignored"]


@router.post("/{provider}/{job_id}", openapi_extra={"security": []})
async def report_on_job(provider: str, job_id: str, request: Request) -> Receipt:
    """Receive a provider's signed report on a job.

    This is the address in a call's `ctx.callback_url`. A repeated report, or one on an unknown job, is `ignored`.

    By Standard Webhooks, the timestamp must be within five minutes. Only `status` is required: `running`, `completed`,
    `failed` or `cancelled`. A report gets 200 `recorded` once it is stored. It gets 200 `ignored` if its job is
    finished, or it has another job's `job_id` or delivery id. It may arrive before the handler returns.

    Budgets count `max_cost_usd` during the wait, and charge it if a completed job reports no cost and its handler
    reported none. A late report is still charged once, and the next turn's model is told. A job that never reports is
    not charged.
    """
    authenticator: Authenticator = request.app.state.authenticator
    jobs = authenticator.running_services().jobs
    jobs.check_rate_limit(provider, request.client.host if request.client else "")
    body = await read_body(request, authenticator.limits.request_bytes, "limits.request_bytes")
    return Receipt(outcome="recorded" if await jobs.take(provider, job_id, body, request.headers) else "ignored")
