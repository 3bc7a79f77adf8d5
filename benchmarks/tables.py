"""Formats figures and Markdown tables."""

from collections.abc import Iterable, Sequence


def figure(value: float) -> str:
    """Two or three digits. No measurement here is more precise."""
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 2 else 2}f}"


def table(headers: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    """Markdown, padded so that it reads in a terminal too. All columns but the first are right-aligned."""
    lines = [headers, *([cell if isinstance(cell, str) else figure(cell) for cell in row] for row in rows)]
    first, *others = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    padded = ([label.ljust(first), *map(str.rjust, cells, others)] for label, *cells in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
