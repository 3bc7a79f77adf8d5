"""The `@tool` decorator and its options. It only records the declaration, which the registry validates at startup."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from turnlog.core.schemas.tools import Effect
from turnlog.util.json_text import JsonObject

P = ParamSpec("P")
R = TypeVar("R")

#: The global in which a module lists the tools that it declares, so that the loader can tell if one is hidden.
DECLARED = "__turnlog_tools__"

#: A `preview`, `fingerprint` or fact function. It takes any of the tool's parameters by name, and `ctx`.
PreflightFunction = Callable[..., Any]


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `tool`. All are optional.

    `preview`, `fingerprint` and the functions in `facts` take any of the tool's parameters by name, and `ctx`. They run
    before the call is allowed, possibly more than once, so they must change nothing. They get 10 seconds and no
    credential.
    """

    #: The tool's name. Default: the function's name. The model sees `crm.find` as `crm_find`.
    name: str
    #: The description that the model reads. Default: the function's docstring.
    description: str
    #: `read` changes nothing. `write` (the default) sets state that a later write can set again. `send` cannot be
    #: undone, like a mail or a payment. If no rule matches, a read runs, and a write or send asks for approval.
    effect: Effect
    #: Seconds to wait for the function. Default: 60. A sync function cannot be stopped, so it is only abandoned.
    timeout_s: float
    #: The call is safe to run again with the same `ctx.idempotency_key`. The server then does so after a crash, a
    #: timeout or an unexpected exception.
    idempotent: bool
    #: For a write or send: asks the other system whether a call took effect, after a crash, a timeout or an unexpected
    #: exception. It returns `Happened(result)`, `NotHappened()`, or None if it cannot tell yet. It takes any of the
    #: tool's parameters by name, and `ctx` with the credential. It gets 10 seconds, and must change nothing.
    reconcile: Callable[..., Any]
    #: With `reconcile`: for how many seconds after an attempt's timeout its request may still take effect. Until then,
    #: `NotHappened()` is not believed. Default: 60. At most a day.
    settle_s: float
    #: The same call twice in a turn means two effects, as for appending a note, so the second is not deduplicated.
    repeatable: bool
    #: The parameters that make two calls the same. Default: all of them.
    identity: Sequence[str]
    #: The provider whose stored credential the function gets as `ctx.credential`. The tool gains an optional parameter
    #: `connection_id`, for a user who has several connections to that provider.
    connection: str
    #: The name of a job provider. The function starts a job, and the provider's report becomes the call's result. The
    #: tool must be a write or a send, and not `idempotent`.
    waits_for: str
    #: Seconds to wait for the job's report. Default: one day.
    wait_s: float
    #: The tool costs money, so budget is reserved before each call. Report the cost with `ctx.report_cost`. Metered
    #: calls in a reply run one at a time, and a metered read is not retried.
    metered: bool
    #: The most that one call costs, in US dollars. It implies `metered`.
    max_cost_usd: float
    #: The result is outside content, such as a web page or a mail. It is stripped of control characters and labelled as
    #: data for the model.
    untrusted: bool
    #: Returns one line for the approver, cut at 512 bytes. If it fails, the approver sees only the arguments.
    preview: PreflightFunction
    #: Returns plain data that describes the call's target, such as its version. If that differs after the approval, the
    #: approver is asked again.
    fingerprint: PreflightFunction
    #: Functions, by name, whose values rules can read as `facts.NAME`. Each is called only if a rule reads it.
    facts: Mapping[str, PreflightFunction]
    #: The name of the list parameter that `max_batch` limits.
    batch: str
    #: The most items that `batch` may have. A call with more is refused, and none of it runs.
    max_batch: int
    #: The most items that the model sees of a list result, or of each list directly inside the result.
    max_items: int
    #: The most bytes that the model sees of a result, if that is less than `limits.result_bytes`. At least 1,024.
    max_bytes: int
    #: A JSON Schema for the arguments, in place of the one made from the annotations. With it, the function may take
    #: `**kwargs`.
    input_schema: JsonObject
    #: A JSON Schema for the result, in place of the one made from the return annotation.
    output_schema: JsonObject
    #: Change it when the tool's meaning changes. Calls made against the old version then end with `tool_changed`.
    version: str | int


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function decorated with `@tool`. Calling it calls the function directly, without rules, as in a unit test."""

    function: Callable[P, R]
    options: ToolOptions
    _local_names: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
@overload
def tool(function: object, /, **options: Unpack[ToolOptions]) -> Tool[Any, Any]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Declare a sync or async function as a tool. Use it as `@tool` or `@tool(effect="read", ...)`.

    The model sees the function's name, its docstring, and a schema made from its annotations. A parameter of type
    `ToolContext` is hidden from the model. A string result reaches the model unchanged, and any other value as JSON. A
    result that does not match the return annotation ends the call with `invalid_output`.

    Put it above any other decorator, which must use `functools.wraps`. It also takes a LangChain tool, a pydantic-ai
    `Tool` or an OpenAI Agents `FunctionTool`: `tool(search, effect="read")`.

    `ToolOptions` lists the options. An invalid declaration stops the server at startup, with the reason.

    It may also be a bound method, a callable object or a `functools.partial`, whose bound values the model cannot see
    or set. Describe a parameter with `Annotated[int, "In cents"]`, `Field(description=…)`, `Doc(…)`, or a Google, NumPy
    or Sphinx docstring.

    `preview`, `fingerprint` and `facts` take any of the tool's parameters by name, and `ctx`. They run before approval,
    perhaps several times, so they must change nothing. They get 10 seconds and no credential.
    """
    if function is None:
        return lambda function: _declare(function, options, sys._getframe(1))
    return _declare(function, options, sys._getframe(1))


def _declare(function: Any, options: ToolOptions, caller: FrameType) -> Tool[..., Any]:
    # Postponed annotations may name variables of the enclosing function, which are gone once that returns.
    is_nested = getattr(function, "__qualname__", "").startswith(f"{caller.f_code.co_qualname}.")
    declared = Tool(function, options, dict(caller.f_locals) if is_nested else {})
    if caller.f_locals is caller.f_globals:
        caller.f_globals.setdefault(DECLARED, []).append(declared)
    return declared


def local_names_of(declared: Tool[..., Any]) -> Mapping[str, Any]:
    return declared._local_names
