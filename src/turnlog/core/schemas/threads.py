"""API models for threads, turns, events and server information."""

from operator import not_
from typing import Any, Literal

from pydantic import BaseModel, Field

from turnlog.core.models.messages import Usage
from turnlog.util.file_inspection import FileKind
from turnlog.util.json_text import JsonObject
from turnlog.util.units import usd

TurnStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]
MAX_ATTACHMENTS = 10
FINAL_STATUSES = ("completed", "failed", "cancelled")
Rating = Literal["up", "down"]
ThreadClass = Literal["chat", "execution"]


class Resource(BaseModel, frozen=True, defer_build=True):
    """The base of all API models. It ignores unknown fields, so that a client can read a later release's responses."""


class ErrorInfo(Resource, frozen=True):
    code: str
    message: str


class TurnUsage(Resource, frozen=True):
    """The fields after `cost_usd` are left out while they are zero.

    `cached_tokens` are part of `input_tokens`, and `reasoning_tokens` of `output_tokens`. `cost_usd` covers all
    attempts, summaries, tools and steps, except `unpriced_tokens`. It is null if nothing had a price.
    """

    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    cached_tokens: int = Field(default=0, exclude_if=not_)
    reasoning_tokens: int = Field(default=0, exclude_if=not_)
    unpriced_tokens: int = Field(default=0, exclude_if=not_)
    estimated: bool = Field(default=False, exclude_if=not_)

    @classmethod
    def of(cls, usage: Usage) -> "TurnUsage":
        return cls(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cost_usd=usd(usage.cost_nano_usd),
            cached_tokens=usage.cached_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            unpriced_tokens=usage.unpriced_tokens,
            estimated=usage.estimated,
        )


class Attachment(Resource, frozen=True):
    attachment_id: str
    name: str
    media_type: str
    kind: FileKind
    size: int
    #: What a text file was read as, if that is not Unicode.
    encoding: str | None = Field(default=None, exclude_if=not_)


class CallOutcome(Resource, frozen=True):
    """The latest outcome of a call from code. `result` and `error` are null until its turn's `status` is final."""

    result: Any = None
    error: ErrorInfo | None = None
    untrusted: bool = Field(default=False, exclude_if=not_, description="It may hold outside content.")
    attachments: tuple[Attachment, ...] = Field(default=(), exclude_if=not_, description="The files that it returned.")


class Turn(Resource, frozen=True):
    turn_id: str
    thread_id: str
    parent_turn_id: str | None
    status: TurnStatus
    partial_reason: str | None
    error: ErrorInfo | None
    usage: TurnUsage
    agent: str
    model: str
    created_at: str
    answer: str | None = Field(default=None, description="The text of a completed turn's answer.")
    call: CallOutcome | None = Field(default=None, description="Set for a call from code.")
    pending_input_id: str | None = Field(
        default=None, exclude_if=not_, description="The input that a call from code waits for."
    )
    unknown_outcomes: int = Field(
        default=0, description="How many of its calls, and of its steps' calls, still have an unknown outcome."
    )


class Thread(Resource, frozen=True):
    thread_id: str
    thread_class: ThreadClass = "chat"
    source: str = Field(default="chat", description="Where it began, such as `chat`, `schedule` or a channel's name.")
    profile: str | None = None
    title: str
    metadata: JsonObject
    active_turn_id: str | None
    tip: int
    created_at: str
    updated_at: str
    owner_name: str | None = Field(default=None, exclude_if=not_, description="Set if it is another user's.")
    #: In a search: the text around the match, which is in the newest message that has most of the words.
    snippet: str | None = None
    match_seq: int | None = Field(default=None, exclude_if=not_, description="In a search: that message's `seq`.")


class ThreadPage(Resource, frozen=True):
    threads: list[Thread]
    has_more: bool
    next_cursor: str | None


class Event(Resource, frozen=True):
    v: int
    id: str
    thread_id: str
    turn_id: str | None
    seq: int
    type: str
    time: str
    data: JsonObject


class EventPage(Resource, frozen=True):
    events: list[Event]
    has_more: bool
    tip: int


class UserInfo(Resource, frozen=True):
    user_id: str
    org_id: str = "default"
    name: str = ""
    role: str = "member"
    rights: list[str]
    outside_threads: bool = Field(default=False, exclude_if=not_, description="They read outside users' threads.")


class SizeLimits(Resource, frozen=True):
    message_bytes: int
    attachment_bytes: int
    attachments_per_message: int = MAX_ATTACHMENTS


class AgentInfo(Resource, frozen=True):
    name: str
    description: str
    #: A coding CLI runs it, with a model of its own.
    cli: bool = False
    model: str | None = Field(default=None, exclude_if=not_, description="Its own model, if it has one.")


class ServerInfo(Resource, frozen=True):
    version: str
    model: str = ""
    demo: bool = False
    agents: list[AgentInfo]
    attachment_kinds: list[FileKind] = ["text"]
    limits: SizeLimits
    user: UserInfo | None = None
