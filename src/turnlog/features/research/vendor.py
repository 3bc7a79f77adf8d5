"""The base class of vendor clients.

It limits concurrency, retries on rate limits, and charges nothing for a refusal.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from turnlog.core.tools.context import ToolContext, internals_of
from turnlog.core.tools.errors import InvalidInput, OutcomeUnknown, Retryable
from turnlog.core.tools.return_types import describe_violations
from turnlog.features.research.settings import VendorSettings
from turnlog.util.json_text import JsonObject, parse
from turnlog.util.network import retry_after_s
from turnlog.util.units import MIB

if TYPE_CHECKING:
    import aiohttp

MAX_RESPONSE_BYTES = 16 * MIB
FIRST_PAUSE_S = 0.25
# The share of a call's time that may be spent waiting. The rest is for the response, because a request that times out
# may still be billed.
WAITING_SHARE = 0.5

SettingsT = TypeVar("SettingsT", bound=VendorSettings)
Shape = TypeVar("Shape", bound=BaseModel)


# These three are not ToolErrors, so they fail the turn: the model must not read them as "nothing was found".
class KeyRefused(Exception):
    """The vendor rejected the API key."""


class OutOfCredit(Exception):
    """The account has no credit left."""


class UnexpectedAnswer(Exception):
    """The response is not one that the vendor documents."""


@dataclass(frozen=True, slots=True)
class VendorResponse:
    """A vendor's HTTP response."""

    vendor: str
    status: int
    #: None if it is not JSON.
    body: Any
    retry_after_s: float | None = None

    def text_at(self, *path: str | int) -> str:
        """The string at this path in the body, or "". An error body may come from a proxy, and have any shape."""
        value = self.body
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            return ""
        return value if isinstance(value, str) else ""

    def read(self, shape: type[Shape], error_path: tuple[str | int, ...]) -> Shape:
        """Parse a 200 response. Any other status raises, with the vendor's message where that helps the model."""
        if self.status != 200:
            raise self._failure(self.text_at(*error_path))
        try:
            return shape.model_validate(self.body)
        except ValidationError as error:
            raise UnexpectedAnswer(f"{self.vendor}'s answer cannot be read: {describe_violations(error)}") from None

    def _failure(self, message: str) -> Exception:
        summary = f"{self.vendor} answered HTTP {self.status}."
        if self.status in (400, 422):
            return InvalidInput(f"{self.vendor} refused the request. {message}".strip())
        if self.status in (401, 403):
            return KeyRefused(f"{summary} Check the key that research.{self.vendor.lower()}.api_key_env names.")
        if self.status == 402:
            return OutOfCredit(summary)
        if self.status == 408 or self.status >= 500:
            return Retryable(f"{summary} Try again later.")
        return UnexpectedAnswer(f"{summary} Check research.{self.vendor.lower()}.base_url.")


class VendorClient(Generic[SettingsT]):
    """A research vendor's client. How a call ends, and whether it is charged, depends on the vendor's response:

    - No results: an empty list, charged. No such contact or company: `found: false`, free.
    - An outage or a lasting rate limit: `retryable_upstream`, free.
    - Refused arguments or a refused site: `invalid_input` or `unavailable`, free.
    - A fetched error page: `not_found` or `unavailable`, charged.
    - A lost connection, a timeout or over 16 MiB: `unavailable` or `timeout`, charged as an estimate.
    - A refused key or no credit: the turn fails, free.
    - An unknown form: the turn fails, charged as an estimate after a 200.

    An excerpt has up to 1,000 characters.
    """

    name: ClassVar[str]
    key_header: ClassVar[tuple[str, str]] = ("x-api-key", "{}")
    #: None if no request may be sent twice.
    rate_limit_status: ClassVar[int | None] = 429

    def __init__(self, settings: SettingsT, key: str, ca_file: Path | None) -> None:
        self.settings, self._ca_file = settings, ca_file
        header, form = self.key_header
        self._headers = {"accept": "application/json", header: form.format(key)}
        self._slots = asyncio.Semaphore(settings.max_in_flight)
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        ctx: ToolContext,
        path: str,
        *,
        body: JsonObject | None = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> VendorResponse:
        """Send a request, retrying while rate limited.

        A `body` makes it a POST. The caller reports a success's cost.
        """
        now = asyncio.get_running_loop().time
        start_by = now() + (ctx.deadline - datetime.now(UTC)).total_seconds() * WAITING_SHARE
        # A fault or a cancel with no reported cost is charged the tool's maximum, and a cancel does not wait for this
        # code. So a zero cost stays reported whenever no request is in flight and none has succeeded.
        costs, pause_s = internals_of(ctx).costs_nano_usd, FIRST_PAUSE_S
        costs.append(0)
        while True:
            async with self._slot(start_by):
                costs.pop()
                response = await self._send(path, body, query, {**self._headers, **(headers or {})})
            if response.status != 200:
                costs.append(0)
            if response.status != self.rate_limit_status:
                return response
            # Jitter, so that calls that were refused together do not retry together.
            wait_s = max(response.retry_after_s or 0, pause_s * random.uniform(0.5, 1))
            if now() + wait_s >= start_by:
                raise Retryable(f"{self.name}'s rate limit is reached. Try again later.")
            await asyncio.sleep(wait_s)
            pause_s *= 2

    async def aclose(self) -> None:
        session, self._session = self._session, None
        # The next start may be in another event loop.
        self._slots = asyncio.Semaphore(self.settings.max_in_flight)
        if session:
            await session.close()

    @asynccontextmanager
    async def _slot(self, start_by: float) -> AsyncIterator[None]:
        slots = self._slots
        try:
            async with asyncio.timeout_at(start_by):
                await slots.acquire()
        except TimeoutError:
            raise Retryable(f"Too many calls to {self.name} are in flight. Try again later.") from None
        try:
            yield
        finally:
            slots.release()

    async def _send(
        self, path: str, body: JsonObject | None, query: Mapping[str, str] | None, headers: Mapping[str, str]
    ) -> VendorResponse:
        import aiohttp  # slow to load, and most servers have no vendor

        from turnlog.util.http_session import open_session

        self._session = self._session or open_session(self._ca_file)
        method, url = "POST" if body else "GET", self.settings.base_url + path
        try:
            # A redirect would leak the key.
            async with self._session.request(
                method, url, json=body, params=query, headers=headers, allow_redirects=False
            ) as response:
                content = await self._content_of(response)
        # Report only the type: the message may contain a header or a proxy's password.
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            raise Retryable(f"{self.name} cannot be reached ({type(error).__name__}).") from None
        except aiohttp.ClientError as error:
            raise OutcomeUnknown(f"{self.name}'s answer broke off ({type(error).__name__}).") from None
        try:
            value = parse(content)
        except ValueError:
            value = None
        return VendorResponse(self.name, response.status, value, retry_after_s(response.headers))

    async def _content_of(self, response: "aiohttp.ClientResponse") -> bytes:
        content = bytearray()
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > MAX_RESPONSE_BYTES:
                raise OutcomeUnknown(f"{self.name}'s answer is larger than {MAX_RESPONSE_BYTES // MIB} MiB.")
        return bytes(content)
