"""Verifies a store: checks the log's rules and checksums, and rebuilds each index to compare it.

Each problem is reported as one sentence. Memory holds at most one thread's indexes and one page of its events.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain, islice

from turnlog.core.errors import StoreUnavailable
from turnlog.core.store.extension import Check, StoreExtension
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.core.store.verify import contents, indexes, thread, whole_store
from turnlog.core.store.verify.errors import cause_of, guarded

MAX_PROBLEMS = 1000

_WHOLE_STORE: dict[str, Check] = {
    "the database's file": whole_store.check_file,
    "the prompts": contents.check_prompts,
    "the attachments": contents.check_attachments,
    "the ledger": indexes.check_ledger_totals,
}


async def verify(store: Store) -> list[str]:
    """One line for each problem. Safe while a server runs, since each check reads one snapshot."""
    problems: list[str] = []
    after: int | None = 0
    try:
        while after is not None and len(problems) <= MAX_PROBLEMS:
            found, after = await store.read_in_thread(thread.check_next, after, store.extensions)
            problems += found
        problems += await store.read_in_thread(_check_whole_store, store.extensions)
    except StoreUnavailable as error:
        problems.append(f"the store cannot be read, so not all of it was checked: {cause_of(error)}")
    return _capped(problems)


def problems_in(tx: Tx, extensions: Sequence[StoreExtension]) -> list[str]:
    """Like `verify`, within one transaction, which may have written the data."""
    problems, after = thread.check_next(tx, 0, extensions)
    while after is not None and len(problems) <= MAX_PROBLEMS:
        found, after = thread.check_next(tx, after, extensions)
        problems += found
    return _capped(problems + _check_whole_store(tx, extensions))


def damage_in(tx: Tx, extensions: Sequence[StoreExtension]) -> list[str]:
    """Check only checksums and hashes, which is much faster than a full verification."""
    checks: list[Check] = [thread.check_checksums, contents.check_prompts, contents.check_attachments]
    checks += [extension.check_content for extension in extensions if extension.check_content]
    found = chain.from_iterable(guarded("the store", check(tx)) for check in checks)
    return _capped(list(islice(found, MAX_PROBLEMS + 1)))


def _check_whole_store(tx: Tx, extensions: Sequence[StoreExtension]) -> list[str]:
    checks = list(_WHOLE_STORE.items())
    checks.append(("the tables' references", partial(whole_store.check_references, extensions=extensions)))
    for extension in extensions:
        checks += extension.checks.items()
        checks += [("the stored content", extension.check_content)] if extension.check_content else []
    return [one for what, check in checks for one in islice(guarded(what, check(tx)), MAX_PROBLEMS)]


def _capped(problems: list[str]) -> list[str]:
    return problems if len(problems) <= MAX_PROBLEMS else [*problems[:MAX_PROBLEMS], "There are more problems."]
