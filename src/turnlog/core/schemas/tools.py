"""API models for tools, rules, inputs, effects, connections and the audit log, and a turn's stored tool contract."""

from operator import not_
from typing import Literal

from pydantic import BaseModel, Field

from turnlog.core.config.settings import Action
from turnlog.core.schemas.provenance import Origin, UntrustedValue
from turnlog.core.schemas.threads import Resource, ThreadClass
from turnlog.util.json_text import JsonObject

Effect = Literal["read", "write", "send"]

#: A `restored` input is about a turn that was unfinished in a backup. It has no call, and expires `NEVER`.
InputKind = Literal["approval", "form", "url", "restored"]
NEVER = "9999-01-01T00:00:00.000Z"
MAX_REMARK_CHARS = 4000
#: The `rule` of a call that is denied because of its thread's rejections.
REJECTIONS_RULE = "approvals.max_rejections"

InputStatus = Literal["pending", "approved", "rejected", "expired", "cancelled"]
Decision = Literal["approve", "reject", "expire", "cancel"]
#: Why a person is asked. `policy` is a rule or the default. The next three mean that the call may repeat an effect.
AskReason = Literal["policy", "outcome_unknown", "left_behind", "repeat", "same_payload", "target_changed", "question"]

#: `failed` is a failure that the tool reported. `not_done` means that certainly nothing happened.
EffectState = Literal["started", "done", "failed", "not_done", "unknown"]

ConnectionState = Literal["connected", "needs_sign_in", "revoked"]
ConnectionOwner = Literal["user", "org"]

STATUS_AFTER: dict[Decision, InputStatus] = {
    "approve": "approved",
    "reject": "rejected",
    "expire": "expired",
    "cancel": "cancelled",
}


class ToolInfo(Resource, frozen=True):
    name: str
    description: str
    effect: Effect
    input_schema: JsonObject
    output_schema: JsonObject | None
    idempotent: bool
    repeatable: bool
    connection: str | None
    version: str | None
    enabled: bool
    builtin: bool = False
    untrusted: bool = False


class SetupProblem(Resource, frozen=True):
    where: str
    message: str


class ToolList(Resource, frozen=True):
    tools: list[ToolInfo]
    problems: list[SetupProblem]


class RuleInfo(Resource, frozen=True):
    name: str
    tool: str
    when: str | None
    action: Action
    reason: str | None
    approver: str | None = None
    self_approval: bool = True
    amount: str | None = None
    per: str | None = None


class RuleList(Resource, frozen=True):
    rules: list[RuleInfo]


class RuleOutcome(Resource, frozen=True):
    """`matched` is null for a rule that could not be evaluated, which denies."""

    rule: RuleInfo
    matched: bool | None
    error: str | None = None
    counts: dict[str, int]
    #: The values of the rule's `amount` and `per` for this call, and the totals that its condition reads.
    amount: int | float | None = None
    per: str | None = None
    totals: dict[str, int | float] = Field(default_factory=dict)


class Explanation(Resource, frozen=True):
    action: Action
    rule: str
    enabled: bool
    arguments: JsonObject
    facts: JsonObject
    #: What rules read as `thread.untrusted` and `origins`.
    untrusted: bool = False
    origins: dict[str, Origin] = Field(default_factory=dict)
    rules: list[RuleOutcome]
    #: The roles that must each approve the call. If there are none, the user whose call it is decides.
    approvers: list[str]
    self_approval: bool


class Resolution(Resource, frozen=True):
    """Who settled an input, and with what. `by` is null for an expiry or a withdrawal. Secrets are masked."""

    by: str | None = None
    by_name: str | None = None
    reason: str | None = None
    remember: bool = False
    #: Its tool was allowed for the thread while it waited.
    by_allowance: bool = False
    #: The edited arguments, or the filled-in form.
    arguments: JsonObject | None = None
    answer: JsonObject | None = None


class RecordedOutcome(Resource, frozen=True):
    """The latest entry for a call whose outcome was unknown."""

    call_id: str
    happened: bool
    #: Null if the tool's reconciler found it.
    by: str | None
    by_name: str | None
    note: str | None


