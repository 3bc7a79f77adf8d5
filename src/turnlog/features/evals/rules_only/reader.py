"""Reads recorded calls from the log, each as it was when the rules decided it.

The copies in a fork or an import did not run there, so they are neither evaluated nor counted.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import func, select

from turnlog.core.config.settings import Action
from turnlog.core.errors import ResourceNotFound, StoreDamaged
from turnlog.core.log.base import BrokenLog
from turnlog.core.log.cli_events import CLI_TOOL_PREFIX
from turnlog.core.log.events import (
    CallResult,
    EventData,
    InputRequested,
    ThreadForked,
    ThreadImported,
    ToolCallFailed,
    ToolCallStarted,
)
from turnlog.core.log.state import CallState, TurnState, effect_state, fold
from turnlog.core.log.turn_config import ApprovalTerms
from turnlog.core.provenance.passages import typed_for
from turnlog.core.provenance.reader import EndedTurns, SourceHistoryReader
from turnlog.core.provenance.source_history import Provenance, SourceHistory
from turnlog.core.store import history, step_links
from turnlog.core.store.calls.rule_state import NEVER_MS
from turnlog.core.store.content import prompts
from turnlog.core.store.row_types import SELECT_TURNS, TurnRow
from turnlog.core.store.sql import Tx, matching, sql_literal
from turnlog.core.store.tables import events, threads, turns
from turnlog.core.tools.argument_masking import masked_arguments
from turnlog.core.tools.authorizer import RIGHTS_RULE, denial_by
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.core.tools.spec import BadArguments, ToolSpec
from turnlog.features.evals.no_handler import NoHandler, defaults_in
from turnlog.features.evals.rules_only.records import (
    Gap,
    KnownApprovers,
    Position,
    RecordedCall,
    RecordedDecision,
    Records,
    Scope,
    Start,
    Verdict,
    declaration_of,
)
from turnlog.util.json_text import JsonObject
from turnlog.util.timestamps import parse_rfc3339
from turnlog.util.truncation import size_of

CACHED_THREADS = 64

_HISTORY_INCOMPLETE = "what the model had read is partly erased, deleted or damaged"
_ASKS: frozenset[Action] = frozenset({"ask", "defer"})

_TURNS_UNDER = SELECT_TURNS.where(matching(turns, "root_turn_id")).order_by(turns.c.thread_key, turns.c.first_seq)
_COPIED_THROUGH = select(func.max(events.c.seq)).where(
    matching(events, "thread_key"),
    events.c.type.in_([sql_literal(ThreadForked.type), sql_literal(ThreadImported.type)]),
)
_OWNER = select(*threads.c["org_id", "user_id"]).where(matching(threads, "thread_key"))
_UNREADABLE = (StoreDamaged, BrokenLog, ResourceNotFound)

_DecidingEvent = ToolCallStarted | InputRequested | ToolCallFailed


class _Tool(NamedTuple):
    spec: ToolSpec
    #: Converts arguments as they are converted before the rules read them.
    normalize: Callable[[JsonObject], JsonObject]
    is_from_catalog: bool


class Needs(NamedTuple):
    """What the rules read about one tool's calls. Only that is worked out."""

    arguments: bool
    untrusted: bool
    origins: bool
    #: Whether they may read the origin of this argument.
    reads_origin_of: Callable[[str], bool] = lambda _: True


