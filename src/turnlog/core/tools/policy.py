"""The policy: evaluates the rules for a call.

The strictest matching rule decides. A rule that cannot be evaluated denies the call.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from turnlog.core.config.settings import Action, Config
from turnlog.core.identity.approvers import FALLBACK_APPROVER
from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import RuleReadings
from turnlog.core.log.turn_config import CALL_SOURCE, CHAT_SOURCE, MCP_SOURCE, SCHEDULE_SOURCE, TRIGGER_SOURCE
from turnlog.core.provenance.source_history import Provenance
from turnlog.core.schemas.provenance import Origin
from turnlog.core.schemas.tools import RuleOutcome
from turnlog.core.store.audit import DEFAULT_RULE
from turnlog.core.store.calls import rule_state
from turnlog.core.store.calls.rule_state import COUNTS, TOTALS, CallScope, Tallies
from turnlog.core.store.sql import Tx
from turnlog.core.tools.amounts import Amount
from turnlog.core.tools.conditions import (
    Expression,
    InputSize,
    Variables,
    with_comparable_numbers,
    with_utc_times,
)
from turnlog.core.tools.expression_process import run_by_cost
from turnlog.core.tools.rules import Rule, compile_rules
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.json_text import JsonObject

T = TypeVar("T")

STRICTEST_FIRST: tuple[Action, ...] = ("deny", "defer", "ask", "allow")
# A rule that restricts a value restricts its key too, unless it names the key. Whoever can use `/mcp` can also use
# `POST /v1/calls`, and a rule about schedules is meant for work that nobody watches. Any other source is another way
# to chat.
_RESTRICTED_AS = {
    **dict.fromkeys((CALL_SOURCE, MCP_SOURCE), MCP_SOURCE),
    **dict.fromkeys((TRIGGER_SOURCE, SCHEDULE_SOURCE), SCHEDULE_SOURCE),
}


@dataclass(slots=True)
class PolicyInput:
    """The variables that a rule can read about a call, except counts and totals.

    - `args`: the validated arguments, with defaults.
    - `tool`: its `name` and `effect`.
    - `caller`: `user_id` (`@owner` for the owner), `org_id`, `role` and `rights`.
    - `source`: `chat`, `call`, `mcp`, `openai`, `schedule`, `trigger` or a channel's name.
    - `agent`: the agent's name.
    - `facts`: what the tool declares. The log records those that a decision read, unless one holds a secret or is over
      4 KB.
    - `thread.untrusted` and `origins`: whether the model has read untrusted content, and where each argument came from.
    """

    spec: ToolSpec
    arguments: JsonObject
    caller: Caller
    source: str
    agent: str
    facts: JsonObject
    #: It is worked out only as far as a rule reads it.
    provenance: Provenance = field(default_factory=Provenance)
    #: No rule reads it. Empty if the call is only tried against the rules.
    call_id: str = ""
    #: In a follow-up: the source of the work that created it.
    origin_source: str | None = None

    @property
    def size(self) -> InputSize:
        return InputSize(args=self.arguments, facts=self.facts, origins=self.provenance.origins)

    @property
    def origins(self) -> dict[str, Origin]:
        """An argument that the call leaves out has an origin too, so that a rule about it can be evaluated."""
        names = (*self.spec.input_schema.get("properties", ()), *self.arguments)
        return {**dict.fromkeys(names, "model"), **self.provenance.origins}


_CALL_VALUES: dict[str, Callable[[PolicyInput], Any]] = {
    "args": lambda case: with_utc_times(with_comparable_numbers(case.arguments)),
    "tool": lambda case: {"name": case.spec.name, "effect": case.spec.effect},
    "caller": lambda case: {
        "user_id": case.caller.user_id,
        "org_id": case.caller.org_id,
        "role": case.caller.role,
        "rights": sorted(case.caller.rights),
    },
    "source": lambda case: case.source,
    "agent": lambda case: case.agent,
    "facts": lambda case: with_utc_times(case.facts),
    "thread": lambda case: {"untrusted": case.provenance.untrusted},
    "origins": lambda case: case.origins,
}


@dataclass(frozen=True, slots=True)
class PolicyDecision:
    action: Action
    rule: str
    reason: str | None = None
    #: Combined from all matching rules: the roles that must each approve, and whether self-approval is forbidden.
    approvers: tuple[str, ...] = ()
    needs_another: bool = False
    readings: RuleReadings | None = field(default=None, compare=False)


class ToolRules:
    """The rules that cover one tool, and what they read."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self.expressions = [one for rule in rules for one in rule.expressions]
        self.counts = frozenset(name for name in COUNTS if self.may_read("counts", name))
        self.variables = [name for name in _CALL_VALUES if any(rule.uses(name) for rule in rules)]
        self.reads_thread, self.reads_origins = "thread" in self.variables, "origins" in self.variables
        #: The names of the totals, by the rule's name.
        self.totals = {rule.info.name: [name for name in TOTALS if rule.may_read("totals", name)] for rule in rules}

    def may_read(self, variable: str, name: str) -> bool:
        return any(rule.may_read(variable, name) for rule in self.rules)


