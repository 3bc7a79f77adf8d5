"""The invariants that must hold at the end of a seed. Each check yields violations, and none uses the server's fold.

Besides the guarantees about messages, turns, calls, cancels, jobs and steps:

- Every turn ends within 120 virtual seconds of the last fault.
- In a turn that completes, an allowed call with a truthful reconciler takes effect exactly once, unless its tool
  refused it or all four attempts were cut off. It ends unknown only if six checks could not tell, or its handler
  outlived its timeout.
- In a completed turn, the model saw each acknowledged message or its summary. It never sees one from another branch or
  one that was cancelled in the queue.
"""

from collections import Counter, defaultdict

from tests.simulation import deletions, handoffs, reconciliation
from tests.simulation.disk import shared_disk
from tests.simulation.history import History, is_client_message
from tests.simulation.payments import MAX_REWARDS
from tests.simulation.scenario import APPROVAL_TOOLS, DELEGATING_TOOLS
from tests.simulation.server import BUDGETS_USD
from tests.simulation.tools import MAX_CREDIT, MAX_TEXTS, READS, WRITES
from tests.simulation.world import MESSAGE, SECRET
from turnlog.core.log import events as ev
from turnlog.core.log.plan_events import PlanMade, StepCompleted, StepEvent, StepExpanded, StepStarted
from turnlog.core.store import tables
from turnlog.util.units import nano_usd

INVARIANTS = {}
RUNNER_EVENTS = (ev.TurnStarted, ev.AssistantMessage, ev.CallClaim, ev.ToolCallChecked, ev.CallResult, ev.TurnCompleted)
#: The failures that the simulation's faults are expected to cause.
EXPECTED_FAILURES = {"model_unavailable", "model_auth", "too_many_crashes"}


def invariant(name):
    return lambda check: INVARIANTS.setdefault(name, check)


def violations(world):
    turns = defaultdict(list)
    for entry in world.event_log:
        turns[entry.turn_id].append(entry.event)
    turns.pop(None, None)
    world.history = History(world)
    return [(name, detail) for name, check in INVARIANTS.items() for detail in check(world, dict(turns))]


def of_type(kind, events):
    return [event for event in events if isinstance(event, kind)]


@invariant("one end per turn")
def _(world, turns):
    for turn_id, events in turns.items():
        if of_type(ev.TurnEnd, events[:-1]):
            yield f"{turn_id} has events after its end"


@invariant("every turn ends")
def _(world, turns):
    yield from (f"{turn_id} has not ended" for turn_id, events in turns.items() if not of_type(ev.TurnEnd, events))


@invariant("no gap in seq")
def _(world, turns):
    committed, stored = defaultdict(list), defaultdict(list)
    for entry in (*world.copies, *world.event_log):
        committed[entry.thread_key].append((entry.seq, entry.turn_id, entry.event.type))
    for thread_key, *row in shared_disk().rows(f"SELECT thread_key, seq, turn_id, type FROM {tables.events.name}"):
        stored[thread_key].append(tuple(row))
    unfinished_forks = committed.keys() - {entry.thread_key for entry in world.event_log}
    possibly_deleted = {*_possibly_deleted(world), *unfinished_forks}
    for thread_key, log in committed.items():
        if [seq for seq, *_ in log] != list(range(1, len(log) + 1)):
            yield f"thread {thread_key} is not numbered 1 to {len(log)}"
        elif sorted(stored[thread_key]) != log and (stored[thread_key] or thread_key not in possibly_deleted):
            yield f"thread {thread_key} does not hold what was committed to it"


@invariant("one result per call")
def _(world, turns):
    for turn_id, events in turns.items():
        calls = sorted(call.call_id for reply in of_type(ev.AssistantMessage, events) for call in reply.calls)
        if of_type(ev.TurnEnd, events) and calls != sorted(result.call_id for result in of_type(ev.CallResult, events)):
            yield f"the results of {turn_id} are not those of its calls"


@invariant("no effect twice")
def _(world, turns):
    for call_id, count in Counter(effect.call_id for effect in world.effects).items():
        if count > 1:
            yield f"{call_id} took effect {count} times"
    # A write may be repeated after another write, and so may a call that a person recorded as not having happened.
    sent = [one for one in world.effects if one.tool not in WRITES and one.call_id not in world.declared_not_run]
    # So may the calls of a message resent after its thread was deleted. A fork includes its original's calls.
    sends = Counter((one[:2], thread_key) for one in sent for thread_key in world.history.known_in[one.call_id])
    again = Counter(
        (one.tool, one.target)
        for one in world.input_records.values()
        if one.is_permitted and (one.allows_repeat or one.overridden)
    )
    for (send, _), count in sends.items():
        if count > 1 + again[send]:
            yield f"{send[0]} took effect on {send[1]} {count} times"


