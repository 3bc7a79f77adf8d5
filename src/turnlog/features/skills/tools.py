"""The model's tools `load_skill` and `read_skill_file`. A skill's body reaches the model without substitutions."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from turnlog.core.config.loader import suggest
from turnlog.core.errors import Problem
from turnlog.core.log.events import SkillUse, ToolCallCompleted
from turnlog.core.store.store import Store
from turnlog.core.tools.context import ToolContext, internals_of
from turnlog.core.tools.decorator import tool
from turnlog.core.tools.errors import InvalidInput, NotFound, Unavailable
from turnlog.core.tools.registry import builtin
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.skills.catalog import CatalogEntry, files_of
from turnlog.features.skills.schemas import MAIN_FILE, InvalidSkill
from turnlog.util.json_text import JsonObject, code_block, encode, one_line
from turnlog.util.text_files import decode_text

LOAD_TOOL = "load_skill"
FILE_TOOL = "read_skill_file"
COMMAND_TOOLS = ("sandbox.run_bash", "sandbox.run_python")
BODY_FOLLOWS = "The skill's instructions follow."

LISTING_CHARS = 16_000
MIN_SUMMARY_CHARS = 20
TOOL_NAMES_CHARS = 400
MAX_FILES_NAMED = 50
MAX_TOOLS_DISCLOSED = 40
MAX_READ_BYTES = 2 * 1024 * 1024


class UsableSkill(NamedTuple):
    entry: CatalogEntry
    #: The tools that it declares, by their names in turnlog.
    tools: tuple[str, ...]


def skill_tools(store: Store, usable: Mapping[str, UsableSkill]) -> list[ToolSpec]:
    def use(name: str, ctx: ToolContext) -> UsableSkill:
        if name not in usable:
            raise NotFound(f"There is no skill {name[:200]!r}. {suggest(name[:200], usable)}")
        internals_of(ctx).skill = SkillUse(name=name, revision=_revision_of(usable[name].entry))
        return usable[name]

    @tool(name=LOAD_TOOL, effect="read")
    async def load_skill(name: str, ctx: ToolContext, arguments: str | JsonObject | None = None) -> str:
        """Load a skill's instructions. When a task fits one of these skills, load it first, and follow it."""
        chosen = use(name, ctx)
        with _as_tool_error():
            files = await files_of(store, ctx.org_id, chosen.entry)
        offered, withheld = _split_by_catalog(chosen.tools, ctx)
        internals_of(ctx).disclosed += offered[:MAX_TOOLS_DISCLOSED]
        notes = list(_notes(arguments, files.sizes, withheld))
        if files.sizes and _split_by_catalog(COMMAND_TOOLS, ctx)[0]:
            notes.append(f"In the sandbox the skill's files are in /inputs/skills/{name}/. Run its scripts from there.")
        body = chosen.entry.skill.body
        return "\n\n".join([*notes, BODY_FOLLOWS, body]) if notes else body

    @tool(name=FILE_TOOL, effect="read")
    async def read_skill_file(name: str, path: str, ctx: ToolContext) -> str:
        """Read a text file of a skill, by its path in the skill, such as references/forms.md."""
        entry, path = use(name, ctx).entry, posixpath.normpath(path.replace("\\", "/"))
        if path == MAIN_FILE:
            return entry.skill.text
        with _as_tool_error():
            files = await files_of(store, ctx.org_id, entry)
            if path not in files.sizes:
                raise NotFound(f"The skill has no file {path[:200]!r}. {suggest(path[:200], files.sizes)}")
            if files.sizes[path] > MAX_READ_BYTES:
                raise InvalidInput(f"{path} is larger than {MAX_READ_BYTES} bytes, which is too much to read.")
            return _as_text(path, await files.read(path))

    loader = builtin(load_skill)
    listing = _listing(list(usable.values()))
    return [replace(loader, description=f"{loader.description}\n{listing}"), builtin(read_skill_file)]


