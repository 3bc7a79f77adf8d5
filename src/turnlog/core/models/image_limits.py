"""The request repairs for a server's limits on images and on a request's bytes: the oldest images are left out.

Logged repairs are applied again to rebuild a request, so which images a limit leaves out must not change.

Every request sends a thread's pictures again. If the server refuses that many images or bytes, the oldest are replaced
by a note to the model, and the limit is remembered as a repair. The same happens above 24 MB without a refusal. The
newest image always stays, and the user is not told. To bring a picture back, attach it again.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from turnlog.core.models.errors import AttemptFailed
from turnlog.core.models.messages import ChatMessage, Repairs, UserChatMessage
from turnlog.util.file_inspection import File
from turnlog.util.json_text import encode
from turnlog.util.patterns import lazy_pattern

#: Its value is the most images in a request.
IMAGE_LIMIT = "image_limit"
#: Its value is the most bytes of text and encoded files in a request's messages.
BYTE_LIMIT = "byte_limit"
#: The limit for a server that has shown none. Every request sends all of its images again, and Claude takes 32 MB.
DEFAULT_BYTE_LIMIT = 24_000_000

LEFT_OUT = "[The picture {} is left out, because a request cannot hold this many. Ask for it again if you need it.]"

_TOO_MANY_TEXT = lazy_pattern(
    r"too (many images|much media)|(number|count) of (input )?images|image count|limit.mm.per.prompt"
    r"|(at most|up to|more than|maximum of|only supports?) (\d+|one|a single) image|\d images\W+exceed"
)
_STATED_LIMIT = lazy_pattern(r"(?:\b(?:at most|up to|more than|max|limit|only support)|>)\D{0,40}?(\d+|\bone\b|single)")
_TOO_LARGE_TEXT = lazy_pattern(r"payload size|request.too.large|(entity|body|payload)( is)? too large|total image size")


def within_limits(messages: Sequence[ChatMessage], repairs: Repairs) -> Sequence[ChatMessage]:
    """The messages without the oldest images, if they exceed a limit. The newest image always stays."""
    if not (images := _images_by_message(messages)):
        return messages
    sizes = [_encoded_bytes(image) for group in images for image in group]
    older, count = len(sizes) - len(images[-1]), 0
    if limit := repairs.get(IMAGE_LIMIT):
        count = _count_to_leave_out([1] * len(sizes), len(sizes), limit, older)
    if limit := repairs.get(BYTE_LIMIT):
        count = max(count, _count_to_leave_out(sizes, _size_bytes(messages), limit, older))
    return list(_without_oldest(messages, count)) if count else messages


def default_limit(messages: Sequence[ChatMessage]) -> Repairs:
    """The limit that applies before any refusal, if these messages exceed it."""
    is_over = _images_by_message(messages) and _size_bytes(messages) > DEFAULT_BYTE_LIMIT
    return {BYTE_LIMIT: DEFAULT_BYTE_LIMIT} if is_over else {}


def lower_limit(failed: AttemptFailed, sent: Sequence[ChatMessage]) -> Repairs:
    """The limit that a refusal asks for, if it would leave out an image."""
    count = sum(map(len, _images_by_message(sent)))
    if count < 2:
        return {}
    if found := _TOO_MANY_TEXT.search(failed.text):
        limit = count * 3 // 4
        if stated := _STATED_LIMIT.search(failed.text, max(0, found.start() - 40)):
            limit = int(stated[1]) if stated[1].isdigit() else 1
        # Claude counts a PDF's pages too, so the images alone may be within the limit.
        return {IMAGE_LIMIT: limit} if 0 < limit < count else {}
    return {BYTE_LIMIT: _size_bytes(sent) * 2 // 3} if is_about_bytes(failed) else {}


def is_about_bytes(failed: AttemptFailed) -> bool:
    # Groq answers 413 for a limit on tokens.
    return bool(failed.status == 413 or _TOO_LARGE_TEXT.search(failed.text)) and "token" not in failed.text


def _count_to_leave_out(sizes: list[int], total: int, limit: int, older: int) -> int:
    """`older` is the number of images before the last message that has any."""
    if total <= limit:
        return 0
    saved, excess = list(accumulate(sizes, initial=0)), total - limit
    # Each change ends the provider's cached prefix, so older images go a quarter of the limit at a time.
    step = max(1, limit // 4)
    rounded = bisect_left(saved, -(-excess // step) * step)
    return min(max(bisect_left(saved, excess), min(rounded, older)), len(sizes) - 1)


def _without_oldest(messages: Sequence[ChatMessage], count: int) -> Iterator[ChatMessage]:
    for message in messages:
        if not (count and isinstance(message, UserChatMessage) and any(map(_is_image, message.files))):
            yield message
            continue
        kept, notes = [], []
        for file in message.files:
            if count and _is_image(file):
                count -= 1
                notes.append(LEFT_OUT.format(encode(file.name).decode()))
            else:
                kept.append(file)
        yield UserChatMessage("\n\n".join([message.text, *notes]), tuple(kept))


def _images_by_message(messages: Sequence[ChatMessage]) -> list[list[File]]:
    files = (message.files for message in messages if isinstance(message, UserChatMessage) and message.files)
    return [images for group in files if (images := list(filter(_is_image, group)))]


def _is_image(file: File) -> bool:
    return file.media_type.startswith("image/")


def _size_bytes(messages: Sequence[ChatMessage]) -> int:
    files = (file for message in messages if isinstance(message, UserChatMessage) for file in message.files)
    return sum(len(message.text) for message in messages) + sum(map(_encoded_bytes, files))


def _encoded_bytes(file: File) -> int:
    return len(file.content) * 4 // 3
