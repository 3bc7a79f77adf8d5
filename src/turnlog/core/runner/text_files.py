"""Shows a file's text to the model: whole if there is room, or else its start and a note on how to read the rest.

- The model gets each of a turn's attachments whole, smallest first, up to 1 MiB each and three quarters of the free
  space. Of the others it gets at most the first 16 KiB, and a `content_omitted` event with `kept_bytes` tells the user.
- A result's files get 32 KiB in all, which shrinks with the result.
- A PDF with more pages than the context takes is sent as its text, up to 16 KiB.
- A page of `read_result` has at most `limits.result_bytes`, and about a sixth of the window. Its search is for plain
  text, in any case. After five seconds it stops, and says where to go on.
- A coding CLI gets up to 100 KB of a message's files. Of a longer one it gets the start, and the path of a copy.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from turnlog.core.log.events import ContextPart
from turnlog.core.runner.tokens import BYTES_PER_TOKEN
from turnlog.core.schemas.threads import Attachment
from turnlog.core.store.content.file_texts import START_BYTES, TextStart, short_id
from turnlog.core.tools.results import READER_TOOL
from turnlog.util.file_inspection import File
from turnlog.util.json_text import encode
from turnlog.util.truncation import fair_shares

MIN_START_BYTES = 120
#: The text of one result's files.
RETURNED_BYTES = 2 * START_BYTES
MAX_LISTED = 10


class ShownText(NamedTuple):
    """How many bytes of a file's text the model gets."""

    shown: int
    #: It is too large to be sent whole to any model, and the log does not say so yet.
    must_be_cut: bool


class FileExcerpt(NamedTuple):
    """A file's text, or its start."""

    attachment: Attachment
    text: str
    #: The bytes of the whole text, if this is only its start.
    cut_from: int | None

    @classmethod
    def of(cls, attachment: Attachment, file: File, max_bytes: int | None = None) -> "FileExcerpt":
        content, size = file.content[:max_bytes], size_of_text(file)
        if len(content) == size:
            return cls(attachment, content.decode(), None)
        # End with a whole line if possible, since half a number is another number.
        if (line_end := content.rfind(b"\n")) >= len(content) // 2:
            content = content[: line_end + 1]
        return cls(attachment, content.decode(errors="ignore"), size)

    @property
    def block(self) -> str:
        return f"<file name={encode(self.attachment.name).decode()}>\n{self.text}\n</file>"

    def note(self, how_to_read: str = "") -> str:
        """What follows the block. By default it refers to the tool that reads on."""
        if self.cut_from is None:
            return ""
        call = f'{READER_TOOL}(file="{short_id(self.attachment)}", offset={len(self.text)})'
        how_to_read = how_to_read or f'{call} reads on. With search="…" and no offset, it searches it all.'
        sizes = f"{len(self.text.encode()):,} of {self.cut_from:,} bytes"
        return f"\n[You see only the start of this file's text: {sizes}. {how_to_read}]"


def size_of_text(file: File) -> int:
    return file.size if isinstance(file, TextStart) else len(file.content)


def returned_by_tool(files: Sequence[tuple[Attachment, File]], max_bytes: int) -> list[FileExcerpt]:
    """The texts of one result's files, which share `max_bytes`."""
    shares = fair_shares([len(file.content) for _, file in files], max_bytes)
    return [FileExcerpt.of(*named, share) for named, share in zip(files, shares, strict=True)]


def shorten_to_fit(texts: Mapping[ContextPart, ShownText], free_tokens: int) -> dict[ContextPart, int]:
    """The texts to cut, each with the bytes to keep. `free_tokens` is the room left with them as they are.

    The smallest stay whole while they take up to three quarters of the room. The starts of the others share a quarter
    of what is then left, so that the pages that the model reads next have room.
    """
    left_bytes = max(0, free_tokens * BYTES_PER_TOKEN + sum(text.shown for text in texts.values()))
    too_large = []
    spare_bytes = left_bytes // 4
    for part, text in sorted(texts.items(), key=lambda item: item[1].shown):
        if not text.must_be_cut and text.shown <= left_bytes - spare_bytes:
            left_bytes -= text.shown
        else:
            too_large.append(part)
    shares = fair_shares([START_BYTES] * len(too_large), left_bytes // 4)
    kept = {part: max(share, MIN_START_BYTES) for part, share in zip(too_large, shares, strict=True)}
    # A note takes room too, so a very short text is better left whole.
    return {
        part: size
        for part, size in kept.items()
        if texts[part].must_be_cut or size + 2 * MIN_START_BYTES < texts[part].shown
    }


def listing(files: Sequence[Attachment]) -> str:
    """Names the files for a model that no longer has, or never had, the messages that they came with."""
    named = encode({short_id(file): file.name for file in files[:MAX_LISTED]}).decode()
    more = f" There are {len(files) - MAX_LISTED} more, which it finds by name." if len(files) > MAX_LISTED else ""
    return f"[{READER_TOOL}(file=ID) reads and searches these files of the conversation: {named}.{more}]"
