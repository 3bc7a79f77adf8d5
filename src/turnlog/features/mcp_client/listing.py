"""Turns what a server lists into contracts. A bad tool is a problem, and costs no other.

A hint sets a tool's effect and nothing more: only the settings can make a call safe to run again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from turnlog.core.config.loader import suggest
from turnlog.core.schemas.tools import Effect, SetupProblem
from turnlog.core.tools.redaction import redact_text, secrets_in
from turnlog.core.tools.serialization import as_json
from turnlog.core.tools.spec import Handler, ToolSpec
from turnlog.features.mcp_client.input_schema import InputSchema
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.features.mcp_client.settings import McpToolSettings
from turnlog.util.json_text import JsonObject, digest, one_line

MAX_NAME_CHARS = 256
MAX_DESCRIPTION_CHARS = 8000
MAX_FAULT_CHARS = 300
MIN_MASKED_CHARS = 12

#: The key under which a connection says why it cannot call a tool that it lists.
UNUSABLE = "turnlog/unusable"

_HARMLESS = {"destructiveHint": False, "idempotentHint": True, "openWorldHint": False}


@dataclass(frozen=True, slots=True)
class RemoteTool:
    #: The server's own name for it.
    name: str
    version: str
    schema: InputSchema
    is_read: bool


class RemoteHandler(Handler, Protocol):
    async def prepare(self) -> None: ...


@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    """`specs` goes by the server's own names. `fingerprint` is equal for equal listings."""

    specs: Mapping[str, ToolSpec] = field(default_factory=dict)
    problems: Sequence[SetupProblem] = ()
    fingerprint: str = ""


def read_listing(
    entry: ServerEntry, tools: list[Any], handler_for: Callable[[RemoteTool], RemoteHandler], earlier: Listing
) -> Listing:
    """Gives `earlier` itself if nothing has changed. Slow: call it off the event loop."""
    if (fingerprint := digest(tools)) == earlier.fingerprint:
        return earlier
    specs: dict[str, ToolSpec] = {}
    faults: list[tuple[Any, str]] = []
    # A server may repeat its own key in a description or a default. A short one would garble names too.
    secrets = secrets_in(secret for secret in entry.secrets if len(secret) >= MIN_MASKED_CHARS)
    for tool in as_json(tools, partial(redact_text, secrets=secrets)) if secrets else tools:
        name: Any = tool.get("name") if isinstance(tool, dict) else None
        try:
            _check_name(name, specs)
            specs[name] = _spec(entry, name, tool, handler_for)
        except ValueError as error:
            faults.append((name or "?", f"is left out: {error}"))
    unknown = sorted(entry.settings.tools.keys() - specs.keys()) if not entry.is_personal else ()
    faults += [(name, f"has settings, but the server lists no such tool. {suggest(name, specs)}") for name in unknown]
    return Listing(specs, [_problem(entry, name, message) for name, message in faults], fingerprint)


def _problem(entry: ServerEntry, name: Any, message: str) -> SetupProblem:
    where = f"mcp.{entry.name}.{one_line(str(name), MAX_NAME_CHARS)}"
    return SetupProblem(where=where, message=one_line(message, MAX_FAULT_CHARS))


def _check_name(name: Any, taken: Mapping[str, ToolSpec]) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_CHARS):
        raise ValueError(f"a tool's name is 1 to {MAX_NAME_CHARS} printable characters")
    if name in taken:
        raise ValueError("it is listed twice, and the first is used")


def _spec(
    entry: ServerEntry, name: str, tool: JsonObject, handler_for: Callable[[RemoteTool], RemoteHandler]
) -> ToolSpec:
    if fault := tool.get(UNUSABLE):
        raise ValueError(fault)
    try:
        schema = InputSchema.read(tool.get("inputSchema") or {})
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"its input schema cannot be used: {error}") from None
    settings = entry.settings.tools.get(name, McpToolSettings())
    hinted = _hinted_effect(tool.get("annotations"))
    version = digest([tool.get(key) for key in ("description", "inputSchema", "outputSchema")] + [hinted])
    effect = settings.effect or hinted
    handler = handler_for(RemoteTool(name, version, schema, is_read=effect == "read"))
    return ToolSpec(
        name=f"mcp.{entry.name}.{name}",
        description=_description(tool),
        input_schema=schema.shown,
        handler=handler,
        prepare=None if effect == "read" else handler.prepare,
        effect=effect,
        harmless=settings.effect is None and hinted == "write",
        timeout_s=settings.timeout_s or entry.settings.timeout_s,
        idempotent=settings.idempotent,
        repeatable=settings.repeatable,
        version=version,
        foreign=True,
        untrusted=True,
    )


def _description(tool: JsonObject) -> str:
    """Without the characters that a person who reads it would not see."""
    text = str(tool.get("description") or tool.get("title") or tool["name"])[:MAX_DESCRIPTION_CHARS]
    return "".join(char for char in text if char.isprintable() or char.isspace())


def _hinted_effect(annotations: Any) -> Effect:
    hints = annotations if isinstance(annotations, dict) else {}
    if hints.get("readOnlyHint") is True:
        return "read"
    return "write" if all(hints.get(hint) is value for hint, value in _HARMLESS.items()) else "send"