def with_present_body(loaded: ToolCallCompleted, entry: CatalogEntry) -> ToolCallCompleted:
    """A recorded result of `load_skill`, with the skill's instructions as they are now."""
    if loaded.erased or loaded.skill == SkillUse(name=entry.skill.name, revision=_revision_of(entry)):
        return loaded
    notes, separator, _ = str(loaded.result).partition(f"\n\n{BODY_FOLLOWS}\n\n")
    result = (notes + separator if separator else "") + entry.skill.body
    return loaded.model_copy(update={"result": result, "truncated": False, "artifact_id": None})


def names_in_listing(description: str) -> set[str]:
    """The skills that a description of `load_skill` lists."""
    return set(re.findall(r"(?m)^- ([^\s:]+)", description))


def _revision_of(entry: CatalogEntry) -> str:
    return str(entry.revision or f"sha256:{sha256(entry.skill.text.encode()).hexdigest()[:12]}")


def _listing(usable: Sequence[UsableSkill]) -> str:
    """List every skill's name. Tool names get up to half the remaining space, and the longest descriptions are cut."""
    skills = [one.entry.skill for one in usable]
    summaries = {
        skill.name: "Only if the user asks for it by name." if skill.only_when_asked else skill.description
        for skill in skills
    }
    remaining = LISTING_CHARS - sum(len(f"- {name}: \n") for name in summaries)
    each = min(TOOL_NAMES_CHARS, remaining // 2 // (sum(bool(one.tools) for one in usable) or 1))
    tools = {one.entry.skill.name: _tools_note(one.tools, each) for one in usable}
    remaining -= sum(map(len, tools.values()))
    for done, name in enumerate(sorted(summaries, key=lambda name: len(summaries[name]))):
        share = remaining // (len(summaries) - done)
        summaries[name] = one_line(summaries[name], share) if share >= MIN_SUMMARY_CHARS else ""
        remaining -= len(summaries[name])
    return "\n".join(f"- {name}{tools[name]}{summary and ': '}{summary}" for name, summary in summaries.items())


def _tools_note(tools: Sequence[str], max_chars: int) -> str:
    """List whole tool names only, because a model would try to call a truncated one."""
    for count in range(min(len(tools), MAX_TOOLS_DISCLOSED), 0, -1):
        more = f", and {len(tools) - count} more" * (count < len(tools))
        if len(note := f" (tools: {', '.join(tools[:count])}{more})") <= max_chars:
            return note
    return ""


def _split_by_catalog(tools: Sequence[str], ctx: ToolContext) -> tuple[list[str], list[str]]:
    """Split tools into those that the turn's agent has and those that it lacks."""
    catalog = internals_of(ctx).catalog
    known = catalog.contracts if catalog else {}
    # An MCP client that calls this tool has its own tools.
    withheld = [] if ctx.source == "mcp" else [name for name in tools if name not in known]
    return [name for name in tools if name in known], withheld


def _notes(arguments: str | JsonObject | None, files: Mapping[str, int], withheld: Sequence[str]) -> Iterator[str]:
    if arguments:
        given = arguments if isinstance(arguments, str) else encode(arguments).decode()
        yield f"The arguments, which the instructions may call $ARGUMENTS:\n{code_block(given)}"
    if files:
        more = f", and {len(files) - MAX_FILES_NAMED} more" * (len(files) > MAX_FILES_NAMED)
        yield f"Files for {FILE_TOOL}: {', '.join(islice(files, MAX_FILES_NAMED))}{more}"
    if withheld:
        yield f"The skill uses tools that you do not have: {', '.join(withheld[:MAX_TOOLS_DISCLOSED])}"


def _as_text(path: str, data: bytes) -> str:
    text = decode_text(data, errors="replace")
    if "\0" in text or text.count("\N{REPLACEMENT CHARACTER}") * 10 > len(text):
        raise InvalidInput(f"{path} is not a text file.")
    return text


@contextmanager
def _as_tool_error() -> Iterator[None]:
    """Convert errors to tool errors, so that a skill that is removed or unreadable does not fail the turn."""
    try:
        yield
    except InvalidSkill as error:
        raise Unavailable(str(error)) from None
    except Problem as problem:
        if problem.status != 404:
            raise
        raise NotFound(problem.detail) from None
