"""Checks what is stored against the rules of the log, and derives each index again to compare it.

Damage of any kind is a breach, in a sentence. Memory holds one thread's indexes and a page of its events at most.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice

from turnlog.domain.errors import StoreUnavailable
from turnlog.store.sql import Tx
from turnlog.store.store import Store
from turnlog.store.verify import contents, money, references, schedules, thread
from turnlog.store.verify.damage import cause_of, guarded

MAX_BREACHES = 1000

_WHOLE_STORE: dict[str, Callable[[Tx], Iterator[str]]] = {
    "the database's file": references.check_file,
    "the tables' references": references.check_all,
    "the prompts": contents.check_prompts,
    "the attachments": contents.check_attachments,
    "the skills": contents.check_skills,
    "the schedules": schedules.check_all,
    "the ledger": money.check_totals,
}


async def verify(store: Store) -> list[str]:
    """One line for each breach. Safe beside a server: each check reads from one snapshot."""
    breaches: list[str] = []
    after: int | None = 0
    try:
        while after is not None and len(breaches) <= MAX_BREACHES:
            found, after = await store.read_bulky(thread.check_next, after)
            breaches += found
        breaches += await store.read_bulky(_check_whole_store)
    except StoreUnavailable as error:
        breaches.append(f"the store cannot be read, so not all of it was checked: {cause_of(error)}")
    return _capped(breaches)


def breaches_in(tx: Tx) -> list[str]:
    """The same within one transaction, which may have written what is checked."""
    breaches, after = thread.check_next(tx, 0)
    while after is not None and len(breaches) <= MAX_BREACHES:
        found, after = thread.check_next(tx, after)
        breaches += found
    return _capped(breaches + _check_whole_store(tx))


def damage_in(tx: Tx) -> list[str]:
    """Only what fails its checksum or hash, which is much quicker to find than every breach."""
    checks = (thread.check_checksums, contents.check_prompts, contents.check_attachments, contents.check_skills)
    found = chain.from_iterable(guarded("the store", check(tx)) for check in checks)
    return _capped(list(islice(found, MAX_BREACHES + 1)))


def _check_whole_store(tx: Tx) -> list[str]:
    return [one for what, check in _WHOLE_STORE.items() for one in islice(guarded(what, check(tx)), MAX_BREACHES)]


def _capped(breaches: list[str]) -> list[str]:
    return breaches if len(breaches) <= MAX_BREACHES else [*breaches[:MAX_BREACHES], "There are more breaches."]
