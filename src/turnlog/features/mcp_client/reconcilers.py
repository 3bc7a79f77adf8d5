"""The reconcilers of MCP tools: finds and validates them at start, and calls them with a tool's arguments.

The function takes any of the tool's arguments as JSON values, `ctx`, and `call_tool`. That also calls a disabled read
tool, and refuses a write or send.
"""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from turnlog.core.config.loader import suggest
from turnlog.core.config.settings import Config
from turnlog.core.tools.context import ToolContext, internals_of
from turnlog.core.tools.function_handler import AbandonedThreads, is_context, named_parameters
from turnlog.core.tools.loader import PythonModules
from turnlog.core.tools.registry import reconciler_function
from turnlog.core.tools.signatures import hints_of
from turnlog.core.tools.spec import ToolFunction
from turnlog.features.mcp_client.settings import McpClientConfig
from turnlog.util.errors import ConfigError, describe_import_error
from turnlog.util.json_text import JsonObject

#: The parameter through which a reconciler calls the read tools of its own server.
CALL_TOOL = "call_tool"

CallRead = Callable[[ToolContext, str, JsonObject], Awaitable[Any]]


class Reconciler:
    def __init__(self, given: Any) -> None:
        """Raises TypeError or NameError if the function cannot be used."""
        self._function = function = reconciler_function(given)
        parameters, self._takes_extras = named_parameters(function, allow_extras=True)
        hints = hints_of(function, {})
        self._contexts = [name for name in parameters if is_context(name, hints)]
        self._calls_tools = CALL_TOOL in parameters
        if self._calls_tools and not inspect.iscoroutinefunction(function):
            raise TypeError(f"it takes {CALL_TOOL}, so it must be async")
        self._wanted = {name: one for name, one in parameters.items() if name not in (*self._contexts, CALL_TOOL)}
        self._threads = AbandonedThreads()

    def for_tool(self, properties: Collection[str], defaults: JsonObject, call_read: CallRead) -> ToolFunction:
        """Raises ValueError if the function needs a parameter that the tool lacks."""
        required = [name for name, parameter in self._wanted.items() if parameter.default is parameter.empty]
        if missing := next((name for name in required if name not in properties), None):
            raise ValueError(f"its reconciler takes {missing!r}, which is no parameter. {suggest(missing, properties)}")

        async def call(arguments: JsonObject, context: ToolContext) -> Any:
            values = dict.fromkeys(required) | deepcopy(defaults | arguments)
            keywords = {name: value for name, value in values.items() if self._takes_extras or name in self._wanted}
            keywords |= dict.fromkeys(self._contexts, context)
            if self._calls_tools:
                keywords[CALL_TOOL] = partial(call_read, context)
            return await self._threads.call(partial(self._function, **keywords), internals_of(context).threads)

        return call


def load_reconcilers(
    config: Config, modules: PythonModules, given: Mapping[str, Any], server_names: Collection[str]
) -> dict[str, Reconciler]:
    """The reconcilers of the settings, and the `given` ones, by the tool's full name. Raises ConfigError."""
    found, problems = {}, list(_misnamed(given, server_names))
    wanted = {name: (f"reconcilers[{name!r}]", function) for name, function in given.items()}
    for server_name, server in McpClientConfig.of(config).mcp.servers.items():
        for tool_name, settings in server.tools.items():
            name, key = f"mcp.{server_name}.{tool_name}", f"mcp.servers.{server_name}.tools.{tool_name}"
            if settings.reconcile:
                wanted.setdefault(name, (config.where(f"{key}.reconcile"), settings.reconcile))
            elif "settle_s" in settings.model_fields_set and name not in given:
                problems.append((config.where(f"{key}.settle_s"), "needs reconcile"))
    for name, (where, function) in wanted.items():
        try:
            found[name] = Reconciler(modules.attribute(function) if isinstance(function, str) else function)
        except (ConfigError, TypeError, NameError) as error:
            problems.append((where, str(error)))
        except (Exception, SystemExit) as error:
            problems.append((where, f"{function} could not be loaded: {describe_import_error(error)}"))
    if problems:
        raise ConfigError(*problems[0], *problems[1:])
    return found


def _misnamed(given: Mapping[str, Any], server_names: Collection[str]) -> Iterator[tuple[str, str]]:
    for name in given:
        if not any(name.startswith(f"mcp.{server}.") for server in server_names):
            advice = "A Python tool takes its reconciler in @tool(reconcile=...)"
            yield f"reconcilers[{name!r}]", f"is not mcp.SERVER.TOOL for a server in mcp.json. {advice}"
