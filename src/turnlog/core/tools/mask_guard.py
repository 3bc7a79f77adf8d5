"""Stops a write or send from putting one of our masks in the place of the secret that it hides.

The log is searched only for a call that holds the mask's text, so other calls pay nothing.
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
from turnlog.core.tools.redaction import MASK
from turnlog.core.tools.verdicts import Candidate
from turnlog.util.json_text import encode

MASK_WRITTEN_BACK = (
    "This call was not run. Its arguments hold the text that stands in for a secret that was hidden from you, and that "
    "text would replace the real value. Change only the other values, or ask the user for the secret."
)


async def writes_back_a_mask(writer: TurnWriter, valid: Candidate) -> bool:
    if valid.spec.effect == "read" or not _holds_mask(valid.call.arguments):
        return False
    # An MCP client's calls each have a thread of their own, so the log cannot tell what that client has read.
    if writer.state.command.direct_call:
        return True
    approved_by = valid.call.approval.input_id if valid.call.approval else None
    return await writer.store.read_in_thread(
        _has_shown_a_mask, writer.root.thread_key, writer.state.turn_id, approved_by
    )


def _has_shown_a_mask(tx: Tx, thread_key: int, own_turn_id: str, own_input_id: str | None) -> bool:
    commands: dict[str | None, TurnConfig] = {}
    for key in (thread_key, *step_links.descendants(tx, thread_key)):
        for _, turn_id, _, event in history.entries(tx, key):
            if isinstance(event, UserMessage) and event.command and turn_id != own_turn_id:
                commands[turn_id] = event.command
            if _shows_a_mask(event, own_input_id):
                return True
            if turn_id in commands and _shows_masked_arguments(event, commands[turn_id]):
                return True
    return False


def _shows_masked_arguments(event: EventData, command: TurnConfig) -> bool:
    """The model reads a call's masked arguments if its turn was imported, or follows up an approver's edit."""
    is_imported = command.source == IMPORT_SOURCE
    if isinstance(event, AssistantMessage):
        is_edited = event.by_server and command.approved_call is not None and command.approved_call.edited is not None
        return (is_imported or is_edited) and _holds_mask([call.arguments for call in event.calls])
    return is_imported and isinstance(event, InputResolved) and _holds_mask(event.arguments)


def _shows_a_mask(event: EventData, own_input_id: str | None) -> bool:
    """Whether the model reads one of our masks in this event."""
    match event:
        case ToolCallCompleted():
            return not event.literal_mask and _holds_mask(event.result)
        case ToolCallFailed():
            return MASK in event.error.message
        case InputResolved() if event.input_id != own_input_id:
            return event.arguments != event.edited and _holds_mask(event.arguments)
        case ContextSummarised():
            return MASK in event.summary
    return False


def _holds_mask(value: Any) -> bool:
    return MASK.encode() in encode(value)
