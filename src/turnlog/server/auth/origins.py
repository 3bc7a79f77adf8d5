"""The server's address as a browser sees it, and the checks against cross-origin requests."""

from urllib.parse import quote, urlsplit

from fastapi import Request

from turnlog.core.config.settings import ServerSettings
from turnlog.core.errors import Problem

LOOPBACK_HOSTS = frozenset({"localhost", "127.0.0.1", "[::1]"})

_UNESCAPED_BY_BROWSERS = "/:@!$&'()*+,="


class CrossOrigin(Problem):
    def __init__(self) -> None:
        super().__init__(403, "cross_origin", "A page from another origin may not do this. See server.cors_origins.")


def mount_path(request: Request) -> str:
    """Return the URL-encoded path that the server is mounted under, or an empty string."""
    return quote(request.scope.get("root_path", "").rstrip("/"), _UNESCAPED_BY_BROWSERS)


def server_url(request: Request, server: ServerSettings) -> str:
    """Return the server's URL, with the mount path and no trailing slash."""
    return server.public_url or f"{request.url.scheme}://{request.url.netloc}{mount_path(request)}"


def check_origin(request: Request, server: ServerSettings) -> None:
    """Reject a cross-origin write that may rely on cookies. Browsers send `Origin`, and programs do not."""
    origin, fetch_site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if request.method in ("GET", "HEAD") or fetch_site == "same-origin" or (origin is None and fetch_site is None):
        return
    # Over plain HTTP a browser sends no Sec-Fetch-Site, so only the host can be compared.
    same_host = fetch_site is None and (origin or "").partition("://")[2] == request.headers.get("host")
    if not same_host and origin not in _configured_origins(server):
        raise CrossOrigin


def check_origin_against_rebinding(request: Request, server: ServerSettings) -> None:
    """Check the origin as MCP requires, against DNS rebinding.

    An origin that equals the Host is trusted only on loopback, because any other name can be pointed at this server.
    """
    origin, host = request.headers.get("origin"), request.headers.get("host", "")
    if origin is None:
        return
    trusted = _configured_origins(server)
    if {host, host.rpartition(":")[0]} & LOOPBACK_HOSTS:
        trusted.add(f"{request.scope['scheme']}://{host}")
    if origin not in trusted:
        raise CrossOrigin


def _configured_origins(server: ServerSettings) -> set[str]:
    public = urlsplit(server.public_url or "")
    return {*server.cors_origins, f"{public.scheme}://{public.netloc}".lower()} - {"*", "://"}
