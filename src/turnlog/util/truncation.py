"""Truncates text and JSON to a size limit. Byte sizes are those of the compact JSON encoding."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile
from typing import Any

from turnlog.util.json_text import encode

_GAP = "\n[… {} characters are cut here …]\n"


def size_of(value: Any) -> int:
    return len(encode(value))


def fair_shares(sizes: Sequence[int], budget: int) -> list[int]:
    """Fair shares of a budget: what is small gets all it needs, and the large split the rest."""
    shares = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = max(0, min(sizes[index], budget // (len(sizes) - done)))
        budget -= shares[index]
    return shares


def cut_text(text: str, budget: int) -> str:
    """The longest start of a text whose JSON form fits."""
    lengths = range(1, min(len(text), budget) + 1)
    return text[: bisect_right(lengths, budget, key=lambda length: size_of(text[:length]))]


def cut_middle(text: str, max_chars: int) -> str:
    """Remove the middle of a text. More of the end is kept than of the start, since conclusions come last."""
    if len(text) <= max_chars:
        return text
    kept = max(0, max_chars - len(_GAP.format(len(text))))
    start = kept // 3
    return text[:start] + _GAP.format(len(text) - kept) + text[len(text) - kept + start :]


def cut(value: Any, budget: int, size: int | None = None) -> Any:
    """The start of a value, of the same type. It fits any budget of four bytes or more. `size` is its own, if known."""
    if (size or size_of(value)) <= budget:
        return value
    if isinstance(value, str):
        return cut_text(value, budget)
    if isinstance(value, list):
        return value[: _count_fitting((size_of(item) + 1 for item in value), budget - 2)]
    if isinstance(value, dict):
        # Each key is charged for its punctuation and for the smallest value, `null`.
        costs = [size_of(key) + 6 for key in value]
        keys = list(value)[: _count_fitting(costs, budget - 2)]
        sizes = [size_of(value[key]) for key in keys]
        shares = fair_shares(sizes, budget - 2 - sum(costs[: len(keys)]))
        return {key: cut(value[key], share + 4, size) for key, share, size in zip(keys, shares, sizes, strict=True)}
    return None


def _count_fitting(sizes: Iterable[int], budget: int) -> int:
    return sum(1 for _ in takewhile(lambda total: total <= budget, accumulate(sizes)))
