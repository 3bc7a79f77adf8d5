"""Tries a draft rule on the recent calls that an admin may read.

A draft can test any value, so it gets no secret, and no argument that the admin could not read.
"""

import asyncio
import pickle
import time
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from sqlalchemy import Boolean, bindparam, exists, false, func, select

from turnlog.core.config.settings import PolicyRule
from turnlog.core.errors import Problem
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import ADMIN, CHAT, SEE_TOOL_DETAILS
from turnlog.core.schemas.sharing import OWN
from turnlog.core.store.identity.outside_groups import staffed_by_role
from turnlog.core.store.identity.shares import WITH_CALLER
from turnlog.core.store.row_types import SELECT_THREADS, SELECT_TURNS, ThreadRow, TurnRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.store import Store
from turnlog.core.store.tables import shares, steps, threads, turns
from turnlog.core.threads.thread_access import ThreadAccess, is_own
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.evals.rules_only import draft_process
from turnlog.features.evals.rules_only.draft_process import DraftJob
from turnlog.features.evals.rules_only.ledgers import add_unread_calls
from turnlog.features.evals.rules_only.reader import CallReader, Needs
from turnlog.features.evals.rules_only.records import Gap, Records, Scope, declaration_of
from turnlog.features.evals.rules_only.schemas import DraftRule, DraftTrial
from turnlog.util.json_text import decode
from turnlog.util.subprocesses import run_python
from turnlog.util.timestamps import now_ms
from turnlog.util.units import DAY_S, MIB

DAY_MS = DAY_S * 1000
RECENT_MS = 7 * DAY_MS
MAX_TURNS = 2000
MAX_CALLS = 2000
MAX_ARGUMENT_BYTES = 8 * MIB
MAX_LEDGER_ROWS = 10_000
MAX_READ_S = 10
MAX_CPU_S = 10
MAX_WAIT_S = 60
MAX_RULE_CHARS = 4000
MAX_TRIALS = 2

_IN_ORG = matching(threads, "org_id") & (threads.c.closed == false())
_IS_READ = (threads.c.updated_ms >= bindparam("since_ms")) & (
    bindparam("everyone", type_=Boolean)
    | matching(threads, "user_id")
    | exists().where(shares.c.thread_key == threads.c.thread_key, WITH_CALLER)
    | staffed_by_role(threads)
)
# A call with a turn's token is read with that turn, unless that was deleted.
_HAS_ROOT = exists().where(turns.alias().c.turn_id == turns.c.root_turn_id)
_NEWEST_TURNS = (
    SELECT_TURNS.where(_IN_ORG, _IS_READ, ~_HAS_ROOT)
    .order_by(turns.c.created_ms.desc(), turns.c.first_seq.desc())
    .limit(bindparam("limit"))
)
_UNREAD_UNTIL = (
    select(threads.c.user_id, func.max(threads.c.updated_ms))
    .where(_IN_ORG, ~_IS_READ, ~exists().where(steps.c.thread_key == threads.c.thread_key))
    .group_by(threads.c.user_id)
)
_THREAD = SELECT_THREADS.where(matching(threads, "thread_key"))


class _RecentCalls(NamedTuple):
    records: Records
    threads: list[ThreadRow]
    since_ms: int
    damaged_turns: int