class CallReader:
    """Adds turns' calls to `records`, in one transaction. Read a thread's turns together, so that they share work."""

    def __init__(
        self,
        tx: Tx,
        specs: Mapping[str, ToolSpec],
        needs_of: Callable[[ToolSpec, bool], Needs | None],
        *,
        hides_secrets: bool = False,
    ) -> None:
        """`needs_of` takes a tool and whether its call is evaluated, and gives None to leave the call out."""
        self.records = Records()
        #: With `hides_secrets`: the size of the arguments that `records` holds.
        self.size_bytes = 0
        self._tx, self._needs_of, self._hides_secrets = tx, needs_of, hides_secrets
        self._declared = {name: _Tool(declaration_of(spec), spec.check, False) for name, spec in specs.items()}
        self._catalogs: dict[str, ToolCatalog] = {}
        self._undeclared: dict[tuple[str, str], _Tool] = {}
        self._read_ids: set[str] = set()
        self._copied_through: dict[int, int] = {}
        self._ended_in = lru_cache(CACHED_THREADS)(lambda key: EndedTurns(history.erasures(tx, key)))
        self._reader: tuple[int, SourceHistoryReader] | None = None
        self._source_history: tuple[tuple[str, int], SourceHistory] | None = None

    def read_turn(self, root: TurnRow, *, is_evaluated: bool, steps_only: bool = False) -> bool:
        """Read a turn, its steps and, unless `steps_only`, the calls that were made with its token.

        Without `is_evaluated`, their calls only add to counts and totals. Returns False if one of them is damaged.
        """
        if root.thread_key not in self._copied_through:
            self._copied_through[root.thread_key] = self._tx.value(_COPIED_THROUGH, thread_key=root.thread_key) or 0
        if root.first_seq <= self._copied_through[root.thread_key]:
            return True
        is_whole = True
        for row in (root, *(TurnRow(*one) for one in self._tx.all(_TURNS_UNDER, root_turn_id=root.turn_id))):
            if row.turn_id in self._read_ids:
                continue
            if steps_only and row is not root and step_links.get(self._tx, row.thread_key) is None:
                self._add_gap(root, row)
                continue
            self._read_ids.add(row.turn_id)
            try:
                found = self._decisions_in(row, is_evaluated)
            except _UNREADABLE:
                self._add_gap(root, row)
                found, is_whole = {}, False
            if is_evaluated:
                self.records.calls += [RecordedCall(one, root.turn_id, root.thread_id, found[one]) for one in found]
        return is_whole

    def _add_gap(self, root: TurnRow, unread: TurnRow) -> None:
        org_id, user_id = self._tx.all(_OWNER, thread_key=root.thread_key)[0]
        until_ms = (unread.end_seq and time_of(self._tx, unread.thread_key, unread.end_seq)) or NEVER_MS
        self.records.gaps.append(Gap(org_id, user_id, unread.created_ms, until_ms, root.thread_key, root.turn_id))

    def _decisions_in(self, row: TurnRow, is_evaluated: bool) -> dict[str, list[RecordedDecision]]:
        timed = history.timed_events(self._tx, row)
        turn, found = fold(row.turn_id, (event for _, event in timed[:1])), dict[str, list[RecordedDecision]]()
        caller, root, starts = turn.command.caller, turn.command.root or row, self.records.starts
        scope = Scope(caller.org_id, caller.user_id, root.thread_key, root.turn_id)
        earliest_ms = latest_ms = timed[0][0]
        for index, (time_ms, event) in enumerate(timed[1:]):
            # One commit's events share a time.
            earliest_ms, latest_ms = (earliest_ms if time_ms == latest_ms else latest_ms), time_ms
            if isinstance(event, (ToolCallStarted, InputRequested, CallResult)) and event.call_id in turn.calls:
                position, decision = Position(time_ms, row.thread_key, row.first_seq, index), None
                if _is_decision(event, turn.calls[event.call_id]):
                    assert isinstance(event, _DecidingEvent)
                    decision = self._decision(turn, event, scope, position, earliest_ms, is_evaluated)
                if decision:
                    found.setdefault(event.call_id, []).append(decision)
                if isinstance(event, ToolCallStarted):
                    starts[event.call_id] = _start_of(event, scope, position, decision)
                elif isinstance(event, CallResult) and effect_state(event) == "not_done" and event.call_id in starts:
                    starts[event.call_id].retracted = position
            turn.apply(event)
        if turn.end and root is row and self._reader and self._reader[0] == row.thread_key:
            self._ended_in(root.thread_key).folded[row.turn_id] = turn
        return found

    def _decision(
        self,
        turn: TurnState,
        event: _DecidingEvent,
        scope: Scope,
        position: Position,
        earliest_ms: int,
        is_evaluated: bool,
    ) -> RecordedDecision | None:
        call, tool = turn.calls[event.call_id], self._tool(turn, event.tool)
        if (needs := self._needs_of(tool.spec, is_evaluated)) is None:
            return None
        arguments, unknown = _arguments_of(turn, call, tool) if needs.arguments else ({}, {})
        secret_names: frozenset[str] = frozenset()
        if self._hides_secrets:
            self.size_bytes += size_of(call.arguments)
            secret_names = _secret_names(call, tool.spec, arguments)
            arguments = {name: value for name, value in arguments.items() if name not in secret_names}
        provenance = self._provenance(turn, call, event, tool.spec, needs, position, unknown)
        verdict, same_actions, known_approvers = _verdict_of(event, call)
        return RecordedDecision(
            position=position,
            earliest_ms=earliest_ms,
            spec=tool.spec,
            is_from_catalog=tool.is_from_catalog,
            caller=turn.command.caller,
            source=turn.command.source,
            origin_source=turn.command.origin_source,
            agent=turn.agent,
            scope=scope,
            arguments=arguments,
            shown=call.shown if is_evaluated else {},
            secret_names=secret_names,
            provenance=provenance,
            readings=event.readings,
            unknown=unknown,
            verdict=verdict,
            # A coding CLI's call cannot be deferred, so it asks.
            same_actions=same_actions | _ASKS if turn.is_cli and "ask" in same_actions else same_actions,
            known_approvers=known_approvers,
        )

    def _tool(self, turn: TurnState, name: str) -> _Tool:
        """The declared tool, or else the one that the turn was offered, such as an MCP server's."""
        if name in self._declared:
            return self._declared[name]
        tools_hash = "" if name.startswith(CLI_TOOL_PREFIX) else turn.prompt_hashes[1]
        if (tools_hash, name) not in self._undeclared:
            if tools_hash not in self._catalogs:
                self._catalogs[tools_hash] = ToolCatalog.restore(
                    prompts.get(self._tx, tools_hash) if tools_hash else []
                )
            spec = ToolSpec(name=name, description="", input_schema={}, handler=NoHandler())
            if contract := self._catalogs[tools_hash].contracts.get(name):
                spec = replace(spec, input_schema=contract.input_schema, effect=contract.effect)
            defaults = defaults_in(spec.input_schema)
            tool = _Tool(spec, lambda arguments: defaults | spec.coerce(arguments), bool(tools_hash))
            self._undeclared[tools_hash, name] = tool
        return self._undeclared[tools_hash, name]

    def _provenance(
        self,
        turn: TurnState,
        call: CallState,
        event: _DecidingEvent,
        spec: ToolSpec,
        needs: Needs,
        position: Position,
        unknown: dict[str, str],
    ) -> Provenance:
        """What was recorded, or else what the log showed at the time. Adds to `unknown`."""
        untrusted, origins = (event.readings.untrusted, event.readings.origins) if event.readings else (None, None)
        if needs.origins and origins is None and (turn.is_cli or self._ended_turns(turn, position).erasures):
            unknown["origins"] = _HISTORY_INCOMPLETE
        missing = {"origins"} if needs.origins and origins is None and "origins" not in unknown else set()
        if needs.untrusted and untrusted is None:
            missing.add("thread")
        if not missing:
            return Provenance(bool(untrusted), origins or {})
        try:
            source_history = self._history_before(turn, call, position)
        except _UNREADABLE:
            unknown |= dict.fromkeys(missing, _HISTORY_INCOMPLETE)
            return Provenance(bool(untrusted), origins or {})
        if "origins" in missing:
            arguments = {name: one for name, one in spec.coerce(call.arguments).items() if needs.reads_origin_of(name)}
            typed = typed_for(turn, call)
            origins = dict(source_history.provenance_of(arguments, spec.input_schema, shown={}, typed=typed).origins)
        if "thread" in missing:
            untrusted = source_history.is_untrusted
        return Provenance(bool(untrusted), origins or {})

    def _history_before(self, turn: TurnState, call: CallState, position: Position) -> SourceHistory:
        key = turn.turn_id, (reply := turn.reply_index_of(call.call_id))
        if self._source_history is None or self._source_history[0] != key:
            if turn.command.root or not self._reader or self._reader[0] != position.thread_key:
                # A step's ancestors and the steps beside it went on after its call.
                ended, as_of_ms = self._ended_turns(turn, position), position.time_ms if turn.command.root else None
                self._reader = position.thread_key, SourceHistoryReader(self._tx, position.thread_key, ended, as_of_ms)
            self._source_history = key, self._reader[1].source_history(turn, reply)
        return self._source_history[1]

    def _ended_turns(self, turn: TurnState, position: Position) -> EndedTurns:
        return self._ended_in((turn.command.root or position).thread_key)


