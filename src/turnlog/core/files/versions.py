"""What the pipeline makes of a file."""

from typing import NamedTuple

from turnlog.util.file_inspection import File, kind_of
from turnlog.util.text_files import decode_text

TEXT = "text/plain"

ENCRYPTED = "is encrypted. Save a copy without a password"
NO_TEXT = "has no text to extract: it is empty, or holds only pictures, such as scanned pages"


class UnreadableFile(Exception):
    """A file that cannot be converted. The message follows the file's name: "is encrypted. Save a copy…"."""


class ModelVersion(NamedTuple):
    """What a model gets in place of a file: its text in UTF-8, or a scaled picture.

    It is stored, so that a request can be rebuilt exactly after the library that made it has changed.
    """

    content: bytes
    media_type: str = TEXT
    #: What a text file was read as.
    encoding: str | None = None
    #: Of a PDF. One with no text, such as a scan, has empty content.
    pages: int | None = None

    @property
    def text(self) -> str | None:
        return self.content.decode() if self.content and self.media_type == TEXT else None


class PreparedFile(NamedTuple):
    original: File
    #: None if a model gets the original.
    version: ModelVersion | None = None

    @property
    def text(self) -> str | None:
        """None for a file that has no text."""
        if self.version is None:
            is_text = kind_of(self.original.media_type) == "text"
            return decode_text(self.original.content, errors="replace") if is_text else None
        return self.version.text

    def replaced_by(self, text: str) -> "PreparedFile":
        """A text file in place of this one. Only plain text can be changed in place, so another type is renamed."""
        name = self.original.name if self.original.media_type == TEXT else f"{self.original.name}.txt"
        # An empty file has no type that an import could detect.
        return PreparedFile(File(name, text or "\n", TEXT))


class PdfFile(File):
    """A PDF as a model gets it. Its tokens are estimated from its pages."""

    pages: int

    def __init__(self, name: str, content: bytes, pages: int) -> None:
        super().__init__(name, content, "application/pdf")
        self.pages = pages
