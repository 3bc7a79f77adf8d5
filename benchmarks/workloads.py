"""The workloads: the message of each kind of turn, and its expected result."""

from typing import NamedTuple

from turnlog.testing import call, script


class Workload(NamedTuple):
    message: str
    words: int
    model_calls: int

    @property
    def answer(self) -> str:
        return "".join(f"w{number} " for number in range(self.words))


CHAT = Workload(script({"words": 200}), 200, 1)
TOOLS = Workload(script(*(call("lookup", key=key) for key in "abc"), {"words": 50}), 50, 4)
# 50 tokens a second, as a real model writes.
PACED = Workload(script({"words": 100, "gap_ms": 20}), 100, 1)
LOOKUPS_PER_TURN = 3
