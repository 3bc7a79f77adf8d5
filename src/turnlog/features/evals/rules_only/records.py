"""Recorded calls as plain data: all that rules can read about them, and what was decided at the time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from turnlog.core.config.settings import Action
from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import RuleReadings
from turnlog.core.provenance.source_history import Provenance
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.evals.no_handler import NoHandler
from turnlog.util.json_text import JsonObject

KnownApprovers = Literal["none", "first", "all"]


class Position(NamedTuple):
    """Where an event is among all others. The log does not order two threads' events within a millisecond."""

    time_ms: int
    thread_key: int = 0
    turn_seq: int = 0
    event_index: int = 0


class Scope(NamedTuple):
    """The columns by which windows select calls. A step's call has the thread and turn of its root."""

    org_id: str
    user_id: str
    thread_key: int
    turn_id: str


class Verdict(NamedTuple):
    action: Action
    rule: str
    #: The roles that must approve in turn, and whether the call's own user is excluded.
    approvers: tuple[str, ...] = ()
    needs_another: bool = False

    def has_effect_of(self, other: "Verdict") -> bool:
        return self._replace(rule=other.rule) == other


@dataclass(slots=True, kw_only=True)
class RecordedDecision:
    """One time that the rules decided a call. A call that asks is decided again after its approval."""

    position: Position
    #: The rules read their counts and totals between this time and the event's.
    earliest_ms: int
    spec: ToolSpec
    #: The configuration does not declare the tool, so `spec` comes from the turn's catalog.
    is_from_catalog: bool
    caller: Caller
    source: str
    origin_source: str | None
    agent: str
    scope: Scope
    #: Normalized, as rules read them.
    arguments: JsonObject
    shown: JsonObject
    #: The arguments that were left out of `arguments`, because they are secret or may be made from a secret.
    secret_names: frozenset[str]
    provenance: Provenance
    readings: RuleReadings | None
    #: The variables whose values are not known, each with the reason.
    unknown: Mapping[str, str]
    verdict: Verdict
    #: Each action that leads to the same event.
    same_actions: frozenset[Action]
    #: Which of the roles that had to approve `verdict` has. A request has the first, and an approved start has all.
    known_approvers: KnownApprovers


class RecordedCall(NamedTuple):
    call_id: str
    #: The root turn, and its thread.
    turn_id: str
    thread_id: str
    decisions: list[RecordedDecision]


@dataclass(slots=True, kw_only=True)
class Start:
    """A started call, which later calls' counts and totals include."""

    position: Position
    scope: Scope
    tool: str
    effect: str
    #: Whether the rules of the time counted it, and what it added to their totals, by the total's key.
    was_counted: bool
    amounts: Mapping[str, str]
    #: None if only the ledger has the call, or if no rule decided it.
    decision: RecordedDecision | None = None
    #: Where it reported that it had no effect, and stopped counting.
    retracted: Position | None = None
    #: A draft's author may not read its arguments, so its amounts are not for the draft.
    is_hidden: bool = False


class Trace(IntEnum):
    """What the ledgers hold of a call whose turn was not read. Each includes those before it."""

    NOTHING = 0
    #: What it added to the totals of the time.
    AMOUNTS = 1
    #: Its count, if it was a write, a send, or a read that the rules of the time counted.
    COUNTS = 2


class Gap(NamedTuple):
    """A time in which turns that were not read may have made calls."""

    org_id: str
    #: Empty if they may be anyone's.
    user_id: str
    from_ms: int
    until_ms: int
    #: Set if other calls of the thread, or of the root turn, were read.
    thread_key: int = 0
    turn_id: str = ""
    trace: Trace = Trace.COUNTS


@dataclass(slots=True)
class Records:
    """The calls to evaluate, and the started calls around them."""

    calls: list[RecordedCall] = field(default_factory=list)
    starts: dict[str, Start] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)

    def root_scopes(self) -> set[Scope]:
        """The scopes of the calls that count toward another thread than their own."""
        firsts = (call.decisions[0] for call in self.calls)
        return {one.scope for one in firsts if one.scope.thread_key != one.position.thread_key}


def declaration_of(spec: ToolSpec) -> ToolSpec:
    """What rules read of a tool, without any of its code."""
    names = ("name", "input_schema", "effect", "builtin", "allowed_by_default", "always_asks")
    facts = dict.fromkeys(spec.facts, NoHandler().run)
    return ToolSpec(description="", handler=NoHandler(), facts=facts, **{name: getattr(spec, name) for name in names})
