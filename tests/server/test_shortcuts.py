"""A route is called directly only where FastAPI would have done nothing else."""

from typing import Annotated

import pytest
from fastapi import Cookie, Depends, Header, Path, Query, Request, Response
from fastapi.routing import APIRoute

from turnlog.server.shortcuts import with_shortcut

DIRECTLY, BY_FASTAPI = Response("directly"), Response("by FastAPI")


async def plain(
    request: Request, name: str, after: int | None = None, last_event_id: Annotated[int | None, Header()] = None
) -> Response:
    return DIRECTLY


async def checks_its_path(request: Request, name: Annotated[str, Path(max_length=1)]) -> Response: ...
async def converts_its_path(request: Request, name: int) -> Response: ...
async def needs_a_query(request: Request, name: str, q: str) -> Response: ...
async def has_a_default(request: Request, name: str, q: str | None = Query(None)) -> Response: ...
async def reads_a_cookie(request: Request, name: str, seen: Annotated[str | None, Cookie()] = None) -> Response: ...
async def has_a_dependency(
    request: Request, name: str, checked: Annotated[None, Depends(lambda: 1)] = None
) -> Response: ...
async def returns_data(request: Request, name: str) -> str: ...


async def answer(endpoint, query=b"", headers=(), **options):
    async def by_fastapi(request):
        return BY_FASTAPI

    scope = {"type": "http", "query_string": query, "headers": headers, "path_params": {"name": "a"}}
    return await with_shortcut(APIRoute("/{name}", endpoint, **options), by_fastapi)(Request(scope))


async def test_a_request_with_anything_to_parse_goes_through_fastapi():
    assert await answer(plain) is DIRECTLY
    assert await answer(plain, query=b"after=1") is BY_FASTAPI
    assert await answer(plain, headers=[(b"last-event-id", b"1")]) is BY_FASTAPI
    assert await answer(plain, dependencies=[Depends(lambda: None)]) is BY_FASTAPI


@pytest.mark.parametrize(
    "endpoint",
    [checks_its_path, converts_its_path, needs_a_query, has_a_default, reads_a_cookie, has_a_dependency, returns_data],
)
async def test_a_route_that_leaves_anything_to_fastapi_always_goes_through_it(endpoint):
    assert await answer(endpoint) is BY_FASTAPI
