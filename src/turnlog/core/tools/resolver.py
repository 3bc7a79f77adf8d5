"""Resolves a caller's tools: the declared ones, plus those of sources such as MCP servers and skills.

A source's tools can change while the server runs, and can differ by caller. An outside user has only the tools
that their channel lists. Every catalog is chosen from these, so that holds for any agent, step or follow-up.
"""

from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from turnlog.core.identity.caller import Caller
from turnlog.core.identity.roles import Roles
from turnlog.core.log.cli_events import CLI_TOOL_PREFIX
from turnlog.core.schemas.tools import SetupProblem, ToolContract
from turnlog.core.store.store import Store
from turnlog.core.tools.credentials import Vault
from turnlog.core.tools.registry import ToolRegistry
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.json_schema_process import SchemaChecker
from turnlog.util.json_text import digest

# The name prefixes of tools that are not known at startup.
DYNAMIC_TOOL_PREFIXES = ("mcp.", CLI_TOOL_PREFIX, "load_skill", "read_skill")

MAX_MODEL_NAME_CHARS = 64
MAX_CACHED_TOOL_SETS = 256


class SourceDeps(NamedTuple):
    """What a source may use while the server runs."""

    store: Store
    vault: Vault
    schemas: SchemaChecker


class ToolSource(Protocol):
    #: The names of the other servers whose tools it lists.
    server_names: Collection[str]
    has_reconcilers: bool

    def running(self, host: SourceDeps) -> AbstractAsyncContextManager[None]:
        """Entered before the first turn and exited after the last. Entering must not wait for anything slow."""

    async def tools(self, caller: Caller, earlier: Mapping[str, ToolSpec], wanted: str | None) -> Sequence[ToolSpec]:
        """The caller's tools. Called for every turn and call, so return the same object until they change.

        `earlier` has the declared tools and those of the preceding sources. `wanted` names a tool that is about to be
        called: if it may belong to this source and is not listed yet, wait longer for it.
        """

    def problems(self, caller: Caller) -> list[SetupProblem]: ...

    def options_of(self, listed: ToolContract) -> Mapping[str, Any] | None:
        """For a tool that a turn once had: the `ToolSpec` fields that the present settings give it. Contacts nothing.

        None if the tool is not this source's, or its server was removed.
        """


@dataclass(frozen=True, slots=True, eq=False)
class ToolSet:
    """A snapshot of one caller's tools. Snapshots compare by identity, so they can be cache keys."""

    specs: Mapping[str, ToolSpec]


class ToolResolver:
    def __init__(self, registry: ToolRegistry, roles: Roles, sources: Sequence[ToolSource] = ()) -> None:
        self._roles = roles
        self._only = lru_cache(MAX_CACHED_TOOL_SETS)(_only)
        self.declared, self.sources = ToolSet(registry.specs), sources
        # An LRU cache keyed by object ids. Each entry keeps those objects alive, so that their ids are not reused.
        self._merged: OrderedDict[tuple[int, int], tuple[ToolSet, Sequence[ToolSpec], ToolSet]] = OrderedDict()

    @property
    def has_reconcilers(self) -> bool:
        in_sources = any(source.has_reconcilers for source in self.sources)
        return in_sources or any(spec.reconcile for spec in self.declared.specs.values())

    async def of(self, caller: Caller, wanted: str | None = None) -> ToolSet:
        tools = self.declared
        for source in self.sources:
            if more := await source.tools(caller, tools.specs, wanted):
                tools = self._merge(tools, more)
        limits = self._roles.outside_limits(caller.user_id)
        return tools if limits is None else self._only(tools, tuple(limits.tools))

    async def find(self, caller: Caller, name: str) -> ToolSpec | None:
        return self.find_declared(caller, name) or (await self.of(caller, name)).specs.get(name)

    def find_declared(self, caller: Caller, name: str) -> ToolSpec | None:
        limits = self._roles.outside_limits(caller.user_id)
        return (self.declared if limits is None else self._only(self.declared, tuple(limits.tools))).specs.get(name)

    def problems(self, caller: Caller) -> list[SetupProblem]:
        return [problem for source in self.sources for problem in source.problems(caller)]

    def _merge(self, tools: ToolSet, more: Sequence[ToolSpec]) -> ToolSet:
        key = id(tools), id(more)
        if key not in self._merged:
            self._merged[key] = tools, more, ToolSet(_with_distinct_names(tools.specs, more))
            if len(self._merged) > MAX_CACHED_TOOL_SETS:
                self._merged.popitem(last=False)
        self._merged.move_to_end(key)
        return self._merged[key][2]


def _only(tools: ToolSet, patterns: tuple[str, ...]) -> ToolSet:
    """The listed tools, the built-in ones that only read the turn's own thread and catalog, and the server's own."""
    kept = (
        spec
        for spec in tools.specs.values()
        if (spec.builtin and spec.on_demand) or spec.sends_reply or any(fnmatchcase(spec.name, one) for one in patterns)
    )
    return ToolSet({spec.name: spec for spec in kept})


def _with_distinct_names(earlier: Mapping[str, ToolSpec], more: Sequence[ToolSpec]) -> dict[str, ToolSpec]:
    specs, taken = dict(earlier), {spec.model_name for spec in earlier.values()}
    # Sorted, so that the listing's order does not decide which of two colliding tools keeps the plain name.
    for spec in sorted(more, key=lambda spec: spec.name):
        if spec.name in specs:
            continue
        name = spec.model_name
        if name in taken or len(name) > MAX_MODEL_NAME_CHARS:
            name = f"{name[: MAX_MODEL_NAME_CHARS - 9]}_{digest(spec.name)[:8]}"
        specs[spec.name] = spec if name == spec.model_name else replace(spec, model_alias=name)
        taken.add(name)
    return specs
