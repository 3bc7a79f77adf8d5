"""OIDC discovery: the provider's endpoints and signing keys, fetched on first use and refreshed at a limited rate."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jwt

from turnlog.features.oidc.errors import ProviderUnavailable
from turnlog.features.oidc.http_client import ProviderHttpClient, provider_unavailable
from turnlog.features.oidc.settings import is_secure_url
from turnlog.util.json_text import JsonObject
from turnlog.util.units import DAY_S

BETWEEN_FETCHES_S = 5
FRESH_S = 600
# During an outage, cached keys stay valid for this long.
USABLE_S = DAY_S


# Not `none`, and no HMAC: with one, anybody could sign by using the public key as the secret.
_BY_KEY_TYPE = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
    ("OKP", "Ed448"): ("EdDSA",),
}
ALGORITHMS = tuple(name for names in _BY_KEY_TYPE.values() for name in names)
MAX_KEYS = 100


class SigningKeys:
    """The provider's public keys, each bound to the algorithms that it may be used with."""

    def __init__(self, key_set: JsonObject) -> None:
        listed = key_set.get("keys")
        self._keys = [key for jwk in listed[:MAX_KEYS] for key in _usable(jwk)] if isinstance(listed, list) else []

    def __bool__(self) -> bool:
        return bool(self._keys)

    def matching(self, algorithm: str, key_id: str | None) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key.algorithm_name == algorithm and key_id in (None, key.key_id)]

    def has(self, key_id: str | None) -> bool:
        return key_id is not None and any(key.key_id == key_id for key in self._keys)


def _usable(jwk: Any) -> Iterator[jwt.PyJWK]:
    """Skip a malformed key, so that the others still work. Also skip one whose private part is published."""
    with suppress(jwt.PyJWTError, TypeError, ValueError):
        if isinstance(jwk, dict) and jwk.get("use", "sig") == "sig" and "d" not in jwk:
            for algorithm in _BY_KEY_TYPE.get((jwk.get("kty", ""), jwk.get("crv")), ()):
                if jwk.get("alg", algorithm) == algorithm:
                    yield jwt.PyJWK(jwk, algorithm)


@dataclass(frozen=True, slots=True)
class ProviderMetadata:
    """The provider's discovery document and signing keys."""

    #: As the provider spells it, which may be with a slash at the end.
    issuer: str
    metadata: JsonObject
    keys: SigningKeys

    def endpoint(self, name: str) -> str:
        return _endpoint(self.issuer, self.metadata, name)


class MetadataCache:
    """Caches the provider's metadata."""

    def __init__(self, issuer: str, http: ProviderHttpClient) -> None:
        self._issuer, self._http = issuer, http
        self._known: ProviderMetadata | None = None
        self._fetched_at = self._tried_at = -math.inf
        self._fetch: asyncio.Task[ProviderMetadata | None] | None = None

    async def current(self) -> ProviderMetadata:
        """The cached metadata. This waits for the provider only if nothing usable is cached."""
        age_s = time.monotonic() - self._fetched_at
        if self._known is None or age_s > USABLE_S:
            return await self.renewed()
        if age_s > FRESH_S:
            self._latest_fetch()
        return self._known

    async def renewed(self) -> ProviderMetadata:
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

    def _latest_fetch(self) -> asyncio.Task[ProviderMetadata | None]:
        if self._fetch is None or (self._fetch.done() and time.monotonic() - self._tried_at >= BETWEEN_FETCHES_S):
            self._fetch = asyncio.create_task(self._try_to_fetch())
        return self._fetch

    async def _try_to_fetch(self) -> ProviderMetadata | None:
        published = None
        with suppress(ProviderUnavailable):
            published = self._known = await self._fetch_all()
            self._fetched_at = time.monotonic()
        self._tried_at = time.monotonic()
        return published

    async def _fetch_all(self) -> ProviderMetadata:
        metadata = await self._get(f"{self._issuer}/.well-known/openid-configuration")
        issuer = metadata.get("issuer")
        if not isinstance(issuer, str) or issuer.rstrip("/") != self._issuer:
            raise provider_unavailable(self._issuer, f"it calls itself {issuer!r}, which is not oidc.issuer")
        keys_url = _endpoint(issuer, metadata, "jwks_uri")
        if not (keys := SigningKeys(await self._get(keys_url))):
            raise provider_unavailable(keys_url, "it lists no public key for signatures")
        return ProviderMetadata(issuer, metadata, keys)

    async def _get(self, url: str) -> JsonObject:
        status, document = await self._http.request(url)
        if status != 200 or not document:
            raise provider_unavailable(url, f"it answered HTTP {status}, and not with the JSON document")
        return document


def _endpoint(issuer: str, metadata: JsonObject, name: str) -> str:
    url = metadata.get(name)
    if not isinstance(url, str) or not is_secure_url(url):
        raise provider_unavailable(issuer, f"its {name} is missing, or does not use HTTPS")
    return url
