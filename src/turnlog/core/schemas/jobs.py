"""The interface of a job provider's adapter, and the values that it extracts from a callback."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from turnlog.util.json_text import JsonObject

FinalStatus = Literal["completed", "failed", "cancelled"]

CALLBACKS_PATH = "/v1/callbacks"


@dataclass(frozen=True, slots=True)
class Delivery:
    """The ids in a provider's callback. Take them from its signed parts.

    A callback whose `job_id` or `vendor_id` differs from the job's is ignored.
    """

    #: The callback's id, which is the same each time that the provider resends it.
    delivery_id: str
    #: turnlog's id for the job, as in `ctx.job_id`, if the callback has it.
    job_id: str | None = None
    #: The provider's id for the job, as the tool returned it, if the callback has it.
    vendor_id: str | None = None


@dataclass(frozen=True, slots=True)
class JobReport:
    """A provider's report on a job. The first report that is not `running` is final, and ends the call."""

    #: `running`, `completed`, `failed` or `cancelled`. The last two end the call with `unavailable`.
    status: Literal["running", FinalStatus]
    #: The job's result, which becomes the call's result. Secrets in it are masked.
    result: Any = None
    #: The cost in US dollars. If a completed job reports none, the tool's `max_cost_usd` is charged as an estimate.
    cost_usd: float | None = None


class JobProvider(Protocol):
    """An adapter for one provider's callbacks. Pass it as `Turnlog(job_providers={"name": adapter})`.

    `payload` is the verified body, parsed as JSON. If it has the wrong shape, raise `ValueError`. That, or a
    `LookupError`, `TypeError` or `AttributeError`, gives the provider a 422, or a 401 if `verify` raised it.
    """

    def verify(self, body: bytes, headers: Mapping[str, str]) -> bool:
        """Whether the callback's signature is valid. Nothing is looked up before this check."""

    def identify(self, payload: Any, headers: Mapping[str, str]) -> Delivery:
        """The ids of the callback and of its job."""

    def read(self, payload: Any, arguments: JsonObject) -> JobReport:
        """The report in the callback. `arguments` are the call's, or empty once they are erased or deleted."""
