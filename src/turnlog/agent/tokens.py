"""Estimates of tokens, with no tokenizer. They lean high: prose takes about four bytes a token, and JSON three."""

from collections.abc import Iterable
from typing import NamedTuple

from turnlog.domain.files import File
from turnlog.domain.fitting import size_of
from turnlog.domain.messages import Message, ModelSaid, ToolDefinition, UserSaid
from turnlog.domain.pdf import count_pages

BYTES_PER_TOKEN = 3
TOKENS_PER_MESSAGE = 8
TOKENS_PER_CALL = 30
TOKENS_PER_IMAGE = 1600
TOKENS_PER_PAGE = 2000


class Measure(NamedTuple):
    estimated: int
    counted: int


def corrected(estimate: int, measure: Measure | None) -> int:
    """The provider's count holds for as much of a request as it measured."""
    # A count far below the estimate is a cut prompt's, or leaves the cache out.
    if measure is None or measure.counted < measure.estimated / 2:
        return estimate
    # A token is at least a byte, whatever a server may claim.
    ratio = min(measure.counted / measure.estimated, BYTES_PER_TOKEN)
    return max(1, estimate + round((ratio - 1) * min(estimate, measure.estimated)))


def in_text(text: str) -> int:
    size_bytes = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size_bytes // BYTES_PER_TOKEN)


def in_message(message: Message) -> int:
    tokens = TOKENS_PER_MESSAGE + in_text(message.text)
    if isinstance(message, UserSaid):
        return tokens + sum(map(in_file, message.files))
    if isinstance(message, ModelSaid):
        tokens += sum(TOKENS_PER_CALL + size_of(call.arguments) // BYTES_PER_TOKEN for call in message.calls)
        return tokens + (in_text(message.reasoning) if message.replay else 0)
    return tokens


def in_tools(tools: Iterable[ToolDefinition]) -> int:
    return sum([TOKENS_PER_MESSAGE + tool.size_bytes // BYTES_PER_TOKEN for tool in tools])


def in_file(file: File) -> int:
    if file.media_type.startswith("image/"):
        return TOKENS_PER_IMAGE
    return TOKENS_PER_PAGE * count_pages(file.content)
