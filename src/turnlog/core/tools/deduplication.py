"""What earlier calls under the same root turn mean for one that is the same."""

import asyncio
import time

from turnlog.core.log.events import CallResult, ToolCallCompleted, ToolCallFailed
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.store import history
from turnlog.core.store.calls import claims
from turnlog.core.store.calls.claims import Claim
from turnlog.core.store.content import artifacts
from turnlog.core.store.sql import Work
from turnlog.core.store.turn_writer import TurnWriter
from turnlog.core.tools.verdicts import Candidate

POLL_S = 0.05
TAKEOVER_S = 30


async def outwait_rivals(writer: TurnWriter, valid: Candidate) -> Work[bool] | None:
    """Lets the same call end elsewhere in the plan. Returns a check, for the claim, that it still stands as it did.

    Judging takes several reads. Between two, a step may make the call, or a person say that an earlier one happened.
    """
    if valid.spec.effect == "read":
        return None
    same = writer.root, valid.spec.name, valid.identity
    give_up_at = time.monotonic() + valid.spec.timeout_s + TAKEOVER_S
    seen = await writer.store.read(claims.latest, *same)
    # A turn that a tool started must not wait: the call in flight may be that tool's.
    while writer.state.command.step and seen.is_under_way_beside(writer.thread_key):
        if writer.cancelled or writer.remaining_s <= 0 or time.monotonic() > give_up_at:
            break
        await asyncio.sleep(POLL_S)
        seen = await writer.store.read(claims.latest, *same)
    return lambda tx: claims.is_still_latest(tx, *same, seen)


async def replay(writer: TurnWriter, call: CallState, earlier: Claim) -> CallResult | None:
    """The earlier result as this call's, if it is known."""
    if earlier.state not in ("done", "failed"):
        return None
    as_replay = {"call_id": call.call_id, "replayed": True, "replay_of": earlier.call_id}
    if earlier.recorded_seq or not earlier.result_seq:
        confirmed = "A person has confirmed that the earlier call took effect. It was not run again."
        return ToolCallCompleted(call_id=call.call_id, tool=call.tool, result=confirmed).model_copy(update=as_replay)
    result = await writer.store.read(history.event_at, earlier.thread_key, earlier.result_seq)
    assert isinstance(result, CallResult)
    if isinstance(result, ToolCallCompleted) and result.artifact_id and earlier.thread_key != writer.thread_key:
        await writer.store.write_in_thread(artifacts.copy, earlier.thread_key, writer.thread_key, result.artifact_id)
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
