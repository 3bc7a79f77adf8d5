"""Starts, kills, freezes and thaws servers, and carries requests to them."""

import asyncio
import itertools

from tests.simulation.loop import PROCESS
from tests.simulation.server import Server
from turnlog.core.errors import Problem

REQUEST_TIMEOUT_S = 6
MOST_SERVERS = 2


class Unanswered(Exception):
    """The request may or may not have been carried out."""


class Cluster:
    def __init__(self, world):
        self._world, self._numbers, self._crashes_left = world, itertools.count(1), world.mix.crashes
        self.servers, self.in_charge, self._serving = [], None, []

    def start_server(self):
        self.servers.append(server := Server(f"server{next(self._numbers)}", self._world, self))
        self._serving.append(self._world.loop.spawn(server, server.serve()))

    def raise_if_broken(self):
        for serving in self._serving:
            if serving.done():
                serving.result()

    def reach(self, point, server=None):
        """The server stops at its next wait. Until then it can only compute: a commit or an effect begins with one."""
        world, server = self._world, server or PROCESS.get()
        if point == "before_claim" and world.suffers("claim_fails"):
            server.fails_next_commit = True
        if not (self._crashes_left and server.runs and world.draws(point)):
            return
        self._crashes_left -= 1
        if world.chance.random() >= world.mix.freezes:
            world.note(f"crash {point}", server.name)
            self.kill(server)
        else:
            world.note("fault freeze", server.name, point)
            server.runs = False
            world.start(self._take_over_and_thaw(server))

    def kill(self, server):
        server.runs = False
        self.servers.remove(server)
        self._free_lock(server)
        for answer in server.requests:
            if not answer.done():
                answer.set_result(Unanswered())
        self._world.start(self._replace())

    async def ask(self, request):
        """`request` gets a server's services. Raises Problem, or Unanswered."""
        world = self._world
        while not (up := [server for server in self.servers if server.services and server.runs]):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        # One that stands by has no way here to pass a poke on, so its work waits for a sweep.
        server = self.in_charge if self.in_charge in up and world.chance.random() < 0.9 else world.chance.choice(up)
        server.requests.append(answer := world.loop.create_future())
        world.loop.spawn(server, self._handle(server, request, answer))
        await asyncio.wait([answer], timeout=REQUEST_TIMEOUT_S)
        outcome = answer.result() if answer.done() else Unanswered()
        if isinstance(outcome, Problem) and outcome.status == 503:
            raise Unanswered
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _handle(self, server, request, answer):
        try:
            outcome = await request(server.services)
        except Problem as problem:
            outcome = problem
        except Exception as error:
            self._world.breach("no unexpected error", f"a request raised {error!r}")
            outcome = Unanswered()
        if not answer.done():
            answer.set_result(outcome)

    async def _replace(self):
        await self._world.pause(0.01, 0.3)
        if len(self.servers) < MOST_SERVERS:
            self.start_server()

    async def _take_over_and_thaw(self, server):
        self._free_lock(server)
        await self._replace()
        await self._world.pause(0.05, 0.05, 0.5, 0.5, 7)
        self._world.note("thaw", server.name)
        server.runs = True

    def _free_lock(self, server):
        if self.in_charge is server:
            self.in_charge = None
