"""Turns as AG-UI's messages, under the ids that their events use.

MERGED: Knows which messages the client holds, and sends the snapshots that make them the server's, in its order."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from turnlog.core.log.events import AssistantMessage, CallResult, ToolCallCompleted, ToolCallFailed, UserMessage
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.schemas.threads import Attachment
from turnlog.core.tools.results import as_text
from turnlog.features.frontends import requests
from turnlog.features.frontends.requests import url_of
from turnlog.features.frontends.streaming import error_text, present, turn_metadata
from turnlog.features.frontends.turn_updates import Kind, Steered, in_order, shown_arguments, shown_calls
from turnlog.util.json_text import JsonObject, encode


def messages_of(turn: TurnState, replies: int | None = None, steers: int | None = None) -> Iterator[JsonObject]:
    """The whole turn, or as far as that many replies and steers."""
    message_id = requests.opening_id(turn)
    yield _said(message_id, turn.opening) | {"metadata": turn_metadata(turn) | {"messageId": message_id}}
    for item in in_order(turn, replies, steers):
        if isinstance(item, Steered):
            yield _said(requests.steer_id(turn, item.index), turn.steers[item.index])
        else:
            yield from _reply(turn, item)


def id_of(message_id: str, kind: Kind) -> str:
    return message_id if kind == "text" else f"{message_id}:reasoning"


def arguments_text(reply: AssistantMessage, call: CallState) -> str:
    return encode(shown_arguments(reply, call)).decode()


def result_message(result: CallResult) -> JsonObject:
    message = {"id": f"{result.call_id}:result", "role": "tool", "toolCallId": result.call_id}
    if isinstance(result, ToolCallFailed):
        # The event for a result has no `error`, so the content and the metadata must tell of it too.
        failure = {"error": result.error.model_dump()}
        return message | {"content": as_text(failure), "error": error_text(result.error), "metadata": failure}
    assert isinstance(result, ToolCallCompleted)
    cut = {"artifactId": result.artifact_id} if result.artifact_id else None
    return message | present(content=as_text(result.result), metadata=cut)


def _said(message_id: str, message: UserMessage) -> JsonObject:
    files = [_file(attachment) for attachment in message.attachments]
    words = [{"type": "text", "text": message.text}] if message.text else []
    return {"id": message_id, "role": "user", "content": words + files if files else message.text}


def _file(attachment: Attachment) -> JsonObject:
    return {
        "type": "image" if attachment.kind == "image" else "document",
        "source": {"type": "url", "value": url_of(attachment), "mimeType": attachment.media_type},
        "metadata": {"filename": attachment.name},
    }


def _reply(turn: TurnState, reply: AssistantMessage) -> Iterator[JsonObject]:
    if reply.reasoning:
        yield {"id": id_of(reply.message_id, "reasoning"), "role": "reasoning", "content": reply.reasoning}
    calls = shown_calls(turn, reply)
    made = [_call(reply, call) for call in calls]
    if reply.text or made:
        yield present(id=reply.message_id, role="assistant", content=reply.text or None, toolCalls=made or None)
    yield from (result_message(call.result) for call in calls if call.result)


def _call(reply: AssistantMessage, call: CallState) -> JsonObject:
    function = {"name": call.tool, "arguments": arguments_text(reply, call)}
    return {"id": call.call_id, "type": "function", "function": function}


# The client keeps all its reasoning unless a snapshot has some. The next snapshot that has any removes this.
BLANK_REASONING = {"id": "turnlog:blank", "role": "reasoning", "content": ""}


class Mirror:
    def __init__(self, held: Iterable[tuple[str, str]]) -> None:
        """`held` is the id and the role of each message, in order."""
        self._roles = dict(held)

    @property
    def holds_blank(self) -> bool:
        return BLANK_REASONING["id"] in self._roles

    def add(self, message_id: str, role: str) -> None:
        self._roles[message_id] = role

    def replace(self, messages: list[JsonObject]) -> Iterator[JsonObject]:
        pairs = zip(self._roles, messages, strict=False)
        in_place = [message for _, message in takewhile(lambda pair: pair[0] == pair[1]["id"], pairs)]
        # A snapshot only updates and appends, so what is out of place must first be removed by a shorter one.
        misplaced = list(self._roles.values())[len(in_place) :]
        blank = [BLANK_REASONING] if "reasoning" in misplaced else []
        if misplaced:
            yield _snapshot(in_place + blank)
        yield _snapshot(messages)
        has_reasoning = any(message["role"] == "reasoning" for message in messages)
        held = messages if has_reasoning else in_place + blank + messages[len(in_place) :]
        self._roles = {message["id"]: message["role"] for message in held}


def _snapshot(messages: list[JsonObject]) -> JsonObject:
    return {"type": "MESSAGES_SNAPSHOT", "messages": messages}
