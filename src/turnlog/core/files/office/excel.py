"""Converts an Excel workbook (`.xlsx`) to one CSV table for each sheet, from A1.

Numbers keep their formats (`00501`, `7.5%`), and dates are ISO 8601. Hidden sheets, rows and columns are included and
named, as are comments and text boxes. A formula gives its saved result, or else its text. Charts and pictures are left
out with a note, and colours, fonts and links' addresses without one.
"""

import csv
import re
from collections.abc import Iterator
from io import StringIO
from xml.etree.ElementTree import Element, SubElement

import anydoc

from turnlog.core.files.office.package import Package, namespace_of, text_in
from turnlog.core.files.versions import ModelVersion
from turnlog.util.units import MIB

# A sheet is changed as text, since its tree would take twenty times the memory.
_HIDDEN = re.compile(rb'(<(?:\w+:)?(row|col) [^>]*?)hidden="(?:1|true)"([^>]*)')
_PLACE = re.compile(rb' (r|min|max)="(\d+)"')
_NO_RESULT = re.compile(rb'<((?:\w+:)?)c (r="\w+")([^>]*)><\1f\b[^>]*>([^<]*)</\1f>(?:<\1v ?/>|<\1v></\1v>)?</\1c>')
_PRINT_CODES = re.compile(r'&(?:"[^"]*"|K\w{6}|\d+|.)')
_ROWS_START = re.compile(rb"<((?:\w+:)?)sheetData>")
# anydoc drops empty rows and columns before the first value, so the first cell gets this one unless it has its own.
_ORIGIN = "\ufdd0"
# It also turns line breaks and no-break spaces into spaces, and leaves Excel's escapes, such as `_x000D_`, as they are.
# Each character has the ways to write it, and a placeholder: a noncharacter, which no user's text has.
_CR, _LF = rb"(?:\r|&#(?:13|x0*d);|_x000D_)", rb"(?:\n|&#(?:10|x0*a);|_x000A_)"
_SPELLINGS = {
    "\n": rb"%s*%s|%s" % (_CR, _LF, _CR),
    "\xa0": rb"\xc2\xa0|&#(?:160|x0*a0);",
    "\t": rb"_x0009_",
    "_": rb"_x005F_",
}
_PLACEHOLDERS = {ord(_ORIGIN) + number: character for number, character in enumerate(_SPELLINGS, 1)}
_SPELLING = re.compile(b"|".join(b"(%s)" % spelling for spelling in _SPELLINGS.values()), re.IGNORECASE)
# A string, or a formula's result that is one, if it may have such a character.
_STRING = re.compile(
    rb"(<(?:\w+:)?t(?: [^>/]*)?>"
    rb'|t="str"[^>/]*>\s*(?:<(?:\w+:)?f\b[^>]*>(?:[^<]*</(?:\w+:)?f>)?\s*)?<(?:\w+:)?v\b[^>/]*>)'
    rb"(?=[^<]*?(?:[\r\n\xa0]|&#|_x))([^<]*)"
)
# anydoc needs about fifty times a sheet's size in memory, so it gets a block of rows at a time.
BLOCK_BYTES = 4 * MIB

# Built-in formats of East Asian versions of Excel, which anydoc would show as plain numbers.
_DATE_FORMATS = {
    **dict.fromkeys((*range(27, 32), 36, *range(50, 55), 57, 58), "yyyy-mm-dd"),
    **dict.fromkeys((32, 33), "h:mm:ss"),
    **dict.fromkeys((34, 35, 55, 56), "yyyy-mm-dd h:mm:ss"),
}


def read(content: bytes) -> ModelVersion:
    package = Package(content)
    _define_date_formats(package)
    for path in package.related(package.main, "sharedStrings", "worksheet"):
        package.parts[path] = _STRING.sub(_with_placeholders, package.parts[path])
    with package.editing(package.main) as workbook:
        sheets = [_Sheet(package, entry) for entry in workbook.iterfind("{*}sheets/{*}sheet")]
    while any(sheet.has_more for sheet in sheets):
        package.parts.update({sheet.path: sheet.next_block() for sheet in sheets})
        tables = _tables(package.to_document("xlsx"), sheets[0].name)
        for sheet in sheets:
            sheet.add(tables.pop(sheet.name, None))
        if tables:
            raise ValueError("a table belongs to no sheet")
    return ModelVersion("\n".join(sheet.text for sheet in sheets).rstrip("\n").encode())


