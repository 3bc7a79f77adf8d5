"""The Prometheus route. Metrics cover all organisations, so the admin right is not enough to read them."""

from fastapi import APIRouter, Response

from turnlog.core.identity.caller import require
from turnlog.core.identity.rights import METRICS, OPERATOR
from turnlog.server.auth.authenticator import AuthenticatedRequest, AuthenticatedRoute
from turnlog.telemetry.service import Telemetry

TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"

router = APIRouter(route_class=AuthenticatedRoute, include_in_schema=False)


@router.get("/metrics")
async def serve_metrics(request: AuthenticatedRequest) -> Response:
    """Get the metrics in Prometheus text format. Needs the metrics right or the operator right."""
    if OPERATOR not in request.caller.rights:
        require(request.caller, METRICS)
    return Response(await request.services.get(Telemetry).exposition(request.services.store), media_type=TEXT_FORMAT)
