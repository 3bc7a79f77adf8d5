"""A call's arguments as people see them, and the way back from what a person has edited."""

from collections.abc import Iterator
from typing import Any

from turnlog.domain.jsontext import JsonObject, digest
from turnlog.domain.schemas import target_of
from turnlog.log.state import CallState
from turnlog.tools.redaction import MASK, redact, secrets_in
from turnlog.tools.spec import BadArguments

#: The keys that lead to a value. An edit may move the items of a list, so they all have the key None.
Place = tuple[str | None, ...]


def masked_by_schema(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Also masks what is typed as a secret, at any depth."""
    options = _options([schema], schema)
    return {key: _mask_passwords(item, _for_key(options, key), schema) for key, item in redact(arguments).items()}


def masked(call: CallState, arguments: JsonObject | None = None) -> JsonObject:
    """The call's present arguments, or others for it, masked at least as the model's were."""
    arguments = call.arguments if arguments is None else arguments
    shown: JsonObject = _mask_at(set(_masked_places(call.arguments, call.shown)), redact(arguments))
    return shown


def secret_arguments(call: CallState) -> tuple[str, ...]:
    """The texts behind the masks in a call's arguments, to be masked wherever the tool repeats them."""
    return () if call.arguments == call.shown else secrets_in(_behind_masks(call.arguments, call.shown))


def restore_masked(edited: Any, exact: Any, shown: Any) -> Any:
    """Where a person left a mask, they mean what is behind it. Raises BadArguments if that is not clear."""
    # Python takes 1, 1.0 and True for equal, and a tool may not.
    if edited == shown and digest(edited) == digest(shown):
        return exact
    if edited == MASK:
        raise BadArguments(f"It is not clear what a {MASK} stands for. Give the value itself.")
    if isinstance(edited, dict):
        exact, shown = (exact, shown) if isinstance(shown, dict) else ({}, {})
        return {key: restore_masked(item, exact.get(key), shown.get(key)) for key, item in edited.items()}
    if isinstance(edited, list):
        pairs = list(zip(exact, shown, strict=True)) if isinstance(shown, list) else []
        return [restore_masked(item, *_origin_of(item, pairs, only=len(edited) == 1)) for item in edited]
    return edited


def _behind_masks(exact: Any, shown: Any) -> Iterator[Any]:
    if shown == MASK and exact != MASK:
        yield exact
    elif isinstance(exact, dict) and isinstance(shown, dict):
        for key, item in shown.items():
            yield from _behind_masks(exact.get(key), item)
    elif isinstance(exact, list) and isinstance(shown, list):
        for pair in zip(exact, shown, strict=False):
            yield from _behind_masks(*pair)


def _origin_of(item: Any, pairs: list[tuple[Any, Any]], only: bool) -> tuple[Any, Any]:
    """An item may have moved, so it is known by its look and never by its place."""
    alike = pairs if only and len(pairs) == 1 else [pair for pair in pairs if pair[1] == item]
    return alike[0] if alike and all(pair == alike[0] for pair in alike) else (None, None)


def _mask_passwords(value: Any, schemas: list[Any], root: JsonObject) -> Any:
    """A value is masked if any of the schemas that may apply to it calls it a password."""
    options = _options(schemas, root)
    if value is not None and any(option.get("format") == "password" for option in options):
        return MASK
    if options and isinstance(value, dict):
        return {key: _mask_passwords(item, _for_key(options, key), root) for key, item in value.items()}
    if options and isinstance(value, list):
        return [_mask_passwords(item, _for_index(options, index), root) for index, item in enumerate(value)]
    return value


def _options(schemas: list[Any], root: JsonObject) -> list[JsonObject]:
    """These schemas, and those that they refer to or combine."""
    found: dict[int, JsonObject] = {}
    pending = list(schemas)
    while pending:
        if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
            if "$ref" in schema:
                pending.append(target_of(schema["$ref"], root))
    return list(found.values())


def _for_key(options: list[JsonObject], key: str) -> list[Any]:
    """A pattern may be costly, so it is taken to match any key that has no schema of its own."""
    found = []
    for option in options:
        if key in option.get("properties", {}):
            found.append(option["properties"][key])
        else:
            found += [option.get("additionalProperties"), *option.get("patternProperties", {}).values()]
    return found


def _for_index(options: list[JsonObject], index: int) -> list[Any]:
    return [(option.get("prefixItems", [])[index:] or [option.get("items")])[0] for option in options]


def _masked_places(exact: Any, shown: Any, place: Place = ()) -> Iterator[Place]:
    # The model may have written the mask itself. In a list, that must not hide the other items from an approver.
    if shown == MASK and (exact != MASK or None not in place):
        yield place
    elif isinstance(exact, dict) and isinstance(shown, dict):
        for key, item in shown.items():
            yield from _masked_places(exact.get(key), item, (*place, key))
    elif isinstance(exact, list) and isinstance(shown, list):
        for pair in zip(exact, shown, strict=False):
            yield from _masked_places(*pair, (*place, None))


def _mask_at(places: set[Place], value: Any, place: Place = ()) -> Any:
    if place in places:
        return MASK
    if isinstance(value, dict):
        return {key: _mask_at(places, item, (*place, key)) for key, item in value.items()}
    return [_mask_at(places, item, (*place, None)) for item in value] if isinstance(value, list) else value
