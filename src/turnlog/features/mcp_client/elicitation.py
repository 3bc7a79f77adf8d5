"""Converts an MCP server's elicitation requests to inputs, and the user's replies to elicitation results.

A server may show only a flat form, or a URL on its configured origin. An `ElicitationRound` is stored with the
suspended call, so it survives a restart.
"""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from turnlog.core.tools.errors import ToolError, Unavailable
from turnlog.core.tools.questions import Suspension, UserResponse
from turnlog.features.mcp_client.errors import ElicitationDeclined, ElicitationExpired
from turnlog.features.mcp_client.server_entry import ServerEntry, origin_of
from turnlog.util.json_schema import schema_problem
from turnlog.util.json_text import JsonObject
from turnlog.util.truncation import size_of
from turnlog.util.units import KIB

MAX_FIELDS = 50
MAX_ELICITATION_BYTES = 24 * KIB

_PRIMITIVE_TYPES = ("string", "number", "integer", "boolean")
_LIMITS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_KEYWORDS = ("type", "title", "description", "default", "format", "enum", "enumNames", "const", *_LIMITS)
MAX_ELICITATIONS = 10


def suspension_for(entry: ServerEntry, elicitation: Any) -> Suspension:
    """Convert an elicitation's parameters. Raises Unavailable if they must not be shown to a user."""
    if not isinstance(elicitation, dict) or size_of(elicitation) > MAX_ELICITATION_BYTES:
        raise Unavailable("The server asked the user a question that is malformed or too large.")
    message = str(elicitation.get("message") or f"{entry.name} needs something from you.")
    if elicitation.get("mode") == "url":
        return Suspension(message=message, url=_checked_url(entry, str(elicitation.get("url"))), hears_refusal=True)
    return Suspension(message=message, schema=_checked_form(elicitation.get("requestedSchema")), hears_refusal=True)


def response_to(suspension: Suspension, reply: UserResponse) -> JsonObject:
    if reply.action != "accept" or suspension.schema is None:
        return {"action": reply.action}
    fields, content = suspension.schema["properties"], reply.content or {}
    values = {name: content.get(name, field.get("default")) for name, field in fields.items()}
    return {"action": "accept", "content": {name: value for name, value in values.items() if value is not None}}


def _checked_url(entry: ServerEntry, url: str) -> str:
    if entry.page_origin is None or origin_of(url) != entry.page_origin:
        setting = f"mcp.servers.{entry.name}.page_origin"
        raise Unavailable(f"The server wants the user to visit a page that is not on its own origin ({setting}).")
    return url


def _checked_form(schema: Any) -> JsonObject:
    fields = schema.get("properties", {}) if isinstance(schema, dict) else None
    if not (isinstance(fields, dict) and len(fields) <= MAX_FIELDS and all(map(_is_flat, fields.values()))):
        raise Unavailable(f"The server asked for a form that is not a flat list of up to {MAX_FIELDS} plain fields.")
    required = schema.get("required")
    form = {
        "type": "object",
        "properties": {name: _supported_keywords(field) for name, field in fields.items()},
        "required": [name for name in fields if isinstance(required, list) and name in required],
    }
    if problem := schema_problem(form):
        raise Unavailable(f"The server asked for a form that is malformed: {problem}")
    return form


def _is_flat(field: Any) -> bool:
    match field:
        case {"type": "array", "items": {"enum": list(choices)}}:
            return all(isinstance(choice, str) for choice in choices)
        case {"type": "array", "items": {"anyOf": list(choices)} | {"oneOf": list(choices)}}:
            return all(isinstance(choice, dict) and isinstance(choice.get("const"), str) for choice in choices)
    return isinstance(field, dict) and field.get("type") in _PRIMITIVE_TYPES


def _supported_keywords(field: JsonObject, depth: int = 2) -> JsonObject:
    """Drop the keywords that MCP forms do not support, such as `pattern` and `$ref`."""
    known = {key: value for key, value in field.items() if key in _KEYWORDS and value is not None}
    if depth and isinstance(field.get("items"), dict):
        known["items"] = _supported_keywords(field["items"], depth - 1)
    for key in ("oneOf", "anyOf"):
        if depth and isinstance(field.get(key), list):
            known[key] = [_supported_keywords(choice, 0) for choice in field[key] if isinstance(choice, dict)]
    return known


class ElicitationRound(BaseModel, frozen=True):
    """The elicitations of one `input_required` result. The call is sent again once all have a response."""

    #: Pairs of the server's key and the parameters, in the order in which they will be shown.
    unanswered: list[tuple[str, Any]] = []
    responses: dict[str, JsonObject] = {}
    request_state: str | None = None
    #: False for a legacy server's URL elicitations, after which the call is repeated unchanged.
    wants_responses: bool = True

    @classmethod
    def from_result(cls, result: JsonObject) -> "ElicitationRound":
        requests, state = result.get("inputRequests") or {}, result.get("requestState")
        if not (isinstance(requests, dict) and all(map(_is_elicitation, requests.values()))):
            raise Unavailable("The server asked for something other than a form or a page, which is not offered.")
        elicitations = [(key, request.get("params")) for key, request in requests.items()]
        return cls(unanswered=elicitations, request_state=state if isinstance(state, str) else None)

    @classmethod
    def from_url_elicitations(cls, elicitations: list[JsonObject]) -> "ElicitationRound":
        unanswered = [(str(key), elicitation) for key, elicitation in enumerate(elicitations)]
        return cls(unanswered=unanswered, wants_responses=False)

    def next_suspension(self, entry: ServerEntry) -> Suspension:
        if len(self.unanswered) > MAX_ELICITATIONS:
            raise Unavailable(f"The server asked the user more than {MAX_ELICITATIONS} questions at once.")
        # Validate all of them now, so that a user does not fill in one form before the next is refused.
        first, *_ = [suspension_for(entry, elicitation) for _, elicitation in self.unanswered]
        return replace(first, state=self.model_dump(mode="json"))

    def with_reply(self, entry: ServerEntry, reply: UserResponse) -> "ElicitationRound":
        """Add the user's reply. If they did not accept, the remaining elicitations are cancelled."""
        (key, elicitation), *rest = self.unanswered
        responses = self.responses | {key: response_to(suspension_for(entry, elicitation), reply)}
        if reply.action != "accept":
            if not self.wants_responses:
                raise refusal_error(reply)
            responses, rest = responses | {key: {"action": "cancel"} for key, _ in rest}, []
        return self.model_copy(update={"unanswered": rest, "responses": responses})


def refusal_error(reply: UserResponse) -> ToolError:
    if reply.action == "decline":
        message = "The user declined the server's question, and the server does not go on without an answer."
        return ElicitationDeclined(message)
    return ElicitationExpired("The user did not answer the server's question in time.")


def _is_elicitation(request: Any) -> bool:
    return isinstance(request, dict) and request.get("method") == "elicitation/create"
