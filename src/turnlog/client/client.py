"""The `Client` class. Requests that are safe to repeat are retried during an outage."""

import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import asdict, dataclass
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypedDict, Unpack

from pydantic_core import to_jsonable_python
from typing_extensions import TypeForm, TypeVar

from turnlog.client.connection import HttpConnection, ServerConnection
from turnlog.client.decision_callback import Decide, Decider
from turnlog.client.errors import CallFailed, CallOutcomeUnknown, ClientError, TurnFailed
from turnlog.client.resources import (
    ConnectionsClient,
    EffectsClient,
    InputsClient,
    OrganizationsClient,
    OwnerOptions,
    ProfilesClient,
    SharesClient,
    TokensClient,
    ToolsClient,
    UsersClient,
)
from turnlog.client.streams import Delta, Progress, StreamReader
from turnlog.client.transport import ClientTransport, bad_response, read_as, route
from turnlog.client.typed_answers import OutputType
from turnlog.client.waiting import TurnWaiter
from turnlog.core.agents import OnBusy, Quote
from turnlog.core.config.models import ReasoningEffort
from turnlog.core.schemas.sharing import OwnedThreadPage
from turnlog.core.schemas.threads import Attachment, Event, EventPage, ServerInfo, Thread, ThreadPage, Turn
from turnlog.core.schemas.tools import AuditPage
from turnlog.core.schemas.usage import Grouping, UsageReport
from turnlog.util.file_inspection import File, file_name
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject, decode, digest
from turnlog.util.timezones import local_zone_name

if TYPE_CHECKING:
    from turnlog.features.exports.client import ThreadFilesClient
    from turnlog.features.privacy.client import PrivacyClient
    from turnlog.features.schedules.client import SchedulesClient
    from turnlog.features.skills.client import SkillsClient
    from turnlog.features.triggers.client import TriggersClient

DEFAULT_RETRY_S = 30
#: Most calls end within this time, and so take one request.
QUICK_CALL_S = 1

Output = TypeVar("Output", default=None, covariant=True)
#: The default of `output`. mypy does not read a union or a `Literal` as a type if the parameter is optional.
UNTYPED: Any = None


class SendOptions(TypedDict, total=False):
    """The optional fields of a message, as in `POST /v1/threads/{thread_id}/turns`."""

    #: Ids from `upload`.
    attachments: list[str] | None
    agent: str | None
    #: `agent` answers, even if a handoff has left the thread with another.
    switch_agent: bool | None
    profile: str | None
    effort: ReasoningEffort | None
    on_busy: OnBusy | None
    context: JsonObject | None
    output_schema: JsonObject | None
    parent_turn_id: str | None
    skip_approvals: bool | None
    #: The text and the attachments are outside content.
    untrusted: bool | None
    #: Outside content that comes with your own text.
    quotes: list[Quote] | None
    #: Default: this machine's time zone. With None, the server uses its own.
    timezone: str | None


class AuditFilter(TypedDict, total=False):
    """Selects audit entries."""

    #: A prefix of the action.
    action: str | None
    user_id: str | None
    #: A time with no zone is in UTC.
    since: datetime | None
    until: datetime | None
    org_id: str | None


@dataclass(frozen=True, slots=True)
class Answer(Generic[Output]):
    """The full answer of a completed turn. `turn.partial_reason` is set if the turn stopped at a limit."""

    text: str
    turn: Turn
    #: The answer as the type in `output=`, or None if no type was given.
    output: Output = None  # type: ignore[assignment]

    @property
    def unknown_outcomes(self) -> int:
        """How many of the turn's calls may or may not have taken effect, whatever `text` says."""
        return self.turn.unknown_outcomes

    def __post_init__(self) -> None:
        # A caller that reads only `text` must not take this for a plain success.
        if self.unknown_outcomes:
            warning = "turn %s has %d call(s) of unknown outcome. See client.effects.unknown()"
            logging.getLogger("turnlog.client").warning(warning, self.turn.turn_id, self.unknown_outcomes)


