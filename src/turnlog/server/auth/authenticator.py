"""Authenticates requests.

Before an authenticated route runs, the server is running, the caller is known and within the rate limit, and a JSON
body is within the size limits.
"""

import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from turnlog.core.config.settings import LimitSettings, ServerSettings
from turnlog.core.errors import Problem, RateLimited
from turnlog.core.feature import Feature, FeatureContext, not_running
from turnlog.core.identity.caller import Access, Caller
from turnlog.core.identity.rights import common_rights
from turnlog.server.auth.access_monitor import MonitoredResponse
from turnlog.server.auth.origins import check_origin
from turnlog.server.auth.session import authenticate_cookie
from turnlog.server.auth.tokens import PREFIX
from turnlog.server.services import Services
from turnlog.util.callbacks import call_host
from turnlog.util.json_text import parse
from turnlog.util.large_values import in_thread_if_large
from turnlog.util.rate_limiter import RateLimiter

ORG_PARAMS = {"org", "org_id"}
#: The key of an in-process client's caller in the ASGI scope, which no request from a network can set.
IN_PROCESS_CALLER = "turnlog.caller"

Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]


@dataclass(slots=True)
class Authenticator:
    """Identifies the caller from a token, a session cookie, a feature or the host's `authenticate`."""

    limits: LimitSettings
    server: ServerSettings
    authenticate: Authenticate | None
    owner: Caller
    context: FeatureContext
    features: Sequence[Feature]
    owner_token: str | None = None
    rate_limiter: RateLimiter | None = None
    services: Services | None = None

    def running_services(self) -> Services:
        if self.services is None:
            raise not_running()
        return self.services

    def is_owner_token(self, token: str) -> bool:
        return bool(self.owner_token) and hmac.compare_digest(token.strip().encode(), str(self.owner_token).encode())

    async def identify(self, request: Request) -> Access:
        if caller := request.scope.get(IN_PROCESS_CALLER):
            return await self._access_in_process(caller)
        if (token := bearer_token(request)) is None:
            # A browser sends cookies automatically, even with a request from another site's page.
            check_origin(request, self.server)
            access = await authenticate_cookie(request, self)
        else:
            access = await self.authenticate_token(token) or await self._access_from_features(token)
        if (access := access or await self._access_from_host(request)) is None:
            raise Problem(401, "unauthorized", "Send a valid token as `Authorization: Bearer …`.")
        return access

    async def authenticate_token(self, token: str) -> Access | None:
        """Return the access of the owner's token or of a token that this server issued, and None for any other."""
        if self.is_owner_token(token):
            return Access(self.owner)
        return await self.running_services().tokens.authenticate_token(token.strip())

    def count_request(self, caller: Caller) -> None:
        if self.rate_limiter and (wait_s := self.rate_limiter.take((caller.org_id, caller.user_id))):
            raise RateLimited("requests", self.rate_limiter.limit, wait_s)

    async def _access_in_process(self, caller: Caller) -> Access:
        if (caller.org_id, caller.user_id) != (self.owner.org_id, self.owner.user_id):
            return await self.running_services().users.in_process(caller)
        if caller == self.owner:
            return Access(self.owner)
        return Access(replace(self.owner, rights=common_rights(self.owner.rights, caller.rights)), scopes=caller.rights)

    async def _access_from_features(self, token: str) -> Access | None:
        for feature in () if token.startswith(PREFIX) else self.features:
            if access := await feature.authenticate(token):
                return access
        return None

    async def _access_from_host(self, request: Request) -> Access | None:
        caller = await call_host(self.authenticate, request) if self.authenticate else None
        if caller is None:
            return None
        if not isinstance(caller, Caller):
            raise TypeError(f"authenticate must return a Caller or None, not {type(caller).__name__}")
        return await self.running_services().users.from_host(caller)


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


class AuthenticatedRequest(Request):
    """A request whose caller has been identified."""

    access: Access
    services: Services
    limits: LimitSettings
    _parsed: Any = None

    @property
    def caller(self) -> Caller:
        return self.access.caller

    async def json(self) -> Any:
        return self._parsed

    async def read_json(self) -> None:
        if body := await self.read_limited_body(self.limits.request_bytes, "limits.request_bytes"):
            try:
                self._parsed = await in_thread_if_large(body, lambda: parse(body, self.limits.json_depth, exact=True))
            except ValueError as error:
                raise Problem(400, "invalid_json", f"The body is not acceptable JSON: {error}.") from None

    async def read_limited_body(self, max_bytes: int, setting: str) -> bytes:
        # The client controls how long this takes, and could keep a request open until after its access ends.
        async with self.services.access_monitor.during(self.access):
            self._body = await read_body(self, max_bytes, setting)
        return self._body


async def read_body(request: Request, max_bytes: int, setting: str) -> bytes:
    return b"".join([chunk async for chunk in read_chunks(request, max_bytes, setting)])


async def read_chunks(request: Request, max_bytes: int, setting: str) -> AsyncIterator[bytes]:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > max_bytes:
        raise _too_large(max_bytes, setting)
    size = 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > max_bytes:
                raise _too_large(max_bytes, setting)
            yield chunk
    except ClientDisconnect:
        raise Problem(400, "incomplete_request", "The connection closed before the body ended.") from None


def _too_large(max_bytes: int, setting: str) -> Problem:
    return Problem(413, "request_too_large", f"The body is larger than {max_bytes} bytes ({setting}).")


class AuthenticatedRoute(APIRoute):
    """A route that identifies the caller before it reads the body, and ends a stream if access ends."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def authenticate_and_handle(request: Request) -> Response:
            authenticator: Authenticator = request.app.state.authenticator
            authenticated = AuthenticatedRequest(request.scope, request.receive)
            authenticated.services, authenticated.limits = authenticator.running_services(), authenticator.limits
            authenticated.access = await authenticator.identify(authenticated)
            authenticator.count_request(authenticated.caller)
            _reject_unsupported_owner(authenticated, self)
            if self.body_field:
                await authenticated.read_json()
                if "json" not in request.headers.get("content-type", "").lower() and await authenticated.body():
                    raise Problem(415, "not_json", "Send the body with `Content-Type: application/json`.")
            response = await handle(authenticated)
            response.headers.setdefault("cache-control", "no-store")
            response.headers["x-content-type-options"] = "nosniff"
            # Only a response that is sent in pieces has no `body`.
            if hasattr(response, "body"):
                return response
            return MonitoredResponse(response, authenticated.services.access_monitor, authenticated.access)

        return authenticate_and_handle


def _reject_unsupported_owner(request: Request, route: APIRoute) -> None:
    """If `owner` or `org` were ignored, the request would act on the caller's own thread or user of the same id."""
    if not request.scope["query_string"]:
        return
    accepted = {parameter.alias for parameter in route.dependant.query_params}
    unknown = request.query_params.keys() - accepted
    if "owner" in unknown:
        raise Problem(403, "read_only", "Another user's thread can only be read. This route takes no `owner`.")
    if wrong := unknown & ORG_PARAMS:
        right = accepted & ORG_PARAMS
        advice = f"Name the organisation in `{min(right)}`." if right else "It stays within your own organisation."
        raise Problem(422, "invalid_request", f"This route takes no `{min(wrong)}`. {advice}")
