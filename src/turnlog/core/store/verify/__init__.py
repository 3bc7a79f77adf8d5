"""Checks what is stored against the rules of the log, and derives each index again to compare it.

Damage of any kind is a breach, in a sentence. Memory holds one thread's indexes and a page of its events at most.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain, islice

from turnlog.core.errors import StoreUnavailable
from turnlog.core.store.extension import Check, StoreExtension
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.core.store.verify import contents, ledger, thread, whole_store
from turnlog.core.store.verify.errors import cause_of, guarded

MAX_BREACHES = 1000

_WHOLE_STORE: dict[str, Check] = {
    "the database's file": whole_store.check_file,
    "the prompts": contents.check_prompts,
    "the attachments": contents.check_attachments,
    "the ledger": ledger.check_totals,
}


async def verify(store: Store) -> list[str]:
    """One line for each breach. Safe beside a server: each check reads from one snapshot."""
    breaches: list[str] = []
    after: int | None = 0
    try:
        while after is not None and len(breaches) <= MAX_BREACHES:
            found, after = await store.read_in_thread(thread.check_next, after, store.extensions)
            breaches += found
        breaches += await store.read_in_thread(_check_whole_store, store.extensions)
    except StoreUnavailable as error:
        breaches.append(f"the store cannot be read, so not all of it was checked: {cause_of(error)}")
    return _capped(breaches)


def breaches_in(tx: Tx, extensions: Sequence[StoreExtension]) -> list[str]:
    """The same within one transaction, which may have written what is checked."""
    breaches, after = thread.check_next(tx, 0, extensions)
    while after is not None and len(breaches) <= MAX_BREACHES:
        found, after = thread.check_next(tx, after, extensions)
        breaches += found
    return _capped(breaches + _check_whole_store(tx, extensions))


def damage_in(tx: Tx, extensions: Sequence[StoreExtension]) -> list[str]:
    """Only what fails its checksum or hash, which is much quicker to find than every breach."""
    checks: list[Check] = [thread.check_checksums, contents.check_prompts, contents.check_attachments]
    checks += [extension.check_content for extension in extensions if extension.check_content]
    found = chain.from_iterable(guarded("the store", check(tx)) for check in checks)
    return _capped(list(islice(found, MAX_BREACHES + 1)))


def _check_whole_store(tx: Tx, extensions: Sequence[StoreExtension]) -> list[str]:
    checks = list(_WHOLE_STORE.items())
    checks.append(("the tables' references", partial(whole_store.check_all, extensions=extensions)))
    for extension in extensions:
        checks += extension.checks.items()
        checks += [("the stored content", extension.check_content)] if extension.check_content else []
    return [one for what, check in checks for one in islice(guarded(what, check(tx)), MAX_BREACHES)]


def _capped(breaches: list[str]) -> list[str]:
    return breaches if len(breaches) <= MAX_BREACHES else [*breaches[:MAX_BREACHES], "There are more breaches."]
