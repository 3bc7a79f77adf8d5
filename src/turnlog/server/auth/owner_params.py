"""The parameters by which a request reaches another user's threads."""

from typing import Annotated

from fastapi import Query, Request
from fastapi.routing import APIRoute

from turnlog.core.errors import Problem

Owner = Annotated[str | None, Query(description="The user whose it is, if it is shared or you are the operator.")]
Org = Annotated[str | None, Query(description="For the operator: the organisation, if not their own.")]

_NAMES_OF_AN_ORG = {"org", "org_id"}


def refuse_stray_names(request: Request, route: APIRoute) -> None:
    """If one were ignored, the request would act on the caller's own thread, or a namesake in their organisation."""
    if not request.scope["query_string"]:
        return
    taken = {parameter.alias for parameter in route.dependant.query_params}
    stray = request.query_params.keys() - taken
    if "owner" in stray:
        raise Problem(403, "read_only", "Another user's thread can only be read. This route takes no `owner`.")
    if wrong := stray & _NAMES_OF_AN_ORG:
        right = taken & _NAMES_OF_AN_ORG
        advice = f"Name the organisation in `{min(right)}`." if right else "It stays within your own organisation."
        raise Problem(422, "invalid_request", f"This route takes no `{min(wrong)}`. {advice}")