class DraftService:
    def __init__(self, store: Store, rules: Sequence[PolicyRule], specs: Mapping[str, ToolSpec]) -> None:
        self._store, self._rules, self._specs = store, list(rules), specs
        self._access, self._running = ThreadAccess(store), 0

    async def try_draft(self, admin: Caller, draft: DraftRule) -> DraftTrial:
        require(admin, ADMIN)
        require(admin, SEE_TOOL_DETAILS)
        if len(draft.rule.model_dump_json(exclude_unset=True)) > MAX_RULE_CHARS:
            raise Problem(422, "invalid_request", f"A draft has at most {MAX_RULE_CHARS:,} characters.")
        if self._running >= MAX_TRIALS:
            raise Problem(429, "too_many_drafts", "Other drafts are being tried. Try again in a moment.")
        self._running += 1
        try:
            return await self._try(admin, draft)
        finally:
            self._running -= 1

    async def _try(self, admin: Caller, draft: DraftRule) -> DraftTrial:
        if draft.everyone:
            await self._access.as_operator(admin, admin.org_id, "listed", what="calls", user_id=None)
        names = [rule.name or f"policy[{number}]" for number, rule in enumerate(self._rules, 1)]
        index = names.index(draft.rule.name) if draft.rule.name in names else len(names)
        patterns = [rule.tool for rule in (draft.rule, *self._rules[index : index + 1])]
        recent = await self._store.read_in_thread(self._read, admin, draft, patterns)
        for thread in () if draft.everyone else recent.threads:
            # This audits a read as staff.
            if not (is_own(admin, thread) or await self._access.access_basis(admin, thread, OWN, "calls")):
                raise Problem(403, "forbidden", "Your access to a thread has just ended. Try again.")
        specs = {name: declaration_of(spec) for name, spec in self._specs.items()}
        job = DraftJob(self._rules, draft.rule, index, specs, recent.records, recent.since_ms)
        content = await asyncio.to_thread(pickle.dumps, job)
        status, output = await run_python(draft_process.main, [str(MAX_CPU_S)], content, MAX_WAIT_S)
        if status != 0:
            raise Problem(422, "invalid_request", "The draft takes too much time or memory to evaluate. Simplify it.")
        if problem := (answer := decode(output)).get("problem"):
            raise Problem(422, "invalid_request", problem)
        return DraftTrial.model_validate(answer | {"damaged_turns": recent.damaged_turns})

    def _read(self, tx: Tx, admin: Caller, draft: DraftRule, patterns: list[str]) -> _RecentCalls:
        """Read the newest turns until a limit is reached."""
        rules, since_ms = [*self._rules, draft.rule], now_ms() - RECENT_MS

        def is_covered(tool: str) -> bool:
            return any(fnmatchcase(tool, pattern) for pattern in patterns)

        # The draft is compiled only in its process, so these go by the text, and may find too much.
        def mention(word: str, among: list[PolicyRule]) -> bool:
            return any(word in f"{rule.when} {rule.amount} {rule.per}" for rule in among)

        @cache
        def needs_of(spec: ToolSpec, is_evaluated: bool) -> Needs | None:
            covering = [rule for rule in rules if fnmatchcase(spec.name, rule.tool)]
            if not ((is_evaluated and is_covered(spec.name)) or any(rule.amount for rule in covering)):
                return None
            return Needs(mention("args", covering), mention("thread", covering), mention("origins", covering))

        reader = CallReader(tx, self._specs, needs_of, hides_secrets=True)
        records, read_threads, deadline = reader.records, dict[int, ThreadRow](), time.monotonic() + MAX_READ_S
        staff_role = admin.role if CHAT in admin.rights else None
        # The first day's counts include the day before, whose turns may have begun a day earlier still.
        visible = {"org_id": admin.org_id, "user_id": admin.user_id, "staff_role": staff_role}
        scope = {**visible, "everyone": draft.everyone, "since_ms": since_ms - 2 * DAY_MS}
        unread_until, read_from_start = dict[str, int](tx.all(_UNREAD_UNTIL, **scope)), set[int]()
        damaged_turns = 0
        for number, row in enumerate(tx.all(_NEWEST_TURNS, **scope, limit=MAX_TURNS + 1)):
            turn = TurnRow(*row)
            is_full = number == MAX_TURNS or len(records.calls) >= MAX_CALLS or reader.size_bytes > MAX_ARGUMENT_BYTES
            if is_full or time.monotonic() > deadline:
                since_ms = max(since_ms, turn.created_ms + 1)
                unread_until[""] = turn.created_ms
                break
            if turn.thread_key not in read_threads:
                read_threads[turn.thread_key] = ThreadRow(*tx.all(_THREAD, thread_key=turn.thread_key)[0])
            # A share covers a thread's steps, but not the calls that a program made with a turn token.
            steps_only = not (draft.everyone or is_own(admin, read_threads[turn.thread_key]))
            is_evaluated = turn.created_ms >= since_ms
            if not reader.read_turn(turn, is_evaluated=is_evaluated, steps_only=steps_only) and is_evaluated:
                damaged_turns += 1
            if turn.first_seq == 1:
                read_from_start.add(turn.thread_key)
        records.calls = [call for call in records.calls if is_covered(call.decisions[0].spec.name)]
        records.gaps += [Gap(admin.org_id, user_id, 0, ms + DAY_MS) for user_id, ms in unread_until.items()]
        for key in read_threads.keys() - read_from_start:
            records.gaps.append(Gap(admin.org_id, read_threads[key].user_id, 0, 0, thread_key=key))

        def is_hidden(scope: Scope) -> bool:
            return not (draft.everyone or scope.user_id == admin.user_id)

        if mention("counts", rules) or mention("totals", rules):
            add_unread_calls(tx, records, admin.org_id, limit=MAX_LEDGER_ROWS, is_hidden=is_hidden)
        return _RecentCalls(records, list(read_threads.values()), since_ms, damaged_turns)
