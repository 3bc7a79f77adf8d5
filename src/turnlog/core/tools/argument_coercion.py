"""Coerces a call's arguments to the types in the tool's input schema. It is the same for Python and MCP tools.

Models write `"5"` for 5, a list as JSON text, and null for an argument that they mean to omit. A value of an allowed
type keeps its meaning, and one that cannot be converted is left for validation to refuse.

Integers and `Decimal`s keep every digit. In an MCP tool's schema or an `input_schema`, `"number"` alone is a 64-bit
float. With `["number", "string"]`, a number that a float would round arrives as text. Gemini sends fractions as floats.
"""

import math
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from turnlog.util.exact_numbers import DecimalText, WrittenFloat, decimal_of, is_rounded, read_float
from turnlog.util.json_schema import resolve_ref
from turnlog.util.json_text import DEFAULT_MAX_DEPTH, JsonObject, as_object, parse

#: Schemas that all apply to a value: one way through the `$ref`, `allOf`, `anyOf` and `oneOf` around it.
_Branch = tuple[JsonObject, ...]

# Past these limits, a part of a schema counts as allowing anything.
MAX_BRANCHES = 128
MAX_NESTED_SCHEMAS = 32
MAX_NUMBER_CHARS = 1000

_ANYTHING: list[_Branch] = [()]
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_ALL_TYPES = frozenset({*_TYPE_NAMES.values(), "null"})
_NUMBER = re.compile(r"[+-]?\d+(?P<fraction>(?:\.\d+)?(?:[eE][+-]?\d{1,4})?)", re.ASCII)
_WORDS = {"true": ("boolean", True), "false": ("boolean", False), "null": ("null", None)}

# Large arguments are coerced on threads, and one must not see a schema that another has half expanded.
_EXPANDING = threading.RLock()


class ArgumentCoercer:
    """Reads each part of one input schema once, when a value first needs it."""

    def __init__(self, schema: JsonObject) -> None:
        self._root = schema
        self._branches: dict[int, list[_Branch]] = {}
        self._slots: dict[tuple[tuple[int, ...], ...], _Slot] = {}
        self._root_slot = self.slot(self._expand(schema))

    def coerce(self, arguments: JsonObject, max_depth: int = DEFAULT_MAX_DEPTH) -> JsonObject:
        """A coerced copy. JSON text stays text if it would nest the arguments deeper than `max_depth`."""
        coerced: JsonObject = self._root_slot.coerce(arguments, max_depth)
        return coerced

    def slot(self, branches: Iterable[_Branch]) -> "_Slot":
        distinct = {tuple(map(id, branch)): branch for branch in branches}
        if (key := tuple(distinct)) not in self._slots:
            self._slots[key] = _Slot(self, list(distinct.values()))
        return self._slots[key]

    def all_of(self, schemas: Iterable[Any], depth: int = 0) -> list[_Branch]:
        branches = _ANYTHING
        with _EXPANDING:
            for schema in schemas:
                branches = _combine(branches, self._expand(schema, depth))
        return branches

    def _expand(self, schema: Any, depth: int = 0) -> list[_Branch]:
        if not isinstance(schema, dict) or depth > MAX_NESTED_SCHEMAS:
            return [] if schema is False else _ANYTHING
        if id(schema) not in self._branches:
            self._branches[id(schema)] = _ANYTHING  # ends a cycle of references
            reference = schema.get("$ref")
            target = self._root if reference == "#" else resolve_ref(reference, self._root)
            branches = _combine([(schema,)], self.all_of([target, *_listed(schema, "allOf")], depth + 1))
            for options in filter(None, (_listed(schema, "anyOf"), _listed(schema, "oneOf"))):
                branches = _combine(branches, [one for option in options for one in self._expand(option, depth + 1)])
            self._branches[id(schema)] = branches
        return self._branches[id(schema)]