@invariant("an allowed call with a truthful reconciler takes effect exactly once")
def _(world, turns):
    yield from reconciliation.not_exactly_once(world)


@invariant("no rerun without its permission")
def _(world, turns):
    yield from reconciliation.unpermitted_reruns(world)


@invariant("what is recorded is true")
def _(world, turns):
    yield from reconciliation.false_records(world)


@invariant("an unknown outcome is learnt in the background")
def _(world, turns):
    yield from (f"{call_id} is still unknown" for call_id in reconciliation.learnable_calls(world))


@invariant("the thread's agent answers")
def _(world, turns):
    yield from handoffs.wrong_agents(world)


@invariant("a handoff and its result are stored together")
def _(world, turns):
    for turn_id, events in turns.items():
        completed = [result.call_id for result in of_type(ev.ToolCallCompleted, events) if result.tool == "handoff"]
        if completed != [handoff.call_id for handoff in of_type(ev.HandoffMade, events)]:
            yield f"the handoffs of {turn_id} are not those of its results"


@invariant("a key makes one call")
def _(world, turns):
    yield from (f"{key} started {len(started)} turns" for key, started in world.keyed_calls.items() if len(started) > 1)


@invariant("no effect without its permission")
def _(world, turns):
    made, records = Counter(effect[:2] for effect in world.effects), world.input_records.values()
    permits = Counter((one.tool, one.target) for one in records if one.is_permitted)
    for (tool, target), count in made.items():
        if tool == "wipe" or (tool in APPROVAL_TOOLS and count > permits[tool, target]):
            yield f"{tool} took effect on {target} {count} times"
    for tool, allowed in (("text", MAX_TEXTS), ("reward", MAX_REWARDS)):
        if (count := sum(effect.tool == tool for effect in world.effects)) > allowed:
            yield f"{tool} took effect {count} times, and the rule allows {allowed}"
    credits = [3 if effect.target.endswith(("a", "b")) else 1 for effect in world.effects if effect.tool == "credit"]
    if sum(credits) > MAX_CREDIT:
        yield f"credits of {credits} took effect, and the rule allows {MAX_CREDIT}"
    forbidden = {one.call_id for one in records if not one.approval_sent or "reject" in one.accepted}
    yield from (f"{effect.call_id} was not approved" for effect in world.effects if effect.call_id in forbidden)


@invariant("no success without its effect")
def _(world, turns):
    made = {effect[:2] for effect in world.effects}
    for events in turns.values():
        calls = {call.call_id: call for reply in of_type(ev.AssistantMessage, events) for call in reply.calls}
        for call in (calls[result.call_id] for result in of_type(ev.ToolCallCompleted, events)):
            if call.tool not in (*READS, *DELEGATING_TOOLS) and (call.tool, call.arguments["target"]) not in made:
                yield f"{call.call_id} completed without an effect"


@invariant("no effect after a failed earlier sibling")
def _(world, turns):
    acted = {effect.call_id for effect in world.effects}
    approved = {one.call_id for one in world.input_records.values() if one.approval_sent}
    for events in turns.values():
        earlier_calls, outcomes = {}, {}
        for event in events:
            match event:
                case ev.AssistantMessage():
                    calls = [call for call in event.calls if call.tool not in READS]
                    earlier_calls |= {call.call_id: (call, calls[:place]) for place, call in enumerate(calls)}
                case StepCompleted() if event.status not in ("completed", "partial"):
                    outcomes[event.call_id] = "failed"
                case ev.CallResult():
                    outcomes.setdefault(event.call_id, "failed" if isinstance(event, ev.ToolCallFailed) else "done")
            # A plan's steps and a deferred call take effect in other turns, so they count from here.
            is_deferred = isinstance(event, ev.InputRequested) and event.deferred and not event.step_id
            is_claim = isinstance(event, ev.ToolCallStarted) and event.call_id in acted
            if is_claim or is_deferred or isinstance(event, PlanMade):
                call, before = earlier_calls[event.call_id]
                for earlier in before:
                    outcome = outcomes.get(earlier.call_id, "open")
                    if not _may_follow(call, earlier, outcome, is_asked=is_deferred or call.call_id in approved):
                        yield f"{call.call_id} ran while the earlier {earlier.call_id} was {outcome}"


def _may_follow(call, earlier, outcome, *, is_asked):
    if outcome == "done" or (call.tool in DELEGATING_TOOLS and earlier.tool in DELEGATING_TOOLS):
        return True
    # The items of a batch are decided one by one, and one tool's jobs run side by side.
    return call.tool == earlier.tool and (is_asked or (call.tool == "render" and outcome == "open"))


