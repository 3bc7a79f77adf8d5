"""A call's arguments as people see them, and the way back from what a person has edited."""

from collections.abc import Iterator
from typing import Any

from turnlog.core.log.state import CallState
from turnlog.core.tools.redaction import MASK, redact, secrets_in
from turnlog.core.tools.spec import BadArguments
from turnlog.util.json_schema import target_of
from turnlog.util.json_text import JsonObject, digest


def masked_arguments(arguments: JsonObject, *schemas: JsonObject) -> JsonObject:
    """The arguments as they may be stored and served: less what a key names as a secret, or a schema types as one."""
    shown: JsonObject = redact(arguments)
    for schema in schemas:
        options = _options([schema], schema)
        shown = {key: _mask_passwords(item, _for_key(options, key), schema) for key, item in shown.items()}
    return shown


def secret_arguments(call: CallState) -> tuple[str, ...]:
    """The texts behind the masks in a call's arguments and form answers, to be masked where the tool repeats them."""
    exact = [call.arguments, *(resolution.exact_answer for *_, resolution in call.answered)]
    shown = [call.shown, *(resolution.answer for *_, resolution in call.answered)]
    return () if exact == shown else secrets_in(_behind_masks(exact, shown))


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
