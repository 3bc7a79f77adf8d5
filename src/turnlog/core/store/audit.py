"""The audit log: who allowed, refused or changed what. Entries hold ids and names, never content."""

from typing import Any, NamedTuple

from sqlalchemy import Text, bindparam, func, insert, select

from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import (
    EventData,
    InputRequested,
    InputResolved,
    OutcomeRecorded,
    ToolCallFailed,
    ToolCallRerun,
    ToolCallStarted,
)
from turnlog.core.schemas.tools import STATUS_AFTER, AuditEntry
from turnlog.core.store.calls import call_index
from turnlog.core.store.row_types import EventPosition
from turnlog.core.store.sql import Row, Tx, given, matching
from turnlog.core.store.tables import audit
from turnlog.util.json_text import decode, encode
from turnlog.util.timestamps import now_ms, rfc3339

DEFAULT_RULE = "default"
END_OF_TIME_MS = 2**62

_INSERT = insert(audit).inline().values(given("org_id", "user_id", "time_ms", "action", "detail"))
_ACTION = bindparam("action", type_=Text)
_MATCHING = (
    select(*audit.c["entry_id", "time_ms", "user_id", "action", "detail"])
    .where(matching(audit, "org_id"), func.substr(audit.c.action, 1, func.length(_ACTION)) == _ACTION)
    .where(audit.c.user_id == func.coalesce(bindparam("user_id", type_=Text), audit.c.user_id))
    .where(audit.c.time_ms >= bindparam("since_ms"), audit.c.time_ms < bindparam("until_ms"))
    .limit(bindparam("limit"))
)
_NEWEST = _MATCHING.where(audit.c.entry_id < bindparam("cursor")).order_by(audit.c.entry_id.desc())
_OLDEST = _MATCHING.where(audit.c.entry_id > bindparam("cursor")).order_by(audit.c.entry_id)
_AUDITED_FIELDS = {"call_id", "input_id", "tool", "rule", "permit", "why", "remember", "happened"}


class AuditQuery(NamedTuple):
    #: A prefix of the action.
    action: str = ""
    user_id: str | None = None
    since_ms: int | None = None
    until_ms: int | None = None

    def parameters(self) -> dict[str, Any]:
        until_ms = END_OF_TIME_MS if self.until_ms is None else self.until_ms
        return {"action": self.action, "user_id": self.user_id, "since_ms": self.since_ms or 0, "until_ms": until_ms}


def record(tx: Tx, caller: Caller, action: str, /, **detail: Any) -> None:
    tx.run(
        _INSERT, org_id=caller.org_id, user_id=caller.user_id, time_ms=now_ms(), action=action, detail=encode(detail)
    )


def record_in(tx: Tx, org_id: str, caller: Caller, action: str, /, **detail: Any) -> None:
    """Record in another organisation's log. If the caller is not a member, the entry names the caller's own."""
    visiting = {} if org_id == caller.org_id else {"from_org_id": caller.org_id}
    record(tx, Caller(caller.user_id, org_id), action, **detail, **visiting)


def index_event(tx: Tx, at: EventPosition, event: EventData) -> None:
    if at.is_copy:
        return
    if action := "outcome.unknown" if call_index.left_unknown(tx, at, event) else _action_of(event):
        thread, named = at.thread, event.model_dump(include=_AUDITED_FIELDS)
        actor = Caller(getattr(event, "by", None) or thread.user_id, getattr(event, "by_org_id", None) or thread.org_id)
        record_in(tx, thread.org_id, actor, action, thread_key=thread.thread_key, turn_id=at.turn_id, **named)


def newest(tx: Tx, org_id: str, wanted: AuditQuery, before: int, limit: int) -> list[AuditEntry]:
    return _entries(tx.all(_NEWEST, **wanted.parameters(), org_id=org_id, cursor=before, limit=limit))


def oldest(tx: Tx, org_id: str, wanted: AuditQuery, after: int, limit: int) -> list[AuditEntry]:
    return _entries(tx.all(_OLDEST, **wanted.parameters(), org_id=org_id, cursor=after, limit=limit))


def _entries(rows: list[Row]) -> list[AuditEntry]:
    return [
        AuditEntry(entry_id=entry_id, time=rfc3339(time_ms), user_id=user_id, action=action, detail=decode(detail))
        for entry_id, time_ms, user_id, action, detail in rows
    ]


def _action_of(event: EventData) -> str | None:
    match event:
        case ToolCallStarted(permit="unasked"):
            return None if event.effect == "read" else "call.unasked"
        case ToolCallStarted(permit="skip"):
            return "approval.skipped"
        case ToolCallStarted() if (event.effect, event.rule, event.permit) != ("read", DEFAULT_RULE, "policy"):
            return "call.allowed"
        case ToolCallRerun():
            return "call.rerun"
        case ToolCallFailed() if event.rule:
            return "call.denied"
        case InputRequested() if event.kind != "approval":
            return "question.asked"
        case InputRequested():
            return "approval.deferred" if event.deferred else "approval.asked"
        case InputResolved(call_id=""):
            return "restored.resumed" if event.decision == "approve" else "restored.stopped"
        case InputResolved(by_allowance=True):
            return "approval.covered"
        case InputResolved():
            return "question.answered" if event.answer is not None else f"approval.{STATUS_AFTER[event.decision]}"
        case OutcomeRecorded():
            return "outcome.recorded" if event.by else "outcome.reconciled"
    return None
