"""Inspects a file by its bytes alone, never its name or declared type: media type, text and PDF page count."""

import codecs
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from turnlog.util.text_files import decode_text

FileKind = Literal["image", "pdf", "text", "other"]

#: The media type of a file that can only be downloaded.
OTHER_MEDIA_TYPE = "application/octet-stream"

_SIGNATURES = (
    (b"\x89PNG\r\n\x1a\n", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"GIF87a", "image/gif"),
    (b"GIF89a", "image/gif"),
)
_BINARY_BYTES = frozenset(range(32)) - frozenset(b"\t\n\f\r\x1a\x1b")
_SNIFFED_CHARS = 8192
_HIGH_BYTES = re.compile(rb"[\x80-\xff]{4}|(?:[\x81-\x9f][\x40-\xfc]){3}")

MAX_INFLATED_BYTES = 32 * 1024 * 1024
# Used to estimate the pages of a PDF that cannot be read, such as an encrypted one.
BYTES_PER_PAGE = 20_000
_PAGE = re.compile(rb"/Type\s*/Page\b")
# Since PDF 1.5, most writers keep the pages' objects in these, compressed.
_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,400}?stream\r?\n", re.DOTALL)


@dataclass(frozen=True, slots=True)
class File:
    name: str
    media_type: str
    content: bytes


def media_type_of(content: bytes) -> str | None:
    """None for what is neither a common image, a PDF nor text. SVG and HTML count as plain text."""
    for signature, media_type in _SIGNATURES:
        if content.startswith(signature):
            return media_type
    if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
        return "image/webp"
    if content[:1024].lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"%PDF-"):
        return "application/pdf"
    sample = content[: 4 * _SNIFFED_CHARS]
    # Read as Western text, any other legacy encoding would reach the model as nonsense.
    if _is_legacy(sample) and len(_HIGH_BYTES.findall(sample)) > len(sample.split()) / 10:
        return None
    start = text_of(sample)[:_SNIFFED_CHARS]
    return None if any(ord(char) in _BINARY_BYTES for char in start) else "text/plain"


def kind_of(media_type: str) -> FileKind:
    if media_type == OTHER_MEDIA_TYPE:
        return "other"
    return "image" if media_type.startswith("image/") else "pdf" if media_type == "application/pdf" else "text"


def text_of(content: bytes) -> str:
    return decode_text(content, "cp1252" if _is_legacy(content) else None, errors="replace")


def _is_legacy(content: bytes) -> bool:
    """Whether the encoding is not Unicode. Mostly valid UTF-8 counts as damaged or truncated UTF-8."""
    text = decode_text(content, errors="replace")
    invalid = text.count("\ufffd")
    return b"\0" not in content[:4] and invalid > len(text) - len(text.encode("ascii", "ignore")) - invalid


def count_pages(content: bytes) -> int:
    """The approximate number of pages in a PDF."""
    pages, bytes_left = len(_PAGE.findall(content)), MAX_INFLATED_BYTES
    for start in _OBJECT_STREAM.finditer(content):
        end = content.find(b"endstream", start.end())
        if bytes_left <= 0 or end < 0:
            break
        bytes_left -= end - start.end()
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(content[start.end() : end], max(bytes_left, 1))
            pages, bytes_left = pages + len(_PAGE.findall(objects)), bytes_left - len(objects)
    return pages or 1 + len(content) // BYTES_PER_PAGE
