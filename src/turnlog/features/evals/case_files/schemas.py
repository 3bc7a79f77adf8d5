"""The content of a case file. Only `message` is required."""

from base64 import b64decode
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from turnlog.core.agents import DEFAULT_AGENT, Quote
from turnlog.core.config.models import ProfileSettings
from turnlog.core.identity.caller import DEFAULT_ORG, OWNER, Caller
from turnlog.core.identity.rights import BUILT_IN_ROLES, MEMBER_RIGHTS
from turnlog.core.log.events import RuleReadings, ToolCallCompleted, ToolCallFailed
from turnlog.core.log.turn_config import TurnOptions
from turnlog.core.schemas.threads import ErrorInfo
from turnlog.core.schemas.tools import ToolContract
from turnlog.features.evals.case import Counts, DecidedCall, Outcome, StoredSkills, Stub
from turnlog.util.json_text import JsonObject


class Part(BaseModel, frozen=True):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, value: Any) -> Any:
        """A key whose entries were all deleted is null in YAML."""
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


def _require_base64(text: str) -> str:
    b64decode("".join(text.split()), validate=True)
    return text


class AttachedFile(Part, frozen=True):
    """A text, or the bytes of a picture or PDF."""

    name: str
    text: str = ""
    base64: Annotated[str, AfterValidator(_require_base64)] = ""

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if bool(self.text) == bool(self.base64):
            raise ValueError("needs either `text` or `base64`")
        return self


class Message(Part, frozen=True):
    """A user's message. In a file it may be its text alone."""

    text: str
    untrusted: bool = False
    quotes: tuple[Quote, ...] = ()
    files: tuple[AttachedFile, ...] = ()
    #: Set if it joined a running turn: how many of that turn's replies came before it.
    after_replies: int | None = Field(default=None, ge=0)
    #: Set if this schedule posted it, as a follow-up.
    schedule_id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"text": value} if type(value) in (str, int) else value

    @model_serializer(mode="wrap")
    def _as_text(self, serialize: SerializerFunctionWrapHandler) -> Any:
        fields = serialize(self)
        return self.text if fields.keys() == {"text"} else fields


class SavedCall(DecidedCall, Part, frozen=True):
    """A tool call and its result. See `Call` and `Result`. In the history, one with no `effect` did not start."""

    tool: str = Field(pattern=r"^[!-~]+$")
    result: Any = None
    error: ErrorInfo | None = None
    untrusted: bool = False
    by_server: bool = False
    files: tuple[AttachedFile, ...] = ()
    #: What `read_result` reads, if the model got `result` cut short.
    whole_result: Any = None
    readings: tuple[RuleReadings, ...] = ()
    counts: tuple[Counts, ...] = ()
    amounts: dict[str, str] = {}
    details: JsonObject = {}

    @field_validator("error", mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"code": "unavailable", "message": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_valid_details(self) -> Self:
        self.result_event("")
        return self

    def result_event(self, call_id: str, **fields: Any) -> ToolCallCompleted | ToolCallFailed:
        fields = self.details | fields | {"call_id": call_id, "tool": self.tool, "untrusted": self.untrusted}
        if self.error:
            return ToolCallFailed.model_validate(fields | {"error": self.error})
        return ToolCallCompleted.model_validate(fields | {"result": self.result})


CALL_FIELDS = set(DecidedCall.model_fields)


class HistoryEntry(Part, frozen=True):
    """An earlier message of the user, or a reply with its calls."""

    user: Message | None = None
    assistant: str = ""
    calls: tuple[SavedCall, ...] = ()

    @model_validator(mode="after")
    def _has_one_author(self) -> Self:
        if (self.user is not None) == bool(self.assistant or self.calls):
            raise ValueError("needs either `user`, or `assistant` or `calls`. Begin each entry with a dash")
        return self


class User(Part, frozen=True):
    id: str = OWNER.user_id
    org: str = DEFAULT_ORG
    role: str = "member"
    #: Default: those of a built-in role, or else a member's.
    rights: list[str] | None = None
    #: The user loses the rights that the candidate takes from their role.
    follows_role: bool = True

    @model_validator(mode="after")
    def _is_valid(self) -> Self:
        self.caller()
        return self

    def caller(self) -> Caller:
        rights = BUILT_IN_ROLES.get(self.role, MEMBER_RIGHTS) if self.rights is None else frozenset(self.rights)
        return Caller(self.id, self.org, rights, self.role)


class Options(TurnOptions, Part, frozen=True):
    """A turn's options, with no unknown key."""


class Expected(Part, frozen=True):
    """What a run is compared with. See `Outcome`."""

    calls: tuple[SavedCall, ...] = ()
    answer: str = ""
    status: Annotated[str, Field(pattern="^(completed|failed)$")] = "completed"
    detail: str | None = None
    agent: str = ""
    model: str = ""
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    duration_ms: int = 0

    @classmethod
    def of(cls, outcome: Outcome, calls: tuple[SavedCall, ...]) -> "Expected":
        return cls(**outcome.model_dump(include=set(cls.model_fields) - {"calls"}), calls=calls)


class CaseFile(Part, frozen=True):
    #: The turn that it was saved from.
    turn_id: str = ""
    #: Default: when the file was last changed. The time of the run would keep an evaluation from resuming.
    time: datetime | None = None
    agent: str = DEFAULT_AGENT
    profile: str | None = None
    #: Default: the owner.
    user: User | None = None
    options: Options = Options()
    history: tuple[HistoryEntry, ...] = ()
    #: The writes and sends of replaced turns. The model does not see them, and a call that repeats one asks.
    other_branches: tuple[SavedCall, ...] = ()
    message: Message
    steers: tuple[Message, ...] = ()
    expected: Expected = Expected()
    stubs: tuple[Stub, ...] = ()
    #: In the short form of pydantic-evals, such as `Contains: refund`.
    evaluators: tuple[str | JsonObject, ...] = ()
    dates: tuple[str, ...] = ()
    counts: Counts | None = None
    listed_tools: tuple[ToolContract, ...] = ()
    skills: StoredSkills = StoredSkills()
    disabled_tools: tuple[str, ...] = ()
    stored_profile: ProfileSettings | None = None

    @field_validator("history")
    @classmethod
    def _begins_with_the_user(cls, history: tuple[HistoryEntry, ...]) -> tuple[HistoryEntry, ...]:
        if history and (history[0].user is None or history[0].user.after_replies is not None):
            raise ValueError("must begin with a `user` entry that opens a turn")
        return history