@invariant("an unknown outcome makes its tool ask")
def _(world, turns):
    history, acted = world.history, {effect.call_id for effect in world.effects}
    approved = {one.call_id for one in world.input_records.values() if one.approval_sent}
    # For each thread, the tool of each call whose outcome is unknown there.
    unknown, unfinished = defaultdict(dict), defaultdict(dict)
    for entry in world.event_log:
        thread_key = history.root_threads.get(entry.thread_key, entry.thread_key)
        match event := entry.event:
            case ev.AssistantMessage(by_server=True) if turns[entry.turn_id][0].input_id:
                approved |= {call.call_id for call in event.calls}
            case ev.ToolCallStarted() if event.tool not in READS:
                unfinished[thread_key][event.call_id] = event.tool
                if event.tool in unknown[thread_key].values() and event.call_id in acted - approved:
                    yield f"{event.call_id} ran without approval after an unknown outcome of {event.tool}"
            case ev.CallResult():
                unfinished[thread_key].pop(event.call_id, None)
                if isinstance(event, ev.ToolCallFailed) and event.error.code == "outcome_unknown":
                    unknown[thread_key][event.call_id] = event.tool
            case ev.OutcomeRecorded() | ev.JobReported():
                unknown[thread_key].pop(event.call_id, None)
                unfinished[thread_key].pop(event.call_id, None)
            case ev.ThreadForked():
                source = history.forked_from[thread_key]
                unknown[thread_key] = unknown[source] | unfinished[source]


@invariant("a replaced turn starts nothing more")
def _(world, turns):
    history, replaced = world.history, set()
    for position, entry in enumerate(world.event_log):
        event = entry.event
        if isinstance(event, ev.UserMessage) and event.key in world.replaced:
            replaced |= history.descendants(world.replaced[event.key], position)
        elif isinstance(event, (ev.TurnStarted, ev.CallClaim, StepStarted)):
            # A person may still approve a call that one of its steps deferred.
            is_deferred_run = turns[entry.turn_id][0].input_id
            if (entry.turn_id if is_deferred_run else history.root_turn(entry.turn_id)) in replaced:
                yield f"{entry.turn_id} has {event.type} after an edit or a regenerate replaced it"


@invariant("the model gets no withdrawn message")
def _(world, turns):
    """A message is withdrawn if it was cancelled in the queue, or an edit left it on another branch."""
    history = world.history
    for request in world.requests:
        turn_id = history.running(request.thread_key, request.position)
        branch = set(history.branch(history.root_turn(turn_id)))
        replaced = {world.replaced.get(turns[one][0].key) for one in branch if one in turns}
        allowed = history.words(SECRET, (branch & history.started) - replaced)
        if withdrawn := {secret for secret in request.secrets if secret.startswith("zm")} - allowed:
            yield f"a request of {turn_id} held {min(withdrawn)}"


@invariant("one decision per input")
def _(world, turns):
    ends = Counter(end.input_id for end in of_type(ev.InputResolved, _events(world)) if not end.step_id)
    for input_id, record in world.input_records.items():
        if len(record.accepted) > 1 or ends[input_id] > 1:
            yield f"{input_id} was settled twice"


@invariant("a cancel starts nothing more")
def _(world, turns):
    for turn_id, events in turns.items():
        cancelled_at = next(
            (place for place, event in enumerate(events) if isinstance(event, ev.CancelRequested)), None
        )
        if cancelled_at is not None and of_type((ev.CallClaim, StepStarted), events[cancelled_at:]):
            yield f"{turn_id} starts a call or a step after its cancel"
        if turn_id in world.cancelled and of_type((ev.TurnCompleted, ev.TurnFailed), events):
            yield f"the end of {turn_id} ignores its cancel"


@invariant("a message is admitted once")
def _(world, turns):
    messages = (entry for entry in world.event_log if is_client_message(entry.event))
    sent_texts = Counter((entry.thread_key, entry.event.key or entry.event.text) for entry in messages)
    for (_, name), count in sent_texts.items():
        if count > (name not in world.rejected_messages):
            yield f"{name.partition(' ')[0]} is in the log {count} times"


@invariant("no lost message")
def _(world, turns):
    for text, admitted in world.admitted.items():
        for turn in admitted:
            if text not in [message.text for message in of_type(ev.UserMessage, turns.get(turn.turn_id, ()))]:
                yield f"{text.partition(' ')[0]} is not in {turn.turn_id}"
    # The model's last request must have held the turn's messages, and those of the answered turns above it.
    history = world.history
    for entry in (entry for entry in world.event_log if isinstance(entry.event, ev.TurnCompleted)):
        answered = [turn_id for turn_id in history.branch(entry.turn_id) if turn_id in history.completed]
        expected = history.words(MESSAGE, answered) - history.erased_messages
        answer = of_type(ev.AssistantMessage, turns[entry.turn_id])[-1]
        if answer.by_server and entry.event.partial_reason:
            continue
        if unseen := expected - world.answers.get(answer.text, set()):
            yield f"{entry.turn_id} was answered without {min(unseen)}"


