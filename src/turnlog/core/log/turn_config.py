"""The configuration that a turn is admitted with, and the terms of an approval. Both are private parts of events."""

from typing import Any, Literal

from pydantic import BaseModel

from turnlog.core.config.models import ModelChoice, ProfileSnapshot, ReasoningEffort
from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.provenance import Origin
from turnlog.core.schemas.tools import AskReason, Effect
from turnlog.util.json_text import JsonObject

CHAT_SOURCE = "chat"
SCHEDULE_SOURCE = "schedule"
TRIGGER_SOURCE = "trigger"
CALL_SOURCE = "call"
MCP_SOURCE = "mcp"
IMPORT_SOURCE = "import"
OPENAI_SOURCE = "openai"
#: The names that no channel may take.
SOURCES = (CHAT_SOURCE, SCHEDULE_SOURCE, TRIGGER_SOURCE, CALL_SOURCE, MCP_SOURCE, OPENAI_SOURCE, IMPORT_SOURCE)
#: The prefix of the id of a thread that runs an MCP request.
MCP_PREFIX = "mcp-"
#: The prefix of the id of a thread that runs a call with an idempotency key.
CALL_PREFIX = "call-"
#: The identity of an imported call whose arguments are not all known. It matches any call to the same tool.
ANY_IDENTITY = ""
#: In `TurnConfig.repeats`: runs of which nothing is known.
UNKNOWN_RUNS = ""

StepStage = Literal["step", "delegate", "verifier"]


class ApprovalTerms(BaseModel, frozen=True, defer_build=True):
    """The conditions under which a person was asked. The approval is valid only while they hold."""

    identity: str
    effect: Effect
    version: str | None = None
    fingerprint: str | None = None
    connection_id: str | None = None
    #: The ordinals of the identical call's latest claims in those states, when the person was asked.
    last_unknown: int = 0
    last_done: int = 0
    #: The ids of the calls with unknown outcome that this one may repeat, when the person was asked.
    unknown_calls: tuple[str, ...] = ()
    #: The role that is asked instead of the user, and whether the user is excluded even if they have that role.
    approver: str | None = None
    needs_another: bool = False
    #: Where rules name several roles, each is asked in turn. These have approved the same arguments already.
    approved_as: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        """Equal for two inputs that ask about the same thing."""
        return self.identity + (self.connection_id or "")


class Approval(BaseModel, frozen=True, defer_build=True):
    """A granted approval. `arguments` are those that the person saw, and `edited` those that they gave instead."""

    input_id: str
    tool: str
    why: AskReason
    terms: ApprovalTerms
    arguments: JsonObject
    edited: JsonObject | None = None


class DirectCall(BaseModel, frozen=True, defer_build=True):
    tool: str
    arguments: JsonObject


class ReplyRoute(BaseModel, frozen=True, defer_build=True):
    """How a turn's answer is sent: the server calls `tool` with it as `text`, under the rules."""

    tool: str
    #: Where it goes. With None, as in a follow-up, that is the last address on the branch. An erasure empties it.
    address: JsonObject | None = None

    def inherited(self) -> "ReplyRoute":
        return ReplyRoute(tool=self.tool)


class RootTurn(BaseModel, frozen=True, defer_build=True):
    """The top-level turn that a step works for, and its thread. They share one call history."""

    thread_key: int
    turn_id: str


class BudgetShare(BaseModel, frozen=True, defer_build=True):
    """A step's part of the budget: money, and tokens that have no price."""

    nano_usd: int
    tokens: int


class StepAssignment(BaseModel, frozen=True, defer_build=True):
    """What a step's turn receives from its parent turn."""

    stage: StepStage
    #: A root turn's own steps are at 1.
    depth: int
    #: A specialist has neither, since its own are resolved when its turn starts.
    instructions_hash: str | None = None
    tools_hash: str | None = None
    #: Set if a specialist runs the step: the agent whose `delegates` lists it.
    delegated_by: str | None = None
    share: BudgetShare
    deadline_s: float
    #: The turns that its message quotes.
    sources: tuple[str, ...] = ()
    #: The call that started it.
    call_id: str

    @property
    def may_ask(self) -> bool:
        """Whether its calls can ask for approval. Those of a delegate can only if it is a specialist."""
        return self.stage != "delegate" or self.delegated_by is not None


class TurnOptions(BaseModel, frozen=True, defer_build=True):
    """The settings of a turn that do not depend on the configuration or the store."""

    context: JsonObject = {}
    output_schema: JsonObject | None = None
    #: The schedule's or the user's time zone. Without one, the server's applies.
    timezone: str | None = None
    source: str = CHAT_SOURCE
    #: Set if a schedule started the work, in its steps and deferred runs too. `source` is then "schedule".
    schedule_id: str | None = None
    #: The same, for the name of a trigger, and in its run's follow-ups. `source` is then "trigger".
    trigger: str | None = None
    #: Nobody is asked. A call that needs a person is refused at once.
    never_asks: bool = False
    skip_approvals: bool = False
    #: The model gets no tools, and none of its agent's instructions.
    model_only: bool = False
    #: The effort that its message named. It applies to every agent of the turn.
    named_effort: ReasoningEffort | None = None
    #: Whose words its message's text is, where the message alone does not show that.
    text_origin: Origin | None = None
    #: A deferred run begins by making this call, without asking the model.
    approved_call: Approval | None = None
    reply: ReplyRoute | None = None
    #: Notes for the model on what became known since the previous turn.
    notes: tuple[str, ...] = ()


class TurnConfig(TurnOptions, frozen=True, defer_build=True):
    """The settings that a turn was admitted with. Only a change of agent replaces `model` and `profile`."""

    caller: Caller
    model: ModelChoice
    profile: ProfileSnapshot | None = None
    #: The turns of the earlier runs whose signed body the trigger's delivery had.
    repeats: tuple[str, ...] = ()
    #: In a follow-up's work: the source of the attended work that it goes back to. Its rules apply too.
    origin_source: str | None = None
    #: In a follow-up that a call created: that call's turn.
    origin_turn_id: str | None = None
    #: It was admitted as an interrupt, so a later interrupt cancels it even before it starts.
    interrupts: bool = False
    #: Its agent depends on the handoffs of its branch, so it is chosen again as the turn starts.
    follows_handoffs: bool = False
    #: The agent that its message names answers, even after a handoff.
    switches_agent: bool = False
    #: `on_admit` accepted it for the agent that it was admitted with, so only a new handoff gives it another.
    agent_is_checked: bool = False
    #: In a regenerate: when its original was admitted. Unlike a turn's id, that is the same in a fork.
    original_ms: int | None = None
    #: The turn makes this call and no other, and no model is asked.
    direct_call: DirectCall | None = None
    #: A hash of the name that a caller from code gave its conversation.
    conversation: str | None = None
    #: Set if another turn started this one.
    root: RootTurn | None = None
    step: StepAssignment | None = None
    #: The content hooks of the process that admitted it. A process that lacks one must not run it.
    hooks: tuple[str, ...] = ()

    @property
    def run_of(self) -> tuple[str, str] | None:
        """For unattended work: its source, and the schedule or trigger that started it."""
        name = self.trigger or self.schedule_id
        return (self.source, name) if name else None

    @property
    def started_by(self) -> dict[str, Any]:
        """The fields that say what started unattended work. Its steps, calls and deferred runs inherit them."""
        return {name: getattr(self, name) for name in ("schedule_id", "trigger", "repeats", "origin_source")}
