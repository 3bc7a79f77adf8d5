"""What a turn's log holds of its steps: the plan and a summary of each. The work is in each step's own thread."""

from typing import Literal

from pydantic import BaseModel

from turnlog.core.log.base import EventData
from turnlog.core.models.messages import Usage
from turnlog.core.schemas.threads import Attachment, TurnUsage

StepStatus = Literal["completed", "partial", "failed", "skipped", "cancelled"]

#: The tools that hand work to steps.
PLAN, DELEGATE = "plan", "delegate"
#: In a step's `reason`, the verifier's own words follow these.
REJECTED = "Its answer was rejected: "


class Outline(BaseModel, frozen=True):
    """A node of the graph. `title` is the start of its goal, or its item."""

    step_id: str
    title: str
    depends_on: tuple[str, ...] = ()
    map_over: str | None = None


class Task(BaseModel, frozen=True):
    goal: str
    criteria: str | None = None


class StepEvent(EventData, frozen=True):
    private = {"sources"}

    #: The call to `plan` or `delegate`. A step's id is unique within it.
    call_id: str
    #: The turns that its content was taken from.
    sources: tuple[str, ...] = ()


class PlanMade(StepEvent, frozen=True):
    """The plan as it will run. `notes` say where that differs from what the model wrote."""

    type = "plan_made"
    private = StepEvent.private | {"tasks"}
    content = ("notes",)

    steps: tuple[Outline, ...]
    notes: tuple[str, ...] = ()
    tasks: dict[str, Task] = {}


class StepExpanded(StepEvent, frozen=True):
    """One step for each item takes this step's place. With none, it runs as written."""

    type = "step_expanded"
    private = StepEvent.private | {"items"}
    content = ("dropped",)

    step_id: str
    steps: tuple[Outline, ...]
    #: The first of the items that found no room, and the count of them all.
    dropped: tuple[str, ...] = ()
    dropped_count: int = 0
    items: dict[str, str] = {}


class StepStarted(StepEvent, frozen=True):
    type = "step_started"

    step_id: str
    step_thread_id: str
    step_turn_id: str


class StepContinued(StepEvent, frozen=True):
    """Another turn in the step's thread: the check of an attempt, or the attempt that follows a `rejection`."""

    type = "step_continued"
    content = ("rejection",)

    step_id: str
    step_turn_id: str
    stage: Literal["check", "retry"]
    attempt: int
    rejection: str | None = None


class StepCompleted(StepEvent, frozen=True):
    """A step's one end, whatever its status. What it `spent`, over all its turns, counts as its parent's from here."""

    type = "step_completed"
    private = StepEvent.private | {"spent", "files"}
    content = ("answer", "reason")

    step_id: str
    status: StepStatus
    answer: str = ""
    reason: str | None = None
    #: For a step with criteria: whether its answer passed them.
    verified: bool | None = None
    attempts: int = 0
    #: The answer may quote outside content.
    untrusted: bool = False
    usage: TurnUsage | None = None
    spent: Usage = Usage()
    #: What its calls returned, for the result of the plan's call to carry.
    files: tuple[Attachment, ...] = ()
