"""Lets a process notice that the last one to start on its store had other secrets."""

from collections.abc import Sequence
from hashlib import sha256

from turnlog.store import facts
from turnlog.store.sql import Tx

# Enough to show a mistake, and too little to confirm a guess at the secret.
FINGERPRINT_BYTES = 2


def fingerprint(purpose: str, secret: str) -> int:
    return int.from_bytes(sha256(f"{purpose} {secret}".encode()).digest()[:FINGERPRINT_BYTES])


def record(tx: Tx, variable: str, secrets: Sequence[str]) -> bool:
    """Note the first of them as the one in use. False if the one noted before is none of them."""
    name = f"{variable.lower()}_fingerprint"
    ours = [fingerprint(name, secret) for secret in secrets]
    tx.lock(name)
    last = facts.get(tx, name)
    facts.put(tx, name, ours[0])
    return last is None or last in ours
