"""Files, and their media types. A type is detected from the bytes alone, never from a name."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Literal

from turnlog.util.json_text import clean_text, one_line
from turnlog.util.text_files import decode_text

FileKind = Literal["image", "pdf", "text", "other"]

#: The media type of a file that can only be downloaded.
OTHER_MEDIA_TYPE = "application/octet-stream"

# File systems allow 255 bytes, and a browser adds to the name while it downloads.
MAX_STEM_BYTES = 200

_NOT_IN_FILE_NAMES = re.compile(r'[<>:"/\\|?*]')
_WINDOWS_DEVICE = re.compile(r"(?i)(CON|PRN|AUX|NUL|(COM|LPT)[\d¹²³]|CON(IN|OUT)\$) *(\.|$)")
_PICTURE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/avif": rb"\0\0..ftyp(avi[fs]|mif1.{4,20}avif)",
    "image/heic": rb"\0\0..ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "image/tiff": rb"II[*+]\0|MM\0[*+]",
    "image/bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
}
_OFFICE = "application/vnd.openxmlformats-officedocument."
DOCX = f"{_OFFICE}wordprocessingml.document"
XLSX = f"{_OFFICE}spreadsheetml.sheet"
PPTX = f"{_OFFICE}presentationml.presentation"
_OFFICE_PARTS = {b"word/document": DOCX, b"xl/worksheets/": XLSX, b"ppt/slides/": PPTX}
_BINARY_BYTES = frozenset(range(32)) - frozenset(b"\t\n\f\r\x1a\x1b")
_SNIFFED_CHARS = 8192
MAX_NAME_CHARS = 150


@dataclass(init=False)
class File:
    """A file that a tool returns. The user can download it, and the model gets what it can read of it.

    Text as `content` is saved as UTF-8. By default `media_type` is detected from the content.

    It may be the result, or anywhere in it. So may binary `bytes`, pydantic-ai's `BinaryContent`, and MCP's and
    LangChain's image, audio and blob content. Bytes stay in the result if they are UTF-8 text, or a part of up to 256
    bytes, such as a hash.

    A problem with a file never fails the call: the event's `file_note` reports it. A file is left out if it is over
    `limits.attachment_bytes` or after the call's tenth. A secret in its text is masked, and one elsewhere in its bytes
    leaves it out. A secret in a picture, or in a compressed archive, is not found.
    """

    name: str
    content: bytes = field(repr=False)
    media_type: str

    def __init__(self, name: str, content: bytes | str, media_type: str | None = None) -> None:
        self.name = name
        self.content = clean_text(content).encode() if isinstance(content, str) else bytes(content)
        self.media_type = media_type or media_type_of(self.content) or OTHER_MEDIA_TYPE


def file_name(path: str) -> str:
    """A name that is safe to show and to save a file under: one short line, with no folder."""
    return one_line(path.replace("\\", "/").rpartition("/")[2], MAX_NAME_CHARS).rstrip(". ") or "file"


def file_name_from_title(title: str, extension: str) -> str:
    """A file name that is valid on every system, and keeps the title's letters in any script."""
    stem = one_line(_NOT_IN_FILE_NAMES.sub(" ", title), len(title))
    stem = stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore").lstrip(".- ").rstrip(".… ") or "chat"
    return f"{'_' if _WINDOWS_DEVICE.match(stem) else ''}{stem}.{extension}"


def media_type_of(content: bytes) -> str | None:
    """None for what is not a picture, a PDF, an Office file or text. SVG and HTML count as plain text."""
    for media_type, signature in _PICTURE_SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return media_type
    if content.startswith(b"PK\x03\x04"):
        # A zip's index is at its end, after any document that is embedded in it.
        part = max(_OFFICE_PARTS, key=content.rfind)
        return _OFFICE_PARTS[part] if part in content and b"xl/workbook.bin" not in content else None
    if content[:1024].lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"%PDF-"):
        return "application/pdf"
    start = decode_text(content[: 4 * _SNIFFED_CHARS], errors="replace")[:_SNIFFED_CHARS]
    return None if any(ord(char) in _BINARY_BYTES for char in start) else "text/plain"


def kind_of(media_type: str) -> FileKind:
    if media_type == OTHER_MEDIA_TYPE:
        return "other"
    return "image" if media_type.startswith("image/") else "pdf" if media_type == "application/pdf" else "text"