class Input(Resource, frozen=True):
    """`arguments` has its secrets masked. If it is cut there is an `artifact_id`, and the input's own route has all."""

    input_id: str
    kind: InputKind
    status: InputStatus
    thread_id: str
    turn_id: str
    #: If a step asks, this is the step's thread, and `thread_id` and `turn_id` are those of the turn that it works for.
    step_thread_id: str | None = None
    step_id: str | None = None
    #: The agent that made the call.
    agent: str | None = None
    call_id: str
    tool: str
    arguments: JsonObject
    artifact_id: str | None = None
    preview: str | None
    #: For an approval: where each argument came from.
    origins: dict[str, Origin] = Field(default_factory=dict)
    #: Up to ten values from untrusted content, each with its `argument` and its `source`. They include a mail address,
    #: a URL or a number of nine digits or more inside a longer text, whose own origin is then `model`. An approver who
    #: cannot read the thread gets no `source`.
    untrusted_values: tuple[UntrustedValue, ...] = ()
    #: `policy`: a rule or the default asks. `outcome_unknown`, `left_behind`, `same_payload`: it may repeat an earlier
    #: call. `target_changed`: its `fingerprint` or connection changed after approval. `repeat`: the same call took
    #: effect while this one waited. `question`: the tool asks the user.
    why: AskReason
    rule: str
    #: The rule's `reason`.
    reason: str | None = None
    #: For a form or a URL: the tool's message, and the form's flat JSON Schema or the page to visit.
    message: str | None = None
    form: JsonObject | None = None
    url: str | None = None
    deferred: bool = False
    #: False while it is pending and its tool is disabled. Approving it would end the call `tool_unavailable`.
    tool_enabled: bool = True
    #: The JSON Schema that the call's arguments were written for. It is set only if asked for with `with_schema`.
    input_schema: JsonObject | None = None
    #: While it is pending: what has since been recorded about the calls of unknown outcome that this one may repeat.
    recorded_outcomes: tuple[RecordedOutcome, ...] = ()
    #: Null while it is pending, and in a list.
    resolution: Resolution | None = None
    follow_up_turn_id: str | None
    created_at: str
    expires_at: str
    #: The user whose turn asks.
    asked_by: str = ""
    asked_by_name: str = ""
    thread_class: ThreadClass = "chat"
    #: The role that must approve, and whether the requesting user may approve if they have that role.
    approver: str | None = None
    self_approval: bool = True
    #: Whether allowing its tool for the thread covers a call like this one.
    allowance_applies: bool = False
    #: What the caller may do.
    can_approve: bool = True
    can_open_thread: bool = True
    #: The fields that were removed because the caller lacks the right to see them.
    withheld: tuple[str, ...] = ()


class ThreadApprovals(Resource, frozen=True):
    """How earlier decisions in a thread and its steps affect its later calls."""

    #: The tools that are allowed for the thread.
    allowed_tools: list[str]
    #: How many rejections count. At `max_rejections`, a call that would ask is denied.
    rejections: int
    max_rejections: int
    #: When enough of them will have expired. Null if calls can ask.
    blocked_until: str | None


class InputPage(Resource, frozen=True):
    inputs: list[Input]
    has_more: bool
    next_cursor: str | None


class EffectInfo(Resource, frozen=True):
    """A write or a send that was started. `recorded` means that a person or a reconciler supplied its state later."""

    call_id: str
    turn_id: str
    seq: int
    tool: str
    state: EffectState
    recorded: bool


class EffectPage(Resource, frozen=True):
    effects: list[EffectInfo]
    has_more: bool


class EffectDetail(Resource, frozen=True):
    """A write or a send, in the thread that ran it. `arguments` are those that it ran with, with secrets masked."""

    call_id: str
    user_id: str
    user_name: str
    #: It is the caller's own thread, or that of an outside user whom they look after.
    can_open_thread: bool = False
    thread_id: str
    turn_id: str
    #: For a step's call: the thread and the turn that the step works for. Otherwise the same as above.
    root_thread_id: str | None
    root_turn_id: str
    tool: str
    arguments: JsonObject
    state: EffectState
    started_at: str | None = None
    recorded: RecordedOutcome | None = None
    #: The three reasons why `arguments` may be empty.
    erased: bool = False
    damaged: bool = False
    withheld: tuple[str, ...] = ()


class EffectDetailPage(Resource, frozen=True):
    effects: list[EffectDetail]
    #: The number on all pages.
    total: int
    has_more: bool
    next_cursor: str | None


class Connection(Resource, frozen=True):
    connection_id: str
    provider: str
    label: str
    owner: ConnectionOwner
    state: ConnectionState
    updated_at: str


class ConnectionList(Resource, frozen=True):
    connections: list[Connection]


class Rotation(Resource, frozen=True):
    resealed: int
    unreadable: int


class AuditedThread(Resource, frozen=True):
    owner: str
    thread_id: str
    thread_class: ThreadClass
    #: Null unless the thread is the caller's own, or is shared with them.
    title: str | None


class AuditEntry(Resource, frozen=True):
    entry_id: int
    time: str
    user_id: str
    action: str
    detail: JsonObject
    #: The thread that `detail.thread_key` names, or for a step the thread of its plan. Null once that is deleted.
    thread: AuditedThread | None = None


class AuditPage(Resource, frozen=True):
    entries: list[AuditEntry]
    has_more: bool


class ToolContract(BaseModel, frozen=True, protected_namespaces=()):
    """A tool's definition as it is stored with a turn. It is not served."""

    name: str
    model_name: str
    description: str
    input_schema: JsonObject
    effect: Effect
    schema_hash: str
    version: str | None
    #: Hidden from the model until a search, a skill or a truncated result discloses it.
    on_demand: bool = False
    #: An MCP server wrote its description.
    is_remote: bool = Field(default=False, exclude_if=not_)
    #: The model's name for each argument whose real name a provider would refuse.
    argument_aliases: dict[str, str] = {}
