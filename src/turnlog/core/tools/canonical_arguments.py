"""The canonical form of a Python tool's validated arguments, which rules evaluate and deduplication compares."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from turnlog.util.exact_numbers import canonical_number
from turnlog.util.json_text import JsonObject, digest


def normalized_fields(model: BaseModel) -> JsonObject:
    """Validated arguments as plain JSON, with one canonical form for each value.

    Pydantic's dump hides secrets and excluded fields, so with it two different calls could look the same.
    """
    fields, by_schema_name = {}, {}
    for name, field in type(model).model_fields.items():
        value = getattr(model, name)
        # A generated default, such as an id or the time, would make each repeat look like a different call.
        if name in model.model_fields_set or field.default_factory is None or not value:
            fields[field.alias or name] = normalized = normalized_value(value)
            # A rule may use the field's name or the schema's, and `has()` must not miss either.
            by_schema_name[_schema_name(field) or name] = normalized
    return (
        fields | by_schema_name | {name: normalized_value(value) for name, value in (model.model_extra or {}).items()}
    )


def _schema_name(field: FieldInfo) -> str | None:
    """The alias that Pydantic shows in a schema: the first that is a single key."""
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    paths = (choice.path if isinstance(choice, AliasPath) else [choice] for choice in choices)
    return next((path[0] for path in paths if len(path) == 1 and isinstance(path[0], str)), field.alias)


def normalized_value(value: Any) -> Any:
    # Most values are plain, and the tests for the other types are slow.
    if type(value) in (str, int):
        return value
    if isinstance(value, Enum):
        return normalized_value(value.value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, RootModel):
        return normalized_value(value.root)
    if isinstance(value, BaseModel):
        return normalized_fields(value)
    if dataclasses.is_dataclass(value):
        return {field.name: normalized_value(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(normalized_value(key)): normalized_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, deque)):
        return [normalized_value(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(normalized_value, value), key=digest)
    if isinstance(value, Decimal):
        # A number, so that a rule can compare it. Text only if a float would lose digits.
        return canonical_number(value)
    if hasattr(value, "get_secret_value"):
        return normalized_value(value.get_secret_value())
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def nested_aliases(core_schema: Any) -> Iterator[tuple[str, str]]:
    """The name and alias of each aliased field of a dataclass or TypedDict. Their values do not carry the alias."""
    if isinstance(core_schema, list):
        for part in core_schema:
            yield from nested_aliases(part)
    elif isinstance(core_schema, dict):
        kind, fields = core_schema.get("type"), core_schema.get("fields", ())
        if kind in ("dataclass-args", "typed-dict"):
            for name, field in fields.items() if kind == "typed-dict" else ((one["name"], one) for one in fields):
                if isinstance(alias := field.get("validation_alias"), str) and alias != name:
                    yield name, alias
        yield from nested_aliases([part for key, part in core_schema.items() if (kind, key) != ("default", "default")])


def add_aliases(normalized: Any, given: Any, aliases: set[tuple[str, str]]) -> None:
    """Repeat each field that was given by its alias under that alias, so that a rule's `has()` does not miss it."""
    if isinstance(normalized, list) and isinstance(given, list):
        for item, given_item in zip(normalized, given, strict=False):
            add_aliases(item, given_item, aliases)
    elif isinstance(normalized, dict) and isinstance(given, dict):
        for name, alias in aliases:
            if name in normalized and alias in given:
                normalized.setdefault(alias, normalized[name])
        for key in normalized.keys() & given.keys():
            add_aliases(normalized[key], given[key], aliases)
