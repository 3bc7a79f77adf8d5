"""Regular expressions that are compiled on first use."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._arguments = source, flags

    def __getattr__(self, name: str) -> Any:
        # Python calls this only for a missing attribute, so later uses go straight to the compiled pattern's.
        return vars(self).setdefault(name, getattr(re.compile(*self._arguments), name))


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`, for a pattern that few turns use. Wide Unicode ranges take milliseconds to compile."""
    return cast(re.Pattern[str], _LazyPattern(source, flags))
