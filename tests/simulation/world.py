"""All that is known outside the store: what tools really did, what the model saw, and what clients were told."""

import asyncio
import itertools
import re
from collections import Counter, defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.simulation.loop import PROCESS, Loop
from tests.simulation.mix import Mix
from turnlog.core.log.events import EventData

#: Names a client's message. The model repeats it in each call's target and each step's goal.
MESSAGE = re.compile(r"<m\d+>")
#: A word that is written once: in a message (`zm1z`), or in a reply or a result (`zr1z`).
#: The model repeats one only in a summary, so every other copy is the server's.
SECRET = re.compile(r"z[mr]\d+z")
#: Repeated to make a text long.
PADDING = " and so on"
#: The thread that the current task runs, and its fencing token.
RUNNER = ContextVar("runner")


class Effect(NamedTuple):
    tool: str
    target: str
    call_id: str
    key: str


class Entry(NamedTuple):
    """An event, as it was at its commit. `token` is that of the thread's runner in the process which wrote it."""

    thread_key: int
    thread_id: str
    turn_id: str | None
    seq: int
    event: EventData
    token: int


class Request(NamedTuple):
    """A request to the model. `position` is the length of the tape when it was sent."""

    thread_key: int
    position: int
    secrets: set[str]


@dataclass
class Question:
    """An input, and what its person did about it."""

    tool: str
    target: str
    call_id: str
    #: A yes to it is a yes to a second effect: it names a doubt, or starts a new turn.
    allows_repeat: bool
    said_yes: bool = False
    #: The decisions that the server acknowledged, and those that it refused.
    accepted: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)
    overruled: bool = False

    @property
    def permits(self):
        return self.overruled or (self.said_yes and "reject" not in self.accepted and "approve" not in self.refused)


class World:
    def __init__(self, chance):
        self.chance, self.mix, self.loop = chance, Mix.draw(chance), Loop(chance)
        self.has_faults = True
        self.trace, self.counts, self.breaches = [], Counter(), []
        #: Each event that was ever committed, those of deleted threads too. Forks' copies are kept apart.
        self.tape: list[Entry] = []
        self.copies: list[Entry] = []
        #: These hear of each entry on the tape, and of each job that is submitted.
        self.listeners, self.job_listeners = [], []
        self._errands = []
        self.effects: list[Effect] = []
        #: For each of the model's answers, the messages that its request held.
        self.answers: dict[str, set[str]] = {}
        self.requests: list[Request] = []
        #: For each thread, the highest fencing token that a runner has had.
        self.newest_tokens = Counter()
        #: For each message, the turns that it was acknowledged with.
        self.admitted = defaultdict(list)
        self.turned_away, self.cancelled = set(), set()
        self.questions: dict[str, Question] = {}
        #: The calls that a person has declared not to have happened.
        self.disowned = set()
        #: For each job, its final reports that were acknowledged, and whether each was said to be news.
        self.reports = defaultdict(list)
        #: The ids of the threads that someone asked to delete, and the keys of those that were said to be gone.
        self.doomed, self.deleted = set(), set()
        #: For the idempotency key of each edit and regenerate, the turn that it replaces.
        self.replaced: dict[str, str] = {}
        #: For each secret that was said to be erased, how many requests the model had been sent by then.
        self.erased: dict[str, int] = {}
        #: Set when the seed has come to rest.
        self.history = None
        self._secret_numbers = itertools.count(1)

    def new_secret(self):
        return f"zr{next(self._secret_numbers)}z"

    def note(self, what, *details):
        self.counts[what] += 1
        self.trace.append((self.loop.now, PROCESS.get(self.loop.outside).name, what, details))

    def breach(self, invariant, detail):
        self.breaches.append((invariant, detail))
        self.note("BREACH", invariant, detail)

    def draws(self, fault):
        return self.has_faults and fault in self.mix.rates and self.chance.random() < self.mix.rates[fault]

    def suffers(self, fault):
        if happens := self.draws(fault):
            self.note(f"fault {fault}")
        return happens

    def record(self, entry, *, is_copy=False):
        if is_copy:
            self.copies.append(entry)
            self.note("copy", entry)
            return
        self.tape.append(entry)
        self.note("event", entry)
        for listener in self.listeners:
            listener(entry)

    def start(self, errand):
        """Something that goes on outside every server, and that the seed waits for."""
        self._errands.append(self.loop.spawn(self.loop.outside, errand))

    @property
    def is_quiet(self):
        for errand in [errand for errand in self._errands if errand.done()]:
            self._errands.remove(errand)
            errand.result()
        return not self._errands

    async def pause(self, *scales_s):
        await asyncio.sleep(self.chance.random() * self.chance.choice(scales_s))
