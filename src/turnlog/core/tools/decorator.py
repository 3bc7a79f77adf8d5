"""The `@tool` decorator. It only notes what was declared; the registry checks it at start."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from turnlog.core.schemas.tools import Effect
from turnlog.util.json_text import JsonObject

P = ParamSpec("P")
R = TypeVar("R")

#: Takes any of the tool's own parameters, by name, and must change nothing.
Probe = Callable[..., Any]


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    effect: Effect
    timeout_s: float
    idempotent: bool
    repeatable: bool
    identity: Sequence[str]
    connection: str
    waits_for: str
    wait_s: float
    metered: bool
    max_cost_usd: float
    untrusted: bool
    preview: Probe
    fingerprint: Probe
    facts: Mapping[str, Probe]
    batch: str
    max_batch: int
    max_items: int
    max_bytes: int
    input_schema: JsonObject
    output_schema: JsonObject
    version: str | int


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A declared function. Calling it calls the function directly, as in a unit test."""

    function: Callable[P, R]
    options: ToolOptions

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Offer a function to the model. Its annotations are its schema, and its docstring its description."""
    if function is None:
        return lambda function: Tool(function, options)
    return Tool(function, options)
