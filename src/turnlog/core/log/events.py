"""What can happen in a thread. Each class is the `data` of one event type. Two more modules have others."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from turnlog.core.config.models import ReasoningEffort
from turnlog.core.log.base import EventData as EventData
from turnlog.core.log.cli_events import CliPlanned, CliPrompted, CliStopped, CliTook
from turnlog.core.log.step_events import PlanMade, StepCompleted, StepContinued, StepExpanded, StepStarted
from turnlog.core.log.turn_config import ApprovalTerms, Root, StepStage, TurnConfig
from turnlog.core.models.messages import Finish, Usage
from turnlog.core.schemas.jobs import FinalStatus
from turnlog.core.schemas.threads import Attachment, ErrorInfo, Rating, TurnStatus, TurnUsage
from turnlog.core.schemas.tools import AskReason, Decision, Effect, EffectState, InputKind
from turnlog.util.json_text import JsonObject

#: What let a call run: a rule or the default, a person's approval, their allowing it for the thread, or a skip.
#: A coding CLI may also act `unasked`.
Permit = Literal["policy", "approval", "thread", "skip", "unasked"]


class UserMessage(EventData, frozen=True):
    """Opens a turn; or, with `steer`, joins one that is under way and has no command of its own."""

    type = "user_message"
    private = {"command"}
    content = ("text",)

    text: str
    key: str | None
    agent: str | None = None
    profile: str | None = None
    effort: ReasoningEffort | None = None
    parent_turn_id: str | None = None
    #: How many turns had the same parent before this one.
    sibling_index: int = 0
    attachments: tuple[Attachment, ...] = ()
    steer: bool = False
    #: In a follow-up turn, whose text is the server's: the input that led to it.
    input_id: str | None = None
    #: In a step's thread, whose messages are the server's too: what the turn is for.
    stage: StepStage | None = None
    command: TurnConfig | None = None


class TurnRequeued(EventData, frozen=True):
    """An interrupt went ahead of this queued turn, which moves to the back of the queue.

    With a `parent_turn_id`, the interrupt took its place in the branch, and it is now that turn's first child.
    """

    type = "turn_requeued"

    parent_turn_id: str | None = None


class TurnStarted(EventData, frozen=True):
    """Fixes the turn's instructions and its catalogue of tools, each stored once under its hash."""

    type = "turn_started"
    private = {"instructions_hash", "tools_hash"}

    model: str
    instructions_hash: str
    tools_hash: str
    #: A coding CLI runs it, and `model` names that.
    cli: bool = False


class Call(BaseModel, frozen=True):
    """`arguments` has its secrets masked."""

    call_id: str
    tool: str
    arguments: JsonObject


class CallDetail(BaseModel, frozen=True):
    """Where the model's own call differs from the public one."""

    provider_id: str = ""
    name: str | None = None
    arguments: JsonObject | None = None
    unreadable: str | None = None


class ModelCall(EventData, frozen=True):
    """The end of one try at a model. It settles the reservation that was made under its `message_id`."""

    private = {"usage", "duration_ms", "max_output_tokens", "context_version"}

    message_id: str
    #: Named where it is not the one that the turn started with.
    model: str | None = None
    economy: bool = False
    fallback: bool = False
    #: The server wrote it, and no model was asked.
    by_server: bool = False
    #: A coding CLI wrote it, and tells what that cost at its prompt's end.
    by_cli: bool = False
    usage: Usage = Usage()
    duration_ms: int = 0
    max_output_tokens: int | None = None
    #: The version of the rules that built the request from the log.
    context_version: int = 0


class AssistantMessage(ModelCall, frozen=True):
    """One reply of the model, or an answer that the server wrote in its place (`by_server`).

    With a `correction`, the reply would not do as an answer, and the model was told so in those words.
    """

    type = "assistant_message"
    private = ModelCall.private | {"details", "replay", "steers_seen", "estimated_input"}
    content = ("text", "reasoning", "correction")

    text: str
    calls: tuple[Call, ...]
    reasoning: str = ""
    finish: Finish = "stop"
    interrupted: bool = False
    correction: str | None = None
    instructions_hash: str | None = None
    tools_hash: str | None = None
    details: dict[str, CallDetail] = {}
    replay: JsonObject | None = None
    steers_seen: int = 0
    #: What we took the request's tokens to be, to set against what the provider counted.
    estimated_input: int = 0
    #: How full the model's context is, with this reply.
    context_tokens: int = 0
    context_window: int = 0


