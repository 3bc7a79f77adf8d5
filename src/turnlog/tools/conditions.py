"""A rule's `when`: an expression in CEL, compiled once. The library is loaded only if a rule has one."""

import re
from typing import Any

from turnlog.domain.config import suggest
from turnlog.tools.rule_values import FUNCTIONS

VARIABLES = frozenset({"args", "tool", "caller", "source", "agent", "facts", "counts"})

_TYPES_AND_NAMESPACES = (
    "bool bytes double int list map null_type string type uint base64 lists math optional sets strings"
)
_STRING = re.compile(r'"""(?:.|\n)*?"""|\'\'\'(?:.|\n)*?\'\'\'|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|//.*')
_ADDRESS_AS_TEXT = re.compile(r"""(?:endsWith|contains)\s*\(\s*["']@""")
_LOOP_VARIABLE = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)")


class Condition:
    def __init__(self, source: str) -> None:
        """Raises ValueError, saying what is wrong."""
        import cel

        try:
            self._program = cel.compile(source)
        except ValueError as error:
            place_and_cause = str(error).split("<input>:", 1)[-1].partition("\n")[0]
            raise ValueError(f"is not valid CEL: {place_and_cause}") from None
        self.matches_address_as_text = bool(_ADDRESS_AS_TEXT.search(source))
        self._code = _STRING.sub('""', source)
        known = {*VARIABLES, *_TYPES_AND_NAMESPACES.split(), *_LOOP_VARIABLE.findall(self._code)}
        for name in set(self._program.variables()) - known:
            raise ValueError(f"there is no variable {name!r}. {suggest(name, VARIABLES)}")

    def fields_of(self, variable: str) -> set[str]:
        """The names that follow `variable.` in the text, other than methods."""
        return set(re.findall(rf"(?<![\w.]){variable}\s*\.\s*(\w+)\b(?!\s*\()", self._code))

    def may_read(self, variable: str, field: str) -> bool:
        used_whole = re.search(rf"(?<![\w.]){variable}\b(?!\s*\.\s*\w+\b(?!\s*\())", self._code)
        return bool(used_whole) or field in self.fields_of(variable)

    def holds(self, variables: dict[str, Any]) -> bool:
        """Raises ValueError if it cannot be evaluated, or is neither true nor false."""
        import cel
        from cel.stdlib import add_stdlib_to_context

        try:
            context = cel.Context(variables)
            add_stdlib_to_context(context)
            for name, function in FUNCTIONS.items():
                context.add_function(name, function)
            value = self._program.execute(context)
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {str(error)[:300]}") from None
        if not isinstance(value, bool):
            raise ValueError(f"it gives {type(value).__name__}, not true or false")
        return value
