"""Reads a PDF's text and counts its pages. It runs in the converter's process.

A model that takes no PDFs gets each page's text, form fields and comments. Pictures, tables' borders and marks such as
strikethrough are left out, and a scanned page gets a note.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import closing

import pypdfium2
from pypdfium2 import raw

from turnlog.core.files.versions import ENCRYPTED, ModelVersion, UnreadableFile

# A scanner's app may stamp its name or a page number on each page.
MAX_STAMP_CHARS = 60
SCANNED_PAGE = "[This page is a picture, and may be scanned. Its content is left out.]"


def read(content: bytes) -> ModelVersion:
    """The version is empty if no page has text."""
    try:
        document = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise UnreadableFile(ENCRYPTED) from None
        raise
    document.init_forms()
    parts, has_text = [], False
    for number, page in enumerate(document, 1):
        with closing(page):
            # PDFium puts this mark in place of a hyphen and the line break after it.
            text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "-\n").strip()
            is_scanned = len(text) <= MAX_STAMP_CHARS and _is_mostly_pictures(page)
            has_text |= bool(text) and not is_scanned
            lines = [f"[Page {number}]", SCANNED_PAGE * is_scanned, text, *_annotations(page)]
        parts.append("\n".join(filter(None, lines)))
    return ModelVersion("\n\n".join(parts).encode() if has_text else b"", pages=len(parts))


def _is_mostly_pictures(page: pypdfium2.PdfPage) -> bool:
    bounds = (picture.get_bounds() for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(area > page.get_width() * page.get_height() / 2)


def _annotations(page: pypdfium2.PdfPage) -> Iterator[str]:
    """Comments and the values of a form's fields, which are not part of the page's text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind == raw.FPDF_ANNOT_WIDGET:
            name, value = (
                _string(getter, page.formenv, annotation)
                for getter in (raw.FPDFAnnot_GetFormFieldName, raw.FPDFAnnot_GetFormFieldValue)
            )
            if value:
                yield f"[Form field {name}: {value}]"
        elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) and (
            comment := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        ):
            yield f"[Comment: {comment}]"
        raw.FPDFPage_CloseAnnot(annotation)


def _string(getter: Callable[..., int], *arguments: object) -> str:
    buffer = ctypes.create_string_buffer(getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), len(buffer))
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0")
