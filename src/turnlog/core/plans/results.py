"""Builds the result of a `plan` or `delegate` call whose steps have all ended, within the size limits.

The parent gets up to 8,000 characters of each step's findings, labelled as untrusted if they rest on untrusted results.
The user gets up to twenty files from the plan.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from turnlog.core.config.settings import LimitSettings
from turnlog.core.log.codec import Artifact
from turnlog.core.log.events import CallResult, ToolCallCompleted
from turnlog.core.log.plan_events import DELEGATE, StepCompleted
from turnlog.core.log.plan_state import PlanState
from turnlog.core.log.state import CallState
from turnlog.core.schemas.threads import Attachment
from turnlog.core.store.content.artifacts import Deflated, deflate
from turnlog.core.tools.authorizer_decisions import failed
from turnlog.core.tools.results import ENVELOPE_BYTES, FOOTER_BYTES, as_text, bound_result
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject, encode
from turnlog.util.truncation import cut_middle, fair_shares, size_of

MAX_FILES = 20
#: The size allowed for an event, not counting its error message.
EVENT_FRAME_BYTES = 1024

TELL_THE_USER = "Tell the user what was repaired, left out or did not succeed, and why."
ABANDONED = "The turn was stopped, and this work will not be resumed. It had come this far:"


def plan_result(
    call: CallState, plan: PlanState, limits: LimitSettings, *, was_stopped: bool
) -> tuple[CallResult, Deflated | None]:
    ends = [step.end for outline in plan.made.steps for step in plan.replacements_of(outline.step_id) if step.end]
    made = list({file.attachment_id: file for end in ends for file in end.files}.values())
    files = [] if was_stopped else made[-MAX_FILES:]
    notes = list(_notes(plan, ends, files_left_out=len(made) - len(files)))
    untrusted = any(end.untrusted for end in ends)
    max_bytes = limits.result_bytes
    if was_stopped:
        # An error's message is never cut to fit its event, and its escapes may double the size of this JSON.
        max_bytes = min(max_bytes, (limits.event_bytes - EVENT_FRAME_BYTES) // 2)

    def report(texts: Sequence[str]) -> Any:
        return _report(call.tool, ends, iter(texts), files)

    # Only these texts are truncated, so that each step keeps its id and status.
    findings = [text for end in ends for text in (end.reason or "", end.answer)]
    texts = [*findings, *notes]
    free_bytes = max_bytes - ENVELOPE_BYTES - FOOTER_BYTES - size_of(report([""] * len(texts)))
    fitted_notes = _fit(notes, max(free_bytes // 3, free_bytes - size_of(findings)))
    fitted = [*_fit(findings, free_bytes - size_of(fitted_notes)), *fitted_notes]
    shown = bound_result(report(fitted), max_bytes=max_bytes, untrusted=untrusted)
    if was_stopped:
        return failed(call, "cancelled", f"{ABANDONED} {as_text(shown.result)}", untrusted=untrusted), None
    artifact = shown.artifact
    if fitted != texts:
        artifact = deflate(Artifact(new_id("art"), encode({"result": report(texts)})))
    where = {"truncated": True, "artifact_id": artifact.artifact_id} if artifact else {}
    result = ToolCallCompleted(
        call_id=call.call_id, tool=call.tool, result=shown.result, untrusted=untrusted, attachments=tuple(files)
    )
    return result.model_copy(update=where), artifact


def _report(tool: str, ends: list[StepCompleted], texts: Iterator[str], files: list[Attachment]) -> Any:
    """`texts` are each step's reason and answer, and then the notes."""
    entries = [_entry(end, next(texts), next(texts)) for end in ends]
    extras = {"given_to_user": [file.name for file in files], "notes": list(texts)}
    extras = {name: listed for name, listed in extras.items() if listed}
    if tool != DELEGATE:
        return {"steps": entries, **extras}
    return entries[0] | extras if extras else entries[0]["answer"]


def _fit(texts: list[str], max_bytes: int) -> list[str]:
    return list(map(_truncate, texts, fair_shares([size_of(text) for text in texts], max_bytes)))


def _truncate(text: str, max_bytes: int) -> str:
    max_chars = len(text)
    while max_chars and (size := size_of(cut_middle(text, max_chars))) > max_bytes:
        max_chars = min(max_chars - 1, max_chars * max_bytes // size)
    return cut_middle(text, max_chars) if max_chars else text and "…"


def _entry(end: StepCompleted, reason: str, answer: str) -> JsonObject:
    entry = {"id": end.step_id, "status": end.status, "reason": end.reason and reason, "verified": end.verified}
    return {name: value for name, value in entry.items() if value is not None} | {"answer": answer}


def _notes(plan: PlanState, ends: list[StepCompleted], files_left_out: int) -> Iterator[str]:
    notes = list(plan.made.notes)
    for expansion in (step.expansion for step in plan.steps.values() if step.expansion):
        if not expansion.steps:
            notes.append(f"No items were found for {expansion.step_id!r}, so it was not split.")
        elif count := expansion.dropped_count:
            named = ", ".join(expansion.dropped) + ", …" * (count > len(expansion.dropped))
            notes.append(f"{expansion.step_id!r} took {len(expansion.steps)} items and left out {count}: {named}")
    if files_left_out:
        notes.append(f"{files_left_out} of the files that were made are not in the chat, but only in their steps.")
    yield from notes
    if notes or any(end.status != "completed" for end in ends):
        yield TELL_THE_USER
