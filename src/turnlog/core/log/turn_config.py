"""What a turn is admitted with, and what an approval stands on. Both are stored in events' private parts."""

from typing import Literal

from pydantic import BaseModel

from turnlog.core.config.models import ModelChoice, ProfileSnapshot
from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.tools import AskReason, Effect
from turnlog.util.json_text import JsonObject

SCHEDULE_SOURCE = "schedule"
IMPORT_SOURCE = "import"
#: The identity of an imported call whose arguments are not all known. Any call to its tool may be the same.
ANY_IDENTITY = ""

StepStage = Literal["step", "delegate", "verifier"]


class ApprovalTerms(BaseModel, frozen=True):
    """What a person was asked under. Their approval holds only while these do."""

    identity: str
    effect: Effect
    version: str | None = None
    fingerprint: str | None = None
    connection_id: str | None = None
    #: The ordinals of the same call's last claims in those states, as the person was asked.
    last_unknown: int = 0
    last_done: int = 0
    #: The ids of the calls of unknown outcome that it may repeat, as the person was asked.
    unknown_calls: tuple[str, ...] = ()
    #: The role that is asked in the user's place, and whether the user is barred even if they have it.
    approver: str | None = None
    needs_another: bool = False
    #: Where rules name several roles, each is asked in turn. These have approved the same arguments already.
    approved_as: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        """Equal for two inputs that ask about the same thing."""
        return self.identity + (self.connection_id or "")


class Approval(BaseModel, frozen=True):
    """A person's yes. `arguments` are those that they were shown, and `edited` those that they gave instead."""

    input_id: str
    tool: str
    why: AskReason
    terms: ApprovalTerms
    arguments: JsonObject
    edited: JsonObject | None = None


class DirectCall(BaseModel, frozen=True):
    tool: str
    arguments: JsonObject


class Root(BaseModel, frozen=True):
    """The turn whose journal a call goes by, and its thread."""

    thread_key: int
    turn_id: str


class Share(BaseModel, frozen=True):
    """What a step should get by with: money, and tokens that have no price."""

    nano_usd: int
    tokens: int


class Assignment(BaseModel, frozen=True):
    """What a step's turn is given by the turn that it works for."""

    stage: StepStage
    #: A root turn's own steps are at 1.
    depth: int
    instructions_hash: str
    tools_hash: str
    share: Share
    deadline_s: float
    #: The turns that its message quotes.
    sources: tuple[str, ...] = ()
    #: The call that started it.
    call_id: str


class TurnConfig(BaseModel, frozen=True):
    """What a turn was admitted with, beside its text. It never changes."""

    caller: Caller
    model: ModelChoice
    profile: ProfileSnapshot | None = None
    context: JsonObject = {}
    output_schema: JsonObject | None = None
    source: str = "chat"
    #: Set if a schedule started the work, in its steps and follow-ups too. `source` is then "schedule".
    schedule_id: str | None = None
    #: Nobody is asked. A call that needs a person is refused at once.
    never_asks: bool = False
    skip_approvals: bool = False
    #: It was admitted as an interrupt, so a later interrupt cancels it even before it starts.
    interrupts: bool = False
    #: In a regenerate: when its original was admitted. Unlike a turn's id, that is the same in a fork.
    original_ms: int | None = None
    #: A follow-up turn begins by making this call, without asking the model.
    approved_call: Approval | None = None
    #: The turn makes this call and no other, and no model is asked.
    direct_call: DirectCall | None = None
    #: Set if another turn started this one.
    root: Root | None = None
    step: Assignment | None = None
    #: What was learnt since the turn before, for the model.
    notes: tuple[str, ...] = ()


#: How the id of a request's thread begins.
MCP_PREFIX = "mcp-"
