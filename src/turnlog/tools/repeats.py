"""What earlier calls under the same root turn mean for one that is the same."""

import asyncio
import time

from turnlog.log.events import CallResult, ToolCallCompleted, ToolCallFailed
from turnlog.log.state import CallState, TurnState
from turnlog.store import history
from turnlog.store.calls import claims
from turnlog.store.calls.claims import Claim
from turnlog.store.content import artifacts
from turnlog.store.journal import Journal
from turnlog.store.sql import Work
from turnlog.tools.verdicts import Candidate

POLL_S = 0.05
TAKEOVER_S = 30


async def outwait_rivals(journal: Journal, valid: Candidate) -> Work[bool] | None:
    """Lets the same call end elsewhere in the plan. Returns a check, for the claim, that it still stands as it did.

    Judging takes several reads. Between two, a step may make the call, or a person say that an earlier one happened.
    """
    if valid.spec.effect == "read":
        return None
    same = journal.root, valid.spec.name, valid.identity
    give_up_at = time.monotonic() + valid.spec.timeout_s + TAKEOVER_S
    seen = await journal.store.read(claims.latest, *same)
    # A turn that a tool started must not wait: the call in flight may be that tool's.
    while journal.state.command.step and seen.is_under_way_beside(journal.thread_key):
        if journal.cancelled or journal.remaining_s <= 0 or time.monotonic() > give_up_at:
            break
        await asyncio.sleep(POLL_S)
        seen = await journal.store.read(claims.latest, *same)
    return lambda tx: claims.is_still_latest(tx, *same, seen)


async def replay(journal: Journal, call: CallState, earlier: Claim) -> CallResult | None:
    """The earlier result as this call's, if it is known."""
    if earlier.state not in ("done", "failed"):
        return None
    as_replay = {"call_id": call.call_id, "replayed": True, "replay_of": earlier.call_id}
    if earlier.recorded_seq or not earlier.result_seq:
        confirmed = "A person has confirmed that the earlier call took effect. It was not run again."
        return ToolCallCompleted(call_id=call.call_id, tool=call.tool, result=confirmed).model_copy(update=as_replay)
    result = await journal.store.read(history.event_at, earlier.thread_key, earlier.result_seq)
    assert isinstance(result, CallResult)
    if isinstance(result, ToolCallCompleted) and result.artifact_id and earlier.thread_key != journal.thread_key:
        await journal.store.write_bulky(artifacts.copy, earlier.thread_key, journal.thread_key, result.artifact_id)
    unspent = {"duration_ms": None, "cost_nano_usd": None, "cost_estimated": False}
    return result.model_copy(update=as_replay | unspent)


def earlier_refusal(turn: TurnState, subject: str) -> ToolCallFailed | None:
    """How the same call ended, if it was rejected or deferred in this turn. It does not ask twice."""
    for call in turn.calls.values():
        result = call.result
        asked = call.request is not None and call.request.terms.subject == subject
        if asked and isinstance(result, ToolCallFailed) and result.error.code in ("rejected", "deferred"):
            return result
    return None
