"""Reports an exception in a check as one more problem.

Damaged data can make any check raise, and the others must still run.
"""

from collections.abc import Iterator

from pydantic import ValidationError

from turnlog.core.errors import StoreDamaged, StoreUnavailable
from turnlog.util.json_text import one_line

MAX_CAUSE_CHARS = 200


def guarded(what: str, check: Iterator[str]) -> Iterator[str]:
    try:
        yield from check
    except Exception as error:
        yield f"{what} cannot be read: {cause_of(error)}"


def cause_of(error: Exception) -> str:
    match error:
        case ValidationError():
            # Its own text would quote the content.
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])) or error.title}: {first['msg']}"
        case KeyError():
            cause = f"{error} is missing"
        case StoreUnavailable():
            cause = error.cause
        case StoreDamaged():
            cause = error.what
        case _:
            cause = str(error) or type(error).__name__
    return one_line(cause, MAX_CAUSE_CHARS)
