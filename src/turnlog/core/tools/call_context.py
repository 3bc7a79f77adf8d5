"""What tool calls depend on: `ToolRuntime` for the whole server, and `CallContext` for one step of one turn."""

import asyncio
import hmac
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import blake2b
from typing import Any

from turnlog.core.agents import DEFAULT_AGENT
from turnlog.core.budget.budget import Budget
from turnlog.core.config.settings import ApprovalSettings
from turnlog.core.errors import ResourceNotFound
from turnlog.core.hooks import ContentCheck, Hooks
from turnlog.core.identity.caller import Caller
from turnlog.core.identity.rights import CHAT, agent_right, allows
from turnlog.core.identity.roles import Roles
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.provenance.passages import typed_for
from turnlog.core.provenance.reader import SourceHistoryCache
from turnlog.core.provenance.source_history import Provenance, SourceHistory
from turnlog.core.store import connection_credentials, turns
from turnlog.core.store.calls import rule_state
from turnlog.core.store.identity import users
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.core.store.turn_writer import TurnWriter
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.core.tools.context import CallInternals, ToolContext
from turnlog.core.tools.credentials import DecryptionFailed, Vault
from turnlog.core.tools.follow_ups import FollowUpHook
from turnlog.core.tools.jobs import JobCallbacks
from turnlog.core.tools.policy import Policy
from turnlog.core.tools.preflight import PREFLIGHT_TIMEOUT_S, PreflightRunner
from turnlog.core.tools.reconciliation.attempts import Attempts
from turnlog.core.tools.redaction import longest_first, secret_parts, secrets_in
from turnlog.core.tools.resolver import ToolResolver
from turnlog.core.tools.spec import ToolFunction, ToolSpec
from turnlog.core.tools.suspension import responses_to
from turnlog.util.json_text import JsonObject, decode, encode


class TurnTokens:
    """Signs and verifies turn tokens, with which a program that a turn started calls its tools over MCP."""

    def __init__(self, key: str) -> None:
        self._key = blake2b(key.encode()).digest()

    def token_for(self, turn_id: str) -> str:
        mac = blake2b(turn_id.encode(), key=self._key, person=b"turn token", digest_size=32)
        return f"{turn_id}.{mac.hexdigest()}"

    def turn_id_in(self, token: str) -> str | None:
        turn_id = token.partition(".")[0]
        return turn_id if hmac.compare_digest(token.encode(), self.token_for(turn_id).encode()) else None


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolRuntime:
    resolver: ToolResolver
    tokens: TurnTokens
    policy: Policy
    approvals: ApprovalSettings
    vault: Vault
    deps: Any
    budget: Budget
    roles: Roles
    callbacks: JobCallbacks
    hooks: Hooks
    #: The server's own secrets, in the forms that `secrets_in` returns.
    secrets: tuple[str, ...]
    #: Each takes the ids of a turn and a call, and is entered around the call's handler. Features may add to them.
    call_wrappers: list[Callable[[str, str], AbstractContextManager[Any]]] = field(default_factory=list)
    attempts: Attempts = field(default_factory=Attempts)
    follow_ups: FollowUpHook = field(default_factory=FollowUpHook)
    source_histories: SourceHistoryCache = field(default_factory=SourceHistoryCache)


@dataclass(slots=True)
class CallContext:
    tool_runtime: ToolRuntime
    writer: TurnWriter
    catalog: ToolCatalog
    #: The strings to mask in a tool's output.
    secrets: tuple[str, ...]
    #: Has only the rights that the user had at admission and still had when this step began.
    caller: Caller
    #: The tools that were disabled when this step began.
    disabled: frozenset[str]
    root_thread_id: str
    #: By the index of the reply whose calls share it.
    _source_histories: dict[int, SourceHistory] = field(default_factory=dict)

    @property
    def missing_right(self) -> str | None:
        """A right that every call of this turn needs, and that its user no longer has."""
        needed = (CHAT, agent_right(self.writer.state.agent or DEFAULT_AGENT))
        return next((right for right in needed if not allows(self.caller.rights, right)), None)

    def context(self, call: CallState, timeout_s: float, credential: Any = None) -> ToolContext:
        writer = self.writer
        internals = CallInternals(call.call_id, self.catalog, responses_to(call), writer, self.caller)
        internals.read_source_history = partial(self.source_history, call)
        where = writer.state, writer.thread_id, self.root_thread_id
        return tool_context(self.tool_runtime, *where, call, timeout_s, credential, internals)

    async def source_history(self, call: CallState) -> SourceHistory:
        """What the model had been shown when it made the call."""
        writer = self.writer
        if (reply := writer.state.reply_index_of(call.call_id)) not in self._source_histories:
            self._source_histories[reply] = await self.tool_runtime.source_histories.source_history(
                writer.store, writer.thread_key, writer.state, reply
            )
        return self._source_histories[reply]

    async def provenance(self, spec: ToolSpec, call: CallState) -> Provenance:
        """The arguments are traced as the model wrote them, since the tool's own conversions change their spelling."""
        source_history, typed = await self.source_history(call), typed_for(self.writer.state, call)
        arguments = await spec.coerced(call.arguments)
        return await asyncio.to_thread(
            source_history.provenance_of, arguments, spec.input_schema, shown=call.shown, typed=typed
        )

    def content_check(self, call: CallState) -> ContentCheck | None:
        return self.tool_runtime.hooks.for_content(self.caller, self.writer.thread_id, call.tool)

    def preflight_runner(self, spec: ToolSpec, call: CallState, arguments: JsonObject | None = None) -> PreflightRunner:
        async def call_within_limit(function: ToolFunction) -> Any:
            timeout_s = min(spec.timeout_s, PREFLIGHT_TIMEOUT_S, self.writer.remaining_s)
            coerced = await spec.coerced(call.arguments if arguments is None else arguments)
            work = function(coerced, self.context(call, timeout_s))
            return await self.writer.until_cancelled(work, timeout_s)

        return call_within_limit


