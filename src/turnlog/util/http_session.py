"""The aiohttp session for outbound requests. It honors the proxy variables and one extra CA file."""

import os
import ssl
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from turnlog.util.network import CONNECT_TIMEOUT_S, check_ca_file, proxy_for, ssl_context

_ROUTE_CACHE_SIZE = 256
# A gateway's cookie or policy header can exceed aiohttp's default of 8 KiB.
_MAX_HEADER_BYTES = 64 * 1024


def open_session(ca_file: Path | None = None, environ: Mapping[str, str] = os.environ) -> aiohttp.ClientSession:
    """A session with no cookies, no cap on connections, and no time limit but the one on connecting.

    It picks the proxy for each request itself. Call this inside the event loop, and close what it returns.
    """
    if ca_file:
        check_ca_file(ca_file)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT_S),
        max_field_size=_MAX_HEADER_BYTES,
        request_class=_routed_request_class(ca_file, environ),
    )


def _routed_request_class(ca_file: Path | None, environ: Mapping[str, str]) -> type[aiohttp.ClientRequest]:
    # aiohttp's own `trust_env` takes two trips to a thread for each request, and sends what it finds in .netrc.

    @cache
    def trust() -> ssl.SSLContext:
        return ssl_context(ca_file)

    @lru_cache(_ROUTE_CACHE_SIZE)
    def route(scheme: str, authority: str) -> dict[str, Any]:
        proxy = proxy_for(f"{scheme}://{authority}", environ)
        options = _proxy_options(URL(proxy)) if proxy else {}
        if ca_file and (scheme == "https" or (proxy or "").startswith("https:")):
            options["ssl"] = trust()
        return options

    class RoutedRequest(aiohttp.ClientRequest):
        def __init__(self, method: str, url: URL, **options: Any) -> None:
            super().__init__(method, url, **options | route(url.scheme, url.raw_authority))

    return RoutedRequest


def _proxy_options(proxy: URL) -> dict[str, Any]:
    # aiohttp would encode the URL's credentials in Latin-1, and quote them in errors. It sends this header to the
    # proxy as Proxy-Authorization, with or without a tunnel.
    headers = {"Authorization": aiohttp.encode_basic_auth(proxy.user or "", proxy.password or "")}
    return {"proxy": proxy.with_user(None), "proxy_headers": headers if proxy.user or proxy.password else None}
