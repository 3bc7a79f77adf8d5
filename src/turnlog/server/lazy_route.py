"""Routes that are imported and built at their first request, since most servers use few of them."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from importlib import import_module
from typing import Any

from fastapi.routing import APIRoute, APIRouter
from starlette.routing import BaseRoute, Match, Route
from starlette.types import Receive, Scope, Send


class LazyRoute(Route):
    """Matches a path and a method, and passes the request to a route of `route_class`, built with these arguments."""

    def __init__(
        self,
        route_class: type[APIRoute],
        path: str,
        endpoint: Callable[..., Any],
        methods: Iterable[str] | None,
        **options: Any,
    ) -> None:
        super().__init__(path, endpoint, name=options["name"])
        # Starlette would add HEAD, which FastAPI does not.
        self.methods = {method.upper() for method in methods or ["GET"]}
        self._build = partial(route_class, path, endpoint, methods=self.methods, **options)

    @cached_property
    def built(self) -> APIRoute:
        return self._build()

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self.built
        await self.built.handle(scope, receive, send)


class LazyModule(BaseRoute):
    """The routes of all routers in a module. It is imported at the first request that matches one of the paths."""

    def __init__(self, module: str, paths: Iterable[str]) -> None:
        self._module, self._paths = module, paths

    @cached_property
    def _patterns(self) -> list[Route]:
        return [Route(path.replace("*", "{rest:path}"), self) for path in self._paths]

    @cached_property
    def routes(self) -> list[Route]:
        routers = (value for value in vars(import_module(self._module)).values() if isinstance(value, APIRouter))
        routes = [route for router in routers for route in router.routes if isinstance(route, Route)]
        for route in routes:
            if not any(pattern.path_regex.match(route.path) for pattern in self._patterns):
                raise ValueError(f"Add a path for {route.path} to lazy_router({self._module!r}).")
        return routes

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if all(pattern.matches(scope)[0] is Match.NONE for pattern in self._patterns):
            return Match.NONE, {}
        found = ((route, *route.matches(scope)) for route in self.routes)
        route, match, child_scope = max(found, key=lambda one: one[1].value)
        return match, {**child_scope, "route": route}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await scope["route"].handle(scope, receive, send)


def lazy_router(module: str, *paths: str) -> APIRouter:
    """A router for a module's routes, which `paths` must cover. In a path, one `*` stands for any text."""
    return APIRouter(routes=[LazyModule(module, paths)])


def built_routes(routes: Iterable[BaseRoute]) -> Iterator[BaseRoute]:
    """Yield the routes, with each lazy one replaced by what it stands for."""
    for route in routes:
        if isinstance(route, LazyModule):
            yield from built_routes(route.routes)
        else:
            yield route.built if isinstance(route, LazyRoute) else route
