"""Rules, and what they say about a call. Of the rules that match, the strictest decides; one that fails denies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from turnlog.core.config.loader import suggest
from turnlog.core.config.settings import Action, Config
from turnlog.core.identity.approvers import FALLBACK_APPROVER
from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.tools import RuleInfo, RuleOutcome
from turnlog.core.store.audit import DEFAULT_RULE
from turnlog.core.store.calls.counts import COUNTS, Tallies
from turnlog.core.tools.conditions import Condition, with_utc_times
from turnlog.core.tools.resolver import LISTED_LATER
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.errors import ConfigError
from turnlog.util.json_text import JsonObject

STRICTEST_FIRST: tuple[Action, ...] = ("deny", "defer", "ask", "allow")

_ABOUT_ASKING = ("approver", "self_approval")


@dataclass(frozen=True, slots=True)
class Rule:
    info: RuleInfo
    condition: Condition | None

    def covers(self, tool: str) -> bool:
        return fnmatchcase(tool, self.info.tool)


@dataclass(frozen=True, slots=True)
class Case:
    """All that a rule may know of a call, but for counts."""

    spec: ToolSpec
    arguments: JsonObject
    caller: Caller
    source: str
    agent: str
    facts: JsonObject


@dataclass(frozen=True, slots=True)
class PolicyDecision:
    action: Action
    rule: str
    reason: str | None = None
    #: From every rule that matched: the roles that must each approve, and whether the caller may be among them.
    approvers: tuple[str, ...] = ()
    needs_another: bool = False


class Policy:
    def __init__(self, config: Config, specs: Mapping[str, ToolSpec]) -> None:
        self.rules: list[Rule] = []
        self.warnings: list[str] = []
        problems = []
        for number, settings in enumerate(config.settings.policy, 1):
            where = config.where(f"policy[{number}]")
            info = RuleInfo.model_validate(settings.model_dump() | {"name": settings.name or f"policy[{number}]"})
            if info.action in ("allow", "deny"):
                unheard = f"nobody is asked under {info.action!r}. Make the action 'ask' or 'defer', or remove this"
                problems += [(f"{where}.{key}", unheard) for key in _ABOUT_ASKING if key in settings.model_fields_set]
            try:
                rule = Rule(info, Condition(settings.when) if settings.when else None)
            except ValueError as error:
                problems.append((f"{where}.when", str(error)))
                continue
            covered = [spec for spec in specs.values() if rule.covers(spec.name)]
            problems += [(f"{where}.when", fault) for fault in _faults_of(rule, covered)]
            if info.name in (DEFAULT_RULE, *(other.info.name for other in self.rules)):
                problems.append((f"{where}.name", f"{info.name!r} is taken"))
            if not covered and not info.tool.startswith(("*", *LISTED_LATER)):
                self.warnings.append(f"{where}: no tool matches {info.tool!r}. {suggest(info.tool, specs)}")
            if info.action == "allow" and rule.condition and rule.condition.matches_address_as_text:
                self.warnings.append(f"{where}: one text can hold several addresses. Check them with allRecipientsIn")
            self.rules.append(rule)
        if problems:
            raise ConfigError(*problems[0], *problems[1:])

    def facts_needed(self, spec: ToolSpec) -> list[str]:
        return [fact for fact in spec.facts if any(c.may_read("facts", fact) for c in self._conditions(spec))]

    def counts_needed(self, spec: ToolSpec) -> frozenset[str]:
        conditions = self._conditions(spec)
        return frozenset(name for c in conditions for name in COUNTS if c.may_read("counts", name))

    def may_allow(self, spec: ToolSpec) -> bool:
        """Whether any call to it could run with nobody asked."""
        covering = [rule for rule in self.rules if rule.covers(spec.name)]
        outcomes = [
            RuleOutcome(rule=rule.info, matched=rule.condition is None or rule.info.action == "allow", counts={})
            for rule in covering
        ]
        return ruling_of(spec, outcomes).action == "allow"

    def decide(self, case: Case, tallies: Tallies) -> PolicyDecision:
        return ruling_of(case.spec, self.try_rules(case, tallies)) if self.rules else _default_for(case.spec)

    def try_rules(self, case: Case, tallies: Tallies) -> list[RuleOutcome]:
        if self._conditions(case.spec):
            case = replace(case, arguments=with_utc_times(case.arguments), facts=with_utc_times(case.facts))
        return [_try(rule, case, tallies) for rule in self.rules if rule.covers(case.spec.name)]

    def _conditions(self, spec: ToolSpec) -> list[Condition]:
        return [rule.condition for rule in self.rules if rule.condition and rule.covers(spec.name)]


def ruling_of(spec: ToolSpec, outcomes: list[RuleOutcome]) -> PolicyDecision:
    rulings = [
        PolicyDecision(outcome.rule.action, outcome.rule.name, outcome.rule.reason)
        if outcome.matched
        else PolicyDecision("deny", outcome.rule.name, "The rule could not be evaluated for this call.")
        for outcome in outcomes
        if outcome.matched is not False
    ]
    strictest = min(rulings, key=lambda ruling: STRICTEST_FIRST.index(ruling.action), default=_default_for(spec))
    matched = [outcome.rule for outcome in outcomes if outcome.matched]
    approvers = tuple(dict.fromkeys(rule.approver for rule in matched if rule.approver))
    if all(rule.self_approval for rule in matched):
        return replace(strictest, approvers=approvers) if approvers else strictest
    return replace(strictest, approvers=approvers or (FALLBACK_APPROVER,), needs_another=True)


def _default_for(spec: ToolSpec) -> PolicyDecision:
    return PolicyDecision("allow" if spec.effect == "read" or spec.builtin or spec.harmless else "ask", DEFAULT_RULE)


def _try(rule: Rule, case: Case, tallies: Tallies) -> RuleOutcome:
    if rule.condition is None:
        return RuleOutcome(rule=rule.info, matched=True, counts={})
    counts = {name: sum(n for tool, n in by_tool.items() if rule.covers(tool)) for name, by_tool in tallies.items()}
    caller = case.caller
    variables: dict[str, Any] = {
        "args": case.arguments,
        "tool": {"name": case.spec.name, "effect": case.spec.effect},
        "caller": {
            "user_id": caller.user_id,
            "org_id": caller.org_id,
            "role": caller.role,
            "rights": sorted(caller.rights),
        },
        "source": case.source,
        "agent": case.agent,
        "facts": case.facts,
        "counts": counts,
    }
    try:
        return RuleOutcome(rule=rule.info, matched=rule.condition.holds(variables), counts=counts)
    except ValueError as error:
        return RuleOutcome(rule=rule.info, matched=None, error=str(error), counts=counts)


def _faults_of(rule: Rule, covered: list[ToolSpec]) -> Iterator[str]:
    if rule.condition is None:
        return
    known = {"counts": set(COUNTS), "tool": {"name", "effect"}, "caller": {"user_id", "org_id", "role", "rights"}}
    for variable, names in known.items():
        for name in rule.condition.fields_of(variable) - names:
            yield f"there is no {variable}.{name}. {suggest(name, names)}"
    declared = {fact for spec in covered for fact in spec.facts}
    for fact in rule.condition.fields_of("facts") - declared if covered else ():
        yield f"no tool that the rule covers has a resolver for the fact {fact!r}. {suggest(fact, declared)}"
