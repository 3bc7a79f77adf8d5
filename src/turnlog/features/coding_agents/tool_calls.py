"""A coding CLI's own tool call, assembled from its `tool_call` and `tool_call_update` updates.

A call is named for its kind: `cli.read`, `edit`, `delete`, `move`, `search`, `execute`, `think`, `fetch`, `switch_mode`
or `other`. Its arguments are the CLI's own, plus `title`, `paths` and `diffs`. Each diff is `{path, diff}`. Its result
has `title`, `output` and `diffs`. A call made without asking is logged with `permit: "unasked"`.
"""

import difflib
from dataclasses import dataclass, field
from typing import Any

from turnlog.core.log.cli_events import CLI_TOOL_PREFIX
from turnlog.core.tools.context import ToolContext
from turnlog.core.tools.spec import ToolSpec
from turnlog.util.json_text import JsonObject, as_object, as_objects, as_text, encode

READ_KINDS = ("read", "search", "think", "fetch")
KINDS = (*READ_KINDS, "edit", "delete", "move", "execute", "switch_mode")
# Diffing takes quadratic time in the number of lines.
MAX_DIFF_LINES = 5000


class _CliOnlyHandler:
    def normalize(self, arguments: JsonObject) -> JsonObject:
        return arguments

    async def run(self, arguments: JsonObject, context: ToolContext) -> Any:
        raise RuntimeError("only its CLI can make this call")

    def output_violation(self, value: Any) -> None:
        return None


def spec_for(tool: str) -> ToolSpec:
    """A spec for a CLI's tool. It counts as a write, so a call that no rule matches needs approval."""
    return ToolSpec(name=tool, description="", input_schema={}, handler=_CliOnlyHandler(), repeatable=True)


@dataclass(slots=True)
class CliToolCall:
    fields: JsonObject = field(default_factory=dict)
    #: turnlog's ids for the call. There are several if the CLI requested permission again after it started.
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
    def is_finished(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def tool(self) -> str:
        kind = self.fields.get("kind")
        return f"{CLI_TOOL_PREFIX}{kind if kind in KINDS else 'other'}"

    @property
    def is_read(self) -> bool:
        return self.fields.get("kind") in READ_KINDS

    @property
    def arguments(self) -> JsonObject:
        raw_input = self.fields.get("rawInput")
        paths = [as_text(location.get("path")) for location in as_objects(self.fields.get("locations"))]
        extra = {"title": as_text(self.fields.get("title")), "paths": paths, "diffs": self.diffs}
        arguments = raw_input if isinstance(raw_input, dict) else {"input": raw_input} if raw_input else {}
        return arguments | {name: value for name, value in extra.items() if value}

    @property
    def output(self) -> str:
        blocks = (as_object(item.get("content")) for item in as_objects(self.fields.get("content")))
        raw = self.fields.get("rawOutput")
        return "\n".join(filter(None, map(text_in, blocks))) or (as_text(raw) or (encode(raw).decode() if raw else ""))


def text_in(block: JsonObject) -> str:
    """The text of a content block, or a placeholder that names any other kind of content."""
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
