"""Writes a case as the text of a file.

The file holds the turn's own branch, as messages and calls, and the writes and sends of other branches.
It holds no reasoning, instructions or exact arguments.
Known secrets are masked in all of its text, and so is any value that was masked in a call's arguments.
"""

from base64 import encodebytes
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from turnlog.core.files.versions import PreparedFile
from turnlog.core.identity.caller import OWNER, Caller
from turnlog.core.identity.rights import ADMIN, SEE_COST
from turnlog.core.log.events import AllowanceRevoked, EventData, InputResolved, ToolCallFailed, UserMessage
from turnlog.core.log.state import CallState, TurnState, fold
from turnlog.core.log.turn_config import TurnConfig
from turnlog.core.runner import governed_reply
from turnlog.core.schemas.threads import Attachment
from turnlog.core.store.content.artifacts import inflate
from turnlog.core.tools.redaction import MASK, longest_first, redact, redact_bytes, redact_text, secrets_in
from turnlog.features.evals.case import Call, Case, HumanDecision, Result, StoredSkills
from turnlog.features.evals.case_files.schemas import (
    CALL_FIELDS,
    AttachedFile,
    CaseFile,
    Expected,
    HistoryEntry,
    Message,
    Options,
    SavedCall,
    User,
)
from turnlog.features.evals.case_files.yaml_text import to_yaml
from turnlog.util.file_inspection import File
from turnlog.util.json_text import decode
from turnlog.util.text_files import MAX_FILE_BYTES

HEADER = """\
# A turnlog case. `turnlog eval FILE` sends `message` after `history`, and compares the calls with `expected`.
# Add `stubs` for calls that have no result here, and `evaluators` to check the answer.
"""
WITHHELD_NOTE = "# Only an admin's copy has the turn's context, and the facts and counts that its rules read.\n"
TOO_LARGE = f"Its file would be larger than {MAX_FILE_BYTES} bytes."

# The other fields of a result either have their own key in the file, or do not matter to a new run.
_DETAILS = {"truncated", "artifact_id", "file_note", "discloses", "skill", "literal_mask", "replayed", "replay_of"}
_DETAILS |= {"fault", "job_id", "cost_nano_usd"}
#: The keys whose values are any JSON.
_DATA = {"arguments", "edited", "values", "result", "whole_result", "context", "facts", "address", "form"}
_DATA |= {"input_schema", "output_schema"}
#: Outside those, the keys whose values a weak password such as "admin" must not change.
_NOT_TEXT = {"turn_id", "time", "dates", "agent", "role", "rights", "tool", "effect", "action", "decision", "base64"}
_NOT_TEXT |= {"approvers"}


def case_text(case: Case, secrets: Sequence[str], reader: Caller = OWNER) -> str:
    """`reader` must have the right to see tool details. What else they may not see is left out."""
    turns = _past_turns(case)
    secrets = longest_first({*secrets, *secrets_in(_masked_values(case, turns.values()))})
    file = _FileBuilder(case, secrets, reader).build(turns)
    content = _masked(file.model_dump(mode="json", exclude_defaults=True), secrets)
    sections = (to_yaml({key: value}) for key, value in content.items())
    body = "".join(f"\n{text}" if text.startswith(("history:", "message:", "expected:")) else text for text in sections)
    return HEADER + ("" if ADMIN in reader.rights else WITHHELD_NOTE) + body


def file_name(case: Case) -> str:
    """It does not quote the message, which may hold a secret."""
    return f"{case.turn_id}.yaml"


def _past_turns(case: Case) -> dict[str, TurnState]:
    events: defaultdict[str | None, list[EventData]] = defaultdict(list)
    for past in case.history.events:
        events[past.turn_id].append(past.event)
    return {turn_id: fold(turn_id, own) for turn_id, own in events.items() if turn_id}


def _masked_values(case: Case, turns: Iterable[TurnState]) -> Iterator[Any]:
    """A password that was masked in a call is often in the user's message too."""
    for call in case.recorded.calls:
        yield from _masked_in(call.arguments, call.exact_arguments)
        for decision in call.decisions:
            yield from _masked_in(decision.values, decision.exact_values)
    for past in (call for turn in turns for call in turn.calls.values()):
        yield from _masked_in(redact(past.proposed), past.proposed)
        yield from _masked_in(past.shown, past.arguments)


