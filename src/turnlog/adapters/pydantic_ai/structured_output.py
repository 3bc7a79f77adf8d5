"""Decides whether an answer's schema is sent as the provider's own structured output.

The instructions state the schema too, and the answer is validated, so it is left out wherever it could do harm.

It is sent for an object, if the model has structured output. Beside tools, that applies to OpenAI, Gemini 3, and Claude
unless its effort is `none`. Claude gets only a schema whose objects list all their properties.
"""

from typing import Any

from pydantic_ai.output import OutputObjectDefinition

from turnlog.adapters.pydantic_ai.traits import ModelTraits
from turnlog.core.config.models import ModelChoice
from turnlog.core.models.messages import ModelRequest
from turnlog.util.json_text import as_object, clean_json


def output_object_for(request: ModelRequest, choice: ModelChoice, traits: ModelTraits) -> OutputObjectDefinition | None:
    schema = request.output_schema
    if not schema or schema.get("type") != "object":
        return None
    if not traits.profile.get("supports_json_schema_output") or _hinders_calls(request, choice, traits):
        return None
    is_closed = _lists_its_properties(schema)
    if traits.is_claude and not is_closed:
        # Claude has only a strict mode, in which such an object is always empty.
        return None
    # With None, pydantic-ai uses strict mode if the schema allows it.
    return OutputObjectDefinition(clean_json(schema), name="answer", strict=None if is_closed else False)


def _hinders_calls(request: ModelRequest, choice: ModelChoice, traits: ModelTraits) -> bool:
    if not request.tools:
        return False
    if traits.api == "google":
        # Older models refuse the option beside any tool.
        return not traits.profile.get("google_supports_tool_combination")
    if request.forbids_calls or request.corrects_answer:
        return False
    # Claude may skip a call when it does not think. On other hosts, the schema's grammar rules out every call.
    return choice.effort == "none" if traits.is_claude else not traits.is_openai


def _lists_its_properties(node: Any) -> bool:
    """Whether each object in a schema names all its properties, so that strict mode takes nothing away."""
    if isinstance(node, list):
        return all(map(_lists_its_properties, node))
    if not isinstance(node, dict):
        return True
    kind, properties = node.get("type"), as_object(node.get("properties"))
    if kind == "object" or (isinstance(kind, list) and "object" in kind):
        is_open = node.get("additionalProperties", False) is not False or "patternProperties" in node
        if is_open or not properties or any(name not in properties for name in node.get("required", ())):
            return False
    return all(map(_lists_its_properties, node.values()))
