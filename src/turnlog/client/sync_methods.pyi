# Generated from the async client by `python -m scripts.reference`. Do not edit.

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any, BinaryIO, Literal, Unpack

from typing_extensions import TypeForm

from turnlog.client.client import (
    UNTYPED,
    Answer,
    AuditFilter,
    Output,
    SendOptions,
)
from turnlog.client.decision_callback import Decide
from turnlog.client.resources import (
    Credential,
    OwnerOptions,
)
from turnlog.client.streams import Delta, Progress
from turnlog.core.config.models import ProfileSettings
from turnlog.core.schemas.provenance import Origin
from turnlog.core.schemas.sharing import OwnedThreadPage, Readers
from turnlog.core.schemas.threads import Attachment, Event, EventPage, ServerInfo, Thread, ThreadPage, Turn
from turnlog.core.schemas.tools import (
    AuditPage,
    Connection,
    ConnectionOwner,
    EffectDetail,
    EffectDetailPage,
    EffectInfo,
    EffectPage,
    Explanation,
    Input,
    InputPage,
    InputStatus,
    Rotation,
    ThreadApprovals,
    ToolInfo,
    ToolList,
)
from turnlog.core.schemas.usage import Grouping, ProfileInfo, ProfileList, UsageReport
from turnlog.core.schemas.users import (
    ColleaguePage,
    NewToken,
    NewUser,
    Organisation,
    OrganisationList,
    RoleList,
    TokenList,
    User,
    UserPage,
)
from turnlog.features.privacy.schemas import EventErasure
from turnlog.features.schedules.client import ScheduleFields
from turnlog.features.schedules.schemas import DEFAULT_ZONE, FiringPage, Preview, Schedule, SchedulePage
from turnlog.features.skills.schemas import SkillDetail, SkillList
from turnlog.features.triggers.schemas import TriggerDeliveryPage, TriggerList
from turnlog.util.file_inspection import File
from turnlog.util.json_text import JsonObject

class SyncInputsClient:
    def list(
        self,
        *,
        status: InputStatus = "pending",
        thread_id: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        **owner_filter: Unpack[OwnerOptions],
    ) -> InputPage:
        """List a page of inputs, oldest first. Pass its `next_cursor` to get the next page."""

    def holding_up(self, turn: Turn) -> Sequence[Input]:
        """List the inputs that block this turn. Deferred inputs do not."""

    def get(self, input_id: str, **owner_filter: Unpack[OwnerOptions]) -> Input:
        """Get an input, with its resolution if it has one."""

    def approve(
        self,
        input_id: str,
        *,
        arguments: JsonObject | None = None,
        remember: bool = False,
        **owner_filter: Unpack[OwnerOptions],
    ) -> Input:
        """Approve a call.

        `arguments` replace all of the model's arguments. `remember` allows the tool for the thread, which also
        approves its waiting calls there.
        """

    def answer(self, input_id: str, content: JsonObject | None = None, **owner_filter: Unpack[OwnerOptions]) -> Input:
        """Submit a form, or confirm a visit to a URL. An omitted field takes its default."""

    def reject(self, input_id: str, reason: str | None = None, **owner_filter: Unpack[OwnerOptions]) -> Input:
        """Reject a call, or decline a question. The model is given the reason."""

    def run(self, input_id: str) -> Turn:
        """Run a rejected or expired call in a new turn. Repeating it returns the same turn."""

    def thread_approvals(self, thread_id: str) -> ThreadApprovals:
        """Get the tools that are allowed for a thread, and whether rejections block its approvals."""

    def revoke_allowance(self, thread_id: str, tool: str) -> ThreadApprovals:
        """Make a tool that is allowed for a thread ask again."""

    def clear_rejections(self, thread_id: str) -> ThreadApprovals:
        """Stop counting a thread's rejections so far, so that its calls can ask again."""

class SyncEffectsClient:
    def unknown(self, *, cursor: str | None = None, limit: int | None = None) -> EffectDetailPage:
        """List a page of your calls with an unknown outcome, across threads. An admin gets the organisation's."""

    def get(self, call_id: str) -> EffectDetail:
        """Get a write or send, with its arguments and its latest outcome."""

    def settle(self, call_id: str, *, happened: bool, note: str | None = None) -> EffectDetail:
        """Record whether a call with an unknown outcome took effect, or correct that. Its thread's model is told."""

    def list(
        self,
        thread_id: str,
        *,
        after: int | None = None,
        limit: int | None = None,
        **owner_filter: Unpack[OwnerOptions],
    ) -> EffectPage:
        """List a page of effects in start order. Pass the last `seq` as `after` to get the next page."""

    def record(self, thread_id: str, call_id: str, *, happened: bool, note: str | None = None) -> EffectInfo:
        """Like `settle`, but it also takes a copy of a call, in a fork or an import."""

