"""Puts a CLI's request for permission through our rules and approvals. The answer is only ever for that one call."""

from dataclasses import replace

from turnlog.agent.coding.calls import spec_for
from turnlog.agent.coding.projector import Projector
from turnlog.agent.coding.session import CANCELLED, Permission
from turnlog.domain.jsontext import JsonObject
from turnlog.log.state import CallState
from turnlog.net.shapes import as_text
from turnlog.store.sql import Tx
from turnlog.tools.invoker import request_for
from turnlog.tools.judge import Judge
from turnlog.tools.site import Site, standing
from turnlog.tools.verdicts import Ask, Run, Settle, failed

NO_ONCE = "The CLI offered no way to allow this call alone, and an allowance for always would get past the rules."


async def decide(site: Site, call: CallState, request: Permission, projector: Projector) -> JsonObject | None:
    """The answer, once what it rests on is stored. None while a person is asked, or if the turn has news."""
    journal, allow = site.journal, _choice(request, "allow_once")
    # The rules judge all that is asked about, unmasked. That may be more than the call showed when it was recorded.
    asked = replace(call, arguments=request.tool_call)
    verdict = (
        await Judge(site).permission(asked, spec_for(call.tool)) if allow else Settle(failed(call, "denied", NO_ONCE))
    )
    if journal.cancelled:
        return None
    match verdict:
        case Settle(result):
            journal.stage(result)
            await journal.commit()
            return _choice(request, "reject_once") or CANCELLED
        case Ask():
            # Nothing can be deferred: the request goes with its process.
            shown = replace(asked, shown=projector.shown(request.tool_call))
            events = await request_for(site, shown, replace(verdict, ruling=replace(verdict.ruling, action="ask")))
            await journal.commit(*(event.model_copy(update={"held": True}) for event in events))
        case Run(start=start, still_right=counts_hold) if start:

            def still_right(tx: Tx) -> bool:
                caller, _ = standing(tx, site.toolbox, journal.state.command.caller)
                return caller == site.caller and (counts_hold is None or counts_hold(tx))

            if await journal.commit(start, still_right=still_right):
                return allow
    return None


def _choice(request: Permission, kind: str) -> JsonObject | None:
    chosen = next((as_text(option.get("optionId")) for option in request.options if option.get("kind") == kind), None)
    return {"outcome": {"outcome": "selected", "optionId": chosen}} if chosen else None
