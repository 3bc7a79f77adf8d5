"""The Python API for the operator right, which a host application gets from `Turnlog.operator`."""

from collections.abc import Callable
from typing import Literal, get_args

from turnlog.core.errors import Problem
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import OPERATOR
from turnlog.core.schemas.sharing import OwnedThreadPage, OwnerFilter
from turnlog.core.schemas.threads import Event, EventPage
from turnlog.core.schemas.tools import MAX_REMARK_CHARS, Input, InputPage, InputStatus
from turnlog.server.routing import MAX_PAGE
from turnlog.server.services import Services
from turnlog.server.streams import MAX_SEQ
from turnlog.util.json_text import JsonObject, clean_text, encode, parse


class Operator:
    """Reads any organisation's threads and decides its inputs.

    Each use is recorded in that organisation's audit log. Await its methods on the running server's event loop. A
    refusal raises `Problem`, with the same code as over HTTP.
    """

    def __init__(self, services: Callable[[], Services], caller: Caller) -> None:
        require(caller, OPERATOR)
        self._services, self._caller = services, caller

    async def threads(
        self, org: str, owner: str | None = None, *, cursor: str | None = None, limit: int = 50
    ) -> OwnedThreadPage:
        """List an organisation's threads, or one user's. The thread with the newest message comes first."""
        _check_range("limit", limit, 1, MAX_PAGE)
        return await self._services().threads.list_across(self._caller, OwnerFilter(org, owner), cursor, limit)

    async def events(self, org: str, owner: str, thread_id: str, *, after: int = 0, limit: int = 200) -> EventPage:
        """Return a page of a thread's events. An event with an `artifact_id` was truncated: see `artifact`."""
        _check_range("cursor", after, 0, MAX_SEQ)
        _check_range("limit", limit, 1, MAX_PAGE)
        page = await self._services().threads.events(
            self._caller, thread_id, after, None, limit, OwnerFilter(org, owner)
        )
        events = [Event.model_validate_json(event.body) for event in page.events]
        return EventPage(events=events, has_more=page.has_more, tip=page.tip)

    async def artifact(self, org: str, owner: str, thread_id: str, artifact_id: str) -> bytes:
        """Return the full content of a truncated event or result, as JSON."""
        return await self._services().threads.artifact(self._caller, thread_id, artifact_id, OwnerFilter(org, owner))

    async def inputs(
        self,
        org: str,
        owner: str | None = None,
        *,
        status: InputStatus = "pending",
        cursor: str | None = None,
        limit: int = 200,
    ) -> InputPage:
        """List inputs, oldest first. If one has an `artifact_id`, its arguments were truncated: see `input`."""
        _check_choice("status", status, get_args(InputStatus))
        _check_range("limit", limit, 1, MAX_PAGE)
        return await self._services().inputs.list(self._caller, status, None, cursor, limit, OwnerFilter(org, owner))

    async def input(self, org: str, input_id: str) -> Input:
        """Return an input with its full arguments."""
        return await self._services().inputs.get(self._caller, input_id, OwnerFilter(org))

    async def decide(
        self,
        org: str,
        input_id: str,
        decision: Literal["approve", "reject"],
        *,
        content: JsonObject | None = None,
        reason: str | None = None,
    ) -> Input:
        """Approve or reject an input. `content` holds edited arguments, or the fields of a form."""
        _check_choice("decision", decision, ("approve", "reject"))
        _check_range("length of the reason", len(reason or ""), 0, MAX_REMARK_CHARS)
        content, reason = None if content is None else _as_json(content), clean_text(reason or "")
        return await self._services().inputs.decide(
            self._caller, input_id, decision, content=content, reason=reason, owner_filter=OwnerFilter(org)
        )


def _check_range(name: str, number: int, minimum: int, maximum: int) -> None:
    if not minimum <= number <= maximum:
        raise Problem(422, "invalid_request", f"The {name} is from {minimum} to {maximum}, not {number}.")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise Problem(422, "invalid_request", f"The {name} is one of {', '.join(choices)}, not {value!r}.")


def _as_json(content: JsonObject) -> JsonObject:
    """Round-trip through JSON, so that the call gets the same arguments before and after a restart."""
    try:
        value = parse(encode(content))
    except ValueError as error:
        raise Problem(422, "invalid_request", f"The content is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise Problem(422, "invalid_request", "The content must be a JSON object.")
    return value
