"""Signs and verifies webhooks with the symmetric scheme of Standard Webhooks."""

import base64
import hmac
import time
from collections.abc import Mapping

TOLERANCE_S = 300
MIN_KEY_BYTES = 16


def parse_keys(secrets: str) -> list[bytes]:
    """Parse secrets, separated by commas or spaces. There are several during a rotation. Raises ValueError."""
    try:
        keys = [_decoded(secret.removeprefix("whsec_")) for secret in secrets.replace(",", " ").split()]
    except ValueError:
        keys = []
    if not keys or min(map(len, keys)) < MIN_KEY_BYTES:
        raise ValueError(f"must be whsec_ and at least {MIN_KEY_BYTES} bytes in base64: openssl rand -base64 32")
    return keys


def signature_headers(keys: list[bytes], delivery_id: str, body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signatures = " ".join(_signature(key, delivery_id, timestamp, body) for key in keys)
    return {"webhook-id": delivery_id, "webhook-timestamp": timestamp, "webhook-signature": signatures}


def is_signed(keys: list[bytes], headers: Mapping[str, str], body: bytes) -> bool:
    delivery_id, timestamp = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    if not (delivery_id and timestamp.isdecimal() and len(timestamp) < 20):
        return False
    expected = [_signature(key, delivery_id, timestamp, body).encode() for key in keys]
    given = headers.get("webhook-signature", "").encode().split()
    matches = any(hmac.compare_digest(one, other) for one in given for other in expected)
    return matches and abs(time.time() - int(timestamp)) <= TOLERANCE_S


def _signature(key: bytes, delivery_id: str, timestamp: str, body: bytes) -> str:
    return "v1," + base64.b64encode(hmac.digest(key, f"{delivery_id}.{timestamp}.".encode() + body, "sha256")).decode()


def _decoded(text: str) -> bytes:
    return base64.b64decode(text.rstrip("=") + "=" * (-len(text.rstrip("=")) % 4), validate=True)
