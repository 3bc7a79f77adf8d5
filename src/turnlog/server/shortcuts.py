"""Calls a route's function directly where FastAPI would have nothing to parse, as for most streams.

FastAPI works out how to read each declared parameter again on every request, which costs more than the route itself.
The gate runs either way. A route with a dependency gets no shortcut, but one that is given to `include_router` or to
the application cannot be seen from here: put a check that all routes need in the gate.
"""

import inspect
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.routing import APIRoute

Handler = Callable[[Request], Awaitable[Response]]


def with_shortcut(route: APIRoute, handle: Handler) -> Handler:
    if not _can_do_with_its_path(route):
        return handle
    in_path = [field.name for field in route.dependant.path_params]
    headers = {field.alias.encode() for field in route.dependant.header_params}

    def choose(request: Request) -> Awaitable[Response]:
        if request.scope["query_string"] or any(name in headers for name, _ in request.scope["headers"]):
            return handle(request)
        response: Awaitable[Response] = route.endpoint(request=request, **{n: request.path_params[n] for n in in_path})
        return response

    return choose


def _can_do_with_its_path(route: APIRoute) -> bool:
    """It takes plain text from its path, nothing else that cannot be None, and makes its own response."""
    needs, signature = route.dependant, inspect.signature(route.endpoint)
    required = {name: one.annotation for name, one in signature.parameters.items() if one.default is not None}
    return (
        signature.return_annotation is Response
        and not (needs.body_params or needs.dependencies or needs.cookie_params)
        and required.pop("visit", None) is not None
        and required == {field.name: str for field in needs.path_params}
    )
