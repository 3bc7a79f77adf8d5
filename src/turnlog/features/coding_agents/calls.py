"""One of a CLI's own tool calls, as its updates have described it so far."""

import difflib
from dataclasses import dataclass, field
from typing import Any

from turnlog.core.log.cli_events import CLI_TOOLS
from turnlog.core.tools.context import ToolContext
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.json_text import JsonObject, as_object, as_objects, as_text, encode

READS = ("read", "search", "think", "fetch")
KINDS = (*READS, "edit", "delete", "move", "execute", "switch_mode")
# Matching lines takes time with the square of their number.
MAX_DIFF_LINES = 5000


class _MadeElsewhere:
    def normalise(self, arguments: JsonObject) -> JsonObject:
        return arguments

    async def run(self, arguments: JsonObject, context: ToolContext) -> Any:
        raise RuntimeError("only its CLI can make this call")

    def output_fault(self, value: Any) -> None:
        return None


def spec_for(tool: str) -> ToolSpec:
    """Whatever a CLI asks about counts as a write, so with no rule a person is asked."""
    return ToolSpec(name=tool, description="", input_schema={}, handler=_MadeElsewhere(), repeatable=True)


@dataclass(slots=True)
class CliCall:
    fields: JsonObject = field(default_factory=dict)
    #: Ours. There are several if it asked for permission again after it had begun.
    call_ids: list[str] = field(default_factory=list)
    diffs: list[JsonObject] = field(default_factory=list)

    def update(self, fields: JsonObject) -> None:
        self.fields |= {name: value for name, value in fields.items() if value is not None}
        # A later update may replace the content with the call's output alone.
        changes = [item for item in as_objects(fields.get("content")) if item.get("type") == "diff"]
        self.diffs = list(map(_diff_of, changes)) or self.diffs

    @property
    def status(self) -> str:
        return as_text(self.fields.get("status")) or "pending"

    @property
    def is_over(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def tool(self) -> str:
        kind = self.fields.get("kind")
        return f"{CLI_TOOLS}{kind if kind in KINDS else 'other'}"

    @property
    def is_read(self) -> bool:
        return self.fields.get("kind") in READS

    @property
    def arguments(self) -> JsonObject:
        given = self.fields.get("rawInput")
        paths = [as_text(place.get("path")) for place in as_objects(self.fields.get("locations"))]
        ours = {"title": as_text(self.fields.get("title")), "paths": paths, "diffs": self.diffs}
        own = given if isinstance(given, dict) else {"input": given} if given else {}
        return own | {name: value for name, value in ours.items() if value}

    @property
    def output(self) -> str:
        blocks = (as_object(item.get("content")) for item in as_objects(self.fields.get("content")))
        raw = self.fields.get("rawOutput")
        return "\n".join(filter(None, map(text_in, blocks))) or (as_text(raw) or (encode(raw).decode() if raw else ""))


def text_in(block: JsonObject) -> str:
    """What is no text is named."""
    if block.get("type") == "text" or not block:
        return as_text(block.get("text"))
    inner = as_object(block.get("resource"))
    return as_text(inner.get("text")) or f"[{as_text(block.get('uri') or inner.get('uri') or block.get('type'))}]"


def _diff_of(change: JsonObject) -> JsonObject:
    old, new = (as_text(change.get(side)).splitlines() for side in ("oldText", "newText"))
    if len(old) + len(new) > MAX_DIFF_LINES:
        lines = [f"@@ -1,{len(old)} +1,{len(new)} @@", *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    else:
        lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    return {"path": as_text(change.get("path")), "diff": "\n".join(lines)}
