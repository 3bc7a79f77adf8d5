"""Builds records and files of a given size. The last row or page of a document has the word in `LAST`."""

import ctypes
import random
from io import BytesIO
from math import sqrt
from zipfile import ZIP_DEFLATED, ZipFile

import pypdfium2
from PIL import Image
from pypdfium2 import raw

LAST = "Finis"
LINES_PER_PAGE = 45
_OFFICE = "http://schemas.openxmlformats.org"
_LINK_TYPES = f"{_OFFICE}/officeDocument/2006/relationships"
_SHEET_XMLNS = f'xmlns="{_OFFICE}/spreadsheetml/2006/main"'


def orders(count: int) -> list[dict]:
    """Each is about 100 bytes of JSON."""
    return [
        {"id": n, "buyer": f"buyer{n}@shop.test", "cents": n * 7919 % 10_000, "note": f"Leave it at door {n}, please."}
        for n in range(count)
    ]


def pdf(pages: int) -> bytes:
    document, saved = pypdfium2.PdfDocument.new(), BytesIO()
    lines = [" ".join(map(str, order.values())) for order in orders(pages * LINES_PER_PAGE - 1)] + [LAST]
    for start in range(0, len(lines), LINES_PER_PAGE):
        page = document.new_page(612, 792)
        for number, line in enumerate(lines[start : start + LINES_PER_PAGE]):
            text = raw.FPDFPageObj_NewTextObj(document, b"Helvetica", 11)
            raw.FPDFText_SetText(text, (ctypes.c_ushort * (len(line) + 1))(*map(ord, line)))
            raw.FPDFPageObj_Transform(text, 1, 0, 0, 1, 72, 740 - 15 * number)
            raw.FPDFPage_InsertObject(page, text)
        page.gen_content()
    document.save(saved)
    return saved.getvalue()


def spreadsheet(rows: int) -> bytes:
    def link(kind: str, target: str) -> str:
        one = f'<Relationship Id="r" Type="{_LINK_TYPES}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">{one}</Relationships>'

    def cell(place: str, value: int | str) -> str:
        content = f"><v>{value}</v>" if isinstance(value, int) else f' t="inlineStr"><is><t>{value}</t></is>'
        return f'<c r="{place}"{content}</c>'

    def row(number: int, order: dict) -> str:
        cells = (cell(f"{column}{number}", value) for column, value in zip("ABCD", order.values(), strict=False))
        return f'<row r="{number}">{"".join(cells)}</row>'

    data = "".join(row(number, order) for number, order in enumerate([*orders(rows - 1), {"id": LAST}], 1))
    sheets = '<sheets><sheet name="Orders" sheetId="1" r:id="r"/></sheets>'
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{_OFFICE}/package/2006/content-types"/>',
        "_rels/.rels": link("officeDocument", "xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook {_SHEET_XMLNS} xmlns:r="{_LINK_TYPES}">{sheets}</workbook>',
        "xl/_rels/workbook.xml.rels": link("worksheet", "worksheets/1.xml"),
        "xl/worksheets/1.xml": f"<worksheet {_SHEET_XMLNS}><sheetData>{data}</sheetData></worksheet>",
    }
    with ZipFile(saved := BytesIO(), "w", ZIP_DEFLATED) as archive:
        for path, part in parts.items():
            archive.writestr(path, part)
    return saved.getvalue()


def photo(pixels: int) -> bytes:
    """A JPEG of enlarged noise, which compresses about as well as a photo."""
    width = round(sqrt(pixels * 4 / 3))
    noise = Image.frombytes("RGB", (width // 8, width // 10), random.Random(0).randbytes(pixels))
    noise.resize((width, pixels // width)).save(saved := BytesIO(), "JPEG", quality=85)
    return saved.getvalue()
