"""What a scripted model is told to say, and how a script travels inside a user's message."""

import json
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, cast

from turnlog.core.config.loader import suggest
from turnlog.util.json_text import JsonObject

SCRIPT_MARK = "@script"


class Call(TypedDict):
    """`name` matches the end of an offered tool's name. Arguments given as text are sent as they are."""

    name: str
    arguments: JsonObject | str


class Reply(TypedDict, total=False):
    """One reply of the model."""

    text: str | list[str]  # a list is sent one chunk an item
    words: int  # that many chunks: "w0 ", "w1 ", ...
    reasoning: str
    calls: list[Call]
    echo: bool  # say the tool results that the request carried
    finish: Literal["stop", "length", "content_filter", "tool_calls"]
    usage: Sequence[int]  # input tokens, output tokens
    hold: str  # after the content, wait for ScriptedModel.release
    wait_ms: float  # before the first chunk
    gap_ms: float  # after each chunk
    status: int  # fail with this HTTP status instead
    times: int  # fail only the first tries
    cut_after: int  # drop the connection after this many chunks


ReplyLike = Reply | str | Call | list[Call]


def call(name: str, /, **arguments: Any) -> Call:
    """A tool call: a reply by itself, or an item of a reply's `calls`."""
    return {"name": name, "arguments": arguments}


def script(*replies: ReplyLike) -> str:
    """A message that makes a ScriptedModel give these replies, one for each time that it is asked."""
    return f"{SCRIPT_MARK} {json.dumps([as_reply(reply) for reply in replies])}"


def as_reply(given: ReplyLike) -> Reply:
    if isinstance(given, str):
        return {"text": given}
    if isinstance(given, list):
        return {"calls": given}
    if "name" in given:
        return {"calls": [cast(Call, given)]}
    for key in given:
        if key not in Reply.__annotations__:
            raise ValueError(f"A reply has no key {key!r}. {suggest(key, Reply.__annotations__)}")
    return given


def scripted_reply(messages: list[JsonObject]) -> tuple[Reply, str] | None:
    """The reply that the newest script makes due, and a key that is the same for every try at it.

    The history alone decides, so a server that restarts and asks again gets the same reply.
    """
    replies_since = 0
    for message in reversed(messages):
        if message["role"] == "assistant":
            replies_since += 1
        elif message["role"] == "user" and (replies := _script_in(text_of(message))) is not None:
            due = replies[replies_since] if replies_since < len(replies) else "ok"
            return as_reply(due), f"{replies_since}:{text_of(message)}"
    return None


def text_of(message: JsonObject) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _script_in(text: str) -> list[ReplyLike] | None:
    try:
        replies, _ = json.JSONDecoder().raw_decode(text.partition(SCRIPT_MARK)[2].lstrip())
    except ValueError:  # none, or one that is quoted or cut, as in a request for a summary
        return None
    return replies if isinstance(replies, list) else None