class SyncToolsClient:
    def list(self) -> ToolList:
        """List the server's tools, and whether each is enabled."""

    def switch(self, name: str, *, enabled: bool) -> ToolInfo:
        """Enable or disable a tool for the organisation. It applies immediately, also to waiting calls."""

    def explain(
        self,
        name: str,
        arguments: JsonObject | None = None,
        *,
        user_id: str | None = None,
        source: str | None = None,
        agent: str | None = None,
        facts: JsonObject | None = None,
        thread_id: str | None = None,
        untrusted: bool | None = None,
        origins: dict[str, Origin] | None = None,
    ) -> Explanation:
        """Explain how the rules would decide this call, in that thread or a new one. What is not given is resolved."""

class SyncProfilesClient:
    def list(self) -> ProfileList:
        """List the profiles."""

    def put(self, name: str, settings: ProfileSettings) -> ProfileInfo:
        """Create or replace a profile. The default profile changes only if `default` is set."""

    def delete(self, name: str) -> None:
        """Delete a profile. Its threads accept no messages until a profile with that name exists again."""

    def export(self) -> str:
        """Return all profiles as `turnlog.toml` tables."""

class SyncConnectionsClient:
    def list(self) -> Sequence[Connection]:
        """List your connections and the organisation's."""

    def add(
        self, provider: str, credential: Credential, *, label: str | None = None, owner: ConnectionOwner = "user"
    ) -> Connection:
        """Store a credential. A lost response is not retried, so check `list` after a failure."""

    def renew(self, connection_id: str, credential: Credential) -> Connection:
        """Replace a connection's credential. Its state becomes `connected`."""

    def revoke(self, connection_id: str) -> Connection:
        """Delete a connection's credential. The connection is kept, so that calls can report why they fail."""

    def remove(self, connection_id: str) -> None:
        """Delete a connection and its credential."""

    def rotate_key(self) -> Rotation:
        """Re-encrypt every credential with a new key. A lost response is not retried."""

class SyncSharesClient:
    def list(self, *, limit: int | None = None, cursor: str | None = None) -> OwnedThreadPage:
        """List a page of the threads that others share with you, newest first. To read one, pass its `owner`."""

    def readers(self, thread_id: str) -> Readers:
        """Return who may read a thread."""

    def replace(self, thread_id: str, user_ids: Iterable[str] = (), *, organisation: bool = False) -> Readers:
        """Replace the readers of a thread. With no `user_ids` and no `organisation`, it is no longer shared."""

class SyncUsersClient:
    def list(self, *, org_id: str | None = None, cursor: str | None = None, limit: int | None = None) -> UserPage:
        """List a page of users. Pass its `next_cursor` to get the next page."""

    def outside(self, address: str = "", *, org_id: str | None = None, cursor: str | None = None) -> UserPage:
        """List a page of the outside users whose address contains `address`."""

    def get(self, user_id: str = "me", *, org_id: str | None = None) -> User:
        """Get a user, by default yourself."""

    def add(self, name: str, role: str = "member", *, org_id: str | None = None) -> NewUser:
        """Add a user. The result has their first token, which is not shown again. A lost response is not retried."""

    def change(
        self,
        user_id: str,
        *,
        name: str | None = None,
        role: str | None = None,
        active: bool | None = None,
        email: str | None = None,
        org_id: str | None = None,
    ) -> User:
        """Change a user's name, role or verified email. An empty `email` removes it.

        `active=False` offboards them or blocks an outside user, and `active=True` reinstates them.
        """

    def colleagues(self, *, cursor: str | None = None) -> ColleaguePage:
        """List a page of the users with whom you can share a thread. It does not need the admin right."""

    def roles(self) -> RoleList:
        """List the roles with their rights."""

class SyncTokensClient:
    def list(self, user_id: str = "me", *, org_id: str | None = None) -> TokenList:
        """List a user's valid tokens, by default your own."""

    def create(
        self,
        name: str,
        *,
        user_id: str = "me",
        scopes: Iterable[str] | None = None,
        expires_in_s: float | None = None,
        org_id: str | None = None,
    ) -> NewToken:
        """Create a token, which is shown only once. `scopes` limits its rights. A lost response is not retried."""

    def revoke(self, token_id: str, *, org_id: str | None = None) -> None:
        """Revoke a token, and the same user's tokens and sessions that it created."""