class _Slot:
    """What the schema allows at one place in the arguments: a value that fits any of these branches."""

    def __init__(self, coercer: ArgumentCoercer, branches: list[_Branch]) -> None:
        self._coercer = coercer
        self._typed = [(branch, _types_of(branch)) for branch in branches]
        self._types = frozenset().union(*(types for _, types in self._typed))
        texts = [_choices_of(branch) for branch in self._of_type("string")]
        self._takes_any_text = None in texts
        self._texts = {text for choices in texts for text in choices or () if isinstance(text, str)}
        formats = [schema.get("format") for branch in branches for schema in branch]
        self._is_decimal = self._takes_any_text and "decimal" in formats
        # The log and the SDKs hold a JSON number as a float, so only text can carry more digits.
        takes_both = self._takes_any_text and "number" in self._types and self._types != _ALL_TYPES
        self._takes_long_numbers = self._is_decimal or (takes_both and "double" not in formats)

    def coerce(self, value: Any, depth_left: int) -> Any:
        if isinstance(value, str):
            return self._from_text(value, depth_left)
        if isinstance(value, float):
            return self._from_float(value)
        if isinstance(value, dict):
            return self._from_object(value, depth_left - 1)
        if isinstance(value, list):
            *first, rest = self._items
            head = [slot.coerce(item, depth_left - 1) for slot, item in zip(first, value, strict=False)]
            return head + [rest.coerce(item, depth_left - 1) for item in value[len(first) :]]
        return value

    def _from_text(self, text: str, depth_left: int) -> Any:
        if self._takes_long_numbers and isinstance(number := _number_in(text), float) and is_rounded(number):
            return DecimalText(text)
        if self._takes_any_text or text in self._texts:
            return text
        bare = text.strip()
        if bare[:1] in ("[", "{") and ("array" if bare[0] == "[" else "object") in self._types:
            with suppress(ValueError):
                return self.coerce(parse(bare, depth_left, exact=True), depth_left)
        if "integer" in self._types and (number := _number_in(bare)) is not None:
            number = self.coerce(number, depth_left)
            return number if isinstance(number, int) or "number" in self._types else text
        kind, word = _WORDS.get(bare[:6].lower(), ("", None))
        return word if kind in self._types else text

    def _from_float(self, number: float) -> float | str:
        if "integer" in self._types and "number" not in self._types and number.is_integer():
            exact = decimal_of(number)
            # A fraction that the float has lost must not pass for an integer.
            return int(exact) if exact == exact.to_integral_value() else str(exact)
        if isinstance(number, WrittenFloat) and self._takes_long_numbers:
            if is_rounded(number):
                return DecimalText(number.text)
            if self._is_decimal:
                return number.text
        return float(number)

    def _from_object(self, fields: JsonObject, depth_left: int) -> JsonObject:
        if len(self._objects) > 1:
            meant = [branch for branch in self._objects if _may_match(fields, branch)]
            if 0 < len(meant) < len(self._objects):
                return self._coercer.slot(meant)._from_object(fields, depth_left)
        coerced, known = {}, self._fields
        for name, value in fields.items():
            slot = known.get(name) or self._other_fields
            if value is not None or "null" in slot._types or name not in known:
                coerced[name] = slot.coerce(value, depth_left)
            elif all(name in _required_in(branch) for branch in self._objects):
                coerced[name] = slot._default
        return coerced

    def _of_type(self, kind: str) -> list[_Branch]:
        return [branch for branch, types in self._typed if kind in types]

    @cached_property
    def _objects(self) -> list[_Branch]:
        return self._of_type("object") or _ANYTHING

    @cached_property
    def _default(self) -> Any:
        return next((schema["default"] for branch, _ in self._typed for schema in branch if "default" in schema), None)

    @cached_property
    def _fields(self) -> dict[str, "_Slot"]:
        names = {name for branch in self._objects for schema in branch for name in _properties_of(schema)}
        return {
            name: self._inner([_field_in(one, name) for one in branch] for branch in self._objects) for name in names
        }

    @cached_property
    def _other_fields(self) -> "_Slot":
        return self._inner([_field_in(schema, None) for schema in branch] for branch in self._objects)

    @cached_property
    def _items(self) -> list["_Slot"]:
        """A slot for each position of a tuple, and then one for all other items."""
        arrays = [[_items_in(schema) for schema in branch] for branch in self._of_type("array") or _ANYTHING]
        count = max((len(items) for branch in arrays for items in branch), default=1)
        return [
            self._inner([items[min(index, len(items) - 1)] for items in branch] for branch in arrays)
            for index in range(count)
        ]

    def _inner(self, options: Iterable[list[Any]]) -> "_Slot":
        return self._coercer.slot(branch for schemas in options for branch in self._coercer.all_of(schemas))


def _number_in(text: str) -> int | float | None:
    if len(text) > MAX_NUMBER_CHARS or not (match := _NUMBER.fullmatch(text)):
        return None
    if not match["fraction"]:
        return int(text)
    return number if math.isfinite(number := read_float(text)) else None


def _combine(first: list[_Branch], second: list[_Branch]) -> list[_Branch]:
    if len(first) * len(second) > MAX_BRANCHES:
        return _ANYTHING
    return [tuple({id(schema): schema for schema in one + other}.values()) for one in first for other in second]


def _listed(schema: JsonObject, keyword: str) -> list[Any]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _types_of(branch: _Branch) -> frozenset[str]:
    """The JSON types that a branch allows. `number` brings `integer` with it."""
    named = [_listed(schema, "type") or [schema["type"]] for schema in branch if "type" in schema]
    if (choices := _choices_of(branch)) is not None:
        named.append([_TYPE_NAMES.get(type(choice), "null") for choice in choices])
    allowed = ([*names, "integer"] if "number" in names else names for names in named)
    return _ALL_TYPES.intersection(*(filter(lambda name: isinstance(name, str), names) for names in allowed))


def _choices_of(branch: _Branch) -> list[Any] | None:
    listed = ([schema["const"]] if "const" in schema else _listed(schema, "enum") for schema in branch)
    return next(filter(None, listed), None)


def _properties_of(schema: JsonObject) -> JsonObject:
    return as_object(schema.get("properties"))


def _required_in(branch: _Branch) -> list[Any]:
    return [name for schema in branch for name in _listed(schema, "required")]


def _field_in(schema: JsonObject, name: str | None) -> Any:
    if name in (properties := _properties_of(schema)):
        return properties[name]
    # Patterns are not tried, since one can take any time.
    return True if "patternProperties" in schema else schema.get("additionalProperties")


def _items_in(schema: JsonObject) -> list[Any]:
    if isinstance(items := schema.get("items"), list):
        return [*items, schema.get("additionalItems")]
    return [*_listed(schema, "prefixItems"), items]


def _may_match(fields: JsonObject, branch: _Branch) -> bool:
    """Whether an object may be meant for this member of a union, by its keys and its tag."""
    for schema in branch:
        for name, value in fields.items():
            field = _field_in(schema, name)
            choices = _choices_of((field,)) if isinstance(field, dict) else None
            if value is not None and (field is False or (choices and value not in choices)):
                return False
    return all(name in fields for name in _required_in(branch))