class Client:
    """An async client of a turnlog server. Use it as `async with Client(url, token) as client:`.

    Every failed request raises a `ClientError`. Methods that take `owner=` can read a thread that another user has
    shared. The operator can also pass `org=`.

    These are unsafe to repeat, and are not retried after a lost response: every `add` (except that of schedules),
    `tokens.create`, `connections.rotate_key`, `thread_files.import_`, and `skills.install`, `write` and `roll_back`.

    Args:
        url: The server's address, including the prefix that it is mounted under.
        token: A bearer token.
        retry_s: How many seconds to retry after a lost connection, a 502, 503 or 504, or a rate limit.
        ca_file: A file of certificates to trust in addition to the system's.
    """

    def __init__(
        self, url: str, token: str, *, retry_s: float = DEFAULT_RETRY_S, ca_file: str | Path | None = None
    ) -> None:
        self._attach(HttpConnection(url, token, Path(ca_file) if ca_file else None), retry_s)

    @classmethod
    def connected_by(cls, connection: ServerConnection) -> Self:
        """Return a client that uses a connection other than HTTP."""
        client = cls.__new__(cls)
        client._attach(connection, DEFAULT_RETRY_S)
        return client

    def _attach(self, connection: ServerConnection, retry_s: float) -> None:
        self._transport = ClientTransport(connection, retry_s)
        self.inputs = InputsClient(self._transport)
        self.effects = EffectsClient(self._transport)
        self.tools = ToolsClient(self._transport)
        self.profiles = ProfilesClient(self._transport)
        self.connections = ConnectionsClient(self._transport)
        self.shares = SharesClient(self._transport)
        self.users = UsersClient(self._transport)
        self.tokens = TokensClient(self._transport)
        self.organisations = OrganizationsClient(self._transport)

    # Imported on first use, so that the client works without a feature's package.
    @cached_property
    def schedules(self) -> "SchedulesClient":
        """The methods for schedules."""
        from turnlog.features.schedules.client import SchedulesClient

        return SchedulesClient(self._transport)

    @cached_property
    def triggers(self) -> "TriggersClient":
        """The methods for triggers."""
        from turnlog.features.triggers.client import TriggersClient

        return TriggersClient(self._transport)

    @cached_property
    def skills(self) -> "SkillsClient":
        """The methods for skills."""
        from turnlog.features.skills.client import SkillsClient

        return SkillsClient(self._transport)

    @cached_property
    def thread_files(self) -> "ThreadFilesClient":
        """The methods that export and import threads."""
        from turnlog.features.exports.client import ThreadFilesClient

        return ThreadFilesClient(self._transport)

    @cached_property
    def privacy(self) -> "PrivacyClient":
        """The methods that export and erase a user's data."""
        from turnlog.features.privacy.client import PrivacyClient

        return PrivacyClient(self._transport)

    async def __aenter__(self) -> Self:
        await self._transport.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._transport.close()

    @property
    def url(self) -> str:
        """The server's address, with no trailing slash."""
        return self._transport.url

    async def ask(
        self,
        text: str,
        *,
        output: TypeForm[Output] = UNTYPED,
        thread_id: str | None = None,
        key: str | None = None,
        decide: Decide | None = None,
        timeout_s: float | None = None,
        **options: Unpack[SendOptions],
    ) -> Answer[Output]:
        """Send a message and wait for its answer. This is `send` followed by `answer`.

        `output` is any type that Pydantic validates. The model must answer with its JSON, which becomes the answer's
        `output`. After `timeout_s`, this raises `Pending`: the turn goes on, and a repeat with the same `key` joins it.

        `timeout_s=0` starts the work and does not wait. If the server is slow or down, the first request and the last
        each get 5 seconds, whatever the limit. Cancelling the task does not stop the turn: call `cancel`.
        """
        output_type = None if output is UNTYPED else OutputType[Output](output)
        if output_type:
            if options.get("output_schema") is not None:
                raise ValueError("Pass `output` or `output_schema`, not both.")
            options["output_schema"] = output_type.schema
        thread_id, key = _thread_and_key(thread_id, key)
        waiter = TurnWaiter(self._transport, key, timeout_s, decide)
        turn = await waiter.submit(self.send(text, thread_id=thread_id, key=key, **options))
        return await self._answer_of(await waiter.until_end(turn), output_type)

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        conversation: str | None = None,
        agent: str | None = None,
        context: JsonObject | None = None,
        decide: Decide | None = None,
        timeout_s: float | None = None,
    ) -> Any:
        """Run one tool under the server's rules, with no model, and return its result. It runs once for each `key`.

        Raises `CallFailed`, or its subclass `CallOutcomeUnknown` if the call may have taken effect. `arguments` may
        hold whatever Pydantic can write as JSON. While a call in a `conversation` has an unknown outcome, any other
        call to its tool there asks a person. `decide` and `timeout_s` are as for `ask`.

        The result is whole, as JSON values. It is None if a person recorded that the call happened. With no `key`, only
        the client's own retries are safe. `decide` also gets the approval of a deferred call.
        """
        key = _key_or_new(key)
        waiter = TurnWaiter(self._transport, key, timeout_s, decide)
        body = {"tool": tool, "conversation": conversation, "agent": agent, "context": context}
        body["arguments"] = to_jsonable_python(dict(arguments or {}))
        query = {"wait": 0 if decide else QUICK_CALL_S if timeout_s is None else min(QUICK_CALL_S, timeout_s)}

        async def start() -> Turn:
            return read_as(Turn, await self._transport.request("POST", route("calls"), query=query, body=body, key=key))

        return _result_of(await waiter.until_end(await waiter.submit(start())))

    async def upload(self, name: str, content: bytes, *, encoding: str | None = None) -> Attachment:
        """Upload a file, whose id `send` takes in `attachments`. A text file's `encoding` is detected by default."""
        query = {"name": name, "encoding": encoding}
        return read_as(
            Attachment, await self._transport.request("POST", route("attachments"), query=query, body=content)
        )

    async def send(
        self, text: str, *, thread_id: str | None = None, key: str | None = None, **options: Unpack[SendOptions]
    ) -> Turn:
        """Send a message to a thread, or to a new one, and return its turn as soon as it is stored.

        The turn runs whether or not anyone reads it, and a retry never creates a second turn. Pass your own `key` to
        make the message safe to send again from another process. A key holds within one thread. With no `thread_id`,
        it has a thread of its own.
        """
        thread_id, key = _thread_and_key(thread_id, key)
        path, body = route("threads", thread_id, "turns"), {"text": text, "timezone": local_zone_name(), **options}
        if quotes := options.get("quotes"):
            body["quotes"] = list(map(asdict, quotes))
        return read_as(Turn, await self._transport.request("POST", path, body=body, key=key))

    async def answer(
        self,
        turn_id: str,
        *,
        output: TypeForm[Output] = UNTYPED,
        decide: Decide | None = None,
        timeout_s: float | None = None,
    ) -> Answer[Output]:
        """Wait for a turn to end, and return its answer. Raises `TurnFailed` if it fails or is cancelled.

        `decide` is called with each input that the turn waits for. Without it, the turn waits until someone else
        decides. `output` and `timeout_s` are as for `ask`.

        `decide` gets each blocking input once, but no deferred ones. A sync function runs on the event loop, so it must
        not block. An async one is cancelled if its input is settled elsewhere. If it raises, so does this, and the turn
        keeps waiting.
        """
        output_type = None if output is UNTYPED else OutputType[Output](output)
        waiter = TurnWaiter(self._transport, None, timeout_s, decide)
        return await self._answer_of(await waiter.until_end(await waiter.submit(self.turn(turn_id))), output_type)

    async def _answer_of(self, turn: Turn, output_type: OutputType[Output] | None) -> Answer[Output]:
        if turn.status != "completed":
            raise TurnFailed(turn)
        text = turn.answer or ""
        return Answer(text, turn, output_type.read(text, turn)) if output_type else Answer(text, turn)

    def stream_turn(
        self,
        turn_id: str,
        *,
        after: int = 0,
        decide: Decide | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        **owner_filter: Unpack[OwnerOptions],
    ) -> AsyncGenerator[Event | Delta]:
        """Yield a turn's events after the `seq` in `after`, and its live deltas, until the turn ends.

        The stream reconnects after an outage, and yields no event and no text twice. `decide` is as for `answer`.
        `on_progress`, sync or async, is called with the progress of running tool calls.
        """
        if decide and any(owner_filter.values()):
            raise ValueError("`decide` is for your own turns. Decide another's inputs with `client.inputs`.")
        if decide:
            return Decider(self._transport, turn_id, decide).items(after, on_progress)
        path = route("turns", turn_id, "stream")
        return StreamReader(
            self._transport, path, after, one_turn=True, query=owner_filter, on_progress=on_progress
        ).items()

    def stream_thread(
        self,
        thread_id: str,
        *,
        after: int = 0,
        on_progress: Callable[[Progress], object] | None = None,
        **owner_filter: Unpack[OwnerOptions],
    ) -> AsyncGenerator[Event | Delta]:
        """Yield the events and deltas of all a thread's turns, as `stream_turn` does. It does not end."""
        path = route("threads", thread_id, "stream")
        return StreamReader(
            self._transport, path, after, one_turn=False, query=owner_filter, on_progress=on_progress
        ).items()

    async def download(self, attachment_id: str, **owner_filter: Unpack[OwnerOptions]) -> File:
        """Get a file of a message, or one that a tool returned."""
        async with self._transport.exchange("GET", route("attachments", attachment_id), owner_filter) as response:
            return File(file_name(response.file_name or ""), await response.read(), response.content_type)

    async def turn(self, turn_id: str, **owner_filter: Unpack[OwnerOptions]) -> Turn:
        """Get a turn."""
        return await self._transport.get(Turn, route("turns", turn_id), **owner_filter)

    async def cancel(self, turn_id: str) -> Turn:
        """Cancel a turn, and keep its text so far. A turn that has ended is not changed."""
        return read_as(Turn, await self._transport.request("POST", route("turns", turn_id, "cancel")))

    async def threads(self, *, limit: int | None = None, cursor: str | None = None) -> ThreadPage:
        """List a page of your threads, newest first. Pass its `next_cursor` to get the next page."""
        return await self._transport.get(ThreadPage, route("threads"), limit=limit, cursor=cursor)

    async def threads_of(
        self, *, limit: int | None = None, cursor: str | None = None, **owner_filter: Unpack[OwnerOptions]
    ) -> OwnedThreadPage:
        """List a page of the threads of an `org` or an `owner`. Needs the operator right."""
        if not any(owner_filter.values()):
            raise ValueError("Name an org, an owner or both.")
        return await self._transport.get(OwnedThreadPage, route("threads"), limit=limit, cursor=cursor, **owner_filter)

    async def thread(self, thread_id: str, **owner_filter: Unpack[OwnerOptions]) -> Thread:
        """Get a thread."""
        return await self._transport.get(Thread, route("threads", thread_id), **owner_filter)

    async def update_thread(
        self, thread_id: str, *, title: str | None = None, metadata: JsonObject | None = None
    ) -> Thread:
        """Replace a thread's title, its metadata, or both."""
        body = {"title": title, "metadata": metadata}
        return read_as(Thread, await self._transport.request("PATCH", route("threads", thread_id), body=body))

    async def delete_thread(self, thread_id: str) -> None:
        """Stop a thread's turns, and delete it with all its content."""
        await self._transport.request("DELETE", route("threads", thread_id))

    async def events(
        self,
        thread_id: str,
        *,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
        **owner_filter: Unpack[OwnerOptions],
    ) -> EventPage:
        """List a page of a thread's events in ascending order: the first with `after=0`, the newest by default."""
        query = {"after": after, "before": before, "limit": limit, **owner_filter}
        return await self._transport.get(EventPage, route("threads", thread_id, "events"), **query)

    async def artifact(self, thread_id: str, artifact_id: str, **owner_filter: Unpack[OwnerOptions]) -> bytes:
        """Get the full content of a truncated event or result."""
        path = route("threads", thread_id, "artifacts", artifact_id)
        return await self._transport.request("GET", path, query=owner_filter)

    async def text_of(self, message: Event, **owner_filter: Unpack[OwnerOptions]) -> str:
        """Return the full text of a user's or an assistant's message, even if its event was truncated."""
        data = message.data
        if data.get("truncated"):
            data = decode(await self.artifact(message.thread_id, data["artifact_id"], **owner_filter))
        return str(data["text"])

    async def audit(
        self, *, before: int | None = None, limit: int | None = None, **audit_filter: Unpack[AuditFilter]
    ) -> AuditPage:
        """List a page of audit entries, newest first. Pass the last `entry_id` as `before` to get the next page."""
        query = {"before": before, "limit": limit, **_as_query(audit_filter)}
        return await self._transport.get(AuditPage, route("audit"), **query)

    async def export_audit(
        self, form: Literal["csv", "jsonl"], **audit_filter: Unpack[AuditFilter]
    ) -> AsyncGenerator[bytes]:
        """Yield the chunks of a file of all matching audit entries, oldest first. A failure is not retried."""
        query = {"format": form, **_as_query(audit_filter)}
        async with aclosing(self._transport.download(route("audit", "export"), query)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def usage(
        self, *, by: Grouping = "day", since: date | None = None, until: date | None = None, user_id: str | None = None
    ) -> UsageReport:
        """Report tokens and cost, by default for the last 30 days. An admin gets the organisation's or one user's."""
        query = {"by": by, "since": since and str(since), "until": until and str(until), "user_id": user_id}
        return await self._transport.get(UsageReport, route("usage"), **query)

    async def server_info(self) -> ServerInfo:
        """Get the server's version and limits, and your user, agents and default model."""
        return await self._transport.get(ServerInfo, route("server"))


def _thread_and_key(thread_id: str | None, key: str | None) -> tuple[str, str]:
    if thread_id is None:
        thread_id = f"thread_{digest(key)[:32]}" if key else new_id("thread")
    return thread_id, _key_or_new(key)


def _key_or_new(key: str | None) -> str:
    # An empty key is more likely a missing value than a wish to run the request each time.
    if key is not None and not key.strip():
        raise ClientError("invalid_input", "A key cannot be empty.")
    return key or new_id("key")


def _result_of(turn: Turn) -> Any:
    if turn.call is None:
        raise bad_response("a turn with no call")
    if error := turn.call.error:
        raise (CallOutcomeUnknown if error.code == "outcome_unknown" else CallFailed)(error.code, error.message, turn)
    return turn.call.result


def _as_query(audit_filter: AuditFilter) -> dict[str, object]:
    return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in audit_filter.items()}
