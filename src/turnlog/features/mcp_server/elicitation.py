"""How an input is put to a client, and what its response counts for.

The protocol cannot show that a person saw a form. So a form decides an approval only where the operator allows it, a
response to a URL decides nothing, and what a client lacks never gets it the weaker way.
"""

import json
from contextlib import suppress
from dataclasses import dataclass

from mcp import types
from pydantic import ValidationError

from turnlog.core.log.events import InputRequested
from turnlog.core.threads.visibility import can_approve_own
from turnlog.features.mcp_server.request import Exchange, Visitor
from turnlog.features.mcp_server.results import caller_of

MAX_FORM_MESSAGE_CHARS = 8000
RESPONSE_WAIT_S = 600

DOUBTS = {
    "outcome_unknown": "An earlier call to this tool has an unknown outcome, and this one may repeat it.",
    "left_behind": "This same call was made before, and may have taken effect.",
    "repeat": "This same call has taken effect since this was first asked.",
    "target_changed": "What this call acts on has changed since it was approved.",
}


@dataclass(frozen=True, slots=True)
class Elicitor:
    visitor: Visitor
    modes: frozenset[str]

    def question_for(self, request: InputRequested) -> types.ElicitRequestParams | None:
        """None if the client can only be given the link."""
        if form := self._form_for(request):
            return form
        if "url" not in self.modes or self.visitor.grant or not can_approve_own(self.visitor.caller, request):
            return None
        need = "your approval" if request.kind == "approval" else "an answer from you"
        return types.ElicitRequestURLParams(
            message=f"The call to {caller_of(request)} needs {need}.",
            url=self.visitor.page_of(request.input_id),
            elicitation_id=request.input_id,
        )

    async def record(self, request: InputRequested, response: types.ElicitResult) -> bool:
        """Whether the response settled the input."""
        if response.action == "cancel" or self._form_for(request) is None:
            return False
        is_accepted = response.action == "accept"
        await self.visitor.services.inputs.decide(
            self.visitor.caller,
            request.input_id,
            "approve" if is_accepted else "reject",
            # With an approval, content would replace the call's arguments.
            content=response.content if is_accepted and request.kind == "form" else None,
        )
        return True

    def _form_for(self, request: InputRequested) -> types.ElicitRequestFormParams | None:
        # Whoever holds a turn's token is the turn's own program, and no person.
        if "form" not in self.modes or self.visitor.grant or request.kind == "url":
            return None
        if not can_approve_own(self.visitor.caller, request):
            return None
        if request.kind == "approval" and self.visitor.settings.approval != "form":
            return None
        message = _approval_message(request) if request.kind == "approval" else request.message or ""
        if len(message) > MAX_FORM_MESSAGE_CHARS:
            return None
        schema = request.form or {"type": "object", "properties": {}}
        return types.ElicitRequestFormParams(message=message, requested_schema=schema)


async def elicit_in_call(exchange: Exchange, question: types.ElicitRequestParams) -> types.ElicitResult:
    """As older protocols do it. Silence, an error or nonsense counts as a dismissal, which decides nothing."""
    params = question.model_dump(mode="json", by_alias=True, exclude_none=True)
    with suppress(TimeoutError, ValidationError):
        response = await exchange.ask("elicitation/create", params, RESPONSE_WAIT_S)
        return types.ElicitResult.model_validate(response.get("result"))
    return types.ElicitResult(action="cancel")


def _approval_message(request: InputRequested) -> str:
    arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
    question = f"Allow this call to {caller_of(request)}?"
    parts = [question, DOUBTS.get(request.why), request.reason, request.preview, arguments]
    return "\n\n".join(part for part in parts if part)
