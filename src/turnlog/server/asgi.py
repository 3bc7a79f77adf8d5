"""Builds the ASGI application from the core routes and those of the features."""

import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from turnlog.core.schemas.jobs import CALLBACKS_PATH
from turnlog.server import web_app
from turnlog.server.auth.authenticator import Authenticator
from turnlog.server.errors import add_problem_handlers
from turnlog.server.lazy_route import built_routes, lazy_router
from turnlog.server.openapi import event_schemas
from turnlog.server.routes import status, threads, turns
from turnlog.util.json_text import JsonObject

# For a request with cookies, a browser ignores `*` and exposes only the headers that are listed.
EXPOSED_HEADERS = ("retry-after", "content-disposition", "turn-id", "mcp-session-id")


class _Application(FastAPI):
    _describing = threading.Lock()

    def openapi(self) -> JsonObject:
        with self._describing:
            self.router.routes[:] = list(built_routes(self.routes))
            description = super().openapi()
            schemas = description["components"]["schemas"]
            if "TypedEvent" not in schemas:  # FastAPI caches the description
                schemas.update(event_schemas(schemas))
        return description


def build_app(
    authenticator: Authenticator, version: str, lifespan: Callable[[FastAPI], AbstractAsyncContextManager[None]]
) -> FastAPI:
    app = _Application(
        title="turnlog",
        version=version,
        lifespan=lifespan,
        # The OpenAPI document needs authentication, and the default docs pages load scripts from other hosts.
        openapi_url=None,
        redirect_slashes=False,
        telemetry={
            "tracing": False,
            "metrics": False,
            "logs": False,
            "operation_spans": False,
            "auto_configure": False,
        },
    )
    app.state.authenticator = authenticator
    add_problem_handlers(app)
    if origins := authenticator.server.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_credentials="*" not in origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*", *EXPOSED_HEADERS],
        )
    for router in (
        turns.router,
        lazy_router("turnlog.server.routes.calls", "/v1/calls"),
        threads.router,
        lazy_router("turnlog.server.routes.attachments", "/v1/attachments*"),
        web_app.router,
        web_app.sign_in_router,
        web_app.session_router,
        # Before `/users/{user_id}`, whose parameter would match any longer path.
        *(router for feature in authenticator.features for router in feature.routers()),
        lazy_router(
            "turnlog.server.routes.users",
            "/v1/users*",
            "/v1/outside/users",
            "/v1/tokens/*",
            "/v1/roles",
            "/v1/colleagues",
            "/v1/organisations",
        ),
        lazy_router("turnlog.server.routes.audit", "/v1/audit*"),
        lazy_router(
            "turnlog.server.routes.inputs",
            "/v1/inputs*",
            "/v1/threads/{id}/approvals",
            "/v1/threads/{id}/allowances/*",
            "/v1/threads/{id}/rejections",
        ),
        lazy_router("turnlog.server.routes.effects", "/v1/effects*", "/v1/threads/{id}/effects*"),
        lazy_router("turnlog.server.routes.tools", "/v1/tools*", "/v1/policy*"),
        lazy_router("turnlog.server.routes.connections", "/v1/connections*", "/v1/keys/rotate"),
        lazy_router("turnlog.server.routes.job_callbacks", f"{CALLBACKS_PATH}/*"),
        lazy_router("turnlog.server.routes.profiles", "/v1/profiles*"),
        lazy_router("turnlog.server.routes.usage", "/v1/usage"),
        lazy_router("turnlog.server.routes.shares", "/v1/shared", "/v1/threads/{id}/shares"),
        status.router,
        status.description_router,
        status.open_router,
    ):
        # `include_router` expects FastAPI's own routes, and would build them all at the first request.
        app.router.routes += router.routes
    return app
