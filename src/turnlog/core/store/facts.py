"""Single numbers about the whole store, by name.

MERGED: Writes that leave nothing behind, to learn whether the database would take one.

MERGED: Lets a process notice that the last one to start on its store had other secrets."""

import os
from collections.abc import Sequence
from hashlib import sha256

from sqlalchemy import false, select, update

from turnlog.core.store.content import artifacts
from turnlog.core.store.sql import Tx, matching, upsert
from turnlog.core.store.tables import facts
from turnlog.util.units import KIB

_GET = select(facts.c.value).where(matching(facts, "name"))
_PUT = upsert(facts).on_conflict_do_update(index_elements=["name"], set_={"value": upsert(facts).excluded.value})


def get(tx: Tx, name: str) -> int | None:
    value: int | None = tx.value(_GET, name=name)
    return value


def put(tx: Tx, name: str, value: int) -> None:
    tx.run(_PUT, name=name, value=value)


# More than an admission writes. A full disk often has room left for less.
SAMPLE_BYTES = 256 * KIB
NO_THREAD = -1

_CHANGE_NOTHING = update(facts).where(false()).values(value=facts.c.value)


def touch(tx: Tx) -> None:
    """Needs the right to write, and costs no sync."""
    tx.run(_CHANGE_NOTHING)


def fill(tx: Tx) -> None:
    """Needs room too."""
    artifacts.put(tx, NO_THREAD, artifacts.Deflated("probe", os.urandom(SAMPLE_BYTES)))
    artifacts.remove(tx, NO_THREAD, "probe")


# Enough to show a mistake, and too little to confirm a guess at the secret.
FINGERPRINT_BYTES = 2


def fingerprint(purpose: str, secret: str) -> int:
    return int.from_bytes(sha256(f"{purpose} {secret}".encode()).digest()[:FINGERPRINT_BYTES])


def record(tx: Tx, variable: str, secrets: Sequence[str]) -> bool:
    """Note the first of them as the one in use. False if the one noted before is none of them."""
    name = f"{variable.lower()}_fingerprint"
    ours = [fingerprint(name, secret) for secret in secrets]
    tx.lock(name)
    last = get(tx, name)
    put(tx, name, ours[0])
    return last is None or last in ours
