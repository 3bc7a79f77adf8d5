"""HTTP routes for signing in through an OpenID Connect provider.

Browsers use the authorization code flow with PKCE, within 15 minutes. A host's page can link to
`/v1/oidc/start?next=%23/usage`. A failure redirects to `#/sign-in?failed=CODE`. The code is `expired`, `denied`,
`provider_error` or an error code, and the server's log has details.
"""

import logging
import re
from typing import TYPE_CHECKING
from urllib.parse import urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from turnlog.core.errors import Problem
from turnlog.core.schemas.threads import Resource
from turnlog.features.oidc.service import OidcService, user_of
from turnlog.features.oidc.sign_in_state import SignInFlow, clear_flow, load_flow, save_flow
from turnlog.server.auth.authenticator import Authenticator
from turnlog.server.auth.origins import server_url
from turnlog.server.auth.session import begin_session
from turnlog.server.routing import api_router

if TYPE_CHECKING:
    from turnlog.features.oidc.provider import OidcProvider

logger = logging.getLogger(__name__)

# Only a fragment is accepted, so the redirect cannot leave the web app.
_PAGE = re.compile(r"#/[!-~]{0,500}")

# These routes need no authentication, because their callers have not signed in yet.
router = api_router("sign-in")


class OidcOffer(Resource, frozen=True):
    label: str


class SignInOffers(Resource, frozen=True):
    oidc: OidcOffer | None


@router.get("/sign-in")
async def list_sign_in_offers(request: Request) -> SignInOffers:
    """List the ways to sign in other than a token. This route needs no authentication."""
    authenticator: Authenticator = request.app.state.authenticator
    settings = authenticator.context.services.get(OidcService).settings
    return SignInOffers(oidc=OidcOffer(label=settings.label) if settings.client_id else None)


@router.get("/oidc/start", include_in_schema=False)
async def start_oidc_sign_in(request: Request) -> Response:
    """Redirect the browser to the identity provider."""
    authenticator: Authenticator = request.app.state.authenticator
    provider, address = _provider_for_browsers(authenticator), server_url(request, authenticator.server)
    page = wanted if _PAGE.fullmatch(wanted := request.query_params.get("next", "")) else "#/"
    # The cookie must be set on the host that the browser comes back to. Only once, as a proxy may rewrite `Host`.
    if urlsplit(address).netloc != request.url.netloc and "moved" not in request.query_params:
        return _redirect(f"{address}/v1/oidc/start?{urlencode({'next': page, 'moved': 1})}")
    flow = SignInFlow(address, page)
    try:
        response = _redirect(await provider.authorization_url(flow))
    except Problem as problem:
        if "text/html" not in request.headers.get("accept", ""):
            raise
        return _failure_page(address, problem)
    save_flow(request, response, flow, str(authenticator.owner_token))
    return response


@router.get("/oidc/callback", include_in_schema=False)
async def finish_oidc_sign_in(request: Request) -> Response:
    """Complete the sign-in when the browser returns from the identity provider, and start a session."""
    authenticator: Authenticator = request.app.state.authenticator
    provider, address = _provider_for_browsers(authenticator), server_url(request, authenticator.server)
    services = authenticator.running_services()
    state = request.query_params.get("state", "")
    try:
        flow = load_flow(request, state, str(authenticator.owner_token))
        user = await user_of(services, await provider.finish(flow, request.query_params))
        response = _redirect(f"{address}/{flow.next_page}")
        lifetime_s = authenticator.context.services.get(OidcService).settings.session_s
        await begin_session(request, response, authenticator, user, how="oidc", lifetime_s=lifetime_s)
    except Problem as problem:
        logger.warning("a sign-in through the identity provider failed with %s: %s", problem.code, problem.detail)
        await services.tokens.audit_failed_sign_in("oidc")
        response = _failure_page(address, problem)
    clear_flow(response, address, state)
    return response


def _provider_for_browsers(authenticator: Authenticator) -> "OidcProvider":
    authenticator.running_services()
    oidc = authenticator.context.services.get(OidcService)
    if not (oidc.provider and oidc.settings.client_id):
        raise Problem(404, "not_found", "This server has no single sign-on. See oidc.client_id.")
    return oidc.provider


def _failure_page(address: str, problem: Problem) -> Response:
    """Redirect with only the error code. A message in the URL would let any link put text on our page."""
    return _redirect(f"{address}/#/sign-in?failed={problem.code}")


def _redirect(url: str) -> Response:
    return RedirectResponse(url, 303, {"cache-control": "no-store", "referrer-policy": "no-referrer"})
