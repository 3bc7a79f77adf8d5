"""The replies of a scripted model, and the encoding of a script inside a user's message."""

import json
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, cast

from turnlog.core.config.loader import suggest
from turnlog.util.json_text import JsonObject

SCRIPT_MARK = "@script"


class Call(TypedDict):
    """A tool call. `name` may be just the end of a tool's name. String arguments are sent unchanged."""

    name: str
    arguments: JsonObject | str


class Reply(TypedDict, total=False):
    """One reply of the model.

    Wherever a reply is expected, you can also give a string, a call or a list of calls.

    Attributes:
        text: The text. Each item of a list is sent as one chunk.
        words: Send this many chunks: "w0 ", "w1 " and so on.
        reasoning: Reasoning, which is sent first.
        calls: Tool calls.
        echo: Repeat the tool results that the request contained.
        finish: The finish reason.
        usage: The input tokens and the output tokens.
        hold: A name. After the content, wait for `ScriptedModel.release` with that name.
        wait_ms: A pause before the first chunk.
        gap_ms: A pause after each chunk.
        status: Fail with this HTTP status.
        times: With `status`, fail this many attempts and then give the reply.
        cut_after: Drop the connection after this many chunks.
    """

    text: str | list[str]
    words: int
    reasoning: str
    calls: list[Call]
    echo: bool
    finish: Literal["stop", "length", "content_filter", "tool_calls"]
    usage: Sequence[int]
    hold: str
    wait_ms: float
    gap_ms: float
    status: int
    times: int
    cut_after: int


ReplyLike = Reply | str | Call | list[Call]


def call(name: str, /, **arguments: Any) -> Call:
    """Return a tool call, for use as a reply or as an item of a reply's `calls`."""
    return {"name": name, "arguments": arguments}


def script(*replies: ReplyLike) -> str:
    """Return a message that makes a `ScriptedModel` give these replies, one for each request.

    The reply depends only on the request, which suits concurrent turns and servers that restart.
    """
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
    """Return the next reply of the newest script, and a key that is the same for every attempt at it.

    It depends only on the history, so a server that restarts and asks again gets the same reply.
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
    except ValueError:  # no script, or a quoted or truncated one, as in a request for a summary
        return None
    return replies if isinstance(replies, list) else None
