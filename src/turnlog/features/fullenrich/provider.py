"""The job provider for FullEnrich's callback, which is signed with the API key and has no id or timestamp.

A batch's rows become one small result per contact. Rows are matched only by `ref`, never by position, name or domain.

Each contact gets an `outcome`: `found` (with an `email` and FullEnrich's `grade`, such as `DELIVERABLE` or
`CATCH_ALL`), `not_found`, `missing` (no row in the report), `ambiguous` (several rows) or `unreadable`. A batch that is
cancelled or runs out of credit fails, but what it found is charged and is in `job_result`.

It follows FullEnrich's pages on bulk enrichment (v2), webhooks and email statuses, and a third party's rendering of its
OpenAPI file.
"""

import hmac
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import AliasPath, BaseModel, Field, ValidationError

from turnlog.core.schemas.jobs import Delivery, FinalStatus, JobReport
from turnlog.core.tools.return_types import describe_violations
from turnlog.util.json_text import JsonObject, as_object

BATCH_NAME_PREFIX = "turnlog "

# Only these are documented as final. Treating another as final would reject the real report and its cost.
_FINAL: dict[str, FinalStatus] = {"FINISHED": "completed", "CREDITS_INSUFFICIENT": "failed", "CANCELED": "cancelled"}


LookupOutcome = Literal["found", "not_found", "missing", "ambiguous", "unreadable"]

# SMTP's limit. A longer address is dropped, because a truncated one would be a different address.
MAX_EMAIL_BYTES = 254
MAX_GRADE_CHARS = 32

_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")
# Any word, so that a grade which the vendor adds comes through as it is.
_GRADE = re.compile(rf"[A-Za-z_]{{1,{MAX_GRADE_CHARS}}}")


class _Batch(BaseModel, strict=True):
    id: str = Field(min_length=1)
    name: str | None = None
    status: Literal["CREATED", "IN_PROGRESS", "RATE_LIMIT", "UNKNOWN", "FINISHED", "CREDITS_INSUFFICIENT", "CANCELED"]
    credits: float | None = Field(default=None, ge=0, validation_alias=AliasPath("cost", "credits"))
    data: list[Any] | None = None


class _Email(BaseModel):
    email: str | None = None
    status: Any = None


class _ContactInfo(BaseModel):
    most_probable_work_email: _Email | None = None


class _BatchRow(BaseModel):
    contact_info: _ContactInfo | None = None


@dataclass(frozen=True, slots=True)
class FullEnrichProvider:
    #: Empty on a server that runs no turns. Anyone could sign with an empty key, so every callback is then refused.
    key: str = field(repr=False)
    credit_usd: float

    def verify(self, body: bytes, headers: Mapping[str, str]) -> bool:
        expected = hmac.new(self.key.encode(), body, "sha1").hexdigest()
        return bool(self.key) and hmac.compare_digest(expected.encode(), headers.get("x-signature-sha1", "").encode())

    def identify(self, payload: Any, headers: Mapping[str, str]) -> Delivery:
        batch = _batch_in(payload)
        # One key signs all of an account's batches, and not the URL. So one without our name must match no job.
        name = batch.name or ""
        job_id = name.removeprefix(BATCH_NAME_PREFIX) if name.startswith(BATCH_NAME_PREFIX) else ""
        return Delivery(batch.id, job_id=job_id, vendor_id=batch.id)

    def read(self, payload: Any, arguments: JsonObject) -> JobReport:
        batch = _batch_in(payload)
        if batch.status not in _FINAL:
            return JobReport("running")
        refs = [contact["ref"] for contact in arguments.get("contacts", ())]
        result = {"batch_status": batch.status, **findings(refs, batch.data or ())}
        cost_usd = None if batch.credits is None else round(batch.credits * self.credit_usd, 9)
        return JobReport(_FINAL[batch.status], result, cost_usd)


def _batch_in(payload: Any) -> _Batch:
    try:
        return _Batch.model_validate(payload)
    except ValidationError as error:
        raise ValueError(describe_violations(error)) from None


def findings(refs: Sequence[str], rows: Sequence[Any]) -> JsonObject:
    """One result for each ref. Rows that match no ref are only counted, so none of their text reaches the model."""
    rows_of: dict[str, list[Any]] = {ref: [] for ref in refs}
    ignored = {"unknown_ref": 0, "no_ref": 0}
    for row in rows:
        ref = as_object(as_object(row).get("custom")).get("ref")
        if not isinstance(ref, str):
            ignored["no_ref"] += 1
        elif ref in rows_of:
            rows_of[ref].append(row)
        else:
            ignored["unknown_ref"] += 1
    return {"contacts": [{"ref": ref, **_finding(own)} for ref, own in rows_of.items()], "ignored_rows": ignored}


def _finding(rows: Sequence[Any]) -> JsonObject:
    if len(rows) != 1:
        return _without_email("ambiguous" if rows else "missing")
    try:
        info = _BatchRow.model_validate(rows[0]).contact_info
    except ValidationError:
        return _without_email("unreadable")
    best = info.most_probable_work_email if info else None
    if best is None or not best.email:
        return _without_email("not_found")
    if not (best.email.isprintable() and len(best.email.encode()) <= MAX_EMAIL_BYTES and _EMAIL.fullmatch(best.email)):
        return _without_email("unreadable")
    is_graded = isinstance(best.status, str) and _GRADE.fullmatch(best.status)
    return {"outcome": "found", "email": best.email, "grade": best.status if is_graded else None}


def _without_email(outcome: LookupOutcome) -> JsonObject:
    return {"outcome": outcome, "email": None, "grade": None}