class _Sheet:
    def __init__(self, package: Package, entry: Element) -> None:
        """Also makes the workbook's entry for the sheet visible."""
        self.name, self.path = entry.attrib["name"], package.target(package.main, entry)
        is_hidden = entry.attrib.pop("state", "visible") != "visible"
        remarks = [f"Sheet: {self.name}{' (hidden)' * is_hidden}", *_reveal(package, self.path)]
        self._xml, self._rows_written, self._prefix = package.parts[self.path], 0, b""
        # A chart's sheet has no rows.
        self._start = self._position = self._end = len(self._xml)
        if rows := _ROWS_START.search(self._xml):
            self._prefix, self._start, self._position = rows[1], rows.end(), rows.end()
            self._end = self._xml.rindex(b"</%ssheetData>" % self._prefix)
        package.parts[self.path] = self._xml[: self._start] + self._xml[self._end :]
        self._text = StringIO()
        self._text.writelines(f"[{remark}]\n" for remark in [*remarks, *_remarks(package, self.path)])

    @property
    def has_more(self) -> bool:
        return self._position < self._end

    @property
    def text(self) -> str:
        return self._text.getvalue().replace(_ORIGIN, "")

    def next_block(self) -> bytes:
        """The sheet's XML with only the next rows."""
        xml, prefix, start, row = self._xml, self._prefix, self._position, self._rows_written + 1
        if not self.has_more:
            return xml[: self._start] + xml[self._end :]
        cut = xml.find(b"<%srow " % prefix, start + BLOCK_BYTES, self._end)
        self._position = self._end if cut < 0 else cut
        cell = _text_cell(prefix, b'r="A%d"' % row, _ORIGIN.encode())
        origin = b'<%srow r="%d">%s</%srow>' % (prefix, row, cell, prefix)
        # What follows the rows has the merged ranges, which may lie outside a block.
        is_whole = (start, self._position) == (self._start, self._end)
        ending = xml[self._end :] if is_whole else b"</%ssheetData></%sworksheet>" % (prefix, prefix)
        return xml[: self._start] + origin + xml[start : self._position] + ending

    def add(self, table: anydoc.Table | None) -> None:
        rows = [[_cell_text(slot) for slot in row] for row in table.grid] if table else []
        if rows != [[_ORIGIN]]:
            csv.writer(self._text, lineterminator="\n").writerows(rows)
            self._rows_written += len(rows)


def _with_placeholders(string: re.Match[bytes]) -> bytes:
    return string[1] + _SPELLING.sub(lambda found: chr(ord(_ORIGIN) + (found.lastindex or 0)).encode(), string[2])


def _define_date_formats(package: Package) -> None:
    for path in package.related(package.main, "styles"):
        with package.editing(path) as styles:
            if (formats := styles.find("{*}numFmts")) is None:
                styles.insert(0, formats := Element(f"{namespace_of(styles)}numFmts"))
            for number in _DATE_FORMATS.keys() - {int(defined.attrib["numFmtId"]) for defined in formats}:
                tag = f"{namespace_of(styles)}numFmt"
                SubElement(formats, tag, numFmtId=str(number), formatCode=_DATE_FORMATS[number])


def _reveal(package: Package, path: str) -> list[str]:
    """Make anydoc read all of a sheet. Returns remarks on what the user does not see."""
    hidden: dict[bytes, list[list[int]]] = {b"row": [], b"col": []}

    def unhide(match: re.Match[bytes]) -> bytes:
        tag, ranges = match[1] + match[3], hidden[match[2]]
        if numbers := sorted(int(number) for _, number in _PLACE.findall(tag)):
            first = ranges.pop()[0] if ranges and ranges[-1][1] == numbers[0] - 1 else numbers[0]
            ranges.append([first, numbers[-1]])
        return tag

    def show_formula(match: re.Match[bytes]) -> bytes:
        # A formula whose result is an empty string has this type.
        return match[0] if b't="str"' in match[3] else _text_cell(match[1], match[2], b"=" + match[4])

    sheet = package.parts[path]
    sheet = _HIDDEN.sub(unhide, sheet) if b"hidden=" in sheet else sheet
    # A file that a library wrote has no results until a spreadsheet program saves it.
    package.parts[path] = _NO_RESULT.sub(show_formula, sheet) if b"f>" in sheet else sheet
    return [
        f"Hidden {name}, by number: " + ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in ranges)
        for name, ranges in (("rows", hidden[b"row"]), ("columns", hidden[b"col"]))
        if ranges
    ]


def _text_cell(prefix: bytes, reference: bytes, text: bytes) -> bytes:
    return b'<%sc %s t="str"><%sv>%s</%sv></%sc>' % (prefix, reference, prefix, text, prefix, prefix)


def _remarks(package: Package, path: str) -> Iterator[str]:
    """What a sheet has besides its cells."""
    for margin in package.parse(path).iterfind("{*}headerFooter/*"):
        if text := " ".join(_PRINT_CODES.sub(lambda code: "&" if code[0] == "&&" else " ", margin.text or "").split()):
            yield f"Page {'header' if margin.tag.endswith('Header') else 'footer'}: {text}"
    for part in package.related(path, "comments"):
        for comment in package.parse(part).iterfind(".//{*}comment"):
            yield f"Comment on {comment.get('ref')}: {text_in(comment)}"
    for part in package.related(path, "drawing"):
        yield from (f"Text box: {text}" for box in package.parse(part).iterfind(".//{*}sp") if (text := text_in(box)))
        if package.related(part, "chart", "image"):
            yield "Its charts and pictures are left out."


def _tables(document: anydoc.Document, first_name: str) -> dict[str, anydoc.Table]:
    """By their sheet's name. A workbook with one sheet has no heading."""
    tables, name = {}, first_name
    for block in document.blocks:
        if block.kind == "heading":
            name = _block_text(block)
        elif table := block.table:
            tables[name] = table
    return tables


def _cell_text(slot: anydoc.CellSlot) -> str:
    return "\n".join(map(_block_text, cell.blocks)).translate(_PLACEHOLDERS) if (cell := slot.cell) else ""


def _block_text(block: anydoc.Block) -> str:
    return "".join(map(_inline_text, block.content or ()))


def _inline_text(inline: anydoc.Inline) -> str:
    if inline.kind == "checkbox":
        return "[x]" if inline.checked else "[ ]"
    return "\n" if inline.kind == "line_break" else inline.text or "".join(map(_inline_text, inline.content or ()))
