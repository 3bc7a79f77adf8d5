"""Takes a guard out of a function's source, in this process's memory alone, and looks for a seed that misses it."""

import __future__

import inspect
import random
import textwrap
from collections.abc import Callable
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import NamedTuple

from tests.simulation.mix import Mix
from tests.simulation.seed import simulate

MOST_TRIES = 500


class Guard(NamedTuple):
    name: str
    #: A function, a text in it, and what to put in that text's place.
    cut: tuple[Callable, str, str]
    #: The invariant that its removal must break. Others may break too.
    upholds: str
    #: To save time, only the seeds that have these features are tried.
    shows_with: str = ""

    @contextmanager
    def removed(self):
        function, text, replacement = self.cut
        source, code, defined = inspect.getsource(function), function.__code__, {}
        if source.count(text) != 1:
            raise LookupError(f"{function.__qualname__} has changed. Say in guards.py where {self.name} is now.")
        source = textwrap.dedent(source.replace(text, replacement)).removeprefix("@property\n")
        changed = compile(source, f"<without {self.name}>", "exec", __future__.annotations.compiler_flag)
        exec(changed, function.__globals__, defined)
        function.__code__ = defined[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = code

    def first_catch(self):
        """The seed, how many were tried, and the breach. None if there is none."""
        wanted = set(self.shows_with.split())
        seeds = (seed for seed in range(1000 * MOST_TRIES) if wanted <= _features_of(seed))
        with self.removed():
            for tries, seed in enumerate(islice(seeds, MOST_TRIES), 1):
                if detail := dict(reversed(simulate(seed).breaches)).get(self.upholds):
                    return seed, tries, detail
        return None


@cache
def _features_of(seed):
    return Mix.draw(random.Random(seed)).features
