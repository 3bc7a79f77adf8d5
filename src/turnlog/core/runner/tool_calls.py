"""Converts the tool calls that a model proposed into the form that is logged, with call ids of our own."""

from collections.abc import Collection
from functools import partial
from typing import Any

from turnlog.core.log.events import CallDetail, RequestedCall
from turnlog.core.log.turn_config import TurnConfig
from turnlog.core.models.messages import ProposedCall
from turnlog.core.schemas.tools import ToolContract
from turnlog.core.tools.argument_aliases import aliased_schema, to_real_names
from turnlog.core.tools.argument_masking import masked_arguments
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject, encode, one_line, parse
from turnlog.util.large_values import in_thread_if_large

MAX_NAME_CHARS = 64
MAX_PROVIDER_ID_CHARS = 1024

CUT_OFF = "Your reply reached its output limit in this call, so it was not run. Make fewer or shorter calls at a time."


async def record_calls(
    proposed: tuple[ProposedCall, ...],
    catalog: ToolCatalog,
    declared: Collection[ToolSpec],
    max_depth: int,
    *,
    is_cut_off: bool = False,
    is_preset: bool = False,
) -> tuple[tuple[RequestedCall, ...], dict[str, CallDetail]]:
    """Returns the calls as clients see them, and the private details of each by call id."""
    record = partial(_record, proposed, catalog, declared, max_depth, is_cut_off=is_cut_off, is_preset=is_preset)
    return await in_thread_if_large([call.arguments for call in proposed], record)


def _record(
    proposed: tuple[ProposedCall, ...],
    catalog: ToolCatalog,
    declared: Collection[ToolSpec],
    max_depth: int,
    *,
    is_cut_off: bool,
    is_preset: bool,
) -> tuple[tuple[RequestedCall, ...], dict[str, CallDetail]]:
    calls, details = [], {}
    for number, call in enumerate(proposed, 1):
        contract = catalog.contracts.get(catalog.real_name(call.name))
        tool = contract.name if contract else one_line(call.name, MAX_NAME_CHARS) or "unnamed"
        # Even a name that the model invented must be valid when it is sent back to the provider.
        name = contract.model_name if contract else "".join(c if c.isascii() and c.isalnum() else "_" for c in tool)
        arguments, unreadable = _read_arguments(call.arguments, max_depth)
        aliases = contract.argument_aliases if contract else {}
        arguments = to_real_names(arguments, aliases) if aliases and not is_preset else arguments
        # Before masking, which must see inside JSON text, and before the log, which would round a long number.
        arguments = catalog.coercer_for(contract.name if contract else "").coerce(arguments, max_depth)
        # The last call's arguments prove nothing: some servers close unfinished JSON, or give `{}` for none.
        lacks_arguments = not call.arguments.strip() and contract and contract.input_schema.get("properties")
        if is_cut_off and (number == len(proposed) or lacks_arguments):
            unreadable = CUT_OFF
        schemas = [contract.input_schema] if contract else _all_schemas(catalog, declared)
        shown = RequestedCall(call_id=new_id("call"), tool=tool, arguments=masked_arguments(arguments, *schemas))
        calls.append(shown)
        details[shown.call_id] = CallDetail(
            provider_id=call.provider_id if len(call.provider_id) <= MAX_PROVIDER_ID_CHARS else "",
            name=None if name == tool else name,
            arguments=None if arguments == shown.arguments else arguments,
            unreadable=unreadable,
            aliases=aliases,
        )
    return tuple(calls), details


def _all_schemas(catalog: ToolCatalog, declared: Collection[ToolSpec]) -> list[JsonObject]:
    """The schemas to mask by for a tool that was not offered. Its name may be misspelled, or it may be disabled."""
    tools: list[ToolContract | ToolSpec] = [*catalog.contracts.values(), *declared]
    aliased = [aliased_schema(tool.input_schema, tool.argument_aliases) for tool in tools if tool.argument_aliases]
    return [tool.input_schema for tool in tools] + aliased


def _read_arguments(text: str, max_depth: int) -> tuple[JsonObject, str | None]:
    try:
        value: Any = parse(text, max_depth, exact=True) if text.strip() else None
    except ValueError as error:
        return {}, f"The arguments are not valid JSON, and may have been cut off: {error}."
    if value is None or isinstance(value, dict):
        return value or {}, None
    return {}, "The arguments must be a JSON object."


def preset_call(command: TurnConfig) -> ProposedCall | None:
    """The approved or direct call that a turn was admitted to make, in the form of a model's call."""
    if approval := command.approved_call:
        arguments = approval.arguments if approval.edited is None else approval.edited
        return ProposedCall("", approval.tool, encode(arguments).decode())
    direct = command.direct_call
    return ProposedCall("", direct.tool, encode(direct.arguments).decode()) if direct else None
