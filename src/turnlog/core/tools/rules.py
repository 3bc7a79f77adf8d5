"""The configured rules: compiles their expressions, and reports mistakes in them at startup."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from turnlog.core.config.loader import suggest
from turnlog.core.config.settings import Config, PolicyRule
from turnlog.core.schemas.tools import RuleInfo
from turnlog.core.store.audit import DEFAULT_RULE
from turnlog.core.store.calls.rule_state import COUNTS, TOTALS
from turnlog.core.tools.conditions import CALL_VARIABLES, VARIABLES, Expression
from turnlog.core.tools.resolver import DYNAMIC_TOOL_PREFIXES
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.errors import ConfigError
from turnlog.util.json_text import digest

#: The key of a rule that is at fault, and what is wrong with it.
_Problem = tuple[str, str]

_VARIABLES_OF = {"when": VARIABLES, "amount": CALL_VARIABLES, "per": CALL_VARIABLES}
_FIELDS_OF = {
    "counts": set(COUNTS),
    "totals": set(TOTALS),
    "tool": {"name", "effect"},
    "thread": {"untrusted"},
    "caller": {"user_id", "org_id", "role", "rights"},
}


class Rule(NamedTuple):
    info: RuleInfo
    when: Expression | None = None
    amount: Expression | None = None
    per: Expression | None = None

    @property
    def total_hash(self) -> str:
        """Equal for rules whose totals add up the same amounts."""
        return digest([self.info.tool, self.info.amount, self.info.per])[:16]

    @property
    def expressions(self) -> list[Expression]:
        return [one for one in (self.when, self.amount, self.per) if one]

    def covers(self, tool: str) -> bool:
        return fnmatchcase(tool, self.info.tool)

    def uses(self, variable: str) -> bool:
        return any(one.uses(variable) for one in self.expressions)

    def may_read(self, variable: str, field: str) -> bool:
        return any(one.may_read(variable, field) for one in self.expressions)


def compile_rules(config: Config, specs: Mapping[str, ToolSpec]) -> tuple[list[Rule], list[str]]:
    """The rules, and warnings about them. Raises ConfigError with every mistake."""
    rules: list[Rule] = []
    warnings, problems = [], []
    for number, settings in enumerate(config.settings.policy, 1):
        where = config.where(f"policy[{number}]")
        info = RuleInfo.model_validate(settings.model_dump() | {"name": settings.name or f"policy[{number}]"})
        expressions, found = _compile(settings)
        rule = Rule(info, **expressions)
        covered = [spec for spec in specs.values() if rule.covers(spec.name)]
        found += _misplaced_keys(settings, rule)
        found += [(key, problem) for key, one in expressions.items() for problem in _unknown_names(one, covered)]
        if info.name in (DEFAULT_RULE, *(other.info.name for other in rules)):
            found.append(("name", f"{info.name!r} is taken"))
        problems += [(f"{where}.{key}", problem) for key, problem in found]
        if not covered and not info.tool.startswith(("*", *DYNAMIC_TOOL_PREFIXES)):
            warnings.append(f"{where}: no tool matches {info.tool!r}. {suggest(info.tool, specs)}")
        if info.action == "allow" and rule.when and rule.when.matches_address_as_text:
            warnings.append(f"{where}: one text can hold several addresses. Check them with allRecipientsIn")
        rules.append(rule)
    if problems:
        raise ConfigError(*problems[0], *problems[1:])
    return rules, warnings


def _compile(settings: PolicyRule) -> tuple[dict[str, Expression], list[_Problem]]:
    expressions, problems = {}, []
    for key, variables in _VARIABLES_OF.items():
        if source := getattr(settings, key):
            try:
                expressions[key] = Expression(source, variables)
            except ValueError as error:
                problems.append((key, str(error)))
    return expressions, problems


def _misplaced_keys(settings: PolicyRule, rule: Rule) -> Iterator[_Problem]:
    if settings.action in ("allow", "deny"):
        problem = f"nobody is asked under {settings.action!r}. Make the action 'ask' or 'defer', or remove this"
        yield from ((key, problem) for key in ("approver", "self_approval") if key in settings.model_fields_set)
    if not settings.amount and (settings.per or any(rule.may_read("totals", name) for name in TOTALS)):
        yield "amount", 'is missing, so there is nothing to add up. Give one, such as "args.cents"'


def _unknown_names(expression: Expression, covered: list[ToolSpec]) -> Iterator[str]:
    for variable, names in _FIELDS_OF.items():
        for name in expression.fields_of(variable) - names:
            yield f"there is no {variable}.{name}. {suggest(name, names)}"
    declared = {fact for spec in covered for fact in spec.facts}
    for fact in expression.fields_of("facts") - declared if covered else ():
        yield f"no tool that the rule covers has a resolver for the fact {fact!r}. {suggest(fact, declared)}"
