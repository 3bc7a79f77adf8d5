"""A server's input schema, made fit to show to any provider and safe to apply on the event loop."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnlog.util.json_schema import schema_fault, target_of, value_fault
from turnlog.util.json_text import JsonObject, decode, encode, is_deeper_than
from turnlog.util.units import KIB

MAX_SCHEMA_BYTES = 256 * KIB
MAX_SCHEMA_DEPTH = 48
MAX_ROOT_PARTS = 50

_DATA = ("const", "default", "enum", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_COMBINATORS, "$ref", "$schema", "not", "enum", "const", "if", "then", "else")
# The keywords whose cost is not in proportion to the sizes of the schema and the value.
_COSTLY = re.compile(
    rb'"(?:pattern|\$ref|\$dynamicRef|\$recursiveRef)":"|"(?:patternProperties|unevaluated\w+|uniqueItems)":'
)


@dataclass(frozen=True, slots=True)
class InputSchema:
    #: An object with `properties` and no combinator at its root, which is all that providers take.
    shown: JsonObject
    #: As much as is sure to be quick to apply.
    quick: JsonObject
    #: The whole, if that is more. It is applied in a process that can be stopped.
    costly: JsonObject | None

    @classmethod
    def read(cls, listed: Any) -> "InputSchema":
        """Raises ValueError."""
        if not isinstance(listed, dict) or listed.get("type", "object") != "object":
            raise ValueError("it does not describe an object")
        if is_deeper_than(listed, MAX_SCHEMA_DEPTH) or len(encode(listed)) > MAX_SCHEMA_BYTES:
            raise ValueError(f"it has more than {MAX_SCHEMA_DEPTH} levels or {MAX_SCHEMA_BYTES} bytes")
        whole = _mended(listed) if "$schema" in listed else _in_newest_draft(_mended(listed))
        if fault := schema_fault(whole):
            raise ValueError(fault)
        shown = _in_newest_draft(_with_targets_kept(_as_plain_object(whole), whole))
        # A provider would refuse the whole request for it.
        if shown != whole and (fault := schema_fault(shown)):
            raise ValueError(f"providers would not take it: {fault}")
        return cls(shown, _outline(whole), whole) if _is_costly(whole) else cls(shown, whole, None)

    def without_idle_nulls(self, arguments: JsonObject) -> JsonObject:
        """Models write null for an optional argument that they mean to leave out."""
        fields: JsonObject = {key: self.quick[key] for key in ("$schema", "properties") if key in self.quick}
        optional = arguments.keys() - self.quick.get("required", ())
        idle = {name for name in optional if arguments[name] is None and value_fault({name: None}, fields)}
        return {name: value for name, value in arguments.items() if name not in idle}

    @property
    def defaults(self) -> JsonObject:
        fields = self.quick.get("properties", {}).items()
        return {name: part["default"] for name, part in fields if isinstance(part, dict) and "default" in part}


def _is_costly(schema: Any) -> bool:
    return bool(_COSTLY.search(encode(schema)))


def _with_parts(change: Callable[[Any], Any], schema: JsonObject) -> JsonObject:
    """Changes the schemas that are directly inside this one. Data, and the names of properties, are no schemas."""

    def changed(keyword: str, value: Any) -> Any:
        if keyword in _DATA:
            return value
        if keyword in _BY_NAME and isinstance(value, dict):
            return {name: change(part) for name, part in value.items() if part is not None}
        return [change(part) for part in value] if isinstance(value, list) else change(value)

    return {keyword: changed(keyword, value) for keyword, value in schema.items()}


def _mended(node: Any) -> Any:
    """Leaves to the server what is misspelt, or Python cannot read. Gives arrays the `items` that OpenAI wants."""
    if not isinstance(node, dict):
        return node
    kept = _with_parts(_mended, {key: item for key, item in node.items() if not _is_unusable(key, item)})
    if "patternProperties" in node.keys() - kept.keys():
        kept.pop("additionalProperties", None)
    return {"items": {}} | kept if kept.get("type") == "array" else kept


def _is_unusable(keyword: str, value: Any) -> bool:
    if keyword == "patternProperties" and isinstance(value, dict):
        return any(map(_is_foreign_pattern, value))
    is_misspelt = value is None or (keyword == "required" and isinstance(value, bool))
    return (is_misspelt and keyword not in _DATA) or (keyword == "pattern" and _is_foreign_pattern(value))


def _with_targets_kept(shown: JsonObject, whole: JsonObject) -> JsonObject:
    """A reference into the root's alternatives, which are no longer there, leads to a copy of them."""
    moved = {
        f"root_{key}": {key: whole[key]}
        for key in _COMBINATORS
        if key in whole and f'"#/{key}/'.encode() in encode(shown)
    }
    text = encode(shown | {"$defs": shown.get("$defs", {}) | moved}) if moved else encode(shown)
    for name in moved:
        key = name.removeprefix("root_")
        text = text.replace(f'"#/{key}/'.encode(), f'"#/$defs/{name}/{key}/'.encode())
    kept: JsonObject = decode(text)
    return kept


def _in_newest_draft(node: Any) -> Any:
    """Rewrites the older drafts' tuples, and drops their yes-or-no bounds."""
    if not isinstance(node, dict):
        return node
    old_bounds = {key for key in ("exclusiveMinimum", "exclusiveMaximum") if isinstance(node.get(key), bool)}
    kept = _with_parts(_in_newest_draft, {key: item for key, item in node.items() if key not in old_bounds})
    return kept | {"prefixItems": kept["items"], "items": {}} if isinstance(kept.get("items"), list) else kept


def _is_foreign_pattern(pattern: Any) -> bool:
    try:
        return isinstance(pattern, str) and not re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return True


def _outline(schema: JsonObject) -> JsonObject:
    """The required names, and the keywords of each property that cost little."""
    fields = {name: _cheap_part(part) for name, part in schema.get("properties", {}).items()}
    return {key: schema[key] for key in ("$schema", "required") if key in schema} | {"properties": fields}


def _cheap_part(field: Any) -> Any:
    return {key: field[key] for key in ("type", "enum", "default") if key in field} if _is_costly(field) else field


def _as_plain_object(schema: JsonObject) -> JsonObject:
    """Shows the properties of all that the root refers to or combines. It may allow more than the schema does."""
    properties: JsonObject = {}
    required: list[str] = []
    parts: list[tuple[Any, bool]] = [(schema, True)]
    for _ in range(MAX_ROOT_PARTS):
        part, always_applies = parts.pop(0) if parts else (None, False)
        if isinstance(part, dict):
            for name, field in part.get("properties", {}).items():
                properties[name] = _either(properties.get(name), field if isinstance(field, dict) else {})
            required += part.get("required", []) if always_applies else []
            parts.append((target_of(part.get("$ref"), schema), always_applies))
            parts += [(sub, always_applies and key == "allOf") for key in _COMBINATORS for sub in part.get(key, [])]
    rest = {key: item for key, item in schema.items() if key not in _REFUSED_AT_ROOT}
    needed = {"required": list(dict.fromkeys(required))} if required else {}
    return rest | {"type": "object", "properties": properties} | needed


def _either(first: JsonObject | None, second: JsonObject) -> JsonObject:
    return second if first in (None, second) else {"anyOf": [first, second]}