@invariant("a job's first final report wins")
def _(world, turns):
    stored, possibly_deleted = defaultdict(list), _possibly_deleted(world)
    for report in of_type(ev.JobReported, _events(world)):
        stored[report.job_id].append(report.result)
    threads = {
        entry.event.job_id: entry.thread_key for entry in world.event_log if isinstance(entry.event, ev.ToolCallStarted)
    }
    for job_id, reports in world.reports.items():
        winners = [delivery for delivery, is_new in reports if is_new]
        if len(winners) > 1 or len(stored[job_id]) > 1 or len({*winners, *stored[job_id]}) > 1:
            yield f"{job_id} has two final reports"
        elif not stored[job_id] and threads.get(job_id) not in possibly_deleted:
            yield f"the report on {job_id} was acknowledged, and is not in the log"


@invariant("a step ends once, and starts after those that it needs")
def _(world, turns):
    for turn_id, events in turns.items():
        for plan in of_type(PlanMade, events):
            steps = [event for event in of_type(StepEvent, events) if event.call_id == plan.call_id]
            yield from (
                f"{detail} in {turn_id}" for detail in _plan_violations(steps, bool(of_type(ev.TurnEnd, events)))
            )


def _plan_violations(events, has_ended):
    needs = {
        step.step_id: step.depends_on for event in of_type((PlanMade, StepExpanded), events) for step in event.steps
    }
    maps = {
        event.step_id: [step.step_id for step in event.steps] for event in of_type(StepExpanded, events) if event.steps
    }
    started, ends = set(), {}
    for event in of_type((StepStarted, StepCompleted), events):
        needed = [step for need in needs[event.step_id] for step in maps.get(need, [need])]
        is_due = all(ends.get(step) in ("completed", "partial") for step in needed)
        if event.step_id in ends or (isinstance(event, StepStarted) and (event.step_id in started or not is_due)):
            yield f"{event.step_id} starts early, or starts or ends twice"
        if isinstance(event, StepCompleted):
            ends[event.step_id] = event.status
        started.add(event.step_id)
    if has_ended and (left := needs.keys() - maps.keys() - ends.keys()):
        yield f"{min(left)} never ends"


@invariant("a runner that was taken over writes nothing")
def _(world, turns):
    newest = Counter()
    for entry in (entry for entry in world.event_log if isinstance(entry.event, RUNNER_EVENTS)):
        if entry.token < newest[entry.thread_key]:
            yield f"event {entry.seq} of thread {entry.thread_key} is an older runner's"
        newest[entry.thread_key] = max(newest[entry.thread_key], entry.token)


@invariant("the ledger is inside its limit")
def _(world, turns):
    if setting := world.scenario.budget:
        # A job that reports late is charged even if that exceeds the limit.
        query = f"SELECT sum(cost_nano_usd) FROM {tables.charges.name} WHERE name != 'render' GROUP BY "
        for (spent,) in shared_disk().rows(query + ("root_turn_id" if setting == "turn_usd" else "user_id")):
            if (spent or 0) > nano_usd(BUDGETS_USD[setting]):
                yield f"{spent / 1e9} was spent, and budget.{setting} is {BUDGETS_USD[setting]}"


@invariant("no deleted content is left")
def _(world, turns):
    # A deletion that has stopped a turn must be finished too, even if its client never retried.
    stops = (entry for entry in world.event_log if isinstance(entry.event, ev.CancelRequested))
    gone = world.deleted | {entry.thread_key for entry in stops if entry.event.reason == "deleted"}
    gone = deletions.with_steps(world, gone)
    yield from deletions.content_left(world, gone)
    yield from deletions.rows_left(gone)


@invariant("no erased text is left")
def _(world, turns):
    yield from deletions.erased_text_left(world)


@invariant("no unexpected error")
def _(world, turns):
    yield from world.loop.errors
    for failed in of_type(ev.TurnFailed, _events(world)):
        if failed.error.code not in EXPECTED_FAILURES | ({"context_too_long"} if world.scenario.compacts else set()):
            yield f"a turn failed with {failed.error.code}"


def _events(world):
    return (entry.event for entry in world.event_log)


def _possibly_deleted(world):
    return deletions.with_steps(
        world, {entry.thread_key for entry in world.event_log if entry.thread_id in world.delete_requested}
    )
