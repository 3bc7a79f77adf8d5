"""The tools that have a reconciler, and the service behind them, whose requests can be lost or take effect late.

The service upholds the guarantee's assumption, and no more. It drops a request in one case only: its process froze, and
another found it missing after `settle_s` had passed.
"""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.loop import PROCESS, Process
from tests.simulation.world import EPOCH_S, Effect
from turnlog import Happened, NotHappened, ToolContext, tool
from turnlog.core.tools.context import internals_of
from turnlog.core.tools.errors import OutcomeUnknown, Retryable

TIMEOUT_S = 1
SETTLE_S = 1
MAX_REWARDS = 1

POLICY = [
    {"tool": "refund", "when": "facts.is_blocked", "action": "deny"},
    {"tool": "reward", "when": f"counts.user_day >= {MAX_REWARDS}", "action": "deny"},
    {"tool": "transfer", "action": "ask"},
    *({"tool": name, "action": "allow"} for name in ("refund", "reward", "top_up")),
]


class ServiceError(Exception):
    """An unexpected error in a handler or a reconciler, which the server is right to log."""


class Check(NamedTuple):
    """One run of a reconciler."""

    call_id: str
    process: Process
    began_s: float
    #: Whether the service had the effect when the check began. None if the reconciler could not tell.
    happened: bool | None


@dataclass
class Attempt:
    """One run of a handler."""

    effect: Effect
    process: Process
    began_s: float
    #: Its deadline plus `settle_s`.
    settled_s: float
    is_refused: bool = False
    outlives_timeout: bool = False


def _payment_tool(name, effect="send", **options):
    async def pay(target: str, ctx: ToolContext) -> str:
        server = PROCESS.get()
        world, call_id = server.world, internals_of(ctx).call_id
        made, deadline_s = Effect(name, target, call_id, ctx.idempotency_key), ctx.deadline.timestamp() - EPOCH_S
        world.attempts.append(attempt := Attempt(made, server, world.loop.now, deadline_s + SETTLE_S))
        world.add_trace("attempt", call_id)
        is_rerun = any(check.call_id == call_id for check in world.checks)
        server.cluster.reach("during_rerun" if is_rerun else "during_attempt")
        await world.pause(0.002)
        if world.inject("tool_refuses") or world.inject("tool_asks_for_a_delay"):
            attempt.is_refused = True
            raise Retryable("Not now.", after_s=world.rng.choice((None, 0.1)))
        if world.inject("handler_outlives_timeout"):
            attempt.outlives_timeout = True
            await _sleep_through_cancels(world, world.rng.uniform(TIMEOUT_S, TIMEOUT_S + 8 * SETTLE_S))
        if world.inject("request_is_lost"):
            await _get_no_response(server)
        if world.loop.now < attempt.settled_s and world.inject("request_is_late"):
            world.start(_arrive_late(world, attempt))
            await _get_no_response(server)
        if not _arrive(world, attempt):
            raise OutcomeUnknown
        await world.pause(0.005, 0.1)
        if world.inject("tool_loses_result") or world.inject("tool_hangs"):
            await _get_no_response(server)
        return f"paid {world.new_secret()}"

    return tool(pay, name=name, effect=effect, timeout_s=TIMEOUT_S, reconcile=_find, settle_s=SETTLE_S, **options)


async def _sleep_through_cancels(world, seconds):
    """Like a sync handler on its thread, which nothing can interrupt."""
    until_s = world.loop.now + seconds
    while world.loop.now < until_s and not world.loop.is_closing:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(until_s - world.loop.now)
    if world.loop.is_closing:
        raise asyncio.CancelledError


async def _get_no_response(server):
    server.cluster.reach("request_in_flight")
    await asyncio.sleep(server.world.rng.choice((0.001, 2 * TIMEOUT_S)))
    raise server.world.rng.choice((OutcomeUnknown, ServiceError))


async def _arrive_late(world, attempt):
    """Runs outside every server, so that the request survives its sender. It often arrives at the last moment."""
    share = world.rng.choice((world.rng.random(), 0.99))
    await asyncio.sleep(share * (attempt.settled_s - world.loop.now))
    _arrive(world, attempt)


def _arrive(world, attempt):
    """Returns whether the request took effect. The service upholds what the guarantee assumes, and no more.

    After `settle_s` a request can come only from a handler that is still running. A process that froze could not tell
    the others of that handler. So its request is dropped, but only if one of them has already found it missing.
    """
    effect, sender = attempt.effect, attempt.process
    others = (one for one in world.checks if one.call_id == effect.call_id and one.process is not sender)
    was_missed = any(one.began_s >= attempt.settled_s and one.happened is False for one in others)
    if was_missed and sender.resumed_s > attempt.began_s:
        world.add_trace("dropped", effect.call_id)
        return False
    world.record_effect(effect, honors_keys=effect.tool == "top_up")
    return True


async def _find(ctx: ToolContext) -> Happened | NotHappened | None:
    """Never lies, but its answer is from when it began, and may be outdated when it returns."""
    server = PROCESS.get()
    world, key = server.world, ctx.idempotency_key
    if key not in world.blind_until_s:
        outage_s = world.rng.choice((2, 10, 25, math.inf)) if world.inject("reconciler_is_blind") else 0
        world.blind_until_s[key] = world.loop.now + outage_s
    is_blind = world.loop.now < world.blind_until_s[key] or world.inject("reconciler_fails")
    happened = None if is_blind else any(effect.key == key for effect in world.effects)
    world.checks.append(check := Check(internals_of(ctx).call_id, server, world.loop.now, happened))
    world.add_trace("check", check.call_id, happened)
    server.cluster.reach("during_check")
    for listener in world.check_listeners:
        listener(ctx.thread_id, ctx.turn_id, check.call_id)
    await world.pause(0.005, 0.1, 0.9 * TIMEOUT_S)
    if is_blind:
        return await _fail_to_tell(world)
    return Happened(f"found {key}") if happened else NotHappened()


async def _fail_to_tell(world):
    match world.rng.choice(("none", "none", "error", "timeout")):
        case "error":
            raise ServiceError
        case "timeout":
            await asyncio.Future()


async def _is_blocked() -> bool:
    return "refund" in PROCESS.get().world.forbidden


ALL = [
    _payment_tool("refund", facts={"is_blocked": _is_blocked}),
    _payment_tool("reward", "write"),
    _payment_tool("transfer"),
    _payment_tool("top_up", idempotent=True),
]
