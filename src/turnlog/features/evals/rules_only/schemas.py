"""API models for trying a draft rule on recent calls."""

from typing import Annotated

from pydantic import Field

from turnlog.core.config.settings import Action, PolicyRule
from turnlog.core.schemas.threads import Resource
from turnlog.server.routing import Body
from turnlog.util.json_text import JsonObject


class DraftRule(Body):
    rule: Annotated[
        PolicyRule, Field(description="As in `[[policy]]`. It replaces the rule with its `name`, if there is one.")
    ]
    everyone: Annotated[
        bool,
        Field(description="For the operator: include the calls of all users of their organisation. It is audited."),
    ] = False


class TriedCall(Resource, frozen=True):
    """A call that the draft would decide differently, or for which that cannot be told."""

    call_id: str
    #: For a step's call: the turn and the thread that the step works for.
    turn_id: str
    thread_id: str
    user_id: str
    time: str
    tool: str
    #: With secrets masked, and cut if they are long.
    arguments: JsonObject
    before: Action
    #: Null if it cannot be told.
    after: Action | None
    rule: str | None
    #: A role that would have to approve: the first that did not have to before, if there is one.
    approver: str | None
    #: Why it cannot be told, or why the rule could not be evaluated.
    reason: str


class DraftTrial(Resource, frozen=True):
    """Every number is of calls that the caller may read."""

    #: The calls that the draft covers.
    calls: int
    #: How many would now get each action.
    changed: dict[Action, int]
    cannot_tell: int
    #: The turns that are damaged, so that their calls were not tried.
    damaged_turns: int
    #: The newest of both kinds, the changed ones first.
    examples: list[TriedCall]
    #: The calls are from the turns that began at this time or later.
    since: str
