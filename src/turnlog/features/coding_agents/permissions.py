"""Puts a CLI's request for permission through our rules and approvals. The answer is only ever for that one call."""

from dataclasses import replace

from turnlog.core.log.state import CallState
from turnlog.core.store.sql import Tx
from turnlog.core.tools.authorizer import CallAuthorizer
from turnlog.core.tools.call_context import CallContext, standing
from turnlog.core.tools.invoker import request_for
from turnlog.core.tools.verdicts import Ask, Run, Settle, failed
from turnlog.features.coding_agents.calls import spec_for
from turnlog.features.coding_agents.event_mapper import Projector
from turnlog.features.coding_agents.session import CANCELLED, Permission
from turnlog.util.json_text import JsonObject, as_text

NO_ONCE = "The CLI offered no way to allow this call alone, and an allowance for always would get past the rules."


async def decide(
    call_context: CallContext, call: CallState, request: Permission, projector: Projector
) -> JsonObject | None:
    """The answer, once what it rests on is stored. None while a person is asked, or if the turn has news."""
    writer, allow = call_context.writer, _choice(request, "allow_once")
    # The rules judge all that is asked about, unmasked. That may be more than the call showed when it was recorded.
    asked = replace(call, arguments=request.tool_call)
    verdict = (
        await CallAuthorizer(call_context).permission(asked, spec_for(call.tool))
        if allow
        else Settle(failed(call, "denied", NO_ONCE))
    )
    if writer.cancelled:
        return None
    match verdict:
        case Settle(result):
            writer.stage(result)
            await writer.commit()
            return _choice(request, "reject_once") or CANCELLED
        case Ask():
            # Nothing can be deferred: the request goes with its process.
            shown = replace(asked, shown=projector.shown(request.tool_call))
            events = await request_for(
                call_context, shown, replace(verdict, ruling=replace(verdict.ruling, action="ask"))
            )
            await writer.commit(*(event.model_copy(update={"held": True}) for event in events))
        case Run(start=start, still_right=counts_hold) if start:

            def still_right(tx: Tx) -> bool:
                caller, _ = standing(tx, call_context.tool_runtime, writer.state.command.caller)
                return caller == call_context.caller and (counts_hold is None or counts_hold(tx))

            if await writer.commit(start, still_right=still_right):
                return allow
    return None


def _choice(request: Permission, kind: str) -> JsonObject | None:
    chosen = next((as_text(option.get("optionId")) for option in request.options if option.get("kind") == kind), None)
    return {"outcome": {"outcome": "selected", "optionId": chosen}} if chosen else None
