"""The importable thread file, in JSON Lines: a header, records, and an end record that shows the file is complete.

Each `thread` record is followed by that thread's events. A file or an artifact precedes the first event that names it.
The first thread is the chat, and the rest are its steps' threads. Events have their public parts. Of the private parts,
the file has only the hashes that identify repeated calls, and only if the thread's owner exports it.

The header is `{"format":"turnlog-thread","version":1}`. Each `record` is a `thread`, `file`, `artifact` or `event`, and
`end` counts them.
"""

from collections.abc import Iterator
from typing import IO, Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from turnlog.core.config.settings import LimitSettings
from turnlog.util.json_text import JsonObject, encode, parse
from turnlog.util.units import KIB

FORMAT, VERSION = "turnlog-thread", 1
# The size limit allows one line and one JSON value per this many bytes. Storing a line takes time, and a parsed value
# uses many times the memory of its text.
BYTES_PER_LINE, BYTES_PER_VALUE = 4 * KIB, 32
#: The nesting that a record adds around content, which may itself be as deep as `limits.json_depth`.
WRAPPING_DEPTH = 8

# No pattern here has `\w`, which pydantic compiles for all of Unicode: megabytes, when it is repeated.
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9._:-]{1,128}$")]


class ThreadRecord(BaseModel, frozen=True, defer_build=True):
    record: Literal["thread"] = "thread"
    thread_id: Id
    title: str
    metadata: JsonObject = {}


class VersionRecord(BaseModel, frozen=True, defer_build=True):
    """What a model gets in place of a file: its text, or a scaled picture."""

    base64: str
    encoding: Annotated[str, Field(pattern=r"^[0-9A-Za-z_.-]{1,40}$")] | None = None
    pages: Annotated[int, Field(ge=0, lt=2**31)] | None = None


class FileRecord(BaseModel, frozen=True, defer_build=True):
    record: Literal["file"] = "file"
    attachment_id: Id
    name: str
    base64: str
    version: VersionRecord | None = Field(default=None, exclude_if=lambda version: version is None)


class ArtifactRecord(BaseModel, frozen=True, defer_build=True):
    """The full text of a result that was truncated for the model."""

    record: Literal["artifact"] = "artifact"
    artifact_id: Id
    content: JsonObject


class EventRecord(BaseModel, frozen=True, defer_build=True):
    """An event, with untruncated `data`. `identities` has the hash of each write or send, by call id."""

    record: Literal["event"] = "event"
    seq: int
    turn_id: Id | None
    type: str
    time: str
    data: JsonObject
    identities: dict[Id, Annotated[str, Field(pattern=r"^[0-9A-Za-z_]{0,128}$")]] = Field(
        default_factory=dict, exclude_if=lambda known: not known
    )


class EndRecord(BaseModel, frozen=True, defer_build=True):
    record: Literal["end"] = "end"
    #: The number of records before this one.
    records: int


Record = ThreadRecord | FileRecord | ArtifactRecord | EventRecord | EndRecord

_RECORD: TypeAdapter[Record] = TypeAdapter(
    Annotated[Record, Field(discriminator="record")], config={"defer_build": True}
)

HEADER = encode({"format": FORMAT, "version": VERSION}) + b"\n"


def line_of(record: Record) -> bytes:
    return encode(record) + b"\n"


class ThreadFileReader:
    """Reads one line at a time, and raises ValueError for a bad one. It accepts a byte order mark and CRLF."""

    def __init__(self, file: IO[bytes], limits: LimitSettings) -> None:
        """The file must be within `limits.import_bytes`."""
        self._file, self._limits = file, limits
        self.line_number = self.bytes_read = 0

    def __iter__(self) -> Iterator[Record]:
        values = self._values()
        try:
            header = next(values, None)
        except ValueError:
            header = None  # most likely an export in another format
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("it does not begin as an exported thread does. Export one in the format `jsonl`")
        if header.get("version") != VERSION:
            raise ValueError(f"its version is {header.get('version')!r:.20}, and this turnlog reads {VERSION}")
        for count, value in enumerate(values):
            record = _RECORD.validate_python(value)
            if not isinstance(record, EndRecord):
                yield record
            elif record.records != count or any(True for _ in values):
                raise ValueError("lines were added or removed")
            else:
                return
        raise ValueError("the file is cut short")

    def _values(self) -> Iterator[Any]:
        max_lines, values_left = (self._limits.import_bytes // each for each in (BYTES_PER_LINE, BYTES_PER_VALUE))
        for line in self._file:
            self.line_number += 1
            self.bytes_read += len(line)
            if self.line_number > max_lines:
                raise ValueError(f"it has more than {max_lines} lines (limits.import_bytes)")
            # Values are counted before parsing, so these characters also count inside strings.
            if (values_left := values_left - sum(map(line.count, b",[{"))) < 0:
                raise ValueError("it has too many values (limits.import_bytes)")
            if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                yield parse(line, self._limits.json_depth + WRAPPING_DEPTH)
