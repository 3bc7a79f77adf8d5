"""Masks the secrets in a call's arguments for display, and restores them in arguments that an approver edited."""

from collections.abc import Iterator
from typing import Any

from turnlog.core.log.state import CallState
from turnlog.core.tools.redaction import MASK, redact, secrets_in
from turnlog.core.tools.spec import BadArguments
from turnlog.util.json_schema import resolve_ref
from turnlog.util.json_text import JsonObject, digest, encode


def masked_arguments(arguments: JsonObject, *schemas: JsonObject) -> JsonObject:
    """The arguments as they are served, with each value masked that its key or its schema marks as a secret."""
    shown: JsonObject = redact(arguments)
    for schema in filter(_may_have_password, schemas):
        options = _expand_schemas([schema], schema)
        shown = {key: _mask_passwords(item, _schemas_for_key(options, key), schema) for key, item in shown.items()}
    return shown


def secret_arguments(call: CallState) -> tuple[str, ...]:
    """The secret values in a call's arguments and form answers, so that they can be masked in its output too."""
    exact = [call.arguments, *(resolution.exact_answer for *_, resolution in call.answered)]
    shown = [call.shown, *(resolution.answer for *_, resolution in call.answered)]
    return () if exact == shown else secrets_in(_masked_values(exact, shown))


def restore_masked(edited: Any, exact: Any, shown: Any) -> Any:
    """Replace each mask left in an edit with its original value. Raises BadArguments if that is ambiguous."""
    # Python treats 1, 1.0 and True as equal, but a tool may not.
    if edited == shown and digest(edited) == digest(shown):
        return exact
    if edited == MASK:
        raise BadArguments(f"It is not clear what a {MASK} stands for. Give the value itself.")
    if isinstance(edited, dict):
        exact, shown = (exact, shown) if isinstance(shown, dict) else ({}, {})
        # JavaScript moves keys that look like integers to the front, so the original's order is put back.
        keys = dict.fromkeys(key for key in (*shown, *edited) if key in edited)
        return {key: restore_masked(edited[key], exact.get(key), shown.get(key)) for key in keys}
    if isinstance(edited, list):
        pairs = list(zip(exact, shown, strict=True)) if isinstance(shown, list) else []
        return [restore_masked(item, *_origin_of(edited, index, pairs)) for index, item in enumerate(edited)]
    return edited


def _masked_values(exact: Any, shown: Any) -> Iterator[Any]:
    if shown == MASK and exact != MASK:
        yield exact
    elif isinstance(exact, dict) and isinstance(shown, dict):
        for key, item in shown.items():
            yield from _masked_values(exact.get(key), item)
    elif isinstance(exact, list) and isinstance(shown, list):
        for pair in zip(exact, shown, strict=False):
            yield from _masked_values(*pair)


def _origin_of(edited: list[Any], index: int, pairs: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """The (exact, shown) pair of an edited list's item. Items may have moved, so position alone is not enough.

    An unchanged item matches by value. A changed one must be in its place, and more like its original than any other.
    """
    item = edited[index]
    if matches := [pair for pair in pairs if pair[1] == item]:
        return matches[0] if all(pair == matches[0] for pair in matches) else (None, None)
    if len(edited) != len(pairs):
        return None, None
    exact, shown = pairs[index]
    if exact == shown:  # it has no secret to give to the wrong item
        return exact, shown
    own = _count_equal_fields(item, shown)
    others = (other for position, (_, other) in enumerate(pairs) if position != index)
    return (exact, shown) if all(_count_equal_fields(item, other) < own for other in others) else (None, None)


def _count_equal_fields(first: Any, second: Any) -> int:
    """How many values two objects share, at any depth. Masks say nothing about an item, and do not count."""
    if isinstance(first, dict) and isinstance(second, dict):
        return sum(_count_equal_fields(first[key], second[key]) for key in first.keys() & second.keys())
    return int(first == second != MASK)


def _may_have_password(schema: JsonObject) -> bool:
    """Few schemas do, and the arguments may be far larger than their schema."""
    return b'"password"' in encode(schema)


def _mask_passwords(value: Any, schemas: list[Any], root: JsonObject) -> Any:
    """Mask each value that has the format `password` in any schema that may apply to it."""
    options = _expand_schemas(schemas, root)
    if value is not None and any(option.get("format") == "password" for option in options):
        return MASK
    if options and isinstance(value, dict):
        return {key: _mask_passwords(item, _schemas_for_key(options, key), root) for key, item in value.items()}
    if options and isinstance(value, list):
        return [_mask_passwords(item, _schemas_for_index(options, index), root) for index, item in enumerate(value)]
    return value


def _expand_schemas(schemas: list[Any], root: JsonObject) -> list[JsonObject]:
    """These schemas, and those that they refer to or combine."""
    found: dict[int, JsonObject] = {}
    pending = list(schemas)
    while pending:
        if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
            if "$ref" in schema:
                pending.append(resolve_ref(schema["$ref"], root))
    return list(found.values())


def _schemas_for_key(options: list[JsonObject], key: str) -> list[Any]:
    """The schemas for one key. Patterns can be slow, so each is assumed to match any key that has no schema."""
    found = []
    for option in options:
        if key in option.get("properties", {}):
            found.append(option["properties"][key])
        else:
            found += [option.get("additionalProperties"), *option.get("patternProperties", {}).values()]
    return found


def _schemas_for_index(options: list[JsonObject], index: int) -> list[Any]:
    return [(option.get("prefixItems", [])[index:] or [option.get("items")])[0] for option in options]
