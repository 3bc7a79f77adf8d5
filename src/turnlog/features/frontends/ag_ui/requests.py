"""AG-UI's `RunAgentInput`, and the little that is taken from it: the new message, decisions, and what it shows."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from turnlog.core.config.models import ReasoningEffort
from turnlog.core.errors import Problem
from turnlog.core.schemas.tools import Input
from turnlog.core.tools.return_types import describe_faults
from turnlog.features.frontends.chat import Answer, Reading, Sent
from turnlog.features.frontends.requests import File
from turnlog.features.frontends.streaming import Foreign, MessageId, ThreadId
from turnlog.util.json_text import JsonObject


class PartSource(Foreign):
    type: str
    value: str
    mime_type: str = ""


class ContentPart(Foreign):
    """Text, or a file of any kind."""

    type: str
    text: str = ""
    source: PartSource | None = None
    metadata: Any = None

    def file(self) -> File:
        if self.source is None:
            raise Problem(422, "invalid_request", "A part that is not text needs a `source`.")
        name = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        head = f"data:{self.source.mime_type};base64," if self.source.type == "data" else ""
        return File(name if isinstance(name, str) else None, head + self.source.value)


class HeldCall(Foreign):
    id: str


class AgUiMessage(Foreign):
    id: MessageId
    role: str
    content: str | list[ContentPart] | JsonObject | None = None
    tool_calls: list[HeldCall] | None = None
    tool_call_id: str | None = None
    metadata: Any = None


class ApprovalPayload(Foreign):
    """A person's decision on a call."""

    approved: bool
    reason: Annotated[str | None, Field(max_length=4000)] = None
    edited_args: Annotated[JsonObject | None, Field(description="The arguments to run with, if edited.")] = None
    remember: Annotated[bool, Field(description="Allow this tool for the rest of the thread.")] = False


class Resolved(Foreign):
    interrupt_id: str
    status: Literal["resolved"]
    payload: Annotated[JsonObject, Field(description="As the interrupt's `responseSchema` says.")]

    def answer(self, asked: Input) -> Answer:
        if asked.kind != "approval":
            return Answer(True, content=self.payload)
        try:
            payload = ApprovalPayload.model_validate(self.payload)
        except ValidationError as error:
            raise Problem(422, "invalid_request", f"The payload is no decision: {describe_faults(error)}") from None
        return Answer(payload.approved, payload.reason, payload.edited_args, payload.remember)


class Cancelled(Foreign):
    interrupt_id: str
    status: Literal["cancelled"]

    def answer(self, asked: Input) -> Answer:
        return Answer(approved=False)


class ForwardedProps(Foreign):
    agent: str | None = None
    profile: str | None = None
    effort: ReasoningEffort | None = None
    context: JsonObject | None = None
    regenerate: Annotated[bool, Field(description="Answer the last message again, in place of a replay.")] = False


def _if_object(value: Any) -> Any:
    return value if isinstance(value, dict) else None


class RunAgentInput(Foreign):
    thread_id: ThreadId
    run_id: str
    messages: list[AgUiMessage]
    # The protocol allows any value here.
    forwarded_props: Annotated[ForwardedProps | None, BeforeValidator(_if_object)] = None
    resume: list[Resolved | Cancelled] | None = None

    def answers(self) -> dict[str, Reading]:
        return {entry.interrupt_id: entry.answer for entry in self.resume or ()}

    def held_calls(self) -> dict[str, bool]:
        """The calls that the client shows, and whether each has its result."""
        answered = {message.tool_call_id for message in self.messages}
        return {call.id: call.id in answered for message in self.messages for call in message.tool_calls or ()}

    def sent(self) -> Sent | None:
        """The last message, if it is a user's."""
        if not self.messages or self.messages[-1].role != "user":
            return None
        message, props = self.messages[-1], self.forwarded_props or ForwardedProps()
        parts = (
            [ContentPart(type="text", text=message.content)] if isinstance(message.content, str) else message.content
        )
        if not isinstance(parts, list):
            raise Problem(422, "invalid_request", "A user's message needs text or a list of parts as its content.")
        return Sent(
            message_id=message.id,
            text="\n\n".join(part.text for part in parts if part.type == "text"),
            files=tuple(part.file() for part in parts if part.type != "text"),
            agent=props.agent,
            profile=props.profile,
            effort=props.effort,
            context=props.context,
            regenerate=props.regenerate,
            may_edit=True,
            from_log=isinstance(message.metadata, dict) and message.metadata.get("messageId") == message.id,
            edit_is_implied=True,
        )
