"""The values that a handler returns to ask the user something. It runs again from its start with the answer."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from turnlog.util.json_text import JsonObject, as_object, as_objects

MAX_CHOICES = 100

#: Unicode's separators, and its control and format characters, such as a tab or a zero-width space.
_BLANK_CATEGORIES = frozenset({"Zs", "Zl", "Zp", "Cc", "Cf"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Suspension:
    """A request for user input: a form with a flat JSON Schema, or a URL to visit."""

    message: str
    schema: JsonObject | None = None
    url: str | None = None
    #: Any JSON value. It is stored, never served, and returned with the response.
    state: Any = None
    #: Also run the handler again if the user declines or the input expires.
    hears_refusal: bool = False
    #: The call is still running remotely, over a connection of this process. If that is lost, the outcome is unknown.
    held: bool = False
    expires_s: float | None = None


class UserResponse(NamedTuple):
    """The user's response to a suspension. `content` is the completed form."""

    action: Literal["accept", "decline", "cancel"]
    content: JsonObject | None
    state: Any


@dataclass(frozen=True, slots=True)
class Question:
    """A question for the user. Return it from a tool, and the call waits for the answer, also across restarts.

    After each answer the function runs again from its start, with the answers so far in `ctx.answers`, so ask before
    you change anything. A call may ask 20 questions. If the user declines, the call ends with `rejected`. An answer is
    not an approval: the call has passed its rules before it can ask.
    """

    #: The question. The answer is free text, unless `choices` or `yes_no` is given.
    text: str
    #: Up to 100 strings. The answer is one of them.
    choices: Sequence[str] = ()
    #: The answer is True or False. It cannot be combined with `choices`.
    yes_no: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not self.text.strip():
            raise ValueError("A question needs a text.")
        if isinstance(self.choices, str) or not all(isinstance(choice, str) for choice in self.choices):
            raise TypeError("choices must be a list of strings.")
        if len(self.choices) > MAX_CHOICES or (self.choices and self.yes_no):
            raise ValueError(f"A question has up to {MAX_CHOICES} choices, or is answered yes or no.")

    def suspension(self) -> Suspension:
        """The question as a form with one field."""
        field: JsonObject = {"type": "boolean" if self.yes_no else "string", "title": "Answer"}
        if self.choices:
            field["enum"] = list(dict.fromkeys(self.choices))
        schema = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
        return Suspension(message=self.text, schema=schema)


def blank_required_field(answer: JsonObject, form: JsonObject) -> str | None:
    """The first required field whose answer is blank text, unless that is its default or one of its choices."""
    for name, field in as_object(form.get("properties")).items():
        text, schema = answer.get(name), as_object(field)
        if name not in form.get("required", ()) or not isinstance(text, str):
            continue
        options = as_objects(schema.get("oneOf") or schema.get("anyOf"))
        offered = [schema.get("default"), *schema.get("enum", ()), *(one.get("const") for one in (schema, *options))]
        if text not in offered and all(unicodedata.category(char) in _BLANK_CATEGORIES for char in text):
            return name
    return None
