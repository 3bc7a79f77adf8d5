"""The CEL expressions of rules, and the helpers for mail addresses and times.

Addresses and times can be written in many forms, and no form may bypass a rule:

- `allRecipientsIn(recipients, list)` is true if there is a recipient, and each one is in the list. An address that
  cannot be read makes it false.
- `anyRecipientIn(recipients, list)` is true if some recipient is in the list, or cannot be read.
- `recipients` is a string, null or a list of those, as in `[args.to, args.cc]`. `list` is one or more domains or
  addresses. Case is ignored, and subdomains do not match. Only ASCII addresses in up to 10,000 characters can be read.
- Rules see each ISO 8601 time in UTC and whole seconds, as `2027-06-01T00:00:00Z`. A time with no zone is UTC.
- A `Decimal` or an integer of any length compares exactly with a number of up to 15 digits. Arithmetic on a `Decimal`,
  or on an integer of over 64 bits, uses floats.
- `size` of a string counts bytes.

The CEL library is imported only if a rule has an expression.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from turnlog.core.config.loader import suggest
from turnlog.util.exact_numbers import DecimalText, comparable_float
from turnlog.util.json_text import JsonObject, encode
from turnlog.util.patterns import lazy_pattern

#: What `amount` and `per` can read. A condition can also read what is added up over calls.
CALL_VARIABLES = frozenset({"args", "tool", "caller", "source", "agent", "facts", "thread", "origins"})
VARIABLES = CALL_VARIABLES | {"counts", "totals"}

_TYPES_AND_NAMESPACES = (
    "bool bytes double int list map null_type string type uint base64 lists math optional sets strings"
)
_STRING = lazy_pattern(r'"""(?:.|\n)*?"""|\'\'\'(?:.|\n)*?\'\'\'|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|//.*')
_ADDRESS_AS_TEXT = lazy_pattern(r"""(?:endsWith|contains)\s*\(\s*["']@""")
_LOOP_VARIABLE = lazy_pattern(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)")

#: This many of `Expression.steps` take up to about 25 ms.
MAX_STEPS = 5000
_LARGE_VARIABLES = frozenset({"args", "facts", "origins", "event"})
_QUADRATIC_CALL = lazy_pattern(r"\b(?:distinct|sets\s*\.\s*\w+)\s*\(")
_RANGE = lazy_pattern(r"\blists\s*\.\s*range\b")
_QUANTIFIERS = frozenset({"all", "exists", "exists_one", "existsOne"})
_ADDRESS_CALL = lazy_pattern(r"(?:allRecipientsIn|anyRecipientIn)\s*\(")
_ADDRESS_METHOD = lazy_pattern(r"\.\s*(?:allRecipientsIn|anyRecipientIn)\b")
_STEPS_PER_ADDRESS_BYTE = 4
_STEPS_PER_SLOW_CALL = 40
_COPIED_ITEMS_PER_STEP = 25

# The standard library's parser is slow on long texts.
MAX_RECIPIENTS_CHARS = 10_000

_TIME = lazy_pattern(
    r"""(?P<date>\d{4}-\d\d-\d\d)[T ]\d\d:\d\d(:\d\d([.,]\d+)?)? (\ ?(Z|[+-]\d\d(:?\d\d)?))?
    # The shorter forms count only with a zone, since ids look like them too.
    | (?P<short_date>\d{4}-?\d\d-?\d\d)T\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)? (Z|[+-]\d\d(:?\d\d)?)
    | \d\d:\d\d:\d\d(\.\d+)? (Z|[+-]\d\d:\d\d)""",
    re.IGNORECASE | re.VERBOSE,
)
# As in 2027-06-01T09:00+02:00[Europe/Paris]. The offset alone determines the time.
_ZONE_NAME = lazy_pattern(r"([Zz]|[+-]\d\d:\d\d)\[[\w/+-]{1,64}\]$")


#: A variable that can be large, and one of its fields or None for all of it.
_Part = tuple[str, str | None]


class InputSize:
    """Measures the variables that can be large, and their fields."""

    def __init__(self, **values: Any) -> None:
        self._values = values
        self._sizes: dict[_Part, tuple[int, int]] = {}
        self._longest: dict[_Part, int] = {}

    def of(self, variable: str, field: str | None = None) -> tuple[int, int]:
        """Its bytes as JSON, and about how many items its lists and objects have."""
        if (variable, field) not in self._sizes:
            encoded = encode(self._value(variable, field))
            self._sizes[variable, field] = len(encoded), sum(map(encoded.count, b",[{")) + 1
        return self._sizes[variable, field]

    def longest(self, variable: str, field: str | None) -> int:
        """At least the length of its longest list or object."""
        if (variable, field) not in self._longest:
            _, items = self.of(variable, field)
            self._longest[variable, field] = items if items > MAX_STEPS else _longest_in(self._value(variable, field))
        return self._longest[variable, field]

    def _value(self, variable: str, field: str | None) -> Any:
        value = self._values.get(variable)
        return value.get(field) if field and isinstance(value, dict) else value


def _longest_in(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max([len(items), *map(_longest_in, items)])


class Variables:
    """The values that expressions read.

    The library converts a whole context again after any change, and copies it for each evaluation. So an expression
    gets a context with only the variables and functions that it names, and shares it with those that name the same.
    """

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = dict(values)
        self._contexts: dict[tuple[frozenset[str], frozenset[str]], tuple[Any, dict[str, Any]]] = {}

    def set(self, **values: Any) -> None:
        self._values |= values

    def named(self, names: frozenset[str]) -> dict[str, Any]:
        return {name: self._values[name] for name in names & self._values.keys()}

    def context(self, names: frozenset[str], functions: frozenset[str]) -> Any:
        """The CEL context with these variables and functions. Converting a value may raise."""
        if (key := (names, functions)) not in self._contexts:
            self._contexts[key] = _new_context(functions), {}
        context, added = self._contexts[key]
        for name, value in self.named(names).items():
            if name not in added or not _is_same(added[name], value):
                context.add_variable(name, value)
                added[name] = value
        return context


def _is_same(one: Any, other: Any) -> bool:
    # 1 and 1.0 are equal in Python, but not in CEL.
    return one is other or (one == other and repr(one) == repr(other))


def _all_helpers() -> dict[str, Callable[..., Any]]:
    """The functions that are written in Python, and so must be added to a context."""
    from cel.stdlib import STDLIB_FUNCTIONS

    return {**STDLIB_FUNCTIONS, **FUNCTIONS}


def helpers_of(program: Any) -> frozenset[str]:
    """The helpers that a compiled expression may call. It lists `math.abs` as `abs`."""
    called = program.functions()
    return frozenset(name for name in _all_helpers() if name.rpartition(".")[2] in called)


def _new_context(functions: frozenset[str]) -> Any:
    import cel

    context, known = cel.Context(), _all_helpers()
    for name in functions:
        context.add_function(name, known[name])
    return context


def _calls_in(code: str, start: re.Pattern[str]) -> list[slice]:
    """Where each of these calls is, up to its closing parenthesis."""
    closing, opened = {}, []
    for found in re.finditer(r"[()]", code):
        if found[0] == "(":
            opened.append(found.start())
        elif opened:
            closing[opened.pop()] = found.end()
    return [slice(call.start(), closing.get(code.index("(", call.start()), len(code))) for call in start.finditer(code)]


def _fields_in(code: str, variable: str) -> set[str]:
    return set(re.findall(rf"(?<![\w.]){variable}\s*\.\s*(\w+)\b(?!\s*\()", code))


def _uses_whole(code: str, variable: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){variable}\b(?!\s*\.\s*\w+\b(?!\s*\())", code))


def _large_parts_in(code: str) -> list[_Part]:
    return [
        (name, field)
        for name in _LARGE_VARIABLES
        for field in ([None] if _uses_whole(code, name) else _fields_in(code, name))
    ]


class _Call(NamedTuple):
    name: str
    #: How many loops it is in. A loop is in itself.
    depth: int
    #: What its arguments name.
    parts: list[_Part]


class _Cost:
    """Estimates the most work that an expression can take, from its text without the contents of its strings."""

    def __init__(self, code: str, functions: frozenset[str], helpers: frozenset[str]) -> None:
        loops = [*_calls_in(code, _LOOP_VARIABLE), *_calls_in(code, _QUADRATIC_CALL)]

        def call_at(place: slice) -> _Call:
            depth = sum(loop.start <= place.start < loop.stop for loop in loops)
            return _Call(code[place].partition("(")[0].strip(". \t\r\n"), depth, _large_parts_in(code[place]))

        self._parts = _large_parts_in(code)
        self._loops = [*map(call_at, loops)]
        self._address_calls = [*map(call_at, _calls_in(code, _ADDRESS_CALL))]
        # As a loop's variable or as a receiver, any part can be the recipients.
        if any(call.depth for call in self._address_calls) or _ADDRESS_METHOD.search(code):
            self._address_calls.append(_Call("", 0, self._parts))
        self._functions, self._makes_range = functions, bool(_RANGE.search(code))
        # `matches` compiles its pattern each time.
        self._steps_per_iteration = _STEPS_PER_SLOW_CALL if helpers or "matches" in functions else 1

    def steps(self, size: InputSize) -> int:
        def length_of(parts: list[_Part]) -> int:
            return sum(size.of(*part)[0] for part in parts)

        def weight_of(parts: list[_Part]) -> int:
            return sum(size.of(*part)[1] for part in parts) + length_of(parts) // 100

        if self._makes_range:  # a small number can make a long one
            return MAX_STEPS + 1
        reading = length_of(self._parts) if "split" in self._functions else weight_of(self._parts)
        steps = weight_of([(name, None) for name in dict(self._parts)]) + reading
        longest = 0
        if self._loops:
            makes_lists = not self._functions.isdisjoint({"split", "flatten"})
            longest = reading if makes_lists else sum(size.longest(*part) for part in self._parts)
        for name, depth, parts in self._loops:
            # Each iteration copies what it names. `map` and `filter` also copy their result so far.
            copied = weight_of(parts) * (longest if name == "map" else 1) + (0 if name in _QUANTIFIERS else reading)
            steps += longest**depth * (self._steps_per_iteration + copied // _COPIED_ITEMS_PER_STEP)
        for _, depth, parts in self._address_calls:
            steps += longest**depth * length_of(parts) * _STEPS_PER_ADDRESS_BYTE
        return steps


class Expression:
    def __init__(self, source: str, variables: frozenset[str] = VARIABLES) -> None:
        """Compile the expression. Raises ValueError with the reason if it is invalid."""
        import cel

        try:
            self._program = cel.compile(source)
        except ValueError as error:
            place_and_cause = str(error).split("<input>:", 1)[-1].partition("\n")[0]
            raise ValueError(f"is not valid CEL: {place_and_cause}") from None
        self.source = source
        self.matches_address_as_text = bool(_ADDRESS_AS_TEXT.search(source))
        #: The string literals, without their quotes.
        self.strings = {literal.strip("\"'") for literal in _STRING.findall(source)}
        self._code = _STRING.sub('""', source)
        known = {*variables, *_TYPES_AND_NAMESPACES.split(), *_LOOP_VARIABLE.findall(self._code)}
        self._variables = frozenset(self._program.variables())
        for name in self._variables - known:
            raise ValueError(f"there is no variable {name!r}. {suggest(name, variables)}")
        self._helpers = helpers_of(self._program)
        self._cost = _Cost(self._code, frozenset(self._program.functions()), self._helpers)

    def steps(self, size: InputSize) -> int:
        """An estimate of the most work that it can take."""
        return self._cost.steps(size)

    def is_slow_on(self, size: InputSize) -> bool:
        return self.steps(size) > MAX_STEPS

    def fields_of(self, variable: str) -> set[str]:
        """The names that follow `variable.` in the text, other than methods."""
        return _fields_in(self._code, variable)

    def uses(self, variable: str) -> bool:
        return variable in self._variables

    def may_read(self, variable: str, field: str) -> bool:
        return _uses_whole(self._code, variable) or field in self.fields_of(variable)

    def fields_read(self, variable: str, value: JsonObject) -> JsonObject:
        """A variable's value without the fields that the expression cannot read."""
        if _uses_whole(self._code, variable):
            return value
        return {name: value[name] for name in self.fields_of(variable) & value.keys()}

    def execute(self, variables: Variables, names: frozenset[str]) -> Any:
        """Evaluate it in this thread, with the variables of these names."""
        return self._program.execute(variables.context(names, self._helpers))

    def value(self, variables: Variables, unknown: frozenset[str] = frozenset()) -> Any:
        """Evaluate the expression. Raises ValueError if that fails, as it does if it needs an `unknown` variable."""
        try:
            return EXECUTOR.get()(self, variables, self._variables - unknown)
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {str(error)[:300]}") from error

    def holds(self, variables: Variables, unknown: frozenset[str] = frozenset()) -> bool:
        """Evaluate a condition. Raises ValueError if that fails or the value is not a boolean."""
        value = self.value(variables, unknown)
        if not isinstance(value, bool):
            raise ValueError(f"it gives {type(value).__name__}, not true or false")
        return value


#: What evaluates an expression. `expression_process.run_off_loop` replaces it.
EXECUTOR = ContextVar[Callable[[Expression, Variables, frozenset[str]], Any]]("executor", default=Expression.execute)


def with_utc_times(value: Any) -> Any:
    """A JSON value with each ISO 8601 time in UTC and in whole seconds, so that times compare correctly as text."""
    if isinstance(value, dict):
        return {key: with_utc_times(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_utc_times(item) for item in value]
    if isinstance(value, str) and (match := _TIME.fullmatch(_ZONE_NAME.sub(r"\1", value.strip()))):
        text, has_date = match[0].upper(), match["date"] or match["short_date"]
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text if has_date else f"2000-01-01T{text}")
            utc = (moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=None)
            return (utc if has_date else utc.time()).isoformat(timespec="seconds") + "Z"
    return value


def with_comparable_numbers(value: Any) -> Any:
    """A JSON value in which each number that CEL cannot hold is a float that is on the same side of any limit."""
    if isinstance(value, dict):
        return {key: with_comparable_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_comparable_numbers(item) for item in value]
    is_long = isinstance(value, DecimalText) or (isinstance(value, int) and not -(2**63) <= value < 2**64)
    return comparable_float(Decimal(value)) if is_long else value


def all_recipients_in(recipients: Any, allowed: str | list[str]) -> bool:
    """Whether every recipient is allowed. False if there is none, or if one cannot be parsed."""
    addresses = list(_addresses_in(recipients))
    return bool(addresses) and all(address and _is_listed(address, allowed) for address in addresses)


def any_recipient_in(recipients: Any, listed: str | list[str]) -> bool:
    """Whether any recipient is listed. True if one cannot be parsed."""
    return any(address is None or _is_listed(address, listed) for address in _addresses_in(recipients))


FUNCTIONS: dict[str, Callable[..., bool]] = {"allRecipientsIn": all_recipients_in, "anyRecipientIn": any_recipient_in}


def _is_listed(address: str, listed: str | list[str]) -> bool:
    entries = {entry.lower().removeprefix("@") for entry in ([listed] if isinstance(listed, str) else listed)}
    return address in entries or address.partition("@")[2] in entries


def _addresses_in(recipients: Any) -> Iterator[str | None]:
    """Each address in lower case, or None for text that mail programs may parse in different ways."""
    if isinstance(recipients, list):
        for item in recipients:
            yield from _addresses_in(item)
    elif isinstance(recipients, str):
        yield from _parse(recipients) if recipients.strip() else ()
    elif recipients is not None:
        yield None


def _parse(text: str) -> list[str] | list[None]:
    from email.headerregistry import HeaderRegistry

    if len(text) <= MAX_RECIPIENTS_CHARS and text.isprintable():
        with suppress(Exception):  # it raises many kinds of error for a malformed header
            header: Any = HeaderRegistry()("to", text.replace(";", ",").strip(", "))
            addresses = [address.addr_spec for address in header.addresses]
            # Some mail programs treat an address in a name or comment, or a source route, as another recipient.
            is_plain = all(re.fullmatch(r"[\w.+'=-]+@[\w-]+(\.[\w-]+)*", one, re.ASCII) for one in addresses)
            if is_plain and not header.defects and text.count("@") == len(addresses) > 0 and "=?" not in text:
                return [address.lower() for address in addresses]
    return [None]
