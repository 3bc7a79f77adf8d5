"""An incremental parser for server-sent events.

The frames are the same however the bytes are split into chunks, the time taken is linear, and memory is bounded.
"""

from dataclasses import dataclass

MAX_FRAME_BYTES = 16 * 1024 * 1024


@dataclass(slots=True)
class Frame:
    """`event` is "message" if the frame names none. `id` is this frame's own, never an earlier one's."""

    event: str
    data: str
    id: str | None


class SseParser:
    """Parses one stream. Comments, and frames with no data, are dropped."""

    def __init__(self, max_frame_bytes: int = MAX_FRAME_BYTES) -> None:
        self._max_frame_bytes = max_frame_bytes
        self._pending = bytearray()
        self._after_cr = False
        self._at_start = True

    def feed(self, chunk: bytes) -> list[Frame]:
        """The frames that this chunk completes. Raises ValueError for one that is too large."""
        pending = self._pending
        # The blank line that ends a frame may have begun in the previous chunk.
        unsearched = max(len(pending) - 1, 0)
        pending += self._with_lf_endings(chunk)
        if len(pending) > self._max_frame_bytes:
            self._refuse_large_frames()
        end = pending.rfind(b"\n\n", unsearched)
        return [] if end < 0 else self._take(end + 2)

    def finish(self) -> list[Frame]:
        """The last frame, if the stream ended without its blank line. If the stream was cut, so may its data be."""
        return self._take(len(self._pending))

    def _with_lf_endings(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        completes_crlf = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if completes_crlf:
            chunk = chunk[1:]
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk

    def _refuse_large_frames(self) -> None:
        if any(len(block.strip(b"\n")) > self._max_frame_bytes for block in self._pending.split(b"\n\n")):
            raise ValueError(f"an event is larger than {self._max_frame_bytes} bytes")

    def _take(self, size: int) -> list[Frame]:
        text = self._pending[:size].decode("utf-8", "replace")
        del self._pending[:size]
        if self._at_start:
            text, self._at_start = text.removeprefix("\ufeff"), False
        frames = []
        for block in text.split("\n\n"):
            if block.startswith("data: ") and "\n" not in block:
                frames.append(Frame("message", block[6:], None))
            elif block and (frame := _parse_fields(block)):
                frames.append(frame)
        return frames


def _parse_fields(block: str) -> Frame | None:
    event, data, frame_id = "", [], None
    for line in block.split("\n"):
        # Some servers pad the start of a stream with spaces, to keep the connection open.
        name, _, value = line.lstrip(" ").partition(":")
        value = value.removeprefix(" ")
        if name == "data":
            data.append(value)
        elif name == "event":
            event = value
        elif name == "id" and "\0" not in value:
            frame_id = value
    return Frame(event or "message", "\n".join(data), frame_id) if data else None
