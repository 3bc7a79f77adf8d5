"""A provider's job: what its adapter must do, and what a callback comes to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from turnlog.util.json_text import JsonObject

FinalStatus = Literal["completed", "failed", "cancelled"]

CALLBACKS_PATH = "/v1/callbacks"


@dataclass(frozen=True, slots=True)
class Delivery:
    """What a callback says of itself, in its signed parts. One that names another job is ignored."""

    #: The same for each repeat of the callback.
    delivery_id: str
    #: Ours, as in `ctx.job_id`.
    job_id: str | None = None
    #: The provider's own id for the job, as the tool returned it.
    vendor_id: str | None = None


@dataclass(frozen=True, slots=True)
class JobReport:
    status: Literal["running", FinalStatus]
    result: Any = None
    cost_usd: float | None = None


class JobProvider(Protocol):
    """The last two get the body as JSON once it is verified, and raise ValueError if it is of another shape."""

    def verify(self, body: bytes, headers: Mapping[str, str]) -> bool: ...

    def identify(self, payload: Any, headers: Mapping[str, str]) -> Delivery: ...

    def read(self, payload: Any, arguments: JsonObject) -> JobReport:
        """`arguments` are those of the call, or empty if they have been erased or deleted."""
