"""`Case`, which holds all that is needed to run one turn again, and `Outcome`, which says what a turn did.

Both are plain data. A field that may hold a secret is left out of every dump.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from turnlog.core.config.models import ProfileSettings
from turnlog.core.config.settings import Action
from turnlog.core.log.events import EventData, RuleReadings, UserMessage
from turnlog.core.schemas.threads import ErrorInfo
from turnlog.core.schemas.tools import Decision, Effect, ToolContract
from turnlog.core.store.content.artifacts import Deflated
from turnlog.core.store.content.attachments import NewFile
from turnlog.util.json_text import JsonObject

#: - `new_call`: there is no result for a call.
#: - `no_decision`: a call asks, and nobody decided it before.
#: - `model_unavailable`: the turn would wait for its model.
StopReason = Literal["new_call", "no_decision", "model_unavailable"]
ResultSource = Literal["recording", "stub", "live"]

#: How many calls the other turns had started, by effect, by the window of `counts`, and by tool.
Counts = dict[str, dict[str, dict[str, int]]]


class Result(BaseModel, frozen=True):
    """What a call returned, as the model got it, or its error."""

    value: Any = None
    error: ErrorInfo | None = None
    untrusted: bool = False
    #: The server ended the call, as after a rejection, so this is not what the tool would return.
    by_server: bool = False
    #: The other fields of its event, such as its files, its cost and the id of its whole text.
    details: JsonObject = {}


class HumanDecision(BaseModel, frozen=True):
    """What a person said to an approval or, if `question` is set, to a tool's question."""

    decision: Decision
    reason: str | None = None
    remember: bool = False
    #: The edited arguments, or the completed form.
    values: JsonObject | None = None
    #: Set if `values` has a masked secret.
    exact_values: JsonObject | None = Field(default=None, exclude=True, repr=False)
    question: str | None = None
    form: JsonObject | None = None


class DecidedCall(BaseModel, frozen=True):
    """A tool call, and what the rules and people decided. Every reader of its turn may see these fields."""

    tool: str
    #: As the model wrote them, with secrets masked.
    arguments: JsonObject = {}
    #: The step that made it, as a path such as `find/delegate`. Empty for the turn's own call.
    step: str = ""
    effect: Effect | None = None
    #: What the rules decided. None if the call ended before them, as an invalid, skipped or repeated one does.
    action: Action | None = None
    rule: str | None = None
    #: If it asked: the roles that were asked in turn, in place of its user, and whether that user was excluded.
    approvers: tuple[str, ...] | None = None
    needs_another: bool = False
    decisions: tuple[HumanDecision, ...] = ()


class Call(DecidedCall, frozen=True):
    """One tool call of a turn or of its steps."""

    #: Set if `arguments` has a masked secret.
    exact_arguments: JsonObject | None = Field(default=None, exclude=True, repr=False)
    #: None if the case stopped first.
    result: Result | None = None
    #: What the rules read, and the counts of that time: first as it was made, and then after each approval.
    readings: tuple[RuleReadings, ...] = ()
    counts: tuple[Counts, ...] = ()
    #: What it added to the rules' totals, by each total's key.
    amounts: dict[str, str] = {}
    #: In a new run: the index of the recorded call with the same arguments, whatever their spelling. None if it is new.
    matches: int | None = None
    #: In a new run: where the result came from, unless the server itself produced it.
    result_from: ResultSource | None = None
    #: In a new run: what its rule decision depends on and was not recorded. `action` is then only a possible one.
    unknown: str | None = None


class Outcome(BaseModel, frozen=True):
    """What a turn did, as it was recorded or in a new run."""

    #: `stopped`: the run could not go on, for `stop_reason`.
    status: Literal["completed", "failed", "stopped"] = "completed"
    stop_reason: StopReason | None = None
    #: Why it failed or stopped, or why its answer is incomplete.
    detail: str | None = None
    #: In the order of the replies. The calls of a plan's steps follow the plan's call.
    calls: tuple[Call, ...] = ()
    answer: str = ""
    #: The agent that had the turn last, and its model.
    agent: str = ""
    model: str = ""
    #: Of its model requests, including those of its steps. The cost is None if the model has no price.
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    #: The time that those requests took. Tools and people are left out, since a new run waits for neither.
    duration_ms: int = 0
    #: How a new run's conditions differed from the recorded ones.
    notes: tuple[str, ...] = ()


class Stub(BaseModel, frozen=True, extra="forbid"):
    """The result for calls that have no recorded one."""

    #: A name or a glob pattern.
    tool: str
    #: It applies to a call that has these arguments, whatever others it has.
    arguments: JsonObject = {}
    result: Any = None
    #: The text of an error to return instead.
    error: str | None = None
    #: The decision if the call asks for approval, and nobody decided it before.
    decision: Literal["approve", "reject"] = "approve"
    facts: JsonObject = {}


class InstalledSkill(BaseModel, frozen=True, extra="forbid"):
    """What the model is told of a skill before it loads it."""

    name: str
    description: str
    tools: tuple[str, ...] = ()
    only_when_asked: bool = False


class StoredSkills(BaseModel, frozen=True, extra="forbid"):
    """What the store adds to the candidate's folders of skills."""

    installed: tuple[InstalledSkill, ...] = ()
    #: The names of the folders' skills that an admin switched off.
    disabled: tuple[str, ...] = ()


class Steer(NamedTuple):
    """A message that joined the turn, and the index of the first reply that saw it."""

    reply: int
    message: UserMessage


class PastEvent(NamedTuple):
    turn_id: str | None
    time_ms: int
    event: EventData


@dataclass(frozen=True, slots=True)
class PastStep:
    """The thread of a step that ran before the case's turn."""

    thread_id: str
    events: tuple[PastEvent, ...]


@dataclass(frozen=True, slots=True)
class History:
    """The thread's log as the turn started, on all branches, and the content that it and the recorded calls name."""

    events: tuple[PastEvent, ...] = ()
    steps: tuple[PastStep, ...] = ()
    artifacts: tuple[Deflated, ...] = ()
    files: tuple[NewFile, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    #: Its file's name, if it came from one.
    name: str = ""
    turn_id: str
    thread_id: str
    #: When the turn started.
    time_ms: int
    #: Its `command` has the caller, the source and the context. The candidate replaces the model in it.
    message: UserMessage
    recorded: Outcome
    steers: tuple[Steer, ...] = ()
    history: History = field(default_factory=History)
    #: The date that each reply was told. Without any, it is that of `time_ms`.
    dates: tuple[str, ...] = ()
    #: The definitions of the tools that MCP servers listed.
    listed_tools: tuple[ToolContract, ...] = ()
    skills: StoredSkills = field(default_factory=StoredSkills)
    #: As the turn started. None if its file leaves them out.
    counts: Counts | None = None
    #: False for a file that was not saved from a turn. No other calls add to its counts and totals.
    is_recorded: bool = True
    #: The caller's rights are those of their role, so a candidate can take some away.
    follows_role: bool = False
    disabled_tools: frozenset[str] = frozenset()
    #: The turn's profile, if an admin made it and the configuration does not have it.
    stored_profile: ProfileSettings | None = None
    stubs: tuple[Stub, ...] = ()
    #: Evaluators of pydantic-evals, as its dataset files write them.
    evaluators: tuple[Any, ...] = ()


class Skipped(NamedTuple):
    """A turn that cannot be run again."""

    turn_id: str
    reason: str
