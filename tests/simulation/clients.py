"""Simulated users and job vendor. They call the real services, and record each response in the world."""

import asyncio
import itertools
import json
from dataclasses import replace

from tests.simulation import deletions
from tests.simulation.cluster import NoResponse
from tests.simulation.history import is_client_message
from tests.simulation.scenario import DELEGATING_TOOLS, RECONCILED_TOOLS
from tests.simulation.tools import JOB_WAIT_S
from tests.simulation.world import PADDING, InputRecord
from turnlog.core.agents import Admission
from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identity.caller import OWNER
from turnlog.core.log.events import EventErased, InputRequested, InputResolved, ToolCallFailed, TurnEnd
from turnlog.core.threads.calls import CallRequest
from turnlog.features.privacy.service import PrivacyService

ON_BUSY = {"send": "queue", "steer": "steer", "interrupt": "interrupt", "send_unless_busy": "reject"}
MAX_ATTEMPTS = 20
#: These actions copy or erase a thread's text. Bugs show in the next action, so one is often run right after.
COPY_ACTIONS = ("regenerate", "fork", "erase")
#: These actions can change what should follow a check.
RACING_ACTIONS = ("cancel", "forbid", "interrupt", "edit", "fork", "erase", "delete")


class Clients:
    def __init__(self, world, cluster):
        self._world, self._cluster, self._rng = world, cluster, world.rng
        self._numbers, self._keyed = itertools.count(1), []
        self._thread_ids = [f"t{number}" for number in range(world.scenario.threads)]
        self._due_at, self._due = None, None
        world.listeners.append(self._react)
        world.job_listeners.append(lambda job_id: world.start(self._run_job(job_id)))
        world.check_listeners.append(self._race_check)

    async def run(self):
        world, scenario = self._world, self._world.scenario
        for index in range(scenario.action_count):
            action = self._rng.choice(["send", *scenario.actions, *scenario.actions]) if index else "send"
            world.start(self._perform(action, self._rng.choice(self._thread_ids)))
            await (world.pause(2 * scenario.pace_s) if scenario.pace_s else self._wait_for_events())

    async def _perform(self, action, thread_id):
        if action in ON_BUSY:
            await self._send_new(action, thread_id)
        else:
            await getattr(self, f"_{action}")(thread_id)
        if action in COPY_ACTIONS and self._rng.random() < 0.6:
            actions = self._world.scenario.actions
            following = self._rng.choice(["send", *actions, *(name for name in actions if name in COPY_ACTIONS)])
            await self._perform(following, self._rng.choice([thread_id, *self._thread_ids[-1:] * 2]))

    async def _wait_for_events(self):
        """Makes the next request arrive between a runner's last read of the turn and its next decision."""
        self._due_at, self._due = len(self._world.event_log) + self._rng.randint(1, 5), self._world.loop.create_future()
        await asyncio.wait([self._due], timeout=0.3)

    async def _request(self, action, request, *details, attempts=MAX_ATTEMPTS):
        """Retries until there is a response, and returns it. It may be a Problem, or None if every attempt failed."""
        for _ in range(attempts):
            self._world.add_trace(f"action {action}", *details)
            try:
                return await self._cluster.send(request)
            except Problem as problem:
                self._world.add_trace("refused", action, *details, problem.code)
                return problem
            except NoResponse:
                await self._world.pause(0.2)
        return None

    def _new_text(self, number):
        return f"<m{number}> zm{number}z" + PADDING * (200 if self._world.scenario.compacts else 0)

    async def _send_new(self, action, thread_id):
        text = self._new_text(number := next(self._numbers))
        message = Admission(caller=OWNER, thread_id=thread_id, text=text, on_busy=ON_BUSY[action])
        if self._world.scenario.hands_off and self._rng.random() < 0.6:
            agent, choice = (
                self._rng.choice(("default", "default", "legal")),
                self._rng.choice(("named", "named", "switch")),
            )
            message = replace(message, agent=agent, agent_choice=choice)
        key = f"key-{number}" if self._rng.random() < 0.8 else None
        self._keyed += [(message, key)] if key else []
        answer = await self._send(action, message, key)
        if isinstance(answer, Problem) and not key:
            self._world.rejected_messages.add(text)

    async def _send_again(self, thread_id):
        if self._keyed:
            await self._send("send_again", *self._rng.choice(self._keyed))

    async def _send(self, action, message, key):
        def request(services):
            return services.turns.send(message, key)

        name = message.text.partition(" ")[0]
        answer = await self._request(action, request, message.thread_id, name, attempts=MAX_ATTEMPTS if key else 1)
        if answer and not isinstance(answer, Problem):
            self._world.add_trace("admitted", name, answer.turn.turn_id)
            self._world.admitted[message.text].append(answer.turn)
        return answer

    async def _cancel(self, thread_id):
        """Cancels a recent turn, which may be a step's."""
        if recent := [entry.turn_id for entry in self._world.event_log[-10:] if entry.turn_id]:
            await self._cancel_turn(self._rng.choice(recent))

    async def _cancel_turn(self, turn_id):
        turn = await self._request("cancel", lambda services: services.turns.cancel(OWNER, turn_id), turn_id)
        if turn and not isinstance(turn, Problem) and turn.status not in ("completed", "failed"):
            self._world.cancelled.add(self._latest_turn_of(turn_id))

    def _latest_turn_of(self, turn_id):
        """A cancel of a deferred call from code stops the turn that its approval started."""
        log = self._world.event_log
        opening = next((entry for entry in log if entry.turn_id == turn_id), None)
        if not (opening and opening.event.command.direct_call):
            return turn_id
        return [entry.turn_id for entry in log if entry.thread_key == opening.thread_key and entry.turn_id][-1]

    async def _call(self, thread_id):
        """Calls a tool from code. The caller repeats its key, at once or later, as if it had been restarted."""
        if tools := [name for name in self._world.scenario.tools if name not in DELEGATING_TOOLS]:
            request = CallRequest(OWNER, self._rng.choice(tools), {"target": f"<c{next(self._numbers)}>"})
            for delay_s in (0, *self._rng.choices((0, 0.1, 4), k=self._rng.randint(0, 2))):
                self._world.start(self._call_with_key(request, delay_s))

    async def _call_with_key(self, request, delay_s):
        await self._world.pause(delay_s)
        key = request.arguments["target"]
        answer = await self._request("call", lambda services: services.calls.call(request, key), request.tool, key)
        if answer and not isinstance(answer, Problem):
            self._world.keyed_calls[key].add(answer.turn.turn_id)

    async def _forbid(self, thread_id):
        """Forbids a tool that has a reconciler: `refund` through a fact that its rule reads, others by disabling."""
        world = self._world
        await world.pause(0, 1)
        if not (tools := [name for name in world.scenario.tools if name in RECONCILED_TOOLS]):
            return
        world.forbid_requested.add(name := self._rng.choice(tools))
        if name == "refund" or await self._request("forbid", lambda one: one.tools.switch(OWNER, name, False), name):
            world.add_trace("forbidden", name)
            world.forbidden.setdefault(name, len(world.event_log))

    def _race_check(self, thread_id, turn_id, call_id):
        """Acts while a reconciler runs, or just after."""
        world = self._world
        if self._rng.random() < 0.3:
            world.start(self._record_outcome(thread_id, call_id))
        actions = [name for name in world.scenario.actions if name in RACING_ACTIONS]
        if actions and world.faults_enabled and self._rng.random() < 0.3:
            world.start(self._act_during_check(self._rng.choice(actions), thread_id, turn_id))

    async def _act_during_check(self, action, thread_id, turn_id):
        await self._world.pause(0.005, 0.1)
        if action == "cancel":
            await self._cancel_turn(turn_id)
        else:
            await self._perform(action, thread_id if thread_id in self._thread_ids else self._thread_ids[0])

    async def _edit(self, thread_id):
        await self._redo("edit", thread_id, self._new_text)

    async def _regenerate(self, thread_id):
        await self._redo("regenerate", thread_id, lambda number: None)

    async def _redo(self, action, thread_id, text_for):
        """Edits or regenerates a turn, which may be queued, running or ended."""
        await self._world.pause(0, 0.05, 0.5)
        openings = [one for one in self._entries(thread_id) if is_client_message(one.event) and not one.event.steer]
        if not openings:
            return
        turn_id, number = self._rng.choice(openings[-3:]).turn_id, next(self._numbers)
        key, text = f"redo-{number}", text_for(number)
        on_busy = self._rng.choice(("queue", "queue", "queue", "interrupt"))
        self._world.replaced[key] = turn_id

        def request(services):
            return services.turns.redo(OWNER, turn_id, key, text=text, on_busy=on_busy)

        answer = await self._request(action, request, turn_id, on_busy)
        if text and answer and not isinstance(answer, Problem):
            self._world.admitted[text].append(answer.turn)

    async def _fork(self, thread_id):
        """Forks at a turn that has ended. The next turn may be running."""
        await self._world.pause(0, 1)
        for _ in range(8):
            if ends := [entry for entry in self._entries(thread_id) if isinstance(entry.event, TurnEnd)]:
                break
            await self._world.pause(1)
        else:
            return
        turn_id, fork_id = self._rng.choice(ends).turn_id, f"f{next(self._numbers)}"
        await self._request("fork", lambda services: services.turns.fork(OWNER, turn_id, fork_id), turn_id, fork_id)
        self._thread_ids.append(fork_id)
        # This repeats the original's calls in the fork, which has only a record of them.
        if self._rng.random() < 0.7:
            await self._regenerate(fork_id)

    async def _erase(self, thread_id):
        """Erases a message, a reply or a result, in its original thread or in a fork."""
        world = self._world
        await world.pause(0, 0.1, 1)
        if not (holders := [entry for entry in self._entries(thread_id) if deletions.secrets_in(entry.event)]):
            return
        messages = [entry for entry in holders if is_client_message(entry.event)]
        entry = self._rng.choice(self._rng.choice((holders, messages or holders)))
        # A regenerate joins a message and its steers. Once it is erased, the server cannot tell which they were.
        if len(deletions.secrets_in(entry.event)) > 1 and entry in messages and self._is_erased(entry):
            return

        def request(services):
            return PrivacyService(services.store).erase_event(OWNER, thread_id, entry.seq)

        answer = await self._request("erase", request, thread_id, entry.seq)
        # If the thread was deleted and recreated, the request may have named another event.
        if answer and not isinstance(answer, Problem) and len(self._keys(thread_id)) == 1:
            secrets = sorted(deletions.secrets_in(entry.event))
            world.add_trace("erased", *secrets)
            world.erased = dict.fromkeys(secrets, len(world.requests)) | world.erased
            for detail in deletions.erased_text_left(world):
                world.report_violation("no erased text is left", detail)

    def _is_erased(self, entry):
        events = (other.event for other in self._entries(entry.thread_id))
        return any(isinstance(event, EventErased) and entry.seq in event.seqs for event in events)

    def _entries(self, thread_id):
        return [entry for entry in (*self._world.copies, *self._world.event_log) if entry.thread_id == thread_id]

    def _keys(self, thread_id):
        return {entry.thread_key for entry in self._entries(thread_id)}

    async def _delete(self, thread_id):
        world = self._world
        world.delete_requested.add(thread_id)
        keys = self._keys(thread_id)
        attempts = self._rng.choice((1, MAX_ATTEMPTS))

        async def request(services):
            await services.deletion.delete(OWNER, thread_id)
            return True

        answer = await self._request("delete", request, thread_id, attempts=attempts)
        if answer is True or isinstance(answer, ResourceNotFound):
            world.add_trace("deleted", thread_id)
            world.deleted |= keys
            for detail in deletions.content_left(world, keys):
                world.report_violation("no deleted content is left", detail)

    def _react(self, entry):
        if len(self._world.event_log) == self._due_at:
            self._due.set_result(None)
        match event := entry.event:
            case InputRequested(step_id=None):
                self._world.start(self._answer(event))
            case InputResolved(step_id=None, decision="expire"):
                self._world.add_trace("action expire", event.input_id)
            case ToolCallFailed() if event.error.code == "outcome_unknown" and self._rng.random() < 0.4:
                self._world.start(self._record_outcome(entry.thread_id, event.call_id))

    async def _answer(self, requested):
        record = InputRecord(
            requested.tool,
            requested.arguments["target"],
            requested.call_id,
            requested.why != "policy" or requested.deferred,
        )
        self._world.input_records[requested.input_id] = record
        # Zero, one or two people decide, possibly at the same time.
        for decision in self._rng.choices(("approve", "reject"), (3, 1), k=self._rng.choice((0, *[1] * 6, 2, 2))):
            self._world.start(self._decide(requested.input_id, record, decision))

    async def _decide(self, input_id, record, decision):
        await self._world.pause(*[0.02, 0.2] * 5, 3)
        record.approval_sent |= decision == "approve"
        answer = await self._request(
            decision, lambda services: services.inputs.decide(OWNER, input_id, decision), input_id
        )
        if answer and not isinstance(answer, Problem):
            record.accepted.add(decision)
        elif answer and answer.code == "input_settled":
            record.refused.add(decision)
        if "reject" in record.accepted and self._rng.random() < 0.2:
            record.overridden = True
            await self._request(
                "run_after_all", lambda services: services.inputs.run_after_all(OWNER, input_id), input_id
            )

    async def _record_outcome(self, thread_id, call_id):
        await self._world.pause(0.01, 0.2)
        happened = any(effect.call_id == call_id for effect in self._world.effects)
        if not happened:
            self._world.declared_not_run.add(call_id)

        def request(services):
            return services.threads.record_outcome(OWNER, thread_id, call_id, happened, None)

        await self._request("record_outcome", request, call_id, happened)

    async def _run_job(self, job_id):
        """Sends a job's reports. They may be early, duplicated, contradictory, late or missing."""
        for _ in range(self._rng.choice((0, 1, 1, 1, 2, 2, 3))):
            status = self._rng.choice(("running", "completed", "completed", "failed"))
            self._world.start(self._report(job_id, status))

    async def _report(self, job_id, status):
        await self._world.pause(*[0.005, 0.3] * 5, 2 * JOB_WAIT_S)
        delivery = f"{status} {job_id}"
        body = json.dumps({"delivery": delivery, "status": status}).encode()
        is_new = await self._request(
            "callback", lambda services: services.jobs.take("vendor", job_id, body, {}), delivery
        )
        if isinstance(is_new, bool) and status != "running":
            self._world.reports[job_id].append((delivery, is_new))
