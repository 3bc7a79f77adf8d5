"""`ToolSpec` and `Handler`: the server's definition of a tool, whether it is a Python function or an MCP tool."""

import re
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from turnlog.core.schemas.tools import Effect
from turnlog.core.tools.argument_aliases import choose_aliases
from turnlog.core.tools.argument_coercion import ArgumentCoercer
from turnlog.core.tools.context import ToolContext
from turnlog.util.json_text import JsonObject, digest
from turnlog.util.large_values import in_thread_if_large
from turnlog.util.units import DAY_S, nano_usd

CONNECTION_ARGUMENT = "connection_id"
DEFAULT_SETTLE_S = 60.0

ToolFunction = Callable[[JsonObject, ToolContext], Coroutine[Any, Any, Any]]

#: Marks a tool that passes through, in the `_meta` of `/mcp`'s listing. A server does not pass such a tool on again, so
#: servers that list themselves or each other form no loop.
PASSED_THROUGH_KEY = "turnlog/passed_through"

# Only turnlog's own model needs these. A client gets the skills as prompts, and can ask its own user.
_CHAT_TOOLS = frozenset({"load_skill", "read_skill_file", "ask_user"})
# Each direct call has its own thread, so it would find an empty workspace.
_SANDBOX_PREFIX = "sandbox."


class BadArguments(Exception):
    """The message is for a model or a program. `plain` is for a person, if the message is a validator's text."""

    def __init__(self, message: str, code: str = "invalid_input", *, plain: str | None = None) -> None:
        super().__init__(message)
        self.code, self.plain = code, plain or message


class Handler(Protocol):
    def normalize(self, arguments: JsonObject) -> JsonObject:
        """The arguments as the handler will see them: converted, with defaults. Raises BadArguments."""

    async def run(self, arguments: JsonObject, context: ToolContext) -> Any: ...

    def output_violation(self, value: Any) -> str | None:
        """How a result violates the output schema, or None."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ToolSpec:
    """A validated tool. `ToolOptions` describes the fields that a declaration sets."""

    name: str
    description: str
    input_schema: JsonObject
    output_schema: JsonObject | None = None
    handler: Handler
    effect: Effect = "write"
    timeout_s: float = 60
    idempotent: bool = False
    repeatable: bool = False
    identity: tuple[str, ...] | None = None
    connection: str | None = None
    waits_for: str | None = None
    wait_s: float = DAY_S
    metered: bool = False
    max_cost_usd: float | None = None
    untrusted: bool = False
    preview: ToolFunction | None = None
    fingerprint: ToolFunction | None = None
    facts: Mapping[str, ToolFunction] = field(default_factory=dict)
    reconcile: ToolFunction | None = None
    settle_s: float = DEFAULT_SETTLE_S
    batch: str | None = None
    max_batch: int | None = None
    max_items: int | None = None
    max_bytes: int | None = None
    version: str | None = None
    #: Comes with the server, and is allowed unless a rule says otherwise.
    builtin: bool = False
    #: In every catalog, but shown to the model only when the turn needs it.
    on_demand: bool = False
    #: Starts steps, as a plan or a delegate does. Shown only if the agent also has ordinary tools.
    delegates_work: bool = False
    #: Gives the turn to another agent. Only an agent with `handoffs` has it, and it runs last in its reply.
    hands_off: bool = False
    #: Sends a turn's answer to its channel. Only the server calls it, and no model sees it.
    sends_reply: bool = False
    #: A write that is allowed unless a rule says otherwise.
    allowed_by_default: bool = False
    #: Asks for approval even if a rule allows it, because the framework that it was written for would.
    always_asks: bool = False
    #: Comes from an MCP server.
    is_remote: bool = False
    #: Comes from an MCP server, and is also offered at `/mcp`.
    passes_through: bool = False
    #: Runs just before the claim, to detect a lost connection while it is still certain that nothing was sent.
    prepare: Callable[[], Coroutine[Any, Any, None]] | None = None
    #: The name for the model, if the derived name is taken or too long.
    model_alias: str | None = None

    @cached_property
    def model_name(self) -> str:
        """The name for the model. Providers accept only letters, digits, `_` and `-`."""
        return self.model_alias or re.sub(r"[^A-Za-z0-9_-]", "_", self.name)

    @cached_property
    def argument_aliases(self) -> dict[str, str]:
        return choose_aliases(self.input_schema)

    @cached_property
    def max_cost_nano_usd(self) -> int | None:
        return None if self.max_cost_usd is None else nano_usd(self.max_cost_usd)

    @cached_property
    def schema_hash(self) -> str:
        return digest([self.input_schema, self.output_schema])

    @cached_property
    def coerce(self) -> Callable[[JsonObject], JsonObject]:
        """Converts arguments to the schema's types. The handler is given this form."""
        return ArgumentCoercer(self.input_schema).coerce

    @property
    def is_callable_directly(self) -> bool:
        """False for a tool that works only with a model: it serves the model or its thread, or starts steps."""
        needs_chat = self.builtin and (self.name in _CHAT_TOOLS or self.name.startswith(_SANDBOX_PREFIX))
        return not (needs_chat or self.on_demand or self.delegates_work or self.hands_off or self.sends_reply)

    @property
    def is_open_to_clients(self) -> bool:
        """Whether a client can call it even if no agent of theirs has it: it is turnlog's own, or passes through."""
        return self.is_callable_directly and (self.passes_through or not self.is_remote)

    def check(self, arguments: JsonObject) -> JsonObject:
        """Validate and normalize arguments. Rules and deduplication use this form, so no other form bypasses them."""
        arguments = self.coerce(arguments)
        items, limit = arguments.get(self.batch) if self.batch else None, self.max_batch
        if limit and isinstance(items, list) and len(items) > limit:
            message = f"{self.batch} has {len(items)} items, and {self.name} takes at most {limit}. Nothing was run."
            raise BadArguments(message, "batch_too_large")
        return self.handler.normalize(arguments)

    async def coerced(self, arguments: JsonObject) -> JsonObject:
        """`coerce`, without holding the event loop."""
        return await in_thread_if_large(arguments, lambda: self.coerce(arguments))

    async def checked(self, arguments: JsonObject) -> JsonObject:
        """`check`, without holding the event loop."""
        return await in_thread_if_large(arguments, lambda: self.check(arguments))

    def identify(self, normalized: JsonObject) -> str:
        """The call's identity: a hash that is equal for calls that count as the same."""
        properties = self.input_schema.get("properties", {})
        # Defaults are left out, so that adding a parameter does not make an earlier call look like another.
        significant = {
            name: value
            for name, value in normalized.items()
            if (self.identity is None or name in self.identity)
            and not (self.connection and name == CONNECTION_ARGUMENT)
            and not _is_default(value, properties.get(name))
        }
        return _canonical_hash([self.name, significant])


def _is_default(value: Any, schema: Any) -> bool:
    return (
        isinstance(schema, dict)
        and "default" in schema
        and _canonical_hash(schema["default"]) == _canonical_hash(value)
    )


def _canonical_hash(value: Any) -> str:
    return digest(_whole_numbers(value))


def _whole_numbers(value: Any) -> Any:
    """Convert whole floats to integers, since JSON does not distinguish 1.0 from 1."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
