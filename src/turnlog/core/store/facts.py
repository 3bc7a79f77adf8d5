"""Named integers that describe the whole store, including fingerprints of the secrets that its processes use."""

from collections.abc import Sequence
from hashlib import sha256

from sqlalchemy import select

from turnlog.core.store.sql import Tx, insert_or_update, matching
from turnlog.core.store.tables import facts

_GET = select(facts.c.value).where(matching(facts, "name"))
_PUT = insert_or_update(facts, "value")

# Enough to detect a mismatch, and too short to confirm a guess at the secret.
FINGERPRINT_BYTES = 2


def get(tx: Tx, name: str) -> int | None:
    value: int | None = tx.value(_GET, name=name)
    return value


def put(tx: Tx, name: str, value: int) -> None:
    tx.run(_PUT, name=name, value=value)


def fingerprint(purpose: str, secret: str) -> int:
    return int.from_bytes(sha256(f"{purpose} {secret}".encode()).digest()[:FINGERPRINT_BYTES])


def record_fingerprint(tx: Tx, variable: str, secrets: Sequence[str]) -> bool:
    """Store the first secret's fingerprint. False if the previous process used none of these secrets."""
    name = f"{variable.lower()}_fingerprint"
    ours = [fingerprint(name, secret) for secret in secrets]
    tx.lock(name)
    last = get(tx, name)
    put(tx, name, ours[0])
    return last is None or last in ours
