"""Verifies the provider's JWTs. Keys come only from its key set, never from a URL or a key in the token.

A bearer JWT needs `sub`, `exp` and an RSA, EC or EdDSA signature. Clocks may differ by 30 seconds. Opaque tokens are
not supported. One for another issuer or audience goes to the host's `authenticate`. Keys are refreshed after ten
minutes, and stay valid for a day while the provider is down.
"""

from collections.abc import Sequence

import jwt

from turnlog.features.oidc.discovery import ALGORITHMS, MetadataCache, ProviderMetadata
from turnlog.features.oidc.errors import InvalidToken
from turnlog.util.json_text import JsonObject, one_line

LEEWAY_S = 30
MAX_TOKEN_CHARS = 64 * 1024
#: What names a token's client: the two standard claims, then Okta's, then that of Entra's v1.0 tokens.
CLIENT_CLAIMS = ("azp", "client_id", "cid", "appid")


def is_addressed(token: str, issuer: str, audience: str) -> bool:
    """Whether the token's unverified claims name this issuer and audience."""
    try:
        claims = _unverified(token)["payload"]
    except InvalidToken:
        return False
    return str(claims.get("iss")).rstrip("/") == issuer and audience in _audiences(claims)


async def verify_id_token(discovery: MetadataCache, token: str, client_id: str, nonce: str) -> JsonObject:
    claims = await _verify(discovery, token, client_id)
    if claims.get("nonce") != nonce:
        raise InvalidToken("it belongs to another sign-in (nonce)")
    if claims.get("azp", client_id if len(_audiences(claims)) == 1 else None) != client_id:
        raise InvalidToken("it was issued to another client (azp)")
    return claims


async def verify_bearer(
    discovery: MetadataCache, token: str, audience: str, clients: Sequence[str] | None
) -> JsonObject:
    claims = await _verify(discovery, token, audience)
    if clients is not None and next((claims[name] for name in CLIENT_CLAIMS if name in claims), None) not in clients:
        raise InvalidToken("it was issued to a client that is not in oidc.bearer_clients")
    return claims


async def _verify(discovery: MetadataCache, token: str, audience: str) -> JsonObject:
    header = _unverified(token)["header"]
    if header.get("alg") not in ALGORITHMS:
        raise InvalidToken("it is not signed with a public-key algorithm that is allowed")
    published = await discovery.current()
    claims = _decode(published, token, header, audience)
    if claims is None and not published.keys.has(header.get("kid")):
        claims = _decode(await discovery.renewed(), token, header, audience)
    if claims is None:
        raise InvalidToken("none of the provider's keys signed it")
    if "events" in claims:
        raise InvalidToken("it reports an event, such as a sign-out")
    return claims


def _decode(published: ProviderMetadata, token: str, header: JsonObject, audience: str) -> JsonObject | None:
    """The verified claims, or None if none of the keys signed the token."""
    for key in published.keys.matching(header["alg"], header.get("kid")):
        try:
            return jwt.decode(
                token,
                key,
                algorithms=[key.algorithm_name],
                issuer=published.issuer,
                audience=audience,
                leeway=LEEWAY_S,
                options={"require": ["exp", "sub"], "enforce_minimum_key_length": True},
            )
        except jwt.InvalidSignatureError:
            continue
        except jwt.PyJWTError as error:
            raise InvalidToken(one_line(str(error), 200).rstrip(".")) from None
    return None


def _unverified(token: str) -> JsonObject:
    if len(token) > MAX_TOKEN_CHARS or not token.isascii():
        raise InvalidToken("it is too long, or not a JWT")
    try:
        return jwt.decode_complete(token, options={"verify_signature": False})
    except jwt.PyJWTError:
        raise InvalidToken("it is not a signed JWT") from None


def _audiences(claims: JsonObject) -> list[object]:
    audience = claims.get("aud")
    return audience if isinstance(audience, list) else [audience]