class Policy:
    def __init__(self, config: Config, specs: Mapping[str, ToolSpec]) -> None:
        self.rules, self.warnings = compile_rules(config, specs)
        self._by_tool: dict[str, ToolRules] = {}

    def rules_for(self, spec: ToolSpec) -> ToolRules:
        if spec.name not in self._by_tool:
            self._by_tool[spec.name] = ToolRules([rule for rule in self.rules if rule.covers(spec.name)])
        return self._by_tool[spec.name]

    def facts_needed(self, spec: ToolSpec) -> list[str]:
        return [fact for fact in spec.facts if self.rules_for(spec).may_read("facts", fact)]

    def may_allow(self, spec: ToolSpec) -> bool:
        """Whether any call to this tool could run without an approval."""
        outcomes = [
            RuleOutcome(rule=rule.info, matched=rule.when is None or rule.info.action == "allow", counts={})
            for rule in self.rules_for(spec).rules
        ]
        return combine_outcomes(spec, outcomes).action == "allow"

    def evaluation_of(self, case: PolicyInput) -> "Evaluation":
        return Evaluation(self.rules_for(case.spec), case)

    async def run(self, case: PolicyInput, work: Callable[[], T]) -> T:
        """Do a part of a call's evaluation, off the event loop if it could be slow."""
        return await run_by_cost(work, self.rules_for(case.spec).expressions, case.size)


class Evaluation:
    """The evaluation of the rules for one call. It can be repeated with newer tallies."""

    def __init__(
        self, covering: ToolRules, case: PolicyInput, reused: Variables | None = None, known: Mapping[str, Amount] = {}
    ) -> None:
        """To save work, it can take the variables of an evaluation that is over, and amounts by the rule's name."""
        self._covering, self._case, self._reused = covering, case, reused
        self._amounts: dict[str, Amount] = {}
        self._errors: dict[str, str] = {}
        self._results: dict[tuple[str, frozenset[str], str], bool] = {}
        for rule in covering.rules:
            if rule.amount:
                try:
                    self._amounts[rule.info.name] = known.get(rule.info.name) or Amount.of(rule, self._variables)
                except ValueError as error:
                    self._errors[rule.info.name] = str(error)

    @property
    def uses_tallies(self) -> bool:
        return bool(self._covering.counts or self._amounts)

    def amount_under(self, rule: Rule) -> Amount | None:
        return self._amounts.get(rule.info.name)

    @property
    def amounts_by_rule(self) -> Mapping[str, Amount]:
        return self._amounts

    @property
    def amounts(self) -> dict[str, str]:
        """What the call adds to each total, as its claim stores it."""
        return {amount.total_key: str(amount.added) for amount in self._amounts.values() if amount.added}

    def tally(self, tx: Tx, scope: CallScope) -> Tallies:
        names = self._covering.totals
        totals = frozenset((amount.total_key, name) for rule, amount in self._amounts.items() for name in names[rule])
        return rule_state.tally(tx, scope, self._covering.counts, totals)

    def outcomes(self, tallies: Tallies) -> list[RuleOutcome]:
        return [self.outcome(rule, tallies) for rule in self._covering.rules]

    def is_quick_to_repeat(self, earlier: Tallies, latest: Tallies) -> bool:
        """Whether a transaction can decide again. It cannot if what a slow condition reads has changed."""
        if earlier == latest:
            return True
        size = self._case.size
        slow = [rule for rule in self._covering.rules if rule.when and rule.when.is_slow_on(size)]
        return all(
            _result_key(rule, self._read(rule, earlier)) == _result_key(rule, self._read(rule, latest)) for rule in slow
        )

    def decide(self, tallies: Tallies, recorded_facts: JsonObject) -> PolicyDecision:
        if not self._covering.rules:
            return _default_for(self._case.spec)
        outcomes = self.outcomes(tallies)
        decision = combine_outcomes(self._case.spec, outcomes)
        counts = {outcome.rule.name: outcome.counts for outcome in outcomes if outcome.counts}
        totals = {outcome.rule.name: outcome.totals for outcome in outcomes if outcome.totals}
        untrusted = self._case.provenance.untrusted if self._covering.reads_thread else None
        origins = self._case.origins if self._covering.reads_origins else None
        if not (recorded_facts or counts or totals or origins) and untrusted is None:
            return decision
        hashes = {rule.info.name: rule.total_hash for rule in self._covering.rules if rule.info.name in totals}
        readings = RuleReadings(
            facts=recorded_facts,
            counts=counts,
            totals=totals,
            total_hashes=hashes,
            untrusted=untrusted,
            origins=origins,
        )
        return replace(decision, readings=readings)

    def outcome(self, rule: Rule, tallies: Tallies, unknown: frozenset[str] = frozenset()) -> RuleOutcome:
        info = rule.info
        if error := self._errors.get(info.name):
            return RuleOutcome(rule=info, matched=None, error=error, counts={})
        read = self._read(rule, tallies)
        if rule.when is None:
            return RuleOutcome(rule=info, matched=True, **read)
        if (key := _result_key(rule, read, unknown)) not in self._results:
            try:
                self._results[key] = self.matches(rule, read["counts"], read["totals"], unknown)
            except ValueError as failure:
                return RuleOutcome(rule=info, matched=None, error=str(failure), **read)
        return RuleOutcome(rule=info, matched=self._results[key], **read)

    def matches(
        self, rule: Rule, counts: dict[str, int], totals: dict[str, int | float], unknown: frozenset[str] = frozenset()
    ) -> bool:
        """Raises ValueError if the rule cannot be evaluated, as when the result depends on an `unknown` variable."""
        if error := self._errors.get(rule.info.name):
            raise ValueError(error)
        if (condition := rule.when) is None:
            return True
        variables, case = self._variables, self._case
        variables.set(counts=counts, totals=totals)
        if not condition.uses("source"):
            return condition.holds(variables, unknown)
        results = []
        for source in _sources(condition, case.source, case.origin_source):
            variables.set(source=source)
            results.append(condition.holds(variables, unknown))
        return all(results) if rule.info.action == "allow" else any(results)

    def _read(self, rule: Rule, tallies: Tallies) -> dict[str, Any]:
        """The rule's counts, totals and amount."""
        read: dict[str, Any] = {"counts": {}, "totals": {}}
        if amount := self._amounts.get(rule.info.name):
            totals = {name: amount.total(rule, tallies, name) for name in self._covering.totals[rule.info.name]}
            read |= {"amount": amount.value, "per": amount.per, "totals": totals}
        if rule.when:
            read["counts"] = {
                name: sum(count for tool, count in by_tool.items() if rule.covers(tool))
                for name, by_tool in tallies.counts.items()
            }
        return read

    @cached_property
    def _variables(self) -> Variables:
        variables = self._reused or Variables({})
        variables.set(**{name: _CALL_VALUES[name](self._case) for name in self._covering.variables})
        return variables


