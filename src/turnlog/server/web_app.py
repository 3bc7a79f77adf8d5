"""Routes for the web app: its static files, which need no token, and signing in and out."""

import asyncio
import gzip
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.server.auth import session
from turnlog.server.auth.authenticator import AuthenticatedRequest, Authenticator, bearer_token
from turnlog.server.errors import PROBLEM_RESPONSES
from turnlog.server.routing import api_router, authenticated_router

STATIC = Path(__file__).with_name("static")

# External images are allowed because the app loads one only when the user clicks it.
PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; connect-src 'self'; "
        "img-src 'self' blob: data: https: http:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "vary": "accept-encoding",
}
# Not from `mimetypes`, whose results depend on the machine.
MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".png": "image/png",
    ".woff2": "font/woff2",
}

router = api_router("web", "", include_in_schema=False)
session_router = authenticated_router("session")
# Not an authenticated router, which would reject a wrong token before the failure could be audited.
sign_in_router = api_router("session", responses=PROBLEM_RESPONSES)


class _StaticFile(NamedTuple):
    plain: bytes
    gzipped: bytes


class _Bundle:
    """The built files, each read and compressed once. A requested name is only a lookup key, never a path."""

    def __init__(self) -> None:
        self._loaded: dict[str, _StaticFile] = {}

    @cached_property
    def _paths(self) -> dict[str, Path]:
        return {path.relative_to(STATIC).as_posix(): path for path in STATIC.rglob("*") if path.is_file()}

    async def respond(self, request: Request, name: str, cache_control: str) -> Response:
        if (path := self._paths.get(name)) is None:
            raise ResourceNotFound("file", name)
        file = self._loaded[name] = self._loaded.get(name) or await asyncio.to_thread(_load, path)
        headers, media_type = PAGE_HEADERS | {"cache-control": cache_control}, MEDIA_TYPES.get(path.suffix)
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(file.gzipped, headers=headers | {"content-encoding": "gzip"}, media_type=media_type)
        return Response(file.plain, headers=headers, media_type=media_type)


def _load(path: Path) -> _StaticFile:
    content = path.read_bytes()
    return _StaticFile(content, gzip.compress(content))


_BUNDLE = _Bundle()


@router.api_route("/", methods=["GET", "HEAD"])
async def page(request: Request, token: str | None = None) -> Response:
    if token is None:
        return await _BUNDLE.respond(request, "index.html", "no-cache")
    # The sign-in link. The redirect takes the token out of the address bar.
    authenticator: Authenticator = request.app.state.authenticator
    access = await authenticator.authenticate_token(token)
    response = RedirectResponse("./" if access else "./#/sign-in?failed", 303, {"cache-control": "no-store"})
    if access:
        authenticator.count_request(access.caller)
        await session.begin_session(request, response, authenticator, access, how="link", lifetime_s=session.LIFETIME_S)
    else:
        await authenticator.running_services().tokens.audit_failed_sign_in("link")
    return response


@router.get("/assets/{name}")
async def asset(request: Request, name: str) -> Response:
    return await _BUNDLE.respond(request, f"assets/{name}", "public, max-age=31536000, immutable")


@sign_in_router.post("/session", status_code=204)
async def sign_in(request: Request, response: Response) -> None:
    """Exchange a bearer token for the web app's session cookie.

    The cookie is HttpOnly, and lasts up to 30 days.
    """
    authenticator: Authenticator = request.app.state.authenticator
    token = bearer_token(request)
    if token and (access := await authenticator.authenticate_token(token)):
        authenticator.count_request(access.caller)
        return await session.begin_session(
            request, response, authenticator, access, how="token", lifetime_s=session.LIFETIME_S
        )
    if token:
        await authenticator.running_services().tokens.audit_failed_sign_in("token")
    await authenticator.identify(request)
    raise Problem(403, "forbidden", "Only one of this server's own tokens can be traded for a cookie.")


@session_router.delete("/session", status_code=204)
async def sign_out(request: AuthenticatedRequest, response: Response) -> None:
    """End the session, and clear its cookie."""
    await session.end_session(request, response, request.app.state.authenticator)
