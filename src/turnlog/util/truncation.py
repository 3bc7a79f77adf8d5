"""Cutting JSON down to a number of bytes, measured in the encoding that is stored and served."""

from collections.abc import Sequence
from typing import Any

from turnlog.util.json_text import encode

_GAP = "\n[… {} characters are cut here …]\n"


def size_of(value: Any) -> int:
    return len(encode(value))


def share_out(sizes: Sequence[int], budget: int) -> list[int]:
    """Fair shares of a budget: what is small gets all it needs, and the large split the rest."""
    shares = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = max(0, min(sizes[index], budget // (len(sizes) - done)))
        budget -= shares[index]
    return shares


def cut_text(text: str, budget: int) -> str:
    """The longest start of a text whose JSON form fits."""
    fits, too_long = 0, min(len(text), budget) + 1
    while too_long - fits > 1:
        middle = (fits + too_long) // 2
        if size_of(text[:middle]) <= budget:
            fits = middle
        else:
            too_long = middle
    return text[:fits]


def cut_middle(text: str, max_chars: int) -> str:
    """Keeps more of the end than of the start, since that is where a conclusion stands."""
    if len(text) <= max_chars:
        return text
    kept = max(0, max_chars - len(_GAP.format(len(text))))
    start = kept // 3
    return text[:start] + _GAP.format(len(text) - kept) + text[len(text) - kept + start :]


def cut(value: Any, budget: int) -> Any:
    """The start of a value, of the same type. It fits any budget of four bytes or more."""
    if size_of(value) <= budget:
        return value
    if isinstance(value, str):
        return cut_text(value, budget)
    if isinstance(value, list):
        return value[: _count_fitting([size_of(item) + 1 for item in value[:budget]], budget - 2)]
    if isinstance(value, dict):
        # Each key is charged for its punctuation and for the smallest value, `null`.
        costs = [size_of(key) + 6 for key in value]
        keys = list(value)[: _count_fitting(costs, budget - 2)]
        shares = share_out([size_of(value[key]) for key in keys], budget - 2 - sum(costs[: len(keys)]))
        return {key: cut(value[key], share + 4) for key, share in zip(keys, shares, strict=True)}
    return None


def _count_fitting(sizes: Sequence[int], budget: int) -> int:
    for count, size in enumerate(sizes):
        budget -= size
        if budget < 0:
            return count
    return len(sizes)