class ModelCallFailed(ModelCall, frozen=True):
    """A try that gave nothing to keep. The turn goes on, unless its end follows."""

    type = "model_call_failed"
    private = ModelCall.private | {"retry", "retry_after_s", "request_tokens"}

    error: ErrorInfo
    for_summary: bool = False
    #: It was a test request: see ContextProbed.
    probe: bool = False
    retry: bool = False
    retry_after_s: float | None = None
    request_tokens: int = 0


class Mark(BaseModel, frozen=True):
    """A place on a branch: in a turn, before the reply of that index. At 0 it is before the turn's message too."""

    turn_id: str
    reply: int = 0


class ResultsShrunk(EventData, frozen=True):
    """From here on the model gets references for the long results before the mark. The log keeps them whole.

    With `newest_bytes`, the results of the reply at the mark are cut to that size.
    """

    type = "results_shrunk"

    before: Mark
    newest_bytes: int | None = None


class ContextSummarised(ModelCall, frozen=True):
    """From here on, on this branch, the model gets the summary in place of all that stands before the mark."""

    type = "context_summarised"
    private = ModelCall.private | {"transcript_bytes", "max_bytes"}
    content = ("summary",)

    before: Mark
    summary: str
    transcript_bytes: int
    max_bytes: int


class ContextProbed(ModelCall, frozen=True):
    """A test request that the provider accepted, in a search for the content that it refuses. No reply is kept."""

    type = "context_probed"
    private = ModelCall.private | {"parts_sent", "steers_seen"}

    parts_sent: int = 0
    steers_seen: int = 0


class ContextPart(BaseModel, frozen=True):
    """A part of the model's context: the text of a message, reply, result or summary, or one of its attachments."""

    turn_id: str
    kind: Literal["message", "reply", "result", "summary"]
    #: Among the turn's messages (the opening is 0, and steers follow), replies or summaries.
    index: int = 0
    #: Of a result.
    call_id: str | None = None
    #: An index into the `attachments` of the message or result.
    attachment: int | None = None


class ContentOmitted(EventData, frozen=True):
    """From here on, on this branch, the model gets a placeholder for that part. The log keeps it whole."""

    type = "content_omitted"

    part: ContextPart
    reason: Literal["refused", "too_long", "unsupported"]
    #: Set if it is left out only for this model.
    model: str | None = None


class TurnLimited(EventData, frozen=True):
    """The model is told to `converge`, or that it must `answer` now. `message` names the limit, for a person."""

    type = "turn_limited"

    must: Literal["converge", "answer"]
    reason: Literal["budget_exhausted", "loop_detected"]
    message: str
    #: The setting, such as `budget.turn_usd`.
    limit: str | None = None


class ToolCallStarted(EventData, frozen=True):
    """For a write or a send this is the claim: it is on disk before the handler runs, and is made once."""

    type = "tool_call_started"
    private = {"identity", "idempotent", "key", "connection_id", "counted", "root", "metered", "max_cost_nano_usd"}

    call_id: str
    tool: str
    effect: Effect
    rule: str
    permit: Permit = "policy"
    identity: str | None = None
    idempotent: bool = False
    key: str | None = None
    connection_id: str | None = None
    counted: bool = False
    root: Root | None = None
    metered: bool = False
    max_cost_nano_usd: int | None = None
    #: For a tool that starts a job. The claim is that job's reservation too.
    job_id: str | None = None
    provider: str | None = None


class ToolCallWaiting(EventData, frozen=True):
    """The handler has returned without a result. A `held` call is still open at the other end."""

    type = "tool_call_waiting"
    private = {"state", "hears_refusal", "held", "cost_nano_usd", "vendor_id"}

    call_id: str
    tool: str = ""
    on: str
    #: None on steps, which have deadlines of their own.
    until: str | None
    state: Any = None
    hears_refusal: bool = False
    held: bool = False
    cost_nano_usd: int | None = None
    #: On a job: the provider's answer never came, so it may not have the job.
    unconfirmed: bool = False
    vendor_id: str | None = None


