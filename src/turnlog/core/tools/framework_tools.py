"""Adapts the tools of LangChain, pydantic-ai and the OpenAI Agents SDK. A package is imported only for its own tools.

A framework's error handling is left out: it turns an exception into text, so a send that failed halfway would count as
done. An option that guards a tool is either honoured or refused.

The tool keeps its name, description, schema, validation and timeout, unless `tool` is given others. `ToolException` and
`ModelRetry` count as `OutcomeUnknown`, since they do not say that nothing happened.

- LangChain: `Turnlog(deps=…)` is `config["configurable"]["deps"]`, beside `user_id` and `thread_id`. Pydantic 1
  schemas, and injected arguments other than the call id, are refused. `handle_tool_error`, `return_direct` and
  artifacts are not used.
- pydantic-ai: it is `ctx.deps`. There is no `ctx.model`, and `ctx.messages` is empty. `requires_approval` asks even if
  a rule allows the call, and raising `ApprovalRequired` asks the user. `prepare` is refused, and `max_retries` is not
  used.
- OpenAI Agents SDK: it is `ctx.context`. `needs_approval` asks even if a rule allows the call, and a function there
  counts as true. `is_enabled`, guardrails, agents and MCP tools are refused. `failure_error_function` is not used.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NoReturn, get_args

from pydantic import BaseModel

from turnlog.core.tools.canonical_arguments import normalized_fields
from turnlog.core.tools.context import ToolContext, internals_of
from turnlog.core.tools.decorator import ToolOptions
from turnlog.core.tools.errors import Denied, InvalidInput, OutcomeUnknown
from turnlog.core.tools.function_handler import FunctionHandler
from turnlog.core.tools.input_schemas import InputSchemaGenerator, completed
from turnlog.core.tools.questions import Question
from turnlog.core.tools.signatures import held_by, layers_of
from turnlog.util.callbacks import call_host
from turnlog.util.json_text import JsonObject, encode


@dataclass(frozen=True, kw_only=True)
class FrameworkTool:
    """Another framework's tool, in the terms that they all share."""

    name: str
    description: str | None
    input_schema: JsonObject
    call: Callable[[JsonObject, ToolContext], Awaitable[Any]]
    #: The framework's own validation. It returns a model or a mapping of what the tool's function will get.
    parse: Callable[[JsonObject], Any] | None = None
    timeout_s: float | None = None
    always_asks: bool = False

    def options(self) -> ToolOptions:
        options = ToolOptions(name=self.name, description=self.description or "", input_schema=self.input_schema)
        if self.timeout_s:
            options["timeout_s"] = self.timeout_s
        return options

    def handler(self, options: ToolOptions) -> FunctionHandler:
        # The unusual name leaves `ctx` free for one of the tool's own parameters.
        async def function(_turnlog_context: ToolContext, **arguments: Any) -> Any:
            return await self.call(arguments, _turnlog_context)

        return FunctionHandler(function, options, parse=self.parse)


def framework_tool(value: Any) -> FrameworkTool | None:
    """The adapted tool, or None if no known framework made it. Raises TypeError if it cannot work here."""
    adapt = _adapter_for(value)
    return adapt(value) if adapt else None


def is_framework_tool(value: Any) -> bool:
    return _adapter_for(value) is not None


def _adapter_for(value: Any) -> Callable[[Any], FrameworkTool] | None:
    kinds = ((cls.__module__.partition(".")[0], cls.__name__) for cls in type(value).__mro__)
    return next((_ADAPTERS[kind] for kind in kinds if kind in _ADAPTERS), None)


