"""What people and the vendor do, through the real services. Each notes in the world what it was told."""

import asyncio
import itertools
import json

from tests.simulation import deletions
from tests.simulation.cluster import Unanswered
from tests.simulation.history import is_from_a_client
from tests.simulation.tools import JOB_WAIT_S
from tests.simulation.world import PADDING, Question
from turnlog.core.agents import Admission
from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identity.caller import OWNER
from turnlog.core.log.events import InputRequested, InputResolved, ToolCallFailed, TurnEnd

ON_BUSY = {"send": "queue", "steer": "steer", "interrupt": "interrupt", "send_unless_busy": "reject"}
MOST_TRIES = 20
#: These leave copies of a thread's text, or remove them. What matters is the move after them, so one often follows.
FOLLOWED = ("regenerate", "fork", "erase")


class Clients:
    def __init__(self, world, cluster):
        self._world, self._cluster, self._chance = world, cluster, world.chance
        self._numbers, self._keyed = itertools.count(1), []
        self._thread_ids = [f"t{number}" for number in range(world.mix.threads)]
        self._due_at, self._due = None, None
        world.listeners.append(self._react)
        world.job_listeners.append(lambda job_id: world.start(self._run_job(job_id)))

    async def play(self):
        world, mix = self._world, self._world.mix
        for move in range(mix.moves):
            action = self._chance.choice(["send", *mix.actions, *mix.actions]) if move else "send"
            world.start(self._move(action, self._chance.choice(self._thread_ids)))
            await (world.pause(2 * mix.pace_s) if mix.pace_s else self._after_a_few_events())

    async def _move(self, action, thread_id):
        if action in ON_BUSY:
            await self._send_new(action, thread_id)
        else:
            await getattr(self, f"_{action}")(thread_id)
        if action in FOLLOWED and self._chance.random() < 0.6:
            actions = self._world.mix.actions
            following = self._chance.choice(["send", *actions, *(name for name in actions if name in FOLLOWED)])
            await self._move(following, self._chance.choice([thread_id, *self._thread_ids[-1:] * 2]))

    async def _after_a_few_events(self):
        """So that the next request comes between a runner's last look at the turn and its next decision."""
        self._due_at, self._due = len(self._world.tape) + self._chance.randint(1, 5), self._world.loop.create_future()
        await asyncio.wait([self._due], timeout=0.3)

    async def _insist(self, action, request, *details, tries=MOST_TRIES):
        """The answer, which may be a Problem. None if none came."""
        for _ in range(tries):
            self._world.note(f"action {action}", *details)
            try:
                return await self._cluster.ask(request)
            except Problem as problem:
                self._world.note("refused", action, *details, problem.code)
                return problem
            except Unanswered:
                await self._world.pause(0.2)
        return None

    def _new_text(self, number):
        return f"<m{number}> zm{number}z" + PADDING * (200 if self._world.mix.compacts else 0)

    async def _send_new(self, action, thread_id):
        text = self._new_text(number := next(self._numbers))
        message = Admission(caller=OWNER, thread_id=thread_id, text=text, on_busy=ON_BUSY[action])
        key = f"key-{number}" if self._chance.random() < 0.8 else None
        self._keyed += [(message, key)] if key else []
        answer = await self._send(action, message, key)
        if isinstance(answer, Problem) and not key:
            self._world.turned_away.add(text)

    async def _send_again(self, thread_id):
        if self._keyed:
            await self._send("send_again", *self._chance.choice(self._keyed))

    async def _send(self, action, message, key):
        def request(services):
            return services.turns.send(message, key)

        name = message.text.partition(" ")[0]
        answer = await self._insist(action, request, message.thread_id, name, tries=MOST_TRIES if key else 1)
        if answer and not isinstance(answer, Problem):
            self._world.note("admitted", name, answer.turn.turn_id)
            self._world.admitted[message.text].append(answer.turn)
        return answer

    async def _cancel(self, thread_id):
        """Any recent turn, a step's too."""
        if recent := [entry.turn_id for entry in self._world.tape[-10:] if entry.turn_id]:
            turn_id = self._chance.choice(recent)
            turn = await self._insist("cancel", lambda services: services.turns.cancel(OWNER, turn_id), turn_id)
            if turn and not isinstance(turn, Problem) and turn.status not in ("completed", "failed"):
                self._world.cancelled.add(turn_id)

    async def _edit(self, thread_id):
        await self._redo("edit", thread_id, self._new_text)

    async def _regenerate(self, thread_id):
        await self._redo("regenerate", thread_id, lambda number: None)

    async def _redo(self, action, thread_id, text_for):
        """Of a turn that is queued, running or ended."""
        await self._world.pause(0, 0.05, 0.5)
        openings = [one for one in self._entries(thread_id) if is_from_a_client(one.event) and not one.event.steer]
        if not openings:
            return
        turn_id, number = self._chance.choice(openings[-3:]).turn_id, next(self._numbers)
        key, text = f"redo-{number}", text_for(number)
        on_busy = self._chance.choice(("queue", "queue", "queue", "interrupt"))
        self._world.replaced[key] = turn_id

        def request(services):
            return services.turns.redo(OWNER, turn_id, key, text=text, on_busy=on_busy)

        answer = await self._insist(action, request, turn_id, on_busy)
        if text and answer and not isinstance(answer, Problem):
            self._world.admitted[text].append(answer.turn)

    async def _fork(self, thread_id):
        """At a turn that has ended. The next may be under way."""
        await self._world.pause(0, 1)
        for _ in range(8):
            if ends := [entry for entry in self._entries(thread_id) if isinstance(entry.event, TurnEnd)]:
                break
            await self._world.pause(1)
        else:
            return
        turn_id, fork_id = self._chance.choice(ends).turn_id, f"f{next(self._numbers)}"
        await self._insist("fork", lambda services: services.turns.fork(OWNER, turn_id, fork_id), turn_id, fork_id)
        self._thread_ids.append(fork_id)
        # This makes the original's calls again, in a thread that has only a record of them.
        if self._chance.random() < 0.7:
            await self._regenerate(fork_id)

    async def _erase(self, thread_id):
        """A message, a reply or a result, in the thread where it was written or in a fork."""
        world = self._world
        await world.pause(0, 0.1, 1)
        if not (holders := [entry for entry in self._entries(thread_id) if deletions.secrets_in(entry.event)]):
            return
        messages = [entry for entry in holders if is_from_a_client(entry.event)]
        entry = self._chance.choice(self._chance.choice((holders, messages or holders)))

        def request(services):
            return services.privacy.erase_event(OWNER, thread_id, entry.seq)

        answer = await self._insist("erase", request, thread_id, entry.seq)
        # If the thread was deleted and begun again, the request may have named another event.
        if answer and not isinstance(answer, Problem) and len(self._keys(thread_id)) == 1:
            secrets = sorted(deletions.secrets_in(entry.event))
            world.note("erased", *secrets)
            world.erased = dict.fromkeys(secrets, len(world.requests)) | world.erased
            for detail in deletions.erased_text_left(world):
                world.breach("no erased text is left", detail)

    def _entries(self, thread_id):
        return [entry for entry in (*self._world.copies, *self._world.tape) if entry.thread_id == thread_id]

    def _keys(self, thread_id):
        return {entry.thread_key for entry in self._entries(thread_id)}

    async def _delete(self, thread_id):
        world = self._world
        world.doomed.add(thread_id)
        keys = self._keys(thread_id)
        tries = self._chance.choice((1, MOST_TRIES))

        async def request(services):
            await services.deletion.delete(OWNER, thread_id)
            return True

        answer = await self._insist("delete", request, thread_id, tries=tries)
        if answer is True or isinstance(answer, ResourceNotFound):
            world.note("deleted", thread_id)
            world.deleted |= keys
            for detail in deletions.content_left(world, keys):
                world.breach("deleted means gone", detail)

    def _react(self, entry):
        if len(self._world.tape) == self._due_at:
            self._due.set_result(None)
        match event := entry.event:
            case InputRequested(step_id=None):
                self._world.start(self._answer(event))
            case InputResolved(step_id=None, decision="expire"):
                self._world.note("action expire", event.input_id)
            case ToolCallFailed() if event.error.code == "outcome_unknown" and self._chance.random() < 0.4:
                self._world.start(self._record_outcome(entry.thread_id, event.call_id))

    async def _answer(self, asked):
        question = Question(
            asked.tool, asked.arguments["target"], asked.call_id, asked.why != "policy" or asked.deferred
        )
        self._world.questions[asked.input_id] = question
        # Two people may decide at once, or nobody.
        for decision in self._chance.choices(("approve", "reject"), (3, 1), k=self._chance.choice((0, *[1] * 6, 2, 2))):
            self._world.start(self._decide(asked.input_id, question, decision))

    async def _decide(self, input_id, question, decision):
        await self._world.pause(*[0.02, 0.2] * 5, 3)
        question.said_yes |= decision == "approve"
        answer = await self._insist(
            decision, lambda services: services.inputs.decide(OWNER, input_id, decision), input_id
        )
        if answer and not isinstance(answer, Problem):
            question.accepted.add(decision)
        elif answer and answer.code == "input_settled":
            question.refused.add(decision)
        if "reject" in question.accepted and self._chance.random() < 0.2:
            question.overruled = True
            await self._insist(
                "run_after_all", lambda services: services.inputs.run_after_all(OWNER, input_id), input_id
            )

    async def _record_outcome(self, thread_id, call_id):
        await self._world.pause(0.01, 0.2)
        happened = any(effect.call_id == call_id for effect in self._world.effects)
        if not happened:
            self._world.disowned.add(call_id)

        def request(services):
            return services.threads.record_outcome(OWNER, thread_id, call_id, happened, None)

        await self._insist("record_outcome", request, call_id, happened)

    async def _run_job(self, job_id):
        """Reports come before the submit has returned, twice, against each other, too late, or never."""
        for _ in range(self._chance.choice((0, 1, 1, 1, 2, 2, 3))):
            status = self._chance.choice(("running", "completed", "completed", "failed"))
            self._world.start(self._report(job_id, status))

    async def _report(self, job_id, status):
        await self._world.pause(*[0.005, 0.3] * 5, 2 * JOB_WAIT_S)
        delivery = f"{status} {job_id}"
        body = json.dumps({"delivery": delivery, "status": status}).encode()
        is_news = await self._insist(
            "callback", lambda services: services.jobs.take("vendor", job_id, body, {}), delivery
        )
        if isinstance(is_news, bool) and status != "running":
            self._world.reports[job_id].append((delivery, is_news))
