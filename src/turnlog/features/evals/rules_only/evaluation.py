"""`turnlog eval --rules-only`: evaluates the calls of the selected turns under the candidate's rules."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache, partial

from sqlalchemy import false, select

from turnlog.core.store.calls.rule_state import NEVER_MS, TOTALS
from turnlog.core.store.row_types import SELECT_TURNS, TurnRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import threads, turns
from turnlog.core.tools.policy import Policy
from turnlog.core.tools.rules import Rule
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.evals.results import CaseResult, Difference, Evaluation, Run, decision_text
from turnlog.features.evals.rules_only.ledgers import add_unread_calls
from turnlog.features.evals.rules_only.reader import CallReader, Needs, time_of
from turnlog.features.evals.rules_only.records import Records, Verdict
from turnlog.features.evals.rules_only.verdicts import Finding, RuleTrial
from turnlog.features.evals.selection import SelectedTurn, Selection, select_turns
from turnlog.features.evals.source import Source
from turnlog.server.setup import Setup

_DAMAGED = Difference(kind="cannot_tell", tool="", detail="the turn is damaged. Run: turnlog verify")

_THREADS = select(*threads.c["thread_key", "updated_ms", "tip"]).where(
    matching(threads, "org_id"), threads.c.closed == false()
)
_TURNS = SELECT_TURNS.where(matching(turns, "thread_key")).order_by(turns.c.first_seq)


async def evaluate_rules(setup: Setup, source: Source, selection: Selection) -> Evaluation:
    """Raises ResourceNotFound for an unknown id in the selection."""
    with _no_collections():
        return await _evaluate(setup, source, selection)


@contextmanager
def _no_collections() -> Iterator[None]:
    """The records stay until the end, and the garbage collector would scan them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def _evaluate(setup: Setup, source: Source, selection: Selection) -> Evaluation:
    policy, specs = setup.policy, setup.resolver.declared.specs
    selected, records, damaged = await source.read(_read, policy, specs, selection)
    if selection.tool:
        records.calls = [call for call in records.calls if fnmatchcase(call.decisions[0].spec.name, selection.tool)]
    differences = {turn_id: [_DAMAGED] for turn_id in damaged}
    for finding in RuleTrial(policy, records).findings():
        differences.setdefault(finding.call.turn_id, []).append(_difference(finding))
    results = [
        CaseResult(turn_id=turn.turn_id, thread_id=turn.thread_id, runs=(Run(differences=differences[turn.turn_id]),))
        for turn in selected
        if turn.turn_id in differences
    ]
    return Evaluation(turns=len(selected), results=results, rules_only=True, calls=len(records.calls))


def _read(
    tx: Tx, policy: Policy, specs: Mapping[str, ToolSpec], selection: Selection
) -> tuple[list[SelectedTurn], Records, list[str]]:
    """The selected turns, their calls, and the ids of those that are damaged."""

    @cache
    def needs_of(spec: ToolSpec, is_evaluated: bool) -> Needs | None:
        rules = policy.rules_for(spec).rules
        parts = [one for rule in rules for one in (rule.amount, rule.per, rule.when if is_evaluated else None) if one]
        if not (is_evaluated or parts):
            return None
        arguments, thread, origins = (any(one.uses(name) for one in parts) for name in ("args", "thread", "origins"))
        return Needs(arguments, thread, origins, cache(partial(policy.rules_for(spec).may_read, "origins")))

    selected, reader, damaged = select_turns(tx, selection), CallReader(tx, specs, needs_of), list[str]()
    selected_ids = {turn.turn_id for turn in selected}
    for row in _turns_in(tx, {turn.thread_key for turn in selected}):
        if row.turn_id in selected_ids and not reader.read_turn(row, is_evaluated=True):
            damaged.append(row.turn_id)
    if windows := [name for name in TOTALS for rule in policy.rules if _reads_window(rule, name)]:
        for row in _turns_in(tx, _threads_around(tx, selected, reader.records, windows)):
            if row.turn_id not in selected_ids:
                reader.read_turn(row, is_evaluated=False)
        for org_id in {turn.org_id for turn in selected}:
            add_unread_calls(tx, reader.records, org_id, limit=NEVER_MS)
    return selected, reader.records, damaged


def _reads_window(rule: Rule, window: str) -> bool:
    return rule.may_read("counts", window) or rule.may_read("totals", window)


def _turns_in(tx: Tx, thread_keys: set[int]) -> Iterator[TurnRow]:
    return (TurnRow(*row) for thread_key in sorted(thread_keys) for row in tx.all(_TURNS, thread_key=thread_key))


def _threads_around(tx: Tx, selected: list[SelectedTurn], records: Records, windows: list[str]) -> set[int]:
    """The threads whose calls these windows may include."""
    spans = [TOTALS[name].length_ms or NEVER_MS for name in windows if "org_id" in TOTALS[name].columns]
    thread_keys = {one.thread_key for one in selected} | {one.thread_key for one in records.root_scopes()}
    for org_id in {turn.org_id for turn in selected} if spans else ():
        since_ms = selected[0].created_ms - max(spans)
        for thread_key, updated_ms, tip in tx.all(_THREADS, org_id=org_id):
            # A turn that waited makes calls long after its thread's last message.
            if updated_ms >= since_ms or (time_of(tx, thread_key, tip) or NEVER_MS) >= since_ms:
                thread_keys.add(thread_key)
    return thread_keys


def _difference(finding: Finding) -> Difference:
    decision, verdict = finding.decision, finding.verdict
    detail = f"rule {verdict.rule}" + (f": {finding.reason}" if finding.reason else "") if verdict else finding.reason
    return Difference(
        kind="decision" if verdict else "cannot_tell",
        tool=decision.spec.name,
        arguments=decision.shown,
        old=_text(decision.verdict),
        new=verdict and _text(verdict),
        detail=detail,
    )


def _text(verdict: Verdict) -> str:
    return decision_text(verdict.action, verdict.approvers, needs_another=verdict.needs_another)