def _from_langchain(tool: Any) -> FrameworkTool:
    from langchain_core.messages import ToolMessage
    from langchain_core.messages.tool import ToolOutputMixin
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import Tool, ToolException

    if tool.handle_tool_error or tool.handle_validation_error:
        tool = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
    model, call_id_fields = None, []
    if isinstance(tool, Tool) and tool.args_schema is None:
        schema = {"type": "object", "properties": tool.args, "required": list(tool.args), "additionalProperties": False}
    elif isinstance(tool.args_schema, dict):
        schema = tool.args_schema
    else:
        model = tool.get_input_schema()
        if not issubclass(model, BaseModel):
            raise TypeError("its args_schema is a Pydantic 1 model. Use Pydantic 2")
        injected = model.model_fields.keys() - tool.tool_call_schema.model_fields.keys()
        call_id_fields = [name for name in injected if _is_call_id(model.model_fields[name].rebuild_annotation())]
        injected |= set(getattr(tool, "_injected_args_keys", ())) - {"tool_call_id"}
        if missing := sorted(injected - set(call_id_fields)):
            raise TypeError(f"nothing can inject its argument {missing[0]!r}. Call it from a function that takes ctx")
        schema = _schema_of(tool.tool_call_schema if injected else model)
    takes_call_id = call_id_fields or "tool_call_id" in getattr(tool, "_injected_args_keys", ())
    if takes_call_id and any(map(_runs_later, layers_of(getattr(tool, "func", None)))):
        raise TypeError("with a call id, LangChain would turn its generator or coroutine into text without running it")

    async def call(arguments: JsonObject, context: ToolContext) -> Any:
        names = {"thread_id": context.thread_id, "user_id": context.user_id, "deps": context.deps}
        # With a call id, LangChain turns every result into text.
        call_id = internals_of(context).call_id if takes_call_id else None
        try:
            result = await tool.arun(arguments, config=ensure_config({"configurable": names}), tool_call_id=call_id)
        except ToolException as error:
            raise OutcomeUnknown(str(error)) from error
        if isinstance(result, ToolMessage):
            if result.status == "error":
                raise OutcomeUnknown(result.text)
            return result.content
        if isinstance(result, ToolOutputMixin):
            raise TypeError(f"the tool returned a {type(result).__name__}, which only LangGraph can apply")
        return result

    def parse(arguments: JsonObject) -> Any:
        assert model
        values = normalized_fields(model.model_validate(arguments | dict.fromkeys(call_id_fields, "")))
        return {name: value for name, value in values.items() if name not in call_id_fields}

    return FrameworkTool(
        name=tool.name, description=tool.description, input_schema=schema, call=call, parse=parse if model else None
    )


def _runs_later(function: Any) -> bool:
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    return any(is_kind(function) for is_kind in kinds)


def _is_call_id(hint: Any) -> bool:
    from langchain_core.tools import InjectedToolCallId

    return any(note is InjectedToolCallId or isinstance(note, InjectedToolCallId) for note in get_args(hint))


def _from_pydantic_ai(tool: Any) -> FrameworkTool:
    from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, RunUsage, ToolReturn
    from pydantic_ai.models.function import FunctionModel

    _refuse_options(prepare=tool.prepare)
    function = tool.function_schema

    def no_model(*_: Any) -> NoReturn:
        raise RuntimeError("ctx.model is not available to a tool in turnlog")

    async def run(values: JsonObject, run_context: Any) -> Any:
        try:
            if tool.args_validator:
                await call_host(function.adapt_args_validator(tool.args_validator), run_context, **values)
        except ModelRetry as error:
            raise InvalidInput(error.message) from error
        args = [run_context] if function.takes_ctx else []
        args += [values.pop(name) for name in function.positional_fields]
        args += values.pop(function.var_positional_field) if function.var_positional_field else []
        try:
            return await call_host(tool.function, *args, **values)
        except ModelRetry as error:
            raise OutcomeUnknown(error.message) from error

    async def call(arguments: JsonObject, context: ToolContext) -> Any:
        if context.answers and context.answers[-1] is not True:
            raise Denied("The user did not approve this call.")
        run_context = RunContext(
            deps=context.deps,
            model=FunctionModel(no_model),
            usage=RunUsage(),
            tool_name=tool.name,
            tool_call_id=internals_of(context).call_id,
            tool_call_approved=tool.requires_approval or bool(context.answers),
        )
        try:
            result = await run(function.validator.validate_json(encode(arguments)), run_context)
        except ApprovalRequired:
            return Question(f"The tool {tool.name} asks for your approval. Go on?", yes_no=True)
        if isinstance(result, ToolReturn):
            return [result.return_value, result.content] if result.content else result.return_value
        return result

    def parse(arguments: JsonObject) -> Any:
        values = function.validator.validate_json(encode(arguments))
        if function.single_arg_name:
            return values[function.single_arg_name]
        aliases = {name: alias for alias, name in function.parameter_names.items()}
        return {aliases.get(name, name): value for name, value in values.items()}

    return FrameworkTool(
        name=tool.name,
        description=tool.description,
        input_schema=function.json_schema,
        call=call,
        parse=parse,
        timeout_s=tool.timeout,
        always_asks=tool.requires_approval,
    )


