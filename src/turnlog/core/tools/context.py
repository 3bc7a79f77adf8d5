"""`ToolContext`: the information about a call that its tool's function receives."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Protocol

from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import HandoffMade, SkillUse
from turnlog.core.schemas.tools import ToolContract
from turnlog.core.tools.file_values import ResultFiles
from turnlog.core.tools.questions import UserResponse
from turnlog.util.callbacks import HostThreads
from turnlog.util.json_text import JsonObject
from turnlog.util.units import nano_usd

if TYPE_CHECKING:
    from turnlog.core.provenance.source_history import SourceHistory
    from turnlog.core.store.turn_writer import TurnWriter

MAX_COST_USD = 1_000_000


class CatalogView(Protocol):
    """The part of a turn's `ToolCatalog` that built-in tools read."""

    contracts: dict[str, ToolContract]


@dataclass(slots=True)
class CallInternals:
    """State shared between the invoker and built-in tools. Not public."""

    call_id: str = ""
    catalog: CatalogView | None = None
    replies: tuple[UserResponse, ...] = ()
    writer: "TurnWriter | None" = None
    #: The turn's user, with the rights that they have now.
    caller: Caller | None = None
    costs_nano_usd: list[int] = field(default_factory=list)
    files: ResultFiles = field(default_factory=ResultFiles)
    disclosed: list[str] = field(default_factory=list)
    skill: SkillUse | None = None
    #: Reads what the model had been shown when it made the call.
    read_source_history: "Callable[[], Awaitable[SourceHistory]] | None" = None
    #: Set by a tool whose results are untrusted only sometimes.
    is_result_untrusted: bool = False
    handoff: HandoffMade | None = None
    #: Credentials that the handler obtained itself. They are masked like its connection's credential.
    credentials: list[Any] = field(default_factory=list)
    #: Set only for the handler, and not for functions such as `preview`.
    report_progress: Callable[[str], None] | None = None
    #: The threads that the function started, and what it returned, even if that was after its timeout.
    threads: HostThreads = field(default_factory=list)
    returned: list[Any] = field(default_factory=list)
    #: Set only for the handler of a write or send. Any thread may call it.
    create_follow_up: Callable[[str, datetime | timedelta], Future[str]] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    """Information about the current tool call. To receive it, give the function a parameter of this type.

    The model does not see that parameter and cannot set it.
    """

    #: The user whose turn makes the call.
    user_id: str
    #: That user's organisation.
    org_id: str
    #: The thread in which the call is made.
    thread_id: str
    #: The turn in which the call is made.
    turn_id: str
    #: In a step, or a call with a turn token: the thread in which the work began. Otherwise `thread_id`.
    root_thread_id: str = ""
    #: The turn of that thread for which the call is made.
    root_turn_id: str = ""
    #: The name of the turn's agent. In a specialist's step, that of the specialist.
    agent: str
    #: What started the turn: `chat`, `call`, `mcp`, `schedule`, `trigger`, or a channel's name.
    source: str
    #: The same for every attempt at this call, also across restarts. Pass it to a service that accepts such keys.
    idempotency_key: str
    #: The time, in UTC, at which the server stops waiting for the function.
    deadline: datetime
    #: The `context` object of the turn's message. It comes from the client.
    context: JsonObject
    #: The value that the host application passed as `Turnlog(deps=...)`.
    deps: Any = field(repr=False)
    #: The string or JSON object stored for the tool's `connection`. None in `preview`, `fingerprint` and `facts`.
    credential: Any = field(default=None, repr=False)
    #: A bearer token for `/mcp`, to pass to a program that the tool starts. It is valid until the turn ends.
    turn_token: str = field(default="", repr=False)
    #: For a tool with `waits_for`: turnlog's id for the job. Otherwise empty.
    job_id: str = ""
    #: For a tool with `waits_for`: the URL to which the provider must post its report. Otherwise empty.
    callback_url: str = ""
    _inner: CallInternals = field(default_factory=CallInternals, repr=False)

    @property
    def answers(self) -> list[Any]:
        """The user's answers to each `Question` that this call has returned so far, oldest first."""
        return [(reply.content or {}).get("answer") for reply in self._inner.replies]

    def progress(self, text: str) -> None:
        """Show the user what the call is doing, until the next text or the call's end. It does not block.

        Call it from any thread, as often as you like: readers get the newest text five times a second, masked and cut
        to one line of 300 characters. It is not stored, and the model does not see it.
        """
        if report := self._inner.report_progress:
            report(str(text))

    def follow_up(self, text: str, when: datetime | timedelta) -> Awaitable[str]:
        """Have `text` posted to this chat later, where it starts a turn. Await the result: the schedule's id.

        `when` is a delay or a time. A time with no zone is in the user's. Only a write or send may call this. Another
        attempt at the same call gets the same follow-up. Raises `Problem` if it is refused, as at a limit.

        The follow-up is posted after the chat's newest turn, even if the queue is full, and the model is told that the
        user did not write it. One from a scheduled run or a call from code runs in a new thread, with no history. It
        keeps this turn's agent, context and time zone. It never skips approvals, and admins cannot read its text. Its
        run can create only one more, up to `schedules.max_chain` in a row.

        It is deleted with its thread, and when content is erased from the turn that created it or that it started.
        Retention keeps a thread while a follow-up is to come.
        """
        if not _has_event_loop():
            raise RuntimeError("In a function that is not async, call ctx.follow_up_sync.")
        return asyncio.wrap_future(self._create_follow_up(text, when))

    def follow_up_sync(self, text: str, when: datetime | timedelta) -> str:
        """`follow_up`, for a function that is not async."""
        if _has_event_loop():
            raise RuntimeError("In an async function, await ctx.follow_up.")
        return self._create_follow_up(text, when).result()

    def _create_follow_up(self, text: str, when: datetime | timedelta) -> Future[str]:
        if self._inner.create_follow_up is None:
            raise RuntimeError("Only the function of a write or send can create a follow-up.")
        if not isinstance(when, (datetime, timedelta)):
            raise TypeError(f"`when` is a datetime or a timedelta, not {type(when).__name__}.")
        return self._inner.create_follow_up(text, when)

    def report_cost(self, usd: float) -> None:
        """Add a cost, in US dollars, to the turn's cost. Raises ValueError unless it is from 0 to 1,000,000."""
        if not 0 <= usd <= MAX_COST_USD:
            raise ValueError(f"A cost is between 0 and {MAX_COST_USD} dollars, not {usd!r}.")
        self._inner.costs_nano_usd.append(nano_usd(usd))


def _has_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def internals_of(context: ToolContext) -> CallInternals:
    return context._inner