def _masked_in(shown: Any, exact: Any) -> Iterator[Any]:
    if shown == MASK and exact != MASK:
        yield str(exact) if isinstance(exact, int) else exact
    elif isinstance(shown, dict) and isinstance(exact, dict):
        for key in shown.keys() & exact.keys():
            yield from _masked_in(shown[key], exact[key])
    elif isinstance(shown, list) and isinstance(exact, list):
        for pair in zip(shown, exact, strict=False):
            yield from _masked_in(*pair)


def _masked(value: Any, secrets: Sequence[str], *, is_data: bool = False) -> Any:
    """Mask the secrets in every text. Masking by key would also damage the schemas and forms in the file."""
    if isinstance(value, list):
        return [_masked(item, secrets, is_data=is_data) for item in value]
    if not isinstance(value, dict):
        return redact_text(value, secrets) if isinstance(value, str) else value
    if is_data:
        return {redact_text(key, secrets): _masked(item, secrets, is_data=True) for key, item in value.items()}
    return {
        key: item if key in _NOT_TEXT else _masked(item, secrets, is_data=key in _DATA) for key, item in value.items()
    }


class _FileBuilder:
    def __init__(self, case: Case, secrets: Sequence[str], reader: Caller) -> None:
        self._case, self._secrets, self._reader = case, secrets, reader
        self._is_admin = ADMIN in reader.rights
        self._files = {file.attachment.attachment_id: file for file in case.history.files}
        self._artifacts = dict(case.history.artifacts)
        #: For each tool that is still allowed for the thread, the input that allowed it.
        self._allowances: dict[str, str] = {}
        for _, _, event in case.history.events:
            if isinstance(event, AllowanceRevoked):
                self._allowances.pop(event.tool, None)
            elif isinstance(event, InputResolved) and event.remember:
                self._allowances[event.tool] = event.input_id

    def build(self, turns: dict[str, TurnState]) -> CaseFile:
        case, command = self._case, self._case.message.command
        assert command
        others, branch, parent_id = dict(turns), [], case.message.parent_turn_id
        while turn := others.pop(parent_id or "", None):
            branch.append(turn)
            parent_id = turn.opening.parent_turn_id
        caller = command.caller
        is_own = (caller.org_id, caller.user_id) == (self._reader.org_id, self._reader.user_id)
        user = User(id=caller.user_id, org=caller.org_id, role=caller.role, follows_role=case.follows_role)
        if user.caller() != caller and (is_own or self._is_admin):
            user = user.model_copy(update={"rights": sorted(caller.rights)})
        expected = Expected.of(case.recorded, tuple(map(self._call, case.recorded.calls)))
        if SEE_COST not in self._reader.rights:
            expected = expected.model_copy(update={"cost_usd": None, "detail": None})
        return CaseFile(
            turn_id=case.turn_id,
            time=datetime.fromtimestamp(case.time_ms // 1000, UTC),
            agent=case.message.agent or CaseFile.model_fields["agent"].default,
            profile=case.message.profile,
            user=None if replace(caller, rights=OWNER.rights) == OWNER and caller.rights <= OWNER.rights else user,
            options=self._options(command),
            history=tuple(entry for turn in reversed(branch) if not turn.is_withdrawn for entry in self._entries(turn)),
            other_branches=tuple(call for turn in others.values() for call in self._effects(turn)),
            message=self._message(case.message),
            steers=tuple(self._message(steer.message, steer.reply) for steer in case.steers),
            expected=expected,
            dates=case.dates[:1] if len(set(case.dates)) == 1 else case.dates,
            counts=case.counts if self._is_admin else None,
            listed_tools=case.listed_tools if is_own or self._is_admin else (),
            skills=case.skills if is_own or self._is_admin else StoredSkills(),
            disabled_tools=tuple(sorted(case.disabled_tools)),
            stored_profile=case.stored_profile if self._is_admin else None,
        )

    def _entries(self, turn: TurnState) -> Iterator[HistoryEntry]:
        yield HistoryEntry(user=self._message(turn.opening))
        replies, steers_seen = turn.replies[: governed_reply.first_hidden(turn)], 0
        for index, reply in enumerate(replies):
            for steer in turn.steers[steers_seen : reply.steers_seen]:
                yield HistoryEntry(user=self._message(steer, index))
            steers_seen = max(steers_seen, reply.steers_seen)
            calls = tuple(self._past_call(turn.calls[call.call_id], call.arguments) for call in reply.calls)
            if reply.text or calls:
                yield HistoryEntry(assistant=reply.text, calls=calls)
        for steer in turn.steers[steers_seen:]:
            yield HistoryEntry(user=self._message(steer, len(replies)))

    def _effects(self, turn: TurnState) -> Iterator[SavedCall]:
        for requested in (call for reply in turn.replies for call in reply.calls):
            if (call := turn.calls[requested.call_id]).started and call.started.effect != "read":
                yield self._past_call(call, requested.arguments)

    def _message(self, message: UserMessage, after_replies: int | None = None) -> Message:
        return Message(
            text=message.text,
            untrusted=message.untrusted,
            quotes=message.quotes,
            files=tuple(map(self._file, message.attachments)),
            after_replies=after_replies,
            schedule_id=message.schedule_id,
        )

    def _past_call(self, call: CallState, arguments: dict[str, Any]) -> SavedCall:
        """An approval is kept only if it still has an effect: it edited the call, or allows its tool."""
        assert call.result
        decisions, resolution = [], call.resolution
        if resolution and resolution.decision == "approve":
            remember = self._allowances.get(call.tool) == resolution.input_id
            if remember or resolution.arguments is not None:
                decisions.append(HumanDecision(decision="approve", remember=remember, values=resolution.arguments))
        result = Result(
            value=getattr(call.result, "result", None),
            error=call.result.error if isinstance(call.result, ToolCallFailed) else None,
            untrusted=call.result.untrusted,
            details=call.result.model_dump(mode="json", exclude_defaults=True, exclude={"result", "cost_nano_usd"}),
        )
        effect = call.started.effect if call.started else None
        return self._call(
            Call(tool=call.tool, arguments=arguments, effect=effect, decisions=tuple(decisions), result=result)
        )

    def _options(self, command: TurnConfig) -> Options:
        shown: dict[str, object] = {"context": redact(command.context) if self._is_admin else {}}
        if command.reply and not self._is_admin:
            shown["reply"] = command.reply.inherited()
        if approved := command.approved_call:
            # The identity is a hash of the exact arguments, against which a password could be guessed.
            terms = approved.terms.model_copy(update={"identity": "", "fingerprint": None, "connection_id": None})
            masked = {"arguments": redact(approved.arguments), "edited": redact(approved.edited), "terms": terms}
            shown["approved_call"] = approved.model_copy(update=masked)
        return Options.model_validate(command, from_attributes=True).model_copy(update=shown)

    def _call(self, call: Call) -> SavedCall:
        result = call.result or Result()
        details = {name: value for name, value in result.details.items() if name in _DETAILS}
        if SEE_COST not in self._reader.rights:
            details.pop("cost_nano_usd", None)
        artifact = self._artifacts.get(details.get("artifact_id", ""))
        has_readings = self._is_admin and any(one.model_dump(exclude_defaults=True) for one in call.readings)
        return SavedCall(
            **call.model_dump(include=CALL_FIELDS),
            result=result.value,
            error=result.error,
            untrusted=result.untrusted,
            by_server=result.by_server,
            files=tuple(self._file(Attachment.model_validate(one)) for one in result.details.get("attachments", ())),
            whole_result=decode(inflate(artifact))["result"] if artifact else None,
            readings=call.readings if has_readings else (),
            counts=call.counts if self._is_admin and any(one != self._case.counts for one in call.counts) else (),
            amounts=call.amounts if self._is_admin else {},
            details=details,
        )

    def _file(self, attachment: Attachment) -> AttachedFile:
        file = self._files[attachment.attachment_id]
        original = File(attachment.name, file.content, attachment.media_type)
        if attachment.kind != "pdf" and (text := PreparedFile(original, file.version).text):
            return AttachedFile(name=attachment.name, text=text)
        content = redact_bytes(file.content, self._secrets)
        return AttachedFile(name=attachment.name, base64=encodebytes(content).decode(), text="" if content else "\n")