class JobReported(EventData, frozen=True):
    """A job's one final report. If its call had ended by then, this is an event of the thread."""

    type = "job_reported"
    private = {"cost_nano_usd", "cost_estimated"}
    content = ("result",)

    job_id: str
    call_id: str
    tool: str
    status: FinalStatus
    result: Any = None
    cost_usd: float | None = None
    cost_nano_usd: int | None = None
    cost_estimated: bool = False


class ToolCallResumed(EventData, frozen=True):
    """The claim to run a waiting call's handler again, once."""

    type = "tool_call_resumed"

    call_id: str


class CallResult(EventData, frozen=True):
    private = {"cost_nano_usd", "cost_estimated"}

    call_id: str
    tool: str
    duration_ms: int | None = None
    replayed: bool = False
    #: For a replay: the call that ran.
    replay_of: str | None = None
    untrusted: bool = False
    cost_nano_usd: int | None = None
    cost_estimated: bool = False


class SkillUse(BaseModel, frozen=True):
    """A skill in a folder has no numbered revision, so a hash of its SKILL.md stands in."""

    name: str
    revision: str


class ToolCallCompleted(CallResult, frozen=True):
    """`result` is what the model is shown. If that is not all, the artifact has the rest."""

    type = "tool_call_completed"
    private = CallResult.private | {"skill", "literal_mask"}
    content = ("result",)

    result: Any
    truncated: bool = False
    artifact_id: str | None = None
    #: Images and PDFs that came with it.
    attachments: tuple[Attachment, ...] = ()
    #: Tools that the model is shown from here on.
    discloses: tuple[str, ...] = ()
    #: The skill that the call loaded, or read a file of.
    skill: SkillUse | None = None
    #: The result holds the text of the mask, and the tool itself wrote that: nothing was masked.
    literal_mask: bool = False


class ToolCallFailed(CallResult, frozen=True):
    """A `fault` is a failure that the tool did not mean to report. It fails the turn."""

    type = "tool_call_failed"

    error: ErrorInfo
    rule: str | None = None
    fault: bool = False
    #: The job that it did start, and that may still report.
    job_id: str | None = None


class InputRequested(EventData, frozen=True):
    """A `deferred` input outlives its call and its turn. With a `step_id` it is the echo of one in a step's thread."""

    type = "input_requested"
    private = {"terms", "held"}
    content = ("arguments",)

    input_id: str
    kind: InputKind
    call_id: str
    tool: str
    arguments: JsonObject
    preview: str | None
    why: AskReason
    rule: str
    expires_at: str
    reason: str | None = None
    message: str | None = None
    form: JsonObject | None = None
    url: str | None = None
    deferred: bool = False
    held: bool = False
    step_id: str | None = None
    terms: ApprovalTerms


class InputResolved(EventData, frozen=True):
    """`arguments` are the edited ones, and `answer` a filled-in form, both masked.

    `remember` allows the tool for the rest of the thread.
    """

    type = "input_resolved"
    private = {"edited", "exact_answer", "by_org_id"}
    content = ("arguments", "answer", "reason")

    input_id: str
    call_id: str
    tool: str
    decision: Decision
    by: str | None = None
    #: Set where `by` is an operator from another organisation.
    by_org_id: str | None = None
    reason: str | None = None
    remember: bool = False
    arguments: JsonObject | None = None
    edited: JsonObject | None = None
    answer: JsonObject | None = None
    exact_answer: JsonObject | None = None
    step_id: str | None = None

    def echo(self, step_id: str) -> "InputResolved":
        """For the thread that a step works for. Who decided, and their words, stay in the step's own."""
        named = self.model_dump(include={"input_id", "call_id", "tool", "decision", "remember"})
        return InputResolved(**named, step_id=step_id)


