"""Validation of the ids and page cursors that clients send."""

import re

from turnlog.core.errors import Problem, ResourceNotFound

ID = re.compile(r"(?!\.)[A-Za-z0-9._:-]{1,128}")


def require_valid_id(kind: str, name: str) -> str:
    """Return a well-formed id, or raise NotFound. A malformed id must not reach the database, which may reject it."""
    if not ID.fullmatch(name):
        raise ResourceNotFound(kind, name)
    return name


def parse_cursor(cursor: str, count: int) -> tuple[int, ...]:
    if not re.fullmatch("-".join(["[0-9]{1,18}"] * count), cursor):
        raise Problem(422, "invalid_request", "The cursor must be the next_cursor of an earlier page.")
    return tuple(map(int, cursor.split("-")))
