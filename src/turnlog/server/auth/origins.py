"""Where a browser finds this server, which may be mounted or behind a proxy, and whose pages may write to it."""

from urllib.parse import quote, urlsplit

from fastapi import Request

from turnlog.core.config.settings import ServerSettings
from turnlog.core.errors import Problem

LOOPBACK_HOSTS = frozenset({"localhost", "127.0.0.1", "[::1]"})

_LEFT_ALONE_BY_BROWSERS = "/:@!$&'()*+,="


class CrossOrigin(Problem):
    def __init__(self) -> None:
        super().__init__(403, "cross_origin", "A page from another origin may not do this. See server.cors_origins.")


def mount_path(request: Request) -> str:
    """As it is spelt in a URL. Empty if the server is not mounted."""
    return quote(request.scope.get("root_path", "").rstrip("/"), _LEFT_ALONE_BY_BROWSERS)


def own_address(request: Request, server: ServerSettings) -> str:
    """With the mount's path, and no slash at the end."""
    return server.public_url or f"{request.url.scheme}://{request.url.netloc}{mount_path(request)}"


def check_origin(request: Request, server: ServerSettings) -> None:
    """For a request that may rely on cookies. Browsers name the origin of every write, and programs name none."""
    origin, installation = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if request.method in ("GET", "HEAD") or installation == "same-origin" or (origin is None and installation is None):
        return
    # Over plain HTTP a browser sends no Sec-Fetch-Site, and the host is all there is to go by.
    same_host = installation is None and (origin or "").partition("://")[2] == request.headers.get("host")
    if not same_host and origin not in _configured_origins(server):
        raise CrossOrigin


def check_origin_against_rebinding(request: Request, server: ServerSettings) -> None:
    """As MCP demands. An origin that equals the Host counts only on loopback: any other name can be pointed here."""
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