def time_of(tx: Tx, thread_key: int, seq: int) -> int | None:
    """An event's time, unless it is damaged."""
    with suppress(StoreDamaged):
        if time := history.time_at(tx, thread_key, seq):
            return parse_rfc3339(time)
    return None


def _is_decision(event: EventData, call: CallState) -> bool:
    """Whether the event shows how the rules decided a call that had not started."""
    match event:
        case ToolCallStarted():
            return event.permit != "unasked"
        case InputRequested():
            return event.kind == "approval" and event.step_id is None and call.started is None
        case ToolCallFailed():
            return event.error.code == "denied" and event.rule not in (None, RIGHTS_RULE) and call.started is None
    return False


def _verdict_of(event: _DecidingEvent, call: CallState) -> tuple[Verdict, frozenset[Action], KnownApprovers]:
    """The verdict, the actions that lead to the same event, and what it shows of who must approve."""
    asked = Verdict("ask", rule := event.rule or "")
    match event:
        case ToolCallStarted(permit="policy"):
            return Verdict("allow", rule), frozenset({"allow"}), "none"
        case ToolCallStarted(permit="approval"):
            if call.approval:
                return _asked("ask", rule, call.approval.terms), _ASKS | {"allow"}, "all"
            return asked, _ASKS | {"allow"}, "none"
        case ToolCallStarted():
            return asked, _ASKS if event.permit == "skip" else frozenset({"ask"}), "first"
        case InputRequested(terms=terms):
            verdict = _asked("defer" if event.deferred else "ask", rule, terms)
            # A call that may repeat an effect asks even if the rules allow it.
            asks_anyway = event.why != "policy" and not (event.deferred or terms.approver)
            actions = frozenset[Action]({verdict.action, "allow" if asks_anyway else verdict.action})
            return verdict, actions, "none" if terms.approved_as else "first"
        case ToolCallFailed(erased=True):
            return Verdict("deny", rule), _ASKS | {"deny"}, "none"
        case ToolCallFailed() if event.error.message.startswith(denial_by(rule)):
            return Verdict("deny", rule), frozenset({"deny"}), "none"
    # It needed an approval, and nobody could be asked.
    return asked, _ASKS, "none"


