"""Model requests, replies and usage in a provider-neutral form, and the `Model` interface."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

from turnlog.core.identity.caller import Caller
from turnlog.util.file_inspection import File
from turnlog.util.json_text import JsonObject, encode

Finish = Literal["stop", "length", "content_filter"]
#: Changes to a request's shape that a server was found to need, by name. An adapter may define its own.
Repairs = dict[str, bool | int]
WindowSource = Literal["settings", "server", "refusal", "price list", "assumed"]


@dataclass(slots=True, kw_only=True)
class _Encodable:
    # An adapter may cache the wire form here: a history is sent many times, always to one model.
    encoded: bytes | None = field(default=None, compare=False, repr=False)


@dataclass(slots=True)
class UserChatMessage(_Encodable):
    """A user-role message. `files` are the images and PDFs that this model supports."""

    text: str
    files: tuple[File, ...] = ()


@dataclass(slots=True)
class ChatToolCall:
    """An earlier tool call. `wire_id` is non-empty and unique in its request. `name` is the one the model uses."""

    wire_id: str
    name: str
    arguments: JsonObject
    #: The arguments that it ran with, with secrets masked. Only these may go into a summary, which others read.
    shown: JsonObject = field(default_factory=dict)


@dataclass(slots=True)
class AssistantChatMessage(_Encodable):
    """An assistant message, with text or calls. `replay` is set only for the model that wrote the reply."""

    text: str
    calls: tuple[ChatToolCall, ...] = ()
    reasoning: str = ""
    replay: JsonObject | None = None


@dataclass(slots=True)
class ToolChatMessage(_Encodable):
    wire_id: str
    name: str
    text: str
    failed: bool = False


ChatMessage = UserChatMessage | AssistantChatMessage | ToolChatMessage


@dataclass(frozen=True)
class ToolDefinition:
    name: str
    description: str
    input_schema: JsonObject

    @cached_property
    def size_bytes(self) -> int:
        return len(encode([self.name, self.description, self.input_schema]))


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """Each call in `messages` is followed by its result. User messages may follow each other, or a result."""

    instructions: str
    tools: Sequence[ToolDefinition]
    messages: Sequence[ChatMessage]
    max_output_tokens: int | None = None
    #: The tools stay in the request, and the model may call none.
    forbids_calls: bool = False
    #: The JSON Schema of the final answer. The instructions state it too, so an adapter may leave it out.
    output_schema: JsonObject | None = None
    #: The last reply was a final answer that did not fit the schema, so the model needs no more calls.
    corrects_answer: bool = False
    repairs: Repairs = field(default_factory=dict)

    def with_output_limit(self, tokens: int) -> "ModelRequest":
        return self if tokens == self.max_output_tokens else replace(self, max_output_tokens=tokens)


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens and cost. Cached tokens are part of the input, and reasoning tokens of the output.

    The cost is None, not zero, if there is no price.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost_nano_usd: int | None = None
    #: The tokens that have no price, and so are not in the cost.
    unpriced_tokens: int = 0
    #: Part of it is estimated, because the provider reported no usage.
    estimated: bool = False

    def __add__(self, other: "Usage") -> "Usage":
        cost = self.cost_nano_usd
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            other.cost_nano_usd if cost is None else cost + (other.cost_nano_usd or 0),
            self.unpriced_tokens + other.unpriced_tokens,
            self.estimated or other.estimated,
        )


@dataclass(frozen=True, slots=True)
class ProposedCall:
    """A call as the provider sent it: the id may be empty or repeated, and the arguments any text."""

    provider_id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ModelReply:
    """A whole reply, with no lone surrogate in it.

    `replay` is what the adapter needs, beyond the other fields, to send this reply back as its provider
    requires: signed thinking, for one. It is stored and never served.
    """

    text: str = ""
    reasoning: str = ""
    calls: tuple[ProposedCall, ...] = ()
    finish: Finish = "stop"
    usage: Usage = Usage()
    replay: JsonObject | None = None
    #: The repairs of the request that was accepted.
    repairs: Repairs = field(default_factory=dict)


class DraftListener(Protocol):
    """Receives a reply while it streams. The pieces join into its text, unless a late tag makes them reasoning."""

    def add_text(self, text: str) -> None: ...

    def add_reasoning(self, text: str) -> None: ...


@dataclass(slots=True, kw_only=True)
class ModelLimits:
    """A model's limits: from the settings, its server or the price list, else defaults. They can change."""

    context_window: int
    window_source: WindowSource = "settings"
    output_limit: int
    max_attempts: int
    outage_wait_s: float


class Quote(NamedTuple):
    """The most that a request's input can cost, and what each token of output costs after that input."""

    input_nano_usd: int
    nano_usd_per_output_token: Fraction


class Model(Protocol):
    #: Its name and host, for messages.
    label: str

    async def limits(self) -> ModelLimits: ...

    async def quote(self, input_tokens: int) -> Quote | None:
        """None if the model has no price."""

    async def estimate(self, input_tokens: int, output_tokens: int) -> Usage:
        """The usage, with its price, of a call that reported none."""

    @property
    def is_busy(self) -> bool:
        """Whether `slot` would wait."""

    @property
    def repairs(self) -> Repairs:
        """The repairs that its server was found to need."""

    def slot(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        """Hold one of the model's `max_concurrent` slots. Waiting users are served round-robin."""

    async def complete(
        self, request: ModelRequest, draft: DraftListener, on_send: Callable[[Repairs], None] | None = None
    ) -> ModelReply:
        """Make one attempt. Raises ModelFailure. Cancelling the task closes the connection.

        If the server refuses the request's shape, the attempt repairs it and sends it again, once for each repair.
        `on_send` gets the repairs of each request, for an attempt that ends with no reply.
        """

    async def describe(self, request: ModelRequest) -> JsonObject:
        """The body that `complete` would send for this request. Contacts nothing and needs no key."""