def _from_openai_agents(tool: Any) -> FrameworkTool:
    from agents import ToolOutputText
    from agents.function_schema import function_schema
    from agents.tool_context import ToolContext as AgentsContext

    _refuse_options(
        is_enabled=tool.is_enabled is not True,
        tool_input_guardrails=tool.tool_input_guardrails,
        tool_output_guardrails=tool.tool_output_guardrails,
    )
    # The function under `@function_tool`. A `FunctionTool` that was built by hand has none.
    function: Any = getattr(tool, "__wrapped__", None)
    if getattr(tool, "_is_agent_tool", False):
        raise TypeError("it runs an agent. Declare that as a profile")
    invokers = () if function else (tool.on_invoke_tool, *held_by(tool.on_invoke_tool))
    if any(hasattr(invoker, "__agents_bind_function_tool__") for invoker in invokers):
        raise TypeError("its on_invoke_tool turns exceptions into results. Wrap the function or MCP server behind it")
    declared: Any = None
    schema = tool.params_json_schema
    if function:
        # The SDK reads the annotations of a callable object from its `__call__`.
        function = function if inspect.isroutine(function) else function.__call__
        declared = function_schema(function, name_override=tool.name, strict_json_schema=False)
        # The tool's own schema is in OpenAI's strict form, which makes every parameter required.
        described = {name: one["description"] for name, one in schema["properties"].items() if "description" in one}
        schema = completed(_schema_of(declared.params_pydantic_model), described)

    async def call(arguments: JsonObject, context: ToolContext) -> Any:
        text, call_id = encode(arguments).decode(), internals_of(context).call_id
        run_context = AgentsContext(context.deps, tool_name=tool.name, tool_call_id=call_id, tool_arguments=text)
        if declared:
            args, keywords = declared.to_call_args(declared.params_pydantic_model.model_validate_json(text))
            result = await call_host(function, *([run_context] if declared.takes_context else []), *args, **keywords)
        else:
            result = await tool.on_invoke_tool(run_context, text)
        return result.text if isinstance(result, ToolOutputText) else result

    def parse(arguments: JsonObject) -> Any:
        return declared.params_pydantic_model.model_validate_json(encode(arguments))

    return FrameworkTool(
        name=tool.name,
        description=tool.description,
        input_schema=schema,
        call=call,
        parse=parse if declared else None,
        timeout_s=tool.timeout_seconds,
        always_asks=bool(tool.needs_approval),
    )


def _schema_of(model: type[BaseModel]) -> JsonObject:
    """The model's schema. Unknown arguments are refused, where the framework would drop them."""
    schema = model.model_json_schema(schema_generator=InputSchemaGenerator)
    root = {key: value for key, value in schema.items() if key not in ("title", "description")}
    return {"type": "object", "additionalProperties": False} | root


def _refuse_options(**options: object) -> None:
    if used := [name for name, value in options.items() if value]:
        raise TypeError(f"its {used[0]} works only in its framework's own agent. Remove it, and use a rule")


_ADAPTERS: dict[tuple[str, str], Callable[[Any], FrameworkTool]] = {
    ("langchain_core", "BaseTool"): _from_langchain,
    ("pydantic_ai", "Tool"): _from_pydantic_ai,
    ("agents", "FunctionTool"): _from_openai_agents,
}