def _asked(action: Action, rule: str, terms: ApprovalTerms) -> Verdict:
    return Verdict(action, rule, (*terms.approved_as, terms.approver) if terms.approver else (), terms.needs_another)


def _arguments_of(turn: TurnState, call: CallState, tool: _Tool) -> tuple[JsonObject, dict[str, str]]:
    """The arguments as rules read them, or why they are not known."""
    if turn.replies[turn.reply_index_of(call.call_id)].erased or (call.resolution and call.resolution.erased):
        return {}, {"args": "the arguments were erased"}
    if call.tool.startswith(CLI_TOOL_PREFIX):
        return {}, {"args": "a coding CLI's exact arguments are not recorded"}
    try:
        return tool.normalize(call.arguments), {}
    except BadArguments:
        return {}, {"args": "the tool no longer accepts these arguments"}


def _secret_names(call: CallState, spec: ToolSpec, normalized: JsonObject) -> frozenset[str]:
    """The arguments that a reader of the thread cannot see, including a secret default."""
    masked = masked_arguments(normalized, spec.input_schema)
    names = {name for name, value in normalized.items() if masked.get(name) != value}
    if given := {name for name, value in call.arguments.items() if call.shown.get(name) != value}:
        # An alias or a validator can copy a secret to any other argument.
        visible = defaults_in(spec.input_schema) | spec.coerce(call.shown)
        names |= given | {name for name, value in normalized.items() if name not in visible or visible[name] != value}
    return frozenset(names)


def _start_of(event: ToolCallStarted, scope: Scope, position: Position, decision: RecordedDecision | None) -> Start:
    return Start(
        position=position,
        scope=scope,
        tool=event.tool,
        effect=decision.spec.effect if decision else event.effect,
        was_counted=event.counted or event.effect != "read",
        amounts=event.amounts,
        decision=decision,
        is_hidden=bool(decision and decision.secret_names),
    )
