"""Tools that come and go while the server runs, and may differ by caller: those of MCP servers, and skills."""

from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Protocol

from turnlog.core.identity.caller import Caller
from turnlog.core.log.cli_events import CLI_TOOLS
from turnlog.core.schemas.tools import SetupProblem
from turnlog.core.store.store import Store
from turnlog.core.tools.credentials import Vault
from turnlog.core.tools.registry import Registry
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.json_schema_process import SchemaChecker
from turnlog.util.json_text import digest

# How the names begin that are not known at start.
LISTED_LATER = ("mcp.", CLI_TOOLS, "load_skill", "read_skill")

MAX_MODEL_NAME_CHARS = 64
TOOL_SETS_KEPT = 256


@dataclass(frozen=True, slots=True)
class SourceDeps:
    """What a source may use while the server runs."""

    store: Store
    vault: Vault
    schemas: SchemaChecker


class ToolSource(Protocol):
    #: The names of the other servers whose tools it lists.
    server_names: Collection[str]

    def running(self, host: SourceDeps) -> AbstractAsyncContextManager[None]:
        """Entered before the first turn, and left after the last. Entering waits for nothing slow."""

    async def tools(self, caller: Caller, earlier: Mapping[str, ToolSpec], wanted: str | None) -> Sequence[ToolSpec]:
        """Asked for every turn and call, so give the very same sequence until it changes.

        `earlier` holds the declared tools and those of the sources before this one. `wanted` is a tool that is
        about to be called: if it may be ours and is not known yet, it is worth a longer wait.
        """

    def problems(self, caller: Caller) -> list[SetupProblem]: ...


@dataclass(frozen=True, slots=True, eq=False)
class ToolSet:
    """One caller's tools at one moment. The same object stands for the same tools."""

    specs: Mapping[str, ToolSpec]


class ToolResolver:
    def __init__(self, registry: Registry, sources: Sequence[ToolSource] = ()) -> None:
        self.declared, self.sources = ToolSet(registry.specs), sources
        # Each entry holds the objects that its key is the ids of, so that no other can take those.
        self._merged: OrderedDict[tuple[int, int], tuple[ToolSet, Sequence[ToolSpec], ToolSet]] = OrderedDict()

    async def of(self, caller: Caller, wanted: str | None = None) -> ToolSet:
        tools = self.declared
        for source in self.sources:
            if more := await source.tools(caller, tools.specs, wanted):
                tools = self._merge(tools, more)
        return tools

    async def find(self, caller: Caller, name: str) -> ToolSpec | None:
        return self.declared.specs.get(name) or (await self.of(caller, name)).specs.get(name)

    def problems(self, caller: Caller) -> list[SetupProblem]:
        return [problem for source in self.sources for problem in source.problems(caller)]

    def _merge(self, tools: ToolSet, more: Sequence[ToolSpec]) -> ToolSet:
        key = id(tools), id(more)
        if key not in self._merged:
            self._merged[key] = tools, more, ToolSet(_with_distinct_names(tools.specs, more))
            if len(self._merged) > TOOL_SETS_KEPT:
                self._merged.popitem(last=False)
        self._merged.move_to_end(key)
        return self._merged[key][2]


def _with_distinct_names(earlier: Mapping[str, ToolSpec], more: Sequence[ToolSpec]) -> dict[str, ToolSpec]:
    specs, taken = dict(earlier), {spec.model_name for spec in earlier.values()}
    # In the order of their names, so that which of two keeps the plain one does not depend on the listing.
    for spec in sorted(more, key=lambda spec: spec.name):
        if spec.name in specs:
            continue
        name = spec.model_name
        if name in taken or len(name) > MAX_MODEL_NAME_CHARS:
            name = f"{name[: MAX_MODEL_NAME_CHARS - 9]}_{digest(spec.name)[:8]}"
        specs[spec.name] = spec if name == spec.model_name else replace(spec, shown_as=name)
        taken.add(name)
    return specs
