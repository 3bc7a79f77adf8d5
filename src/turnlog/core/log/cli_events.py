"""What a turn's log holds of the coding CLI that runs it, beside the replies and calls that any turn has."""

from typing import Literal

from pydantic import BaseModel

from turnlog.core.log.base import EventData
from turnlog.core.models.messages import Usage

#: Why the process is the one that it is.
Why = Literal["reused", "first", "gone", "died", "changed", "moved_on", "erased"]
#: How it knows what came before.
Memory = Literal["kept", "loaded", "handed_over", "none"]


class CliPrompted(EventData, frozen=True):
    """The claim on a prompt: it is on disk before the CLI is sent anything, and is never acted on twice."""

    type = "cli_prompted"
    private = {"session_id", "fingerprint", "steers_seen", "erasures"}

    prompt_id: str
    process: Why
    history: Memory
    version: str | None
    session_id: str
    fingerprint: str
    steers_seen: int = 0
    erasures: int = 0


class CliTook(EventData, frozen=True):
    """The CLI has itself shown that it is at work on the prompt."""

    type = "cli_took"

    prompt_id: str


class PlanEntry(BaseModel, frozen=True):
    content: str
    status: str


class CliPlanned(EventData, frozen=True):
    """The CLI's own list of things to do. It replaces the turn's last."""

    type = "cli_planned"
    content = ("entries",)

    entries: tuple[PlanEntry, ...]


class CliStopped(EventData, frozen=True):
    """The end of a prompt: for the CLI's own reason, or `lost`."""

    type = "cli_stopped"
    private = {"usage", "session_nano_usd"}

    prompt_id: str
    model: str
    reason: str
    usage: Usage = Usage()
    #: What the CLI said that its whole conversation had cost by then.
    session_nano_usd: int = 0


#: How the names of a coding CLI's own tools begin.
CLI_TOOLS = "cli."
