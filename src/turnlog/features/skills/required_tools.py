"""Matches a skill's `allowed-tools` to existing tools. A match discloses a tool to the model, and grants no right.

`mcp__SERVER__TOOL` names a tool of a configured MCP server, and `mcp__turnlog__TOOL` one of turnlog's own. Any other
name belongs to another product, and is ignored.

- `mcp__github__get_me` and `mcp__plugin_PACKAGE_github__get_me` mean `mcp.github.get_me`.
- `mcp__github`, `mcp__github__*` and `mcp__github__list_*` mean each matching tool. At least one must exist.
- `mcp__turnlog__crm_find` means the tool `crm.find`.
- `mcp.github.get_me` and `crm_find` are ignored with a warning, and `Read` or `Bash(git:*)` without one.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import NamedTuple

from turnlog.features.skills.schemas import Skill

OWN_SERVER = "turnlog"
SIMILARITY_CUTOFF = 0.85

# With no tool it means all the server's tools. Claude Code prefixes a package's server with `plugin_PACKAGE_`.
_REFERENCE = re.compile(r"mcp__(?P<server>.+?)(?:__(?P<tool>[^(]+))?(?:\(.*\))?")
_PACKAGE_PREFIX = re.compile(r"^plugin_[^_]+_")
_MEANT_AS_REFERENCE = re.compile(r"mcp[_.:/-]", re.IGNORECASE)


class RequiredTools(NamedTuple):
    #: The matched tools, by their names in turnlog.
    tools: tuple[str, ...]
    #: The unmatched references, as the skill wrote them.
    missing: tuple[str, ...]


class ToolInventory:
    """The available tools, indexed by the names that skills use for them."""

    def __init__(self, tool_names: Iterable[str], servers: Collection[str], *, listed: bool = True) -> None:
        """With `listed=False` the servers' tools are unknown, so any tool of a configured server is assumed."""
        self._unlisted = set() if listed else {_normalize(server) for server in servers}
        self._tools: dict[str, dict[str, str]] = {_normalize(server): {} for server in (OWN_SERVER, *servers)}
        longest_first = sorted(servers, key=len, reverse=True)
        for name in tool_names:
            server = next((server for server in longest_first if name.startswith(f"mcp.{server}.")), None)
            tool = name.removeprefix(f"mcp.{server}.") if server else name
            self._tools[_normalize(server or OWN_SERVER)][_normalize(tool)] = name

    def required_by(self, skill: Skill) -> RequiredTools:
        tools: list[str] = []
        missing = []
        # Exact names come before patterns, in case there are too many tools to disclose.
        for written in sorted(skill.tools, key=lambda written: "*" in written):
            if reference := self._parse(written):
                tools += (matched := self._matching(*reference))
                if not matched and reference[0] not in self._unlisted:
                    missing.append(written)
        return RequiredTools(tuple(dict.fromkeys(tools)), tuple(missing))

    def why_missing(self, written: str) -> str:
        server, tool = self._parse(written) or ("", "")
        if server not in self._tools:
            cause = f"no MCP server {server!r} is configured"
        elif not self._tools[server]:
            cause = f"the server {server!r} lists no tools at present"
        else:
            cause = f"{server} has no tool {tool!r}, or it is switched off"
        return f"It is hidden, since it needs {written}: {cause}.{self._suggestion(written)}"

    def warnings_for(self, skill: Skill) -> Iterator[str]:
        for written in skill.tools:
            if not self._parse(written) and (advice := self._advice_on(written)):
                yield f"{written!r} in allowed-tools is ignored.{advice}"
        for server in skill.package.servers if skill.package else ():
            if _normalize(server) not in self._tools:
                yield f"Its package's MCP server {server!r} is never started. To use it, configure one of that name."

    def _parse(self, written: str) -> tuple[str, str] | None:
        if not (reference := _REFERENCE.fullmatch(written)):
            return None
        server, tool = _normalize(reference["server"]), _normalize(reference["tool"] or "*")
        return (server if server in self._tools else _PACKAGE_PREFIX.sub("", server)), tool

    def _matching(self, server: str, pattern: str) -> list[str]:
        servers = [tools for name, tools in self._tools.items() if fnmatchcase(name, server)]
        if "*" not in pattern:
            return [tools[pattern] for tools in servers if pattern in tools]
        return [real for tools in servers for tool, real in tools.items() if fnmatchcase(tool, pattern)]

    def _advice_on(self, written: str) -> str:
        if _MEANT_AS_REFERENCE.match(written):
            return self._suggestion(written) or " Write it as mcp__SERVER__TOOL."
        # Other products' own tools have capitals: Read, WebSearch.
        if written[0].isupper():
            return ""
        return _did_you_mean(_normalize(written), dict(self._references()))

    def _suggestion(self, written: str) -> str:
        return _did_you_mean(_letters(written), {_letters(reference): reference for _, reference in self._references()})

    def _references(self) -> Iterator[tuple[str, str]]:
        return ((tool, f"mcp__{server}__{tool}") for server, tools in self._tools.items() for tool in tools)


def _did_you_mean(word: str, references: dict[str, str]) -> str:
    nearest = get_close_matches(word[:200], references, n=1, cutoff=SIMILARITY_CUTOFF)
    return f" Did you mean {references[nearest[0]]}?" if nearest else ""


def _normalize(name: str) -> str:
    """The name as other products write it, with `_` for dots and spaces."""
    return re.sub(r"[^A-Za-z0-9_*-]", "_", name)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
