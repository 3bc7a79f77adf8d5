"""Formats a coding CLI's process starts, to-do lists and calls."""

from typing import TYPE_CHECKING

from turnlog.core.log.cli_events import CLI_TOOL_PREFIX
from turnlog.util.json_text import JsonObject, one_line

# Every command imports this module, and most need neither.
if TYPE_CHECKING:
    from turnlog.cli.conversation.screen import Screen
    from turnlog.client import Event

MAX_ENTRY_CHARS = 160

RESTART_REASONS = {
    "gone": "the last was closed, or is on another worker",
    "died": "the last had ended",
    "changed": "the agent's settings have changed",
    "moved_on": "this turn is on another branch, or follows another agent's",
    "erased": "something in this thread was erased",
}
MARKS = {"completed": "[x]", "in_progress": "[>]"}


def is_cli_tool(tool: str) -> bool:
    return tool.startswith(CLI_TOOL_PREFIX)


def show(screen: "Screen", event: "Event") -> None:
    if event.type == "cli_planned":
        for entry in event.data.get("entries", ()):
            screen.line(f"  {MARKS.get(entry['status'], '[ ]')} {one_line(entry['content'], MAX_ENTRY_CHARS)}", "dim")
        screen.line()
    elif (process := event.data["process"]) != "reused":
        why = f" again, as {RESTART_REASONS[process]}" if process in RESTART_REASONS else ""
        screen.line(f"Started {one_line(event.data.get('version') or 'the CLI', MAX_ENTRY_CHARS)}{why}.\n", "dim")


def split_diffs(tool: str, fields: JsonObject) -> tuple[list[tuple[str, str]], JsonObject]:
    """Return each path with its diff, and the other fields. A malformed `diffs` stays with the other fields."""
    diffs = fields.get("diffs")
    if not (is_cli_tool(tool) and isinstance(diffs, list) and all(map(_is_diff, diffs))):
        return [], fields
    return [(one["path"], one["diff"]) for one in diffs], {name: fields[name] for name in fields if name != "diffs"}


def summarize_result(tool: str, result: object) -> str | None:
    """Summarize a CLI call's result, or return None for any other. The title comes first, because calls overlap."""
    if not (is_cli_tool(tool) and isinstance(result, dict)):
        return None
    diffs, rest = split_diffs(tool, result)
    changes = [f"{path} +{_count(diff, '+')} -{_count(diff, '-')}" for path, diff in diffs]
    return " · ".join(str(part) for part in (rest.get("title"), *changes, rest.get("output")) if part)


def _is_diff(value: object) -> bool:
    return isinstance(value, dict) and {name: type(part) for name, part in value.items()} == {"path": str, "diff": str}


def _count(diff: str, sign: str) -> int:
    return sum(line.startswith(sign) for line in diff.split("\n"))
