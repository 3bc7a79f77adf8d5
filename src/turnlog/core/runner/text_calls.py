"""Detects a reply that is a tool call written as text, as happens when a server does not parse its model's calls.

Such text is never run, since it may quote outside content. When in doubt, a reply counts as an answer.
"""

import json
import re
from collections.abc import Container
from itertools import islice
from typing import Any

from turnlog.util.patterns import lazy_pattern

MAX_MARKERS = 20
MAX_JSON_CHARS = 200_000
#: A tool's name comes this soon after a marker. The words that introduce a call come this shortly before it.
NEAR_CHARS = 200

_NAME = r"[\w.-]{1,80}"
# Each marker must be followed by the start of a call, which a mere mention of it is not.
_MARKED_CALL = lazy_pattern(
    rf"""
    <tool_call>\s*(?=[{{\[]|<function=|{_NAME}\s*[<({{])            # Hermes, Qwen, GLM
    | \[TOOL_CALLS\]\s*(?=[{{\[]|{_NAME}\s*[{{\[])                  # Mistral
    | <function=(?={_NAME}>?\s*[{{<])                               # Llama, Qwen Coder
    | <\|python_tag\|>\s*(?=[{{\[]|{_NAME}\()                       # Llama
    | <[|\uff5c]tool[_\u2581]calls?(?:_section)?[_\u2581]begin[|\uff5c]>\s*(?=<|[\w.:-]{{1,80}}<)  # DeepSeek, Kimi
    | <(?:\uff5cDSML\uff5c)?(?:function|tool)_calls>\s*(?=<)        # DeepSeek
    | to=functions\.(?={_NAME}[^{{\n]{{0,80}}\s*\{{)                # Harmony
    """,
    re.VERBOSE,
)
# What Harmony writes before a call's recipient. Some servers drop its special tokens and keep the words.
_HARMONY_HEADER = lazy_pattern(r"(?:<\|\w+\|>|assistant|commentary|analysis|\s)*")
_CALL_END = lazy_pattern(r"(?:[}\]>]|[}\]>]\s*```|<\|python_tag\|>.*\))\Z")
_FENCED = lazy_pattern(r"```\w*+([^`]*+)```")
_JSON_LINE = lazy_pattern(r"^(?:```\w*\s*)?[{\[]", re.MULTILINE)
_INTENT = lazy_pattern(r"\b(?:I['\u2019]ll|I will|I['\u2019]m going to|I need to|let me(?! know))\b", re.IGNORECASE)
_EXPLANATION = lazy_pattern(
    r"\b(?:examples?|sample|template|format|syntax|looks? like|like this|shows?|quot(?:e|ed|ing)|verbatim|would)\b",
    re.IGNORECASE,
)

_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_WRAPPER_KEYS = ("tool_calls", "tool_call", "function_call", "function")


def is_text_call(text: str, tool_names: Container[str], *, is_cut_off: bool = False) -> bool:
    text = text.strip()
    fenced = _FENCED.fullmatch(text)
    body = fenced[1].strip() if fenced else text
    has_call_end = is_cut_off or _CALL_END.search(body[-10 * NEAR_CHARS :]) is not None
    for marker in islice(_MARKED_CALL.finditer(body), MAX_MARKERS):
        before, after = body[: marker.start()], body[marker.end() : marker.end() + NEAR_CHARS]
        names_tool = any(word in tool_names for word in re.findall(r"[\w-]+", after))
        if _HARMONY_HEADER.fullmatch(before):
            return names_tool or (has_call_end and not fenced)
        if names_tool and has_call_end and not (_is_quoted(before) or _EXPLANATION.search(before[-NEAR_CHARS:])):
            return True
    return has_call_end and _ends_with_json_call(body, tool_names)


def _is_quoted(before: str) -> bool:
    """Whether what follows this text is in a code block, a code span, a block quote or quotation marks."""
    line = before.rpartition("\n")[2]
    is_code = before.count("```") % 2 or before.count("~~~") % 2 or line.count("`") % 2
    return bool(is_code) or line.startswith((">", "    ")) or line.endswith(('"', "'", "\u201c"))


def _ends_with_json_call(text: str, tool_names: Container[str]) -> bool:
    """Whether the text is JSON calls alone, or after words that announce them."""
    start = _JSON_LINE.search(text) if len(text) <= MAX_JSON_CHARS else None
    if start is None:
        return False
    before = text[: start.start()][-NEAR_CHARS:]
    if before and (not _INTENT.search(before) or _EXPLANATION.search(before)):
        return False
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text, start.end() - 1)
        return text[end:].strip("`;, \n")[:1] in ("", "{") and _is_json_call(value, tool_names)
    except (ValueError, RecursionError):
        return False


def _is_json_call(value: Any, tool_names: Container[str]) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_is_json_call(item, tool_names) for item in value)
    # A tool's definition has a name and parameters too.
    if not isinstance(value, dict) or "description" in value:
        return False
    names_tool = any(isinstance(value.get(key), str) and value[key] in tool_names for key in _NAME_KEYS)
    if names_tool and any(isinstance(value.get(key), (dict, str)) for key in _ARGUMENT_KEYS):
        return True
    return any(_is_json_call(value.get(key), tool_names) for key in _WRAPPER_KEYS)
