"""What the provider publishes: its addresses and its keys. Fetched on first use, and renewed at a bounded rate."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass

from turnlog.features.oidc.errors import ProviderUnavailable
from turnlog.features.oidc.keys import Keys
from turnlog.features.oidc.settings import is_protected
from turnlog.features.oidc.transport import Transport, unusable
from turnlog.util.json_text import JsonObject
from turnlog.util.units import DAY_S

BETWEEN_FETCHES_S = 5
FRESH_S = 600
# During an outage, cached keys stay valid for this long.
USABLE_S = DAY_S


@dataclass(frozen=True, slots=True)
class Published:
    """The provider's discovery document and signing keys."""
    #: As the provider spells it, which may be with a slash at the end.
    issuer: str
    metadata: JsonObject
    keys: Keys

    def endpoint(self, name: str) -> str:
        return _endpoint(self.issuer, self.metadata, name)


class Discovery:
    """Caches the provider's metadata."""
    def __init__(self, issuer: str, transport: Transport) -> None:
        self._issuer, self._transport = issuer, transport
        self._known: Published | None = None
        self._fetched_at = self._tried_at = -math.inf
        self._fetch: asyncio.Task[Published | None] | None = None

    async def current(self) -> Published:
        """The cached metadata. This waits for the provider only if nothing usable is cached."""
        age_s = time.monotonic() - self._fetched_at
        if self._known is None or age_s > USABLE_S:
            return await self.renewed()
        if age_s > FRESH_S:
            self._latest_fetch()
        return self._known

    async def renewed(self) -> Published:
        """Metadata that is at most a few seconds old."""
        # Shielded, since other requests wait for the same fetch.
        if published := await asyncio.shield(self._latest_fetch()):
            return published
        raise ProviderUnavailable

    async def aclose(self) -> None:
        fetch, self._fetch = self._fetch, None
        if fetch:
            fetch.cancel()
            await asyncio.wait([fetch])

    def _latest_fetch(self) -> asyncio.Task[Published | None]:
        if self._fetch is None or (self._fetch.done() and time.monotonic() - self._tried_at >= BETWEEN_FETCHES_S):
            self._fetch = asyncio.create_task(self._try_to_fetch())
        return self._fetch

    async def _try_to_fetch(self) -> Published | None:
        published = None
        with suppress(ProviderUnavailable):
            published = self._known = await self._fetch_all()
            self._fetched_at = time.monotonic()
        self._tried_at = time.monotonic()
        return published

    async def _fetch_all(self) -> Published:
        metadata = await self._get(f"{self._issuer}/.well-known/openid-configuration")
        issuer = metadata.get("issuer")
        if not isinstance(issuer, str) or issuer.rstrip("/") != self._issuer:
            raise unusable(self._issuer, f"it calls itself {issuer!r}, which is not oidc.issuer")
        keys_url = _endpoint(issuer, metadata, "jwks_uri")
        if not (keys := Keys(await self._get(keys_url))):
            raise unusable(keys_url, "it lists no public key for signatures")
        return Published(issuer, metadata, keys)

    async def _get(self, url: str) -> JsonObject:
        status, document = await self._transport.ask(url)
        if status != 200 or not document:
            raise unusable(url, f"it answered HTTP {status}, and not with the JSON document")
        return document


def _endpoint(issuer: str, metadata: JsonObject, name: str) -> str:
    url = metadata.get(name)
    if not isinstance(url, str) or not is_protected(url):
        raise unusable(issuer, f"its {name} is missing, or does not use HTTPS")
    return url
