"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Where a cell may begin: some spreadsheets split at a semicolon or a tab even inside quotes, and trim spaces.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def escape_formulas(cell: str) -> str:
    """Put a `'` before anything that a spreadsheet would run as a formula."""
    return _FORMULA.sub("'", cell)


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