def tool_context(
    tool_runtime: ToolRuntime,
    turn: TurnState,
    thread_id: str,
    root_thread_id: str,
    call: CallState,
    timeout_s: float,
    credential: Any,
    internals: CallInternals,
) -> ToolContext:
    return ToolContext(
        user_id=turn.command.caller.user_id,
        org_id=turn.command.caller.org_id,
        thread_id=thread_id,
        turn_id=turn.turn_id,
        root_thread_id=root_thread_id,
        root_turn_id=(turn.command.root or turn).turn_id,
        agent=turn.agent,
        source=turn.command.source,
        idempotency_key=(call.started and call.started.key) or call.call_id,
        deadline=datetime.now(UTC) + timedelta(seconds=timeout_s),
        # A copy, because the turn's configuration must not change.
        context=decode(encode(turn.command.context)),
        deps=tool_runtime.deps,
        credential=credential,
        turn_token=tool_runtime.tokens.token_for(turn.turn_id) if call.started else "",
        job_id=call.job_id or "",
        callback_url=tool_runtime.callbacks.url_for(call.started) if call.started else "",
        _inner=internals,
    )


async def build_call_context(tool_runtime: ToolRuntime, writer: TurnWriter, catalog: ToolCatalog) -> CallContext:
    def read(tx: Tx, admitted: Caller) -> tuple[tuple[str, ...], Caller, frozenset[str]]:
        return read_secrets(tx, tool_runtime, admitted), *current_permissions(tx, tool_runtime, admitted)

    secrets, caller, disabled = await writer.store.read(read, writer.state.command.caller)
    root_thread_id = await root_thread_id_of(writer.store, writer.state, writer.thread_id)
    return CallContext(tool_runtime, writer, catalog, secrets, caller, disabled, root_thread_id)


async def root_thread_id_of(store: Store, turn: TurnState, thread_id: str) -> str:
    """The thread in which the turn's work began. A call with a turn token may outlive that, and then has its own."""
    if root := turn.command.root:
        with suppress(ResourceNotFound):
            return (await store.read(turns.get, root.turn_id)).thread_id
    return thread_id


async def secrets_for(tool_runtime: ToolRuntime, store: Store, caller: Caller) -> tuple[str, ...]:
    """The strings to mask: the server's secrets, and the credentials of the connections that the caller can use."""
    return await store.read(read_secrets, tool_runtime, caller)


def read_secrets(tx: Tx, tool_runtime: ToolRuntime, caller: Caller) -> tuple[str, ...]:
    known: list[Any] = tool_runtime.vault.keys
    if not known:  # without a key there are no connections
        return tool_runtime.secrets
    for row in connection_credentials.usable_by(tx, caller):
        with suppress(DecryptionFailed):
            known += secret_parts(tool_runtime.vault.decrypt(row.sealed, row.connection_id)) if row.sealed else ()
    return longest_first(tool_runtime.secrets + secrets_in(known))


def current_permissions(tx: Tx, tool_runtime: ToolRuntime, admitted: Caller) -> tuple[Caller, frozenset[str]]:
    """The user's current rights and the disabled tools. An admin can change both while a turn runs."""
    caller = users.with_current_rights(tx, tool_runtime.roles, admitted)
    return caller, rule_state.list_disabled_tools(tx, admitted.org_id)
