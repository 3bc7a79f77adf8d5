"""TODO."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jwt

from turnlog.util.json_text import JsonObject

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


class Keys:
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
