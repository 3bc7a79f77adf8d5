"""Reads a recorded turn into a `Case`, with the thread's log and the rules' counts as they were at that time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import takewhile

from sqlalchemy import bindparam, func, select

from turnlog.core.errors import ResourceNotFound, StoreDamaged
from turnlog.core.identity.caller import Caller
from turnlog.core.log.base import BrokenLog
from turnlog.core.log.codec import Artifact, NewerDataError
from turnlog.core.log.events import (
    HandoffMade,
    ToolCallCompleted,
    TurnEnd,
    TurnStarted,
    UserMessage,
)
from turnlog.core.log.plan_events import StepStarted
from turnlog.core.log.state import TurnState
from turnlog.core.log.turn_config import IMPORT_SOURCE
from turnlog.core.schemas.tools import ToolContract
from turnlog.core.store import history, profiles, tables, turns
from turnlog.core.store.calls import rule_state
from turnlog.core.store.content import artifacts, attachments, prompts
from turnlog.core.store.content.artifacts import Deflated
from turnlog.core.store.content.attachments import NewFile
from turnlog.core.store.identity import users
from turnlog.core.store.row_types import TurnRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.tools.policy import Policy
from turnlog.features.evals.case import Call, Case, Counts, History, PastEvent, PastStep, Skipped, Steer, StoredSkills
from turnlog.features.evals.outcome_reader import LoggedCall, LoggedTurn, ThreadEvents, read_turn
from turnlog.features.evals.skills import as_offered, read_stored_skills
from turnlog.util.timestamps import parse_rfc3339

_LEDGER = tables.counts
_OF_OTHER_TURNS = (_LEDGER.c.turn_id != bindparam("turn_id")) & (_LEDGER.c.time_ms <= bindparam("until_ms"))
_COUNTS = {
    name: select(*_LEDGER.c["effect", "tool"], func.count())
    .where(matching(_LEDGER, *window.columns), _OF_OTHER_TURNS, _LEDGER.c.time_ms > bindparam("since_ms"))
    .group_by(*_LEDGER.c["effect", "tool"])
    for name, window in rule_state.COUNTS.items()
    if name != "turn"
}

MAX_CACHED_THREADS = 64


@dataclass(slots=True)
class _ThreadContent:
    #: The log of the thread and of each of its steps, by key.
    logs: dict[int, list[PastEvent]] = field(default_factory=dict)
    artifacts: dict[str, Deflated] = field(default_factory=dict)
    files: dict[str, NewFile] = field(default_factory=dict)


class CaseReader:
    """Reads turns into cases. Those of a thread share its content, or their size would be quadratic."""

    def __init__(self, policy: Policy | None = None) -> None:
        """With a policy, a case has only the counts that its rules read, since each is a scan of the ledger."""
        rules = policy.rules if policy else ()
        self._windows = [one for one in _COUNTS if not policy or any(rule.may_read("counts", one) for rule in rules)]
        # A thread that has changed, as by an erasure, has another `tip`.
        self._content_of = lru_cache(MAX_CACHED_THREADS)(lambda thread_key, tip: _ThreadContent())
        self._skills: dict[str, StoredSkills] = {}

    def read(self, tx: Tx, turn: TurnRow) -> Case | Skipped:
        try:
            if reason := _reason_to_skip(history.state_of(tx, turn)):
                return Skipped(turn.turn_id, reason)
            logged = read_turn(tx, turn)
            if any(event.erased for event in logged.events) or logged.state.opening.had_untrusted_content:
                return Skipped(turn.turn_id, "Part of it was erased.")
            return self._case_of(tx, turn, logged)
        except ResourceNotFound:
            return Skipped(turn.turn_id, "Part of it was deleted.")
        except (StoreDamaged, BrokenLog):
            return Skipped(turn.turn_id, "Its thread is damaged. Run: turnlog verify")
        except NewerDataError:
            return Skipped(turn.turn_id, "A newer turnlog wrote it.")

    def _case_of(self, tx: Tx, row: TurnRow, logged: LoggedTurn) -> Case:
        turn, caller = logged.state, logged.state.command.caller
        contracts = _contracts(tx, logged)
        user = users.get(tx, caller.org_id, caller.user_id)
        counts_at = cache(partial(_counts_at, tx, self._windows, row, caller))
        calls = tuple(_with_counts(one, counts_at) for one in logged.calls)
        if caller.org_id not in self._skills:
            self._skills[caller.org_id] = read_stored_skills(tx, caller.org_id)
        return Case(
            turn_id=row.turn_id,
            thread_id=row.thread_id,
            time_ms=logged.start_ms,
            message=turn.opening,
            recorded=logged.outcome().model_copy(update={"calls": calls}),
            steers=tuple(_steers(turn)),
            history=_HistoryReader(tx, self._content_of(row.thread_key, row.tip)).read(row, logged),
            dates=tuple(reply.today for reply in turn.replies if reply.today),
            listed_tools=tuple(one for one in contracts.values() if one.is_remote),
            skills=as_offered(self._skills[caller.org_id], contracts),
            counts=counts_at(logged.start_ms),
            follows_role=user is not None and user.host_rights is None and user.role == caller.role,
            # Only their present state is stored. One that the turn had was disabled later.
            disabled_tools=rule_state.list_disabled_tools(tx, caller.org_id) - contracts.keys(),
            stored_profile=profiles.stored(tx, caller.org_id).get(turn.opening.profile or ""),
        )


def _reason_to_skip(turn: TurnState) -> str | None:
    command = turn.command
    reasons = (
        (turn.end is None, "It has not ended."),
        (turn.status == "cancelled", "It was cancelled."),
        (command.source == IMPORT_SOURCE, "It was imported from a file."),
        (turn.is_cli, "A coding agent ran it."),
        (command.direct_call is not None, "It is a call from code, which no model made."),
        (command.root is not None, "It is a step of another turn."),
    )
    return next((reason for applies, reason in reasons if applies), None)


def _steers(turn: TurnState) -> Iterator[Steer]:
    for number, message in enumerate(turn.steers):
        seen_by = (index for index, reply in enumerate(turn.replies) if reply.steers_seen > number)
        yield Steer(next(seen_by, len(turn.replies)), message)


def _contracts(tx: Tx, logged: LoggedTurn) -> dict[str, ToolContract]:
    hashes = dict.fromkeys(one.tools_hash for one in logged.events if isinstance(one, (TurnStarted, HandoffMade)))
    return {stored["name"]: ToolContract.model_validate(stored) for one in hashes for stored in prompts.get(tx, one)}


def _with_counts(logged: LoggedCall, counts_at: Callable[[int], Counts]) -> Call:
    # The ledger has a read only if a rule counted it.
    if logged.call.effect == "read" and not any(one.counts for one in logged.call.readings):
        return logged.call
    return logged.call.model_copy(update={"counts": tuple(map(counts_at, logged.decided_ms))})


def _counts_at(tx: Tx, windows: list[str], row: TurnRow, caller: Caller, time_ms: int) -> Counts:
    place = {"org_id": caller.org_id, "user_id": caller.user_id, "thread_key": row.thread_key, "turn_id": row.turn_id}
    counts: Counts = {}
    for name in windows:
        since_ms = time_ms - (rule_state.COUNTS[name].length_ms or time_ms)
        for effect, tool, count in tx.all(_COUNTS[name], **place, since_ms=since_ms, until_ms=time_ms):
            counts.setdefault(effect, {}).setdefault(name, {})[tool] = count
    return counts


class _HistoryReader:
    def __init__(self, tx: Tx, content: _ThreadContent) -> None:
        self._tx, self._content = tx, content

    def read(self, row: TurnRow, logged: LoggedTurn) -> History:
        def is_before_start(past: PastEvent) -> bool:
            return not (past.turn_id == row.turn_id and isinstance(past.event, (TurnStarted, TurnEnd)))

        events = _of_ended_turns([*takewhile(is_before_start, self._log(row.thread_key))])
        steps = dict(self._steps(events, logged.start_ms))
        logs = {row.thread_key: events, **{key: step.events for key, step in steps.items()}}
        threads = [*((key, [past.event for past in log]) for key, log in logs.items()), *logged.threads]
        files = self._files(logged.state.command.caller, threads)
        return History(events, tuple(steps.values()), tuple(self._artifacts(threads)), tuple(files))

    def _log(self, thread_key: int) -> list[PastEvent]:
        if thread_key not in (logs := self._content.logs):
            entries = history.entries(self._tx, thread_key)
            logs[thread_key] = [PastEvent(one.turn_id, parse_rfc3339(one.time), one.event) for one in entries]
        return logs[thread_key]

    def _steps(self, events: Iterable[PastEvent], until_ms: int) -> Iterator[tuple[int, PastStep]]:
        for started in (past.event for past in events if isinstance(past.event, StepStarted)):
            # A fork's steps are those of its original, which may have been deleted.
            with suppress(ResourceNotFound):
                key = turns.get(self._tx, started.step_turn_id).thread_key
                own = _of_ended_turns([past for past in self._log(key) if past.time_ms <= until_ms])
                yield key, PastStep(started.step_thread_id, own)
                yield from self._steps(own, until_ms)

    def _artifacts(self, threads: list[ThreadEvents]) -> Iterator[Deflated]:
        known = self._content.artifacts
        results = ((key, one) for key, events in threads for one in events if isinstance(one, ToolCallCompleted))
        for artifact_id, key in {one.artifact_id: key for key, one in results if one.artifact_id}.items():
            with suppress(ResourceNotFound):  # it was erased
                if artifact_id not in known:
                    whole = artifacts.get(self._tx, key, artifact_id)
                    known[artifact_id] = artifacts.deflate(Artifact(artifact_id, whole))
                yield known[artifact_id]

    def _files(self, owner: Caller, threads: list[ThreadEvents]) -> Iterator[NewFile]:
        known = self._content.files
        events = (one for _, events in threads for one in events if isinstance(one, (UserMessage, ToolCallCompleted)))
        for file_id, attachment in {file.attachment_id: file for one in events for file in one.attachments}.items():
            if file_id not in known:
                original, version = attachments.file_of(self._tx, attachment), attachments.version_of(self._tx, file_id)
                # A version that was added later is not part of the id, so the id is kept as it is.
                known[file_id] = NewFile.of(owner, original, version)._replace(attachment=attachment)
            yield known[file_id]


def _of_ended_turns(events: list[PastEvent]) -> tuple[PastEvent, ...]:
    """Leave out the turns that were still queued, which would otherwise run."""
    ended = {past.turn_id for past in events if isinstance(past.event, TurnEnd)}
    return tuple(past for past in events if past.turn_id is None or past.turn_id in ended)
