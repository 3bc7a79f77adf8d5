"""The service for calls from code. Each is a turn in an `execution` thread, with one tool call and no model."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from turnlog.core.agents import DEFAULT_AGENT, Admission, Agent, TurnInfo
from turnlog.core.config.loader import suggest
from turnlog.core.config.models import ModelChoice, ReasoningEffort
from turnlog.core.errors import Problem, StoreUnavailable
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import agent_right
from turnlog.core.log.events import UserMessage
from turnlog.core.log.turn_config import CALL_SOURCE, DirectCall, TurnConfig
from turnlog.core.models.profiles import ModelSelection, ProfileRegistry
from turnlog.core.store import profiles
from turnlog.core.store.calls import call_keys
from turnlog.core.store.calls.call_keys import CallKey
from turnlog.core.store.message_admission import Admitted
from turnlog.core.store.store import Store
from turnlog.core.threads.turns import MAX_KEY_CHARS, TurnService
from turnlog.core.tools.call_context import ToolRuntime
from turnlog.core.tools.spec import BadArguments, ToolSpec
from turnlog.util.callbacks import call_host
from turnlog.util.json_text import JsonObject, digest

NO_MODEL = ModelChoice(name="")


@dataclass(frozen=True, slots=True)
class CallRequest:
    """A call as its caller sent it."""

    caller: Caller
    tool: str
    arguments: JsonObject
    conversation: str | None = None
    agent: str = DEFAULT_AGENT
    context: JsonObject = field(default_factory=dict)

    def keyed(self, key: str) -> CallKey:
        # `/mcp` offers a tool under its name without dots, and a repeat there must match once the tool is gone.
        tool = self.tool.replace(".", "_")
        request = [tool, self.arguments, self.conversation, self.agent, self.context]
        return CallKey(self.caller, _checked("An idempotency key", key), digest(request))

    @property
    def conversation_hash(self) -> str | None:
        return None if self.conversation is None else digest(_checked("A conversation's name", self.conversation))


class CallService:
    def __init__(
        self,
        store: Store,
        turns: TurnService,
        tool_runtime: ToolRuntime,
        agents: Mapping[str, Agent],
        registry: ProfileRegistry | None,
        *,
        per_minute: int | None,
    ) -> None:
        """With no profile `registry`, this server runs no turns."""
        self._store, self._turns, self._agents, self._profiles = store, turns, agents, registry
        self._resolver, self._deps, self._per_minute = tool_runtime.resolver, tool_runtime.deps, per_minute

    async def call(self, request: CallRequest, key: str) -> Admitted:
        call_key = request.keyed(key)

        async def prepare() -> UserMessage:
            # A host may rely on its hook to refuse a user, or to replace a context that it does not trust.
            message = await self._turns.apply_admission_hook(
                Admission(
                    caller=request.caller,
                    thread_id=call_key.thread_id,
                    text=_text_of(request),
                    agent=request.agent,
                    context=request.context,
                )
            )
            admitted = replace(request, context=message.context)
            return await self.opening_of(admitted, await self._find_tool(admitted, call_key), source=CALL_SOURCE)

        return await self.run_once(call_key, request.tool, prepare)

    async def run_once(self, key: CallKey, title: str, prepare: Callable[[], Awaitable[UserMessage]]) -> Admitted:
        """Start the turn that `prepare` opens, unless the key has one. A repeat is not validated again."""
        require(key.caller, "chat")
        if earlier := await self._store.read(call_keys.find, key):
            return earlier
        try:
            opening = await prepare()
        except StoreUnavailable:
            raise
        except Problem:
            # Another process may have admitted a concurrent retry, and a refusal would say that nothing runs.
            if earlier := await self._store.read(call_keys.find, key):
                return earlier
            raise
        is_full = self._store.quota.is_full
        return await self._store.write(
            call_keys.admit, key, title, opening, per_minute=self._per_minute, is_full=is_full
        )

    async def opening_of(self, request: CallRequest, spec: ToolSpec, **config: Any) -> UserMessage:
        """Validate a call, and return the message that opens its turn. `config` has more fields of its `TurnConfig`."""
        require(request.caller, "chat")
        require(request.caller, agent_right(request.agent))
        arguments = await spec.coerced(request.arguments)
        try:
            await spec.checked(arguments)
        except BadArguments as error:
            raise Problem(422, error.code, str(error)) from None
        command = TurnConfig(
            caller=request.caller,
            model=NO_MODEL,
            profile=(await self._select_for_budget(request.caller)).profile,
            context=request.context,
            conversation=request.conversation_hash,
            direct_call=DirectCall(tool=spec.name, arguments=arguments),
            **config,
        )
        return UserMessage(text=_text_of(request), key=None, agent=request.agent, command=command)

    async def select(
        self, caller: Caller, name: str | None = None, effort: ReasoningEffort | None = None, agent: str | None = None
    ) -> ModelSelection:
        if self._profiles is None:
            raise Problem(409, "not_running_turns", "This server runs no turns.")
        return self._profiles.select(await self._store.read(profiles.stored, caller.org_id), name, effort, agent=agent)

    async def _select_for_budget(self, caller: Caller) -> ModelSelection:
        """A call gets the default profile's budget. It uses no model, so a missing one is not an error."""
        try:
            return await self.select(caller)
        except Problem as problem:
            if problem.code not in ("profile_unusable", "no_model") or self._profiles is None:
                raise
        with suppress(Problem):
            return self._profiles.select({})
        return ModelSelection(NO_MODEL)

    async def _find_tool(self, request: CallRequest, key: CallKey) -> ToolSpec:
        require(request.caller, agent_right(request.agent))
        specs = (await self._resolver.of(request.caller, request.tool)).specs
        # As over `/mcp`, the right to the default agent covers the open tools. Any other must be one of the agent's.
        offered = {name for name, spec in specs.items() if spec.is_open_to_clients and request.agent == DEFAULT_AGENT}
        if request.tool not in offered:
            patterns = self._agents[request.agent].tools
            if callable(patterns):
                info = TurnInfo(request.caller, key.thread_id, request.context, self._deps)
                patterns = await call_host(patterns, info)
            callable_names = (name for name, spec in specs.items() if spec.is_callable_directly)
            offered |= {name for name in callable_names if any(fnmatchcase(name, p) for p in patterns)}
        if request.tool not in offered:
            name = request.tool[:200]
            raise Problem(404, "not_found", f"There is no tool {name!r} to call. {suggest(name, offered)}".strip())
        return specs[request.tool]


def _text_of(request: CallRequest) -> str:
    return f"Call {request.tool[:200]}."


def _checked(what: str, text: object) -> str:
    if not isinstance(text, str) or not 0 < len(text) <= MAX_KEY_CHARS:
        raise Problem(422, "invalid_request", f"{what} is a string of 1 to {MAX_KEY_CHARS} characters.")
    return text
