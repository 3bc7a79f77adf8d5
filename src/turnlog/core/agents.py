"""Agents, and the message that a host application sees before it is admitted."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from turnlog.core.config.models import ReasoningEffort
from turnlog.core.identity.caller import Caller
from turnlog.util.json_text import JsonObject

T = TypeVar("T")

DEFAULT_AGENT = "default"
NO_PARENT = "root"

OnBusy = Literal["queue", "reject", "interrupt", "steer"]


@dataclass(frozen=True, slots=True)
class TurnInfo:
    """What an agent's instructions and list of tools may depend on."""

    caller: Caller
    thread_id: str
    context: JsonObject
    deps: Any


PerTurn: TypeAlias = T | Callable[[TurnInfo], T | Awaitable[T]]


@dataclass(frozen=True, slots=True)
class Agent:
    """Instructions, and the tools on offer, by name or glob. A function is asked once, as a turn starts."""

    name: str = DEFAULT_AGENT
    instructions: PerTurn[str] = ""
    tools: PerTurn[Sequence[str]] = ("*",)
    description: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Admission:
    """A message on its way in. An `on_admit` hook may return a changed copy (`dataclasses.replace`)."""

    caller: Caller
    thread_id: str
    text: str
    agent: str = DEFAULT_AGENT
    on_busy: OnBusy = "queue"
    context: JsonObject = field(default_factory=dict)
    output_schema: JsonObject | None = None
    parent_turn_id: str | None = None
    skip_approvals: bool = False
    #: The ids of files that the caller has uploaded.
    attachments: tuple[str, ...] = ()
    profile: str | None = None
    effort: ReasoningEffort | None = None


AdmissionHook = Callable[[Admission], Admission | Awaitable[Admission | None] | None]