class OutcomeRecorded(EventData, frozen=True):
    """A person has found out what became of a call whose outcome was unknown. An event of the thread."""

    type = "outcome_recorded"
    content = ("note",)

    call_id: str
    tool: str
    happened: bool
    by: str
    note: str | None = None


class TurnRated(EventData, frozen=True):
    """An event of the thread. The last one for a turn counts."""

    type = "turn_rated"
    content = ("comment",)

    rated_turn_id: str
    rating: Rating | None
    comment: str | None = None


class LeftBehind(BaseModel, frozen=True):
    call_id: str
    turn_id: str
    tool: str
    state: EffectState


class ThreadForked(EventData, frozen=True):
    """Follows the copied turns. What the other thread had done beside them is not done here again unasked."""

    type = "thread_forked"
    private = {"identities"}
    content = ("left_behind",)

    from_thread_id: str
    left_behind: tuple[LeftBehind, ...]
    identities: dict[str, str] = {}


class ThreadImported(EventData, frozen=True):
    """Follows the events that came from a file. They are that file's word, and no record of this server's."""

    type = "thread_imported"

    from_thread_id: str


class EventErased(EventData, frozen=True):
    """An event of the thread. Those at `seqs` have changed, so a reader that holds them must read them again."""

    type = "event_erased"

    seqs: tuple[int, ...]


class TurnWaiting(EventData, frozen=True):
    """The turn holds no task until an input is resolved, a step or a job has news, or it is cancelled."""

    type = "turn_waiting"

    #: Named only if no person is needed.
    on: Literal["steps", "job"] | None = None
    #: When the first of its jobs is given up on.
    until: str | None = None


class TurnPaused(EventData, frozen=True):
    """The model is down. The turn holds no task, is tried again at `until`, and fails after `gives_up_at`."""

    type = "turn_paused"

    until: str
    gives_up_at: str


class TurnResumed(EventData, frozen=True):
    type = "turn_resumed"


class TurnRestored(EventData, frozen=True):
    """The turn and its steps do nothing until a person decides this input, which has no call."""

    type = "turn_restored"

    input_id: str
    message: str


class CancelRequested(EventData, frozen=True):
    """From here on the turn starts nothing, and can end only as cancelled."""

    type = "cancel_requested"

    reason: str


class TurnEnd(EventData, frozen=True):
    status: ClassVar[TurnStatus]

    usage: TurnUsage


class TurnCompleted(TurnEnd, frozen=True):
    type = "turn_completed"
    status = "completed"

    partial_reason: str | None
    #: Names the limit that cut the turn short.
    partial_detail: str | None = None


class TurnFailed(TurnEnd, frozen=True):
    type = "turn_failed"
    status = "failed"

    error: ErrorInfo


class TurnCancelled(TurnEnd, frozen=True):
    type = "turn_cancelled"
    status = "cancelled"

    partial_reason: str


def is_echo(event: EventData) -> bool:
    return isinstance(event, (InputRequested, InputResolved)) and event.step_id is not None


END_TYPES = frozenset(end.type for end in (TurnCompleted, TurnFailed, TurnCancelled))

EVENT_TYPES: dict[str, type[EventData]] = {
    kind.type: kind
    for kind in (
        UserMessage,
        TurnRequeued,
        TurnStarted,
        AssistantMessage,
        ModelCallFailed,
        ResultsShrunk,
        ContextSummarised,
        ContextProbed,
        ContentOmitted,
        TurnLimited,
        ToolCallStarted,
        ToolCallWaiting,
        ToolCallResumed,
        JobReported,
        ToolCallCompleted,
        ToolCallFailed,
        InputRequested,
        InputResolved,
        CliPrompted,
        CliTook,
        CliPlanned,
        CliStopped,
        PlanMade,
        StepExpanded,
        StepStarted,
        StepContinued,
        StepCompleted,
        OutcomeRecorded,
        TurnRated,
        ThreadForked,
        ThreadImported,
        EventErased,
        TurnWaiting,
        TurnPaused,
        TurnResumed,
        TurnRestored,
        CancelRequested,
        TurnCompleted,
        TurnFailed,
        TurnCancelled,
    )
}
