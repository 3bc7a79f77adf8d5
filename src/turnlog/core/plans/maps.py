"""Expands a map step into one step for each item that another step found, or for each step of another map.

The items are the answer's last JSON array, or its listed lines, and the first eight distinct ones are used. Each new
step has the id `STEP/ITEM`, and its item replaces `{item}`. With no items, the step runs as written.
"""

import json
import re
from typing import Any

from turnlog.core.log.plan_events import StepExpanded, StepOutline
from turnlog.core.log.plan_state import StepState
from turnlog.core.plans.parsing import ITEM_SEPARATOR, MAX_ITEMS, TITLE_CHARS
from turnlog.util.json_text import DEFAULT_MAX_DEPTH, clean_text, digest, is_deeper_than, one_line
from turnlog.util.truncation import cut_middle

ITEM_CHARS = 2000
SLUG_CHARS = 32
MAX_DROPPED_SHOWN = 20
SEARCHED_CHARS = 200_000
MAX_ARRAY_CANDIDATES = 200

_ARRAY_START = re.compile(r'\[(?=\s*[-"{\[\]\d])')
_LIST_LINE = re.compile(r"^(?:[-*•]|\d+[.)])[ \t]+(.+)$", re.MULTILINE)
_NAMING_KEYS = ("id", "name", "title")


def expand_over_items(call_id: str, step: StepState, answer: str, source_turn_id: str) -> StepExpanded:
    found = parse_items(answer)
    keys, others = list(found), tuple(edge for edge in step.outline.depends_on if edge != step.outline.map_over)
    kept = {step.step_id + ITEM_SEPARATOR + key: found[key] for key in keys[:MAX_ITEMS]}
    dropped = [one_line(found[key], TITLE_CHARS) for key in keys[MAX_ITEMS:][:MAX_DROPPED_SHOWN]]
    return StepExpanded(
        call_id=call_id,
        step_id=step.step_id,
        steps=tuple(_outline(step, step_id, item, others) for step_id, item in kept.items()),
        items=kept,
        dropped=tuple(dropped),
        dropped_count=len(keys) - len(kept),
        sources=(source_turn_id,),
    )


def expand_over_steps(call_id: str, step: StepState, source: StepExpanded) -> StepExpanded:
    others = tuple(edge for edge in step.outline.depends_on if edge != source.step_id)
    pairs = {step.step_id + one.step_id.removeprefix(source.step_id): one.step_id for one in source.steps}
    items = {step_id: source.items.get(counterpart, "") for step_id, counterpart in pairs.items()}
    outlines = tuple(
        _outline(step, step_id, items[step_id], (counterpart, *others)) for step_id, counterpart in pairs.items()
    )
    return StepExpanded(call_id=call_id, step_id=step.step_id, steps=outlines, items=items, sources=source.sources)


def parse_items(answer: str) -> dict[str, str]:
    """The distinct items of the last JSON array, or else of the list lines, each under a key derived from it."""
    values = _last_array(answer[-SEARCHED_CHARS:])
    found: dict[str, str] = {}
    first_named: dict[str, Any] = {}
    for value in _LIST_LINE.findall(answer) if values is None else values:
        name = _as_text(_name_of(value))
        if normal := " ".join(name.casefold().split()):
            # Two people may share a name, and two ids may differ only in case.
            is_repeat = _is_same(first_named.setdefault(normal, value), value)
            key = _key_for(normal if is_repeat else f"{normal} {digest(value)}")
            found.setdefault(key, cut_middle(_as_text(value), ITEM_CHARS))
    return found


def _is_same(first: Any, other: Any) -> bool:
    """Whether `other` adds nothing to `first` except spacing, or a capital at the start of a word."""
    if isinstance(first, dict) and isinstance(other, dict):
        return all(key in first and _is_same(first[key], value) for key, value in other.items())
    one, another = ([word[0].lower() + word[1:] for word in _as_text(value).split()] for value in (first, other))
    return one == another


def _last_array(text: str) -> list[Any] | None:
    found, end = None, 0
    starts = [match.start() for match in _ARRAY_START.finditer(text)]
    # The first are tried too, since the last may all lie inside one long array.
    for start in starts[:MAX_ARRAY_CANDIDATES] + starts[MAX_ARRAY_CANDIDATES:][-MAX_ARRAY_CANDIDATES:]:
        if start >= end:
            try:
                array, end = json.JSONDecoder().raw_decode(text, start)
            except (ValueError, RecursionError):
                continue
            # An array inside a sentence is not a list of items.
            if text[end:].partition("\n")[0].strip(" `.,}\r") == "" and not _is_citation(array, text[:start]):
                found = found if is_deeper_than(array, DEFAULT_MAX_DEPTH) else array
    return found


def _is_citation(array: list[Any], before: str) -> bool:
    return len(array) == 1 and isinstance(array[0], int) and bool(before.rpartition("\n")[2].strip())


def _name_of(value: Any) -> Any:
    return next((value[key] for key in _NAMING_KEYS if value.get(key)), value) if isinstance(value, dict) else value


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return clean_text(value or "").strip()
    return clean_text(json.dumps(value, ensure_ascii=False))


def _key_for(normal: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", normal)[:SLUG_CHARS].strip("-")
    return slug if slug == normal else f"{slug}-{digest(normal)[:8]}".lstrip("-")


def _outline(mapped: StepState, step_id: str, item: str, depends_on: tuple[str, ...]) -> StepOutline:
    return StepOutline(
        step_id=step_id, title=one_line(item, TITLE_CHARS), depends_on=depends_on, agent=mapped.outline.agent
    )
