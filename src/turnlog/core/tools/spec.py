"""What a tool is, wherever it comes from."""

import re
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from turnlog.core.schemas.tools import Effect
from turnlog.core.tools.context import ToolContext
from turnlog.util.json_text import JsonObject, digest
from turnlog.util.units import DAY_S, nano_usd

CONNECTION_ARGUMENT = "connection_id"

Function = Callable[[JsonObject, ToolContext], Coroutine[Any, Any, Any]]


class BadArguments(Exception):
    def __init__(self, message: str, code: str = "invalid_input") -> None:
        super().__init__(message)
        self.code = code


class Handler(Protocol):
    def normalise(self, arguments: JsonObject) -> JsonObject:
        """The arguments as the handler will understand them: converted, with defaults. Raises BadArguments."""

    async def run(self, arguments: JsonObject, context: ToolContext) -> Any: ...

    def output_fault(self, value: Any) -> str | None:
        """How a result departs from the output schema, if it does."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ToolSpec:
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
    #: The provider whose report of a job is the call's result, and how long that is waited for.
    waits_for: str | None = None
    wait_s: float = DAY_S
    metered: bool = False
    max_cost_usd: float | None = None
    untrusted: bool = False
    preview: Function | None = None
    fingerprint: Function | None = None
    facts: Mapping[str, Function] = field(default_factory=dict)
    batch: str | None = None
    max_batch: int | None = None
    max_items: int | None = None
    max_bytes: int | None = None
    version: str | None = None
    #: Comes with the server, and is allowed unless a rule says otherwise.
    builtin: bool = False
    #: In every catalogue, and shown only when the turn comes to need it.
    on_demand: bool = False
    #: Shown only beside tools that do work of their own.
    hands_on_work: bool = False
    #: A write that is allowed unless a rule says otherwise.
    harmless: bool = False
    #: Another server's tool.
    foreign: bool = False
    #: Runs just before the claim, to find a lost connection while it is still certain that nothing was sent.
    prepare: Callable[[], Coroutine[Any, Any, None]] | None = None
    #: The name that the model knows, where the derived one would not do.
    shown_as: str | None = None

    @cached_property
    def model_name(self) -> str:
        """Providers take letters, digits, `_` and `-` alone."""
        return self.shown_as or re.sub(r"[^A-Za-z0-9_-]", "_", self.name)

    @cached_property
    def max_cost_nano_usd(self) -> int | None:
        return None if self.max_cost_usd is None else nano_usd(self.max_cost_usd)

    @cached_property
    def schema_hash(self) -> str:
        return digest([self.input_schema, self.output_schema])

    def check(self, arguments: JsonObject) -> JsonObject:
        """The normalised arguments. Rules and the journal go by these, so that no spelling gets around them."""
        if self.batch and self.max_batch and isinstance(items := arguments.get(self.batch), list):
            self._check_batch(len(items), self.max_batch)
        return self.handler.normalise(arguments)

    def identify(self, normalised: JsonObject) -> str:
        """A hash that is equal for what counts as the same call."""
        properties = self.input_schema.get("properties", {})
        # Defaults are left out, so that adding a parameter does not make an earlier call look like another.
        telling = {
            name: value
            for name, value in normalised.items()
            if (self.identity is None or name in self.identity)
            and not (self.connection and name == CONNECTION_ARGUMENT)
            and not _is_default(value, properties.get(name))
        }
        return _canonical([self.name, telling])

    def _check_batch(self, size: int, limit: int) -> None:
        if size > limit:
            message = f"{self.batch} has {size} items, and {self.name} takes at most {limit}. Nothing was run."
            raise BadArguments(message, "batch_too_large")


def _is_default(value: Any, schema: Any) -> bool:
    return isinstance(schema, dict) and "default" in schema and _canonical(schema["default"]) == _canonical(value)


def _canonical(value: Any) -> str:
    return digest(_whole_numbers(value))


def _whole_numbers(value: Any) -> Any:
    """JSON does not tell 1.0 from 1."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
