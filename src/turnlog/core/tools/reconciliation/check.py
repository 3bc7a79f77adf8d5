"""One check: calls a tool's reconciler, and decides how far its answer can be believed."""

import logging
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from turnlog.core.log.events import CheckFinding
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.schemas.threads import ErrorInfo
from turnlog.core.store import connection_credentials
from turnlog.core.store.store import Store
from turnlog.core.store.turn_writer import Interrupted
from turnlog.core.tools import credentials
from turnlog.core.tools.call_context import ToolRuntime, root_thread_id_of, secrets_for, tool_context
from turnlog.core.tools.context import CallInternals
from turnlog.core.tools.handler_output import HandlerOutput
from turnlog.core.tools.reconciliation.attempts import Found, Standing
from turnlog.core.tools.reconciliation.findings import Happened, NotHappened
from turnlog.core.tools.spec import ToolSpec
from turnlog.core.tools.suspension import responses_to

logger = logging.getLogger(__name__)

CHECK_TIMEOUT_S = 10.0

#: Awaits the work for that many seconds, then raises `Interrupted`.
Wait = Callable[[Coroutine[Any, Any, Any], float], Coroutine[Any, Any, Any]]


class Check(NamedTuple):
    tool_runtime: ToolRuntime
    store: Store
    thread_key: int
    thread_id: str
    turn: TurnState
    call: CallState
    wait: Wait

    async def run(self) -> tuple[Found | CheckFinding, Standing]:
        """Returns what was found, and how the attempt stood when the check began."""
        attempts, spec = self.tool_runtime.attempts, await self._spec()
        # Taken first: a request may land between the reconciler's look and its answer.
        standing = await attempts.standing(self.store, self.thread_key, self.call, spec)
        answer = attempts.late_result(self.call) or await self._ask(spec)
        if isinstance(answer, Found):
            return answer, standing
        if standing.is_running:
            return "running", standing
        if not isinstance(answer, NotHappened):
            return answer, standing
        if standing.predates_restore:
            return "unknown", standing  # the backup's source may have made later attempts
        return "not_happened" if standing.settles_in_s <= 0 else "not_yet", standing

    async def _spec(self) -> ToolSpec | None:
        """The tool, if it still has a reconciler and means what it meant when the call ran."""
        resolver, call = self.tool_runtime.resolver, self.call
        assert call.started
        try:
            spec: ToolSpec | None = await self.wait(resolver.find(self.turn.command.caller, call.tool), CHECK_TIMEOUT_S)
        except Interrupted:
            return None
        return spec if spec and spec.reconcile and spec.version == call.started.version else None

    async def _ask(self, spec: ToolSpec | None) -> Found | NotHappened | CheckFinding:
        call, caller, tool_runtime = self.call, self.turn.command.caller, self.tool_runtime
        if spec is None or spec.reconcile is None:
            return "error"
        if isinstance(credential := await self._credential(spec), ErrorInfo):
            logger.warning("call %s to tool %s cannot be checked: %s", call.call_id, spec.name, credential.message)
            return "error"
        internals = CallInternals(call.call_id, replies=responses_to(call))
        where = self.turn, self.thread_id, await root_thread_id_of(self.store, self.turn, self.thread_id)
        context = tool_context(tool_runtime, *where, call, CHECK_TIMEOUT_S, credential, internals)
        secrets = await secrets_for(tool_runtime, self.store, caller)
        check = tool_runtime.hooks.for_late_result(self.turn.command, self.thread_id, call.tool)
        output = HandlerOutput(spec, call, caller, self.store.limits, secrets, credential, check, [context])
        try:
            arguments = await spec.coerced(call.arguments)
            answer = await self.wait(spec.reconcile(arguments, context), CHECK_TIMEOUT_S)
            if not (answer is None or isinstance(answer, (Happened, NotHappened))):
                raise TypeError(f"it returned a {type(answer).__name__}, not Happened(result), NotHappened() or None")
        except Exception as error:
            output.log(error, "the reconciler of tool")
            return "error"
        return Found(answer.result, output) if isinstance(answer, Happened) else answer or "unknown"

    async def _credential(self, spec: ToolSpec) -> Any:
        """The credential of the connection that the call used, or an `ErrorInfo`. No other account can tell."""
        assert self.call.started
        if spec.connection is None:
            return None
        usable = await self.store.read(connection_credentials.usable_by, self.turn.command.caller)
        connection = credentials.choose(usable, spec.connection, self.call.started.connection_id)
        if isinstance(connection, ErrorInfo):
            return connection
        try:
            return self.tool_runtime.vault.decrypt(connection.sealed or b"", connection.connection_id)
        except credentials.DecryptionFailed:
            return ErrorInfo(code="internal_error", message="Its credential cannot be decrypted.")
