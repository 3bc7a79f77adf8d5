"""The state of a sign-in while the browser is at the provider.

It is in a signed cookie, so any process can finish it.
"""

import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import astuple, dataclass, field
from hashlib import sha256
from secrets import token_urlsafe
from urllib.parse import urlsplit

from fastapi import Request, Response

from turnlog.features.oidc.errors import FlowFailed
from turnlog.util.json_text import decode, encode

LIFETIME_S = 900
# Each tab has a cookie of its own. Too many would make a request that proxies refuse.
MAX_OPEN_FLOWS = 4

_COOKIE_PREFIX = "turnlog_oidc_"


@dataclass(frozen=True, slots=True)
class SignInFlow:
    #: This server's URL, as the browser reaches it.
    address: str
    next_page: str
    expires_at: float = field(default_factory=lambda: time.time() + LIFETIME_S)
    state: str = field(default_factory=token_urlsafe)
    nonce: str = field(default_factory=token_urlsafe)
    verifier: str = field(default_factory=token_urlsafe, repr=False)

    @property
    def redirect_uri(self) -> str:
        return f"{self.address}/v1/oidc/callback"

    @property
    def challenge(self) -> str:
        return _base64(sha256(self.verifier.encode()).digest())


def save_flow(request: Request, response: Response, flow: SignInFlow, secret: str) -> None:
    # A browser sends its oldest cookies first.
    newest_first = [name for name in reversed(request.cookies) if _is_cookie_name(name)]
    for name in newest_first[MAX_OPEN_FLOWS - 1 :]:
        _set_cookie(response, flow.address, name, "")
    body = _base64(encode(astuple(flow)))
    _set_cookie(response, flow.address, _cookie_name(flow.state), f"{body}.{_signature(body, secret)}")


def load_flow(request: Request, state: str, secret: str) -> SignInFlow:
    body, _, signature = request.cookies.get(_cookie_name(state), "").partition(".")
    if body and not hmac.compare_digest(signature.encode(), _signature(body, secret).encode()):
        raise FlowFailed("expired", "The sign-in's cookie is not ours. Do all processes share TURNLOG_TOKEN?")
    flow = SignInFlow(*decode(urlsafe_b64decode(f"{body}=="))) if body else None
    if flow is None or flow.state != state or flow.expires_at < time.time():
        raise FlowFailed("expired", "The sign-in took too long, is over, or began in another browser.")
    return flow


def clear_flow(response: Response, address: str, state: str) -> None:
    _set_cookie(response, address, _cookie_name(state), "")


def _cookie_name(state: str) -> str:
    return _COOKIE_PREFIX + sha256(state.encode()).hexdigest()[:12]


def _is_cookie_name(name: str) -> bool:
    return name.startswith(_COOKIE_PREFIX) and name.isascii() and name.isidentifier()


def _set_cookie(response: Response, address: str, name: str, value: str) -> None:
    """An empty value deletes the cookie. SameSite is Lax, because the return from the provider is cross-site."""
    parts, max_age = urlsplit(address), LIFETIME_S if value else 0
    path, secure = f"{parts.path}/v1/oidc", parts.scheme == "https"
    response.set_cookie(name, value, max_age, path=path, secure=secure, httponly=True, samesite="lax")


def _signature(body: str, secret: str) -> str:
    return _base64(hmac.digest(secret.encode(), f"oidc flow {body}".encode(), "sha256"))


def _base64(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")
