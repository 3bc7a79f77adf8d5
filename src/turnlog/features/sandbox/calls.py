"""Runs a tool call in its thread's sandbox, within the call's deadline, and stops it if the turn is cancelled."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from turnlog.core.store import step_links
from turnlog.core.store.turn_writer import Interrupted, TurnWriter
from turnlog.core.tools.context import ToolContext, inner
from turnlog.core.tools.errors import InvalidInput, NotFound, OutcomeUnknown, Retryable, Unavailable
from turnlog.features.sandbox.bubblewrap import CannotStart
from turnlog.features.sandbox.inputs import Inputs
from turnlog.features.sandbox.sandbox import Answer, BrokeOff, Sandbox
from turnlog.features.skills.catalog import Files
from turnlog.features.workspaces.service import Workspace
from turnlog.util.json_text import JsonObject

logger = logging.getLogger(__name__)

#: The part of a call's time that is reserved for stopping its command and returning the result.
GRACE_S = 3.0

#: Takes an organisation and a skill's name.
FindSkill = Callable[[str, str], Awaitable[Files | None]]


@dataclass(frozen=True, slots=True)
class Done:
    answer: Answer
    new_inputs: list[str]
    timeout_s: float


class Calls:
    def __init__(self, sandbox: Sandbox, find_skill: FindSkill) -> None:
        self._sandbox, self._find_skill = sandbox, find_skill
        self._places = asyncio.Semaphore(sandbox.settings.running_commands)

    async def make(self, ctx: ToolContext, **request: Any) -> Done:
        writer = inner(ctx).writer
        assert writer
        await self._take_place(writer, ctx)
        try:
            workspace, new_inputs = await self._prepare(writer, ctx)
            timeout_s = min(self._sandbox.settings.timeout_s, _usable_s(ctx))
            answer = await self._ask(writer, ctx, workspace, request | {"timeout_s": timeout_s})
            return Done(answer, new_inputs, timeout_s)
        finally:
            self._places.release()

    async def _take_place(self, writer: TurnWriter, ctx: ToolContext) -> None:
        taking = asyncio.create_task(self._places.acquire())
        try:
            await _wait_for(writer, _usable_s(ctx), taking)
        except BaseException:
            if not taking.cancel():
                self._places.release()
            raise
        if taking.cancel():
            raise Retryable("The sandbox was busy with other commands, and this one did not start.")

    async def _prepare(self, writer: TurnWriter, ctx: ToolContext) -> tuple[Workspace, list[str]]:
        store, root_key = writer.store, writer.root.thread_key
        try:
            workspace = await self._sandbox.workspaces.open(store, root_key)
            inputs = Inputs(store, workspace.inputs, partial(self._find_skill, ctx.org_id))
            parents = [link.parent_thread_key for link in await store.read(step_links.way_up, writer.thread_key)]
            async with workspace.inputs_locked():
                for thread_key in dict.fromkeys([root_key, *reversed(parents), writer.thread_key]):
                    await inputs.catch_up(thread_key)
        except OSError as error:
            logger.error("the workspace of turn %s cannot be prepared: %s", ctx.turn_id, error)
            raise Unavailable("The workspace cannot be reached, and nothing ran.") from None
        return workspace, list(dict.fromkeys(inputs.news))

    async def _ask(self, writer: TurnWriter, ctx: ToolContext, workspace: Workspace, request: JsonObject) -> Answer:
        if writer.cancelled:
            raise Retryable("The turn was stopped, and nothing ran.")
        patience = partial(_wait_for, writer, _usable_s(ctx) + GRACE_S / 2)
        try:
            return await self._sandbox.ask(workspace, request, patience, GRACE_S / 3)
        except FileNotFoundError:
            raise NotFound(f"There is no {request['path'][:200]!r}.") from None
        except OSError as error:
            raise InvalidInput(f"{request['path'][:200]!r}: {error.strerror}.") from None
        except CannotStart as fault:
            logger.error("the sandbox of turn %s did not start: %s", ctx.turn_id, fault)
            raise Unavailable("The sandbox did not start, and nothing ran.") from None
        except BrokeOff as fault:
            logger.warning("the sandbox of turn %s broke off: %s", ctx.turn_id, fault)
            raise OutcomeUnknown("The sandbox broke off. Look at the workspace to see what was done.") from None


def _usable_s(ctx: ToolContext) -> float:
    if (seconds := (ctx.deadline - datetime.now(UTC)).total_seconds() - GRACE_S) <= 0:
        raise Unavailable("Too little time is left, and nothing ran.")
    return seconds


async def _wait_for(writer: TurnWriter, timeout_s: float, task: asyncio.Task[Any]) -> None:
    """Wait until the task ends, the turn is cancelled or the timeout passes. This never cancels the task."""
    with suppress(Interrupted):
        await writer.until_cancelled(asyncio.wait([task]), timeout_s)
