"""What a tool's handler is told about its call."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from turnlog.core.log.events import SkillUse
from turnlog.core.tools.questions import Reply
from turnlog.util.files import File
from turnlog.util.json_text import JsonObject
from turnlog.util.units import nano_usd

if TYPE_CHECKING:
    from turnlog.core.store.turn_writer import TurnWriter
    from turnlog.core.tools.catalog import ToolCatalog

MAX_COST_USD = 1_000_000


@dataclass(slots=True)
class Inner:
    """What passes between the invoker and the server's own tools. No part of the public surface."""

    call_id: str = ""
    catalog: "ToolCatalog | None" = None
    replies: tuple[Reply, ...] = ()
    writer: "TurnWriter | None" = None
    costs_nano_usd: list[int] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    disclosed: list[str] = field(default_factory=list)
    skill: SkillUse | None = None
    #: Credentials that the handler got by itself, to be masked like its connection's.
    credentials: list[Any] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    """Ask for it with a parameter of this type. The model never sees that parameter, and cannot set it."""

    user_id: str
    org_id: str
    thread_id: str
    turn_id: str
    agent: str
    source: str
    #: The same for every try at this call, across restarts too. Hand it to a service that takes such keys.
    idempotency_key: str
    #: When the handler is given up on.
    deadline: datetime
    #: The `context` that the turn's message came with.
    context: JsonObject
    #: What the host application passed as `deps`.
    deps: Any = field(repr=False)
    #: The text or object stored for the tool's `connection`. Only the handler gets it.
    credential: Any = field(default=None, repr=False)
    #: A bearer token for `/mcp`, to hand to a program that the tool starts. It lasts as long as the turn.
    turn_token: str = field(default="", repr=False)
    #: For a tool that `waits_for` a provider: our id for the job, and where the provider is to report on it.
    job_id: str = ""
    callback_url: str = ""
    _inner: Inner = field(default_factory=Inner, repr=False)

    @property
    def answers(self) -> list[Any]:
        """What the user said to the questions that this call has returned so far, in order."""
        return [(reply.content or {}).get("answer") for reply in self._inner.replies]

    def report_cost(self, usd: float) -> None:
        """Add what a vendor charged for this call to the turn's cost."""
        if not 0 <= usd <= MAX_COST_USD:
            raise ValueError(f"A cost is between 0 and {MAX_COST_USD} dollars, not {usd!r}.")
        self._inner.costs_nano_usd.append(nano_usd(usd))


def inner(context: ToolContext) -> Inner:
    return context._inner
