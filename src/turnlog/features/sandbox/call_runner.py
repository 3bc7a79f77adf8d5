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
from turnlog.core.tools.context import ToolContext, internals_of
from turnlog.core.tools.errors import InvalidInput, NotFound, OutcomeUnknown, Retryable, Unavailable
from turnlog.features.sandbox.bubblewrap import SandboxStartError
from turnlog.features.sandbox.input_files import InputFileCopier
from turnlog.features.sandbox.service import Sandbox, SandboxAborted, SandboxResponse
from turnlog.features.skills.catalog import SkillFiles
from turnlog.features.workspaces.service import Workspace
from turnlog.util.json_text import JsonObject

logger = logging.getLogger(__name__)

#: The part of a call's time that is reserved for stopping its command and returning the result.
GRACE_S = 3.0

#: Takes an organisation and a skill's name.
FindSkill = Callable[[str, str], Awaitable[SkillFiles | None]]


@dataclass(frozen=True, slots=True)
class SandboxCallResult:
    response: SandboxResponse
    new_inputs: list[str]
    timeout_s: float


class SandboxCallRunner:
    def __init__(self, sandbox: Sandbox, find_skill: FindSkill) -> None:
        self._sandbox, self._find_skill = sandbox, find_skill
        self._slots = asyncio.Semaphore(sandbox.settings.running_commands)

    async def run(self, ctx: ToolContext, **request: Any) -> SandboxCallResult:
        writer = internals_of(ctx).writer
        assert writer
        await self._acquire_slot(writer, ctx)
        try:
            workspace, new_inputs = await self._prepare(writer, ctx)
            timeout_s = min(self._sandbox.settings.timeout_s, _usable_s(ctx))
            response = await self._request(writer, ctx, workspace, request | {"timeout_s": timeout_s})
            return SandboxCallResult(response, new_inputs, timeout_s)
        finally:
            self._slots.release()

    async def _acquire_slot(self, writer: TurnWriter, ctx: ToolContext) -> None:
        taking = asyncio.create_task(self._slots.acquire())
        try:
            await _wait_for(writer, _usable_s(ctx), taking)
        except BaseException:
            if not taking.cancel():
                self._slots.release()
            raise
        if taking.cancel():
            raise Retryable("The sandbox was busy with other commands, and this one did not start.")

    async def _prepare(self, writer: TurnWriter, ctx: ToolContext) -> tuple[Workspace, list[str]]:
        store, root_key = writer.store, writer.root.thread_key
        try:
            workspace = await self._sandbox.workspaces.open(store, root_key)
            inputs = InputFileCopier(store, workspace.inputs, partial(self._find_skill, ctx.org_id))
            parents = [link.parent_thread_key for link in await store.read(step_links.ancestors, writer.thread_key)]
            async with workspace.inputs_locked():
                for thread_key in dict.fromkeys([root_key, *reversed(parents), writer.thread_key]):
                    await inputs.catch_up(thread_key)
        except OSError as error:
            logger.error("the workspace of turn %s cannot be prepared: %s", ctx.turn_id, error)
            raise Unavailable("The workspace cannot be reached, and nothing ran.") from None
        return workspace, list(dict.fromkeys(inputs.new_paths))

    async def _request(
        self, writer: TurnWriter, ctx: ToolContext, workspace: Workspace, request: JsonObject
    ) -> SandboxResponse:
        if writer.cancelled:
            raise Retryable("The turn was stopped, and nothing ran.")
        waiter = partial(_wait_for, writer, _usable_s(ctx) + GRACE_S / 2)
        try:
            return await self._sandbox.request(workspace, request, waiter, GRACE_S / 3)
        except FileNotFoundError:
            raise NotFound(f"There is no {request['path'][:200]!r}.") from None
        except OSError as error:
            raise InvalidInput(f"{request['path'][:200]!r}: {error.strerror}.") from None
        except SandboxStartError as error:
            logger.error("the sandbox of turn %s did not start: %s", ctx.turn_id, error)
            raise Unavailable("The sandbox did not start, and nothing ran.") from None
        except SandboxAborted as error:
            logger.warning("the sandbox of turn %s broke off: %s", ctx.turn_id, error)
            raise OutcomeUnknown("The sandbox broke off. Look at the workspace to see what was done.") from None


def _usable_s(ctx: ToolContext) -> float:
    if (seconds := (ctx.deadline - datetime.now(UTC)).total_seconds() - GRACE_S) <= 0:
        raise Unavailable("Too little time is left, and nothing ran.")
    return seconds


async def _wait_for(writer: TurnWriter, timeout_s: float, task: asyncio.Task[Any]) -> None:
    """Wait until the task ends, the turn is cancelled or the timeout passes. This never cancels the task."""
    with suppress(Interrupted):
        await writer.until_cancelled(asyncio.wait([task]), timeout_s)