class SyncOrganizationsClient:
    def list(self) -> OrganisationList:
        """List all organisations."""

    def add(self, org_id: str, name: str | None = None) -> Organisation:
        """Add an organisation with no users. A lost response is not retried."""

class SyncSchedulesClient:
    def list(
        self,
        *,
        everyones: bool = False,
        thread_id: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> SchedulePage:
        """List your schedules, oldest first. With `everyones`, an admin lists those of the whole organisation.

        With `thread_id`, list only that thread's follow-ups.
        """

    def get(self, schedule_id: str) -> Schedule:
        """Get one schedule, with its next time and its last firing."""

    def add(
        self, text: str, *, thread_id: str | None = None, key: str | None = None, **fields: Unpack[ScheduleFields]
    ) -> Schedule:
        """Create a schedule that sends `text` to an agent. Give either `cron` or `at`.

        With `at` and `thread_id` it is a follow-up, which posts to that chat. The same `key` creates no second one.
        """

    def change(self, schedule_id: str, *, text: str | None = None, **fields: Unpack[ScheduleFields]) -> Schedule:
        """Change a schedule. A field that is omitted or None keeps its value."""

    def delete(self, schedule_id: str) -> None:
        """Delete a schedule. The threads of its runs are kept."""

    def run(self, schedule_id: str, *, key: str | None = None) -> Turn:
        """Start a run now. The same `key` starts no second run. Pass the turn to `Client.answer` to wait for it."""

    def firings(self, schedule_id: str, *, cursor: str | None = None, limit: int | None = None) -> FiringPage:
        """List a schedule's runs, skips and failures, newest first."""

    def preview(
        self, cron: str, timezone: str = DEFAULT_ZONE, *, after: datetime | str | None = None, count: int | None = None
    ) -> Preview:
        """Compute the next times of a cron expression, without creating a schedule."""

class SyncTriggersClient:
    def list(self) -> TriggerList:
        """List the triggers that run as you. An admin gets all of the organisation's."""

    def deliveries(
        self, name: str, *, skipped: bool = False, cursor: str | None = None, limit: int | None = None
    ) -> TriggerDeliveryPage:
        """List a trigger's runs and failures, newest first. With `skipped`, list the other deliveries too."""

class SyncSkillsClient:
    def list(self) -> SkillList:
        """List the skills. An admin also gets the problems found in the configured folders."""

    def get(self, name: str, *, revision: int | None = None) -> SkillDetail:
        """Get a skill's SKILL.md, file list and history. The default is the newest revision."""

    def install(self, archive: bytes) -> SkillList:
        """Install a zip or tar.gz of one or more skills, or of a package. A new skill starts disabled."""

    def write(self, name: str, text: str, *, base_revision: int | None = None) -> SkillDetail:
        """Add a revision with this SKILL.md. `base_revision`, if given, must be the newest, or 0 for a new skill."""

    def switch(self, name: str, *, enabled: bool) -> SkillDetail:
        """Enable or disable a skill for the organisation."""

    def roll_back(self, name: str, revision: int) -> SkillDetail:
        """Add a new revision that is a copy of `revision`."""

    def export(self, name: str) -> bytes:
        """Download the skill's folder as a zip."""

    def remove(self, name: str) -> None:
        """Remove an installed skill and all its revisions."""

class SyncThreadFilesClient:
    def export(self, thread_id: str, into: BinaryIO, **owner_filter: Unpack[OwnerOptions]) -> None:
        """Write a thread to a file. All its turns must have ended."""

    def import_(self, thread_id: str, file: BinaryIO) -> Thread:
        """Create a new thread of yours, with the id `thread_id`, from an exported file."""

class SyncPrivacyClient:
    def export(self, user_id: str, into: BinaryIO, *, org_id: str | None = None) -> None:
        """Write a ZIP archive of a user's data to a file. The id `me` means yourself."""

    def erase_user(self, user_id: str, *, org_id: str | None = None) -> None:
        """Offboard a user and delete all their data. Ledger rows are kept under a pseudonym."""

    def erase_event(self, thread_id: str, seq: int, **owner_filter: Unpack[OwnerOptions]) -> EventErasure:
        """Erase an event's content and the server's copies of it. An admin names the thread's user in `owner`."""

class SyncMethods:
    def ask(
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

    def call(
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

    def upload(self, name: str, content: bytes, *, encoding: str | None = None) -> Attachment:
        """Upload a file, whose id `send` takes in `attachments`. A text file's `encoding` is detected by default."""

    def send(
        self, text: str, *, thread_id: str | None = None, key: str | None = None, **options: Unpack[SendOptions]
    ) -> Turn:
        """Send a message to a thread, or to a new one, and return its turn as soon as it is stored.

        The turn runs whether or not anyone reads it, and a retry never creates a second turn. Pass your own `key` to
        make the message safe to send again from another process. A key holds within one thread. With no `thread_id`,
        it has a thread of its own.
        """

    def answer(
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

    def stream_turn(
        self,
        turn_id: str,
        *,
        after: int = 0,
        decide: Decide | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        **owner_filter: Unpack[OwnerOptions],
    ) -> Generator[Event | Delta]:
        """Yield a turn's events after the `seq` in `after`, and its live deltas, until the turn ends.

        The stream reconnects after an outage, and yields no event and no text twice. `decide` is as for `answer`.
        `on_progress`, sync or async, is called with the progress of running tool calls.
        """

    def stream_thread(
        self,
        thread_id: str,
        *,
        after: int = 0,
        on_progress: Callable[[Progress], object] | None = None,
        **owner_filter: Unpack[OwnerOptions],
    ) -> Generator[Event | Delta]:
        """Yield the events and deltas of all a thread's turns, as `stream_turn` does. It does not end."""

    def download(self, attachment_id: str, **owner_filter: Unpack[OwnerOptions]) -> File:
        """Get a file of a message, or one that a tool returned."""

    def turn(self, turn_id: str, **owner_filter: Unpack[OwnerOptions]) -> Turn:
        """Get a turn."""

    def cancel(self, turn_id: str) -> Turn:
        """Cancel a turn, and keep its text so far. A turn that has ended is not changed."""

    def threads(self, *, limit: int | None = None, cursor: str | None = None) -> ThreadPage:
        """List a page of your threads, newest first. Pass its `next_cursor` to get the next page."""

    def threads_of(
        self, *, limit: int | None = None, cursor: str | None = None, **owner_filter: Unpack[OwnerOptions]
    ) -> OwnedThreadPage:
        """List a page of the threads of an `org` or an `owner`. Needs the operator right."""

    def thread(self, thread_id: str, **owner_filter: Unpack[OwnerOptions]) -> Thread:
        """Get a thread."""

    def update_thread(self, thread_id: str, *, title: str | None = None, metadata: JsonObject | None = None) -> Thread:
        """Replace a thread's title, its metadata, or both."""

    def delete_thread(self, thread_id: str) -> None:
        """Stop a thread's turns, and delete it with all its content."""

    def events(
        self,
        thread_id: str,
        *,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
        **owner_filter: Unpack[OwnerOptions],
    ) -> EventPage:
        """List a page of a thread's events in ascending order: the first with `after=0`, the newest by default."""

    def artifact(self, thread_id: str, artifact_id: str, **owner_filter: Unpack[OwnerOptions]) -> bytes:
        """Get the full content of a truncated event or result."""

    def text_of(self, message: Event, **owner_filter: Unpack[OwnerOptions]) -> str:
        """Return the full text of a user's or an assistant's message, even if its event was truncated."""

    def audit(
        self, *, before: int | None = None, limit: int | None = None, **audit_filter: Unpack[AuditFilter]
    ) -> AuditPage:
        """List a page of audit entries, newest first. Pass the last `entry_id` as `before` to get the next page."""

    def export_audit(self, form: Literal["csv", "jsonl"], **audit_filter: Unpack[AuditFilter]) -> Generator[bytes]:
        """Yield the chunks of a file of all matching audit entries, oldest first. A failure is not retried."""

    def usage(
        self, *, by: Grouping = "day", since: date | None = None, until: date | None = None, user_id: str | None = None
    ) -> UsageReport:
        """Report tokens and cost, by default for the last 30 days. An admin gets the organisation's or one user's."""

    def server_info(self) -> ServerInfo:
        """Get the server's version and limits, and your user, agents and default model."""
    inputs: SyncInputsClient
    effects: SyncEffectsClient
    tools: SyncToolsClient
    profiles: SyncProfilesClient
    connections: SyncConnectionsClient
    shares: SyncSharesClient
    users: SyncUsersClient
    tokens: SyncTokensClient
    organisations: SyncOrganizationsClient
    schedules: SyncSchedulesClient
    triggers: SyncTriggersClient
    skills: SyncSkillsClient
    thread_files: SyncThreadFilesClient
    privacy: SyncPrivacyClient
