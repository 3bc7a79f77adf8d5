"""Truncates a result to a number of items or bytes. List items are dropped whole, and a marker says which."""

from typing import Any

from turnlog.util.json_text import JsonObject
from turnlog.util.truncation import cut_text, fair_shares, size_of

OMITTED = "_omitted"
MARKER_BYTES = 400
IDS_BYTES = 300
MIN_FIELD_BYTES = 60


def limit_items(value: Any, max_items: int) -> Any:
    """Limits the result if it is a list, or else each list directly inside it."""
    if isinstance(value, dict):
        return {key: limit_items(item, max_items) if isinstance(item, list) else item for key, item in value.items()}
    if isinstance(value, list) and len(value) > max_items:
        return [*value[:max_items], _tail_marker(value, max_items, IDS_BYTES)]
    return value


def shrink(value: Any, budget: int) -> Any:
    """Truncate a JSON value to `budget` bytes, which must be at least MIN_FIELD_BYTES."""
    size = size_of(value)
    if size <= budget:
        return value
    if isinstance(value, str):
        start = cut_text(value, budget - MIN_FIELD_BYTES + 10)
        return f"{start}… [{len(value) - len(start)} more characters omitted]"
    if budget < 2 * MIN_FIELD_BYTES or not isinstance(value, (list, dict)):
        return {OMITTED: f"{size} bytes"}
    return _shrink_list(value, budget) if isinstance(value, list) else _shrink_dict(value, budget)


def _shrink_list(items: list[Any], budget: int) -> list[Any]:
    reserve = min(MARKER_BYTES, max(budget // 4, MIN_FIELD_BYTES + 10))
    capacity = left = budget - reserve - 2
    kept: list[Any] = []
    for item in items:
        size = size_of(item)
        if size >= capacity:
            # Replace an item that can never fit, so that the items after it are kept.
            item = {OMITTED: f"1 item of {size} bytes"} | ({"id": item["id"]} if _has_short_id(item) else {})
            size = size_of(item)
        if size >= left:
            return [*kept, _tail_marker(items, len(kept), reserve - MIN_FIELD_BYTES - 10)]
        kept.append(item)
        left -= size + 1
    return kept


def _shrink_dict(fields: JsonObject, budget: int) -> JsonObject:
    left = budget - MIN_FIELD_BYTES
    sizes: dict[str, int] = {}
    for key, value in fields.items():
        size = size_of(value)
        minimum = size_of(key) + 2 + min(size, MIN_FIELD_BYTES)
        if minimum > left:
            break
        sizes[key], left = size, left - minimum
    shares = fair_shares([max(0, size - MIN_FIELD_BYTES) for size in sizes.values()], left)
    kept = {key: shrink(fields[key], MIN_FIELD_BYTES + share) for key, share in zip(sizes, shares, strict=True)}
    if len(kept) < len(fields):
        kept[OMITTED] = f"{len(fields) - len(kept)} more fields"
    return kept


def _tail_marker(items: list[Any], start: int, ids_budget: int) -> JsonObject:
    count = len(items) - start
    if _is_tail_marker(items[-1]):
        count += items[-1]["count"] - 1
    marker: JsonObject = {OMITTED: "items", "from_index": start, "count": count}
    ids = []
    for item in items[start : start + IDS_BYTES]:
        if not _has_short_id(item) or (ids_budget := ids_budget - size_of(item["id"]) - 1) < 14:
            break
        ids.append(item["id"])
    return marker | {"first_ids": ids} if ids else marker


def _is_tail_marker(item: Any) -> bool:
    return isinstance(item, dict) and item.get(OMITTED) == "items" and isinstance(item.get("count"), int)


def _has_short_id(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("id"), (str, int)) and len(str(item["id"])) <= 100
