"""What a server may put before a person: a flat form, or a page on the origin that the operator configured.

MERGED: A call that the server has ended with questions, to be made again with the answers.

All of it is stored with the parked call, so it outlives the process.
"""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from turnlog.core.tools.errors import ToolError, Unavailable
from turnlog.core.tools.questions import Reply, Suspension
from turnlog.features.mcp_client.errors import Declined, Unanswered
from turnlog.features.mcp_client.server_entry import ServerEntry, origin_of
from turnlog.util.json_schema import schema_fault
from turnlog.util.json_text import JsonObject
from turnlog.util.truncation import size_of
from turnlog.util.units import KIB

MAX_FIELDS = 50
MAX_PROMPT_BYTES = 24 * KIB

_PLAIN_TYPES = ("string", "number", "integer", "boolean")
_LIMITS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_KEYWORDS = ("type", "title", "description", "default", "format", "enum", "enumNames", "const", *_LIMITS)


def suspension_for(entry: ServerEntry, prompt: Any) -> Suspension:
    """Raises Unavailable for what is not to be shown."""
    if not isinstance(prompt, dict) or size_of(prompt) > MAX_PROMPT_BYTES:
        raise Unavailable("The server asked the user a question that is malformed or too large.")
    message = str(prompt.get("message") or f"{entry.name} needs something from you.")
    if prompt.get("mode") == "url":
        return Suspension(message=message, url=_page(entry, str(prompt.get("url"))), hears_refusal=True)
    return Suspension(message=message, schema=_form(prompt.get("requestedSchema")), hears_refusal=True)


def response_to(asked: Suspension, reply: Reply) -> JsonObject:
    if reply.action != "accept" or asked.schema is None:
        return {"action": reply.action}
    fields, given = asked.schema["properties"], reply.content or {}
    values = {name: given.get(name, field.get("default")) for name, field in fields.items()}
    return {"action": "accept", "content": {name: value for name, value in values.items() if value is not None}}


def _page(entry: ServerEntry, url: str) -> str:
    if entry.page_origin is None or origin_of(url) != entry.page_origin:
        setting = f"mcp.servers.{entry.name}.page_origin"
        raise Unavailable(f"The server wants the user to visit a page that is not on its own origin ({setting}).")
    return url


def _form(schema: Any) -> JsonObject:
    fields = schema.get("properties", {}) if isinstance(schema, dict) else None
    if not (isinstance(fields, dict) and len(fields) <= MAX_FIELDS and all(map(_is_flat, fields.values()))):
        raise Unavailable(f"The server asked for a form that is not a flat list of up to {MAX_FIELDS} plain fields.")
    required = schema.get("required")
    form = {
        "type": "object",
        "properties": {name: _known_part(field) for name, field in fields.items()},
        "required": [name for name in fields if isinstance(required, list) and name in required],
    }
    if fault := schema_fault(form):
        raise Unavailable(f"The server asked for a form that is malformed: {fault}")
    return form


def _is_flat(field: Any) -> bool:
    match field:
        case {"type": "array", "items": {"enum": list(choices)}}:
            return all(isinstance(choice, str) for choice in choices)
        case {"type": "array", "items": {"anyOf": list(choices)} | {"oneOf": list(choices)}}:
            return all(isinstance(choice, dict) and isinstance(choice.get("const"), str) for choice in choices)
    return isinstance(field, dict) and field.get("type") in _PLAIN_TYPES


def _known_part(field: JsonObject, depth: int = 2) -> JsonObject:
    """Less whatever the protocol's forms do not have, such as a pattern or a reference."""
    known = {key: value for key, value in field.items() if key in _KEYWORDS and value is not None}
    if depth and isinstance(field.get("items"), dict):
        known["items"] = _known_part(field["items"], depth - 1)
    for key in ("oneOf", "anyOf"):
        if depth and isinstance(field.get(key), list):
            known[key] = [_known_part(choice, 0) for choice in field[key] if isinstance(choice, dict)]
    return known


MAX_PROMPTS = 10


class Round(BaseModel, frozen=True):
    #: By the server's keys, in the order that they will be shown.
    unanswered: list[tuple[str, Any]] = []
    responses: dict[str, JsonObject] = {}
    request_state: str | None = None
    #: False for an older server's pages, after which the call is made again as it was.
    wants_responses: bool = True

    @classmethod
    def asked_in(cls, result: JsonObject) -> "Round":
        requests, state = result.get("inputRequests") or {}, result.get("requestState")
        if not (isinstance(requests, dict) and all(map(_is_for_the_user, requests.values()))):
            raise Unavailable("The server asked for something other than a form or a page, which is not offered.")
        prompts = [(key, request.get("params")) for key, request in requests.items()]
        return cls(unanswered=prompts, request_state=state if isinstance(state, str) else None)

    @classmethod
    def of_pages(cls, prompts: list[JsonObject]) -> "Round":
        return cls(unanswered=[(str(key), prompt) for key, prompt in enumerate(prompts)], wants_responses=False)

    def next_question(self, entry: ServerEntry) -> Suspension:
        if len(self.unanswered) > MAX_PROMPTS:
            raise Unavailable(f"The server asked the user more than {MAX_PROMPTS} questions at once.")
        # All are checked now, so that nobody fills in one form only to have the next refused.
        first, *_ = [suspension_for(entry, prompt) for _, prompt in self.unanswered]
        return replace(first, state=self.model_dump(mode="json"))

    def after(self, entry: ServerEntry, reply: Reply) -> "Round":
        """Who refuses one question is not asked the rest."""
        (key, prompt), *rest = self.unanswered
        responses = self.responses | {key: response_to(suspension_for(entry, prompt), reply)}
        if reply.action != "accept":
            if not self.wants_responses:
                raise refusal(reply)
            responses, rest = responses | {key: {"action": "cancel"} for key, _ in rest}, []
        return self.model_copy(update={"unanswered": rest, "responses": responses})


def refusal(reply: Reply) -> ToolError:
    if reply.action == "decline":
        return Declined("The user declined the server's question, and the server does not go on without an answer.")
    return Unanswered("The user did not answer the server's question in time.")


def _is_for_the_user(request: Any) -> bool:
    return isinstance(request, dict) and request.get("method") == "elicitation/create"
