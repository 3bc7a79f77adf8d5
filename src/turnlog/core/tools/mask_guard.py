"""Refuses a write or send that would overwrite a secret with its mask, `[redacted]`.

The log is searched only if the arguments contain the mask, so other calls cost nothing extra.
"""

from typing import Any

from turnlog.core.log.events import (
    AssistantMessage,
    ContextSummarised,
    EventData,
    InputResolved,
    ToolCallCompleted,
    ToolCallFailed,
    UserMessage,
)
from turnlog.core.log.turn_config import IMPORT_SOURCE, TurnConfig
from turnlog.core.store import history, step_links
from turnlog.core.store.sql import Tx
from turnlog.core.store.turn_writer import TurnWriter
from turnlog.core.tools.authorizer_decisions import ValidatedCall
from turnlog.core.tools.redaction import MASK
from turnlog.util.json_text import encode
from turnlog.util.large_values import in_thread_if_large

MASK_WRITTEN_BACK = (
    "This call was not run. Its arguments hold the text that stands in for a secret that was hidden from you, and that "
    "text would replace the real value. Change only the other values, or ask the user for the secret."
)


async def writes_back_a_mask(writer: TurnWriter, validated: ValidatedCall) -> bool:
    arguments = validated.call.arguments
    if validated.spec.effect == "read" or not await in_thread_if_large(arguments, lambda: _contains_mask(arguments)):
        return False
    # Each call from an MCP client has its own thread, so the log does not show what that client has read.
    if writer.state.command.direct_call:
        return True
    approved_by = validated.call.approval.input_id if validated.call.approval else None
    return await writer.store.read_in_thread(
        _has_shown_a_mask, writer.root.thread_key, writer.state.turn_id, approved_by
    )


def _has_shown_a_mask(tx: Tx, thread_key: int, own_turn_id: str, own_input_id: str | None) -> bool:
    configs: dict[str | None, TurnConfig] = {}
    for key in (thread_key, *step_links.descendants(tx, thread_key)):
        for _, turn_id, _, event in history.entries(tx, key):
            if isinstance(event, UserMessage) and event.command and turn_id != own_turn_id:
                configs[turn_id] = event.command
            if _shows_a_mask(event, own_input_id):
                return True
            if turn_id in configs and _shows_masked_arguments(event, configs[turn_id]):
                return True
    return False


def _shows_masked_arguments(event: EventData, command: TurnConfig) -> bool:
    """The model reads a call's masked arguments if its turn was imported, or follows up an approver's edit."""
    is_imported = command.source == IMPORT_SOURCE
    if isinstance(event, AssistantMessage):
        is_edited = event.by_server and command.approved_call is not None and command.approved_call.edited is not None
        return (is_imported or is_edited) and _contains_mask([call.arguments for call in event.calls])
    return is_imported and isinstance(event, InputResolved) and _contains_mask(event.arguments)


def _shows_a_mask(event: EventData, own_input_id: str | None) -> bool:
    """Whether this event shows the model a mask that the server inserted."""
    match event:
        case ToolCallCompleted():
            return MASK in (event.file_note or "") or (not event.literal_mask and _contains_mask(event.result))
        case ToolCallFailed():
            return MASK in event.error.message
        case InputResolved() if event.input_id != own_input_id:
            return event.arguments != event.edited and _contains_mask(event.arguments)
        case ContextSummarised():
            return MASK in event.summary
    return False


def _contains_mask(value: Any) -> bool:
    return MASK.encode() in encode(value)
