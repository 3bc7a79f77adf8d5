"""What one seed is made of. Each leaves most features out, so that those which it has meet often."""

from dataclasses import dataclass
from typing import get_args

from turnlog.core.tools.crash_points import Point

POINTS = (*get_args(Point), "before_commit", "after_commit", "any_moment")
STORE_FAULTS = ("commit_fails", "commit_seems_to_fail", "read_fails", "claim_fails")
MODEL_FAULTS = ("model_fails", "model_stalls", "model_refuses")
TOOL_FAULTS = ("tool_refuses", "tool_asks_for_a_delay", "tool_loses_its_answer", "tool_hangs")
HANDING_ON = ("plan", "delegate")
TOOLS = ("look", "search", "put", "mail", "charge", "text", "pay", "post", "wipe", "render", *HANDING_ON)
#: What a client does beside queueing messages.
ACTIONS = ("steer", "interrupt", "send_unless_busy", "send_again", "cancel", "delete")
ACTIONS += ("edit", "regenerate", "fork", "erase")

#: These come up so often that a rate like the others' would spend every fault before any call is made.
FREQUENT = {"before_commit", "after_commit", "any_moment", *STORE_FAULTS} - {"claim_fails"}
#: And these so seldom that they need more.
RARE = ("input_stored", "steps_decided", "steps_stored", "report_stored", "thread_closed", "thread_emptied")


@dataclass(frozen=True)
class Mix:
    moves: int
    threads: int
    #: The mean pause between two of the clients' moves. With none, a move comes hard on the heels of a commit.
    pace_s: float | None
    #: The most that a commit takes, and a reply. With slow commits and quick replies, turns move in step.
    commit_s: float
    reply_s: float
    #: As on PostgreSQL, other work runs during a read.
    reads_wait: bool
    #: Which limit on money is tight, if any.
    budget: str | None
    #: The model takes one call at a time, and a plan two steps.
    is_narrow: bool
    #: Messages are long and the model's window is small, so a turn or two fill it.
    compacts: bool
    tools: list[str]
    actions: list[str]
    #: The chance of each fault, each time that it could happen.
    rates: dict[str, float]
    #: How many times a process may be killed or frozen.
    crashes: int
    #: The share of those that are freezes.
    freezes: float

    @property
    def favourite(self):
        """The tool that the model calls most, so that turns and steps often reach for it at once."""
        return next((name for name in self.tools if name not in HANDING_ON), None)

    @property
    def features(self):
        others = {
            "budget": self.budget,
            "compacts": self.compacts,
            "shared_budget": self.budget == "user_day_usd" and self.threads > 1,
            "many_moves": self.moves > 3,
            "mostly_freezes": self.freezes > 0.5,
            "races": self.pace_s is None,
            "one_thread": self.threads == 1,
            "slow_model": self.reply_s > self.commit_s,
            f"mostly_{self.favourite}": True,
        }
        faults = [name for name in self.rates if self.crashes or name not in POINTS]
        faults += [f"often_{name}" for name in faults if self.rates[name] > (0.05 if name in FREQUENT else 0.2)]
        return {*self.tools, *self.actions, *faults, *(name for name, is_on in others.items() if is_on)}

    @classmethod
    def draw(cls, chance):
        def some(names, share):
            return [name for name in names if chance.random() < share]

        (most_moves,) = chance.choices((3, 8, 30), (82, 17, 1))
        faults = some(POINTS, 0.4) + some(STORE_FAULTS + MODEL_FAULTS + TOOL_FAULTS, 0.25)
        rates = {name: chance.choice((0.1, 0.4)) / (4 if name in FREQUENT else 1) for name in faults}
        return cls(
            moves=chance.randint(most_moves // 3 + 1, most_moves),
            threads=chance.choice((1, 1, 2, 3)),
            pace_s=chance.choice((None, None, None, 0.002, 0.03, 0.3)),
            commit_s=chance.choice((0.001, 0.02)),
            reply_s=chance.choice((0.001, 0.1)),
            reads_wait=chance.random() < 0.3,
            budget=chance.choice((None, None, None, "turn_usd", "user_day_usd")),
            is_narrow=chance.random() < 0.2,
            compacts=chance.random() < 0.2,
            tools=chance.sample(TOOLS, chance.choice((1, 2, 2, 3, 5))),
            actions=some(ACTIONS, chance.choice((0.15, 0.4))),
            rates=rates | dict.fromkeys(some(RARE, 0.4), 0.7),
            crashes=chance.randint(0, most_moves),
            freezes=chance.choice((0.1, 0.1, 0.1, 0.8)),
        )