def _result_key(
    rule: Rule, read: dict[str, Any], unknown: frozenset[str] = frozenset()
) -> tuple[str, frozenset[str], str]:
    """The claim's transaction evaluates the rules again, so a result is kept until what it read changes."""
    return rule.info.name, unknown, repr([read[name] for name in ("counts", "totals") if rule.uses(name)])


def combine_outcomes(spec: ToolSpec, outcomes: list[RuleOutcome]) -> PolicyDecision:
    decisions = [
        PolicyDecision(outcome.rule.action, outcome.rule.name, outcome.rule.reason)
        if outcome.matched
        else PolicyDecision("deny", outcome.rule.name, "The rule could not be evaluated for this call.")
        for outcome in outcomes
        if outcome.matched is not False
    ]
    strictest = min(decisions, key=lambda decision: STRICTEST_FIRST.index(decision.action), default=_default_for(spec))
    if spec.always_asks and strictest.action == "allow":
        strictest = _default_for(spec)
    matched = [outcome.rule for outcome in outcomes if outcome.matched]
    approvers = tuple(dict.fromkeys(rule.approver for rule in matched if rule.approver))
    if all(rule.self_approval for rule in matched):
        return replace(strictest, approvers=approvers) if approvers else strictest
    return replace(strictest, approvers=approvers or (FALLBACK_APPROVER,), needs_another=True)


def _default_for(spec: ToolSpec) -> PolicyDecision:
    is_allowed = (spec.effect == "read" or spec.builtin or spec.allowed_by_default) and not spec.always_asks
    return PolicyDecision("allow" if is_allowed else "ask", DEFAULT_RULE)


def _sources(condition: Expression, source: str, origin_source: str | None = None) -> tuple[str, ...]:
    """The sources to evaluate a condition for. The stricter result counts."""
    if origin_source:
        return (*_sources(condition, source), *_sources(condition, origin_source))
    similar = _RESTRICTED_AS.get(source, CHAT_SOURCE)
    is_about_similar_alone = similar in condition.strings and source not in condition.strings
    return (source, similar) if is_about_similar_alone else (source,)
