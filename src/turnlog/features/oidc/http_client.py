"""HTTP requests to the identity provider, limited in time and size. They follow no redirect, as some carry secrets."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path

import aiohttp

from turnlog.features.oidc.errors import ProviderUnavailable
from turnlog.util.errors import ConfigError
from turnlog.util.http_session import open_session
from turnlog.util.json_text import JsonObject, as_object, one_line, parse
from turnlog.util.units import MIB

logger = logging.getLogger(__name__)

TIMEOUT_S = 8
MAX_RESPONSE_BYTES = MIB


class ProviderHttpClient:
    def __init__(self, ca_file: Path | None, environ: Mapping[str, str]) -> None:
        self._ca_file, self._environ = ca_file, environ
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self, url: str, *, form: Mapping[str, str] | None = None, authorization: str | None = None
    ) -> tuple[int, JsonObject]:
        """Returns the status and the JSON object, which is empty if there is none. Raises ProviderUnavailable."""
        headers = {"accept": "application/json"} | ({"authorization": authorization} if authorization else {})
        try:
            self._session = self._session or open_session(self._ca_file, self._environ)
            method = "POST" if form else "GET"
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._session.request(method, url, data=form, headers=headers, allow_redirects=False) as response,
            ):
                if response.status >= 500 or response.status in (408, 429):
                    raise provider_unavailable(url, f"it answered HTTP {response.status}")
                return response.status, _object_in(await _read(url, response))
        except TimeoutError:
            raise provider_unavailable(url, "it did not answer in time") from None
        except (aiohttp.ClientConnectorError, ConfigError) as error:
            raise provider_unavailable(url, str(error)) from None
        except (aiohttp.ClientError, ValueError) as error:
            # The text of these may hold a header, or a proxy's password.
            raise provider_unavailable(url, f"the request failed with {type(error).__name__}") from None

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


def provider_unavailable(url: str, cause: str) -> ProviderUnavailable:
    """Log the cause and return a generic error, because the caller has not signed in."""
    logger.warning("the identity provider cannot be used at %s: %s", url, one_line(cause, 400))
    return ProviderUnavailable()


async def _read(url: str, response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            raise provider_unavailable(url, f"its answer is larger than {MAX_RESPONSE_BYTES} bytes")
    return bytes(body)


def _object_in(body: bytes) -> JsonObject:
    try:
        return as_object(parse(body))
    except ValueError:
        return {}
