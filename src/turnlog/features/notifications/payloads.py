"""Decides which events cause a notification, and builds its payload. A payload has ids and codes, never content.

A payload is `{"type", "timestamp", "data"}`. `data` has `org_id`, `user_id`, `thread_id`, `turn_id`, `schedule_id`
(null outside a schedule's run) and `url` (null without `server.public_url`). In a trigger's run, `trigger` has its
name. Each `type` adds fields:

- `input.pending`, when an input waits for a person: `input_id`, `kind`, `tool` (empty for `restored`), `agent`,
  `expires_at`, `approver` (a role or null) and `status`, which is `pending`. `has_untrusted_value` is present if the
  call has such a value.
- `effect.unknown`, when a write or send ends with an unknown outcome: `call_id` and `tool`. The thread and turn are
  those that ran it.
- `run.finished`, when a schedule's or trigger's run completes or is cancelled: `status`, `unknown_outcomes`, and
  `reason` if it is partial. A firing or a delivery that starts no run sends nothing.
- `run.failed`, when such a run fails: the same, with the error code as `reason`.
- `turn.finished`, when any turn but a step ends: the same, and `source`. Read the answer from `GET /v1/turns/{id}`.
"""

from turnlog.core.config.settings import Config
from turnlog.core.errors import StoreDamaged
from turnlog.core.log.events import (
    EventData,
    InputRequested,
    ToolCallFailed,
    TurnEnd,
    TurnFailed,
    TurnRestored,
    UserMessage,
    is_echo,
)
from turnlog.core.log.state import effect_state
from turnlog.core.schemas.tools import NEVER
from turnlog.core.store import history, outbox, step_links, turns
from turnlog.core.store.calls import call_index
from turnlog.core.store.identity import outside_groups
from turnlog.core.store.row_types import EventPosition
from turnlog.core.store.sql import Tx
from turnlog.features.notifications.settings import NotificationKind, NotificationsConfig
from turnlog.util.json_text import JsonObject, encode
from turnlog.util.timestamps import rfc3339


def kinds_of(at: EventPosition, event: EventData) -> tuple[NotificationKind, ...]:
    """The kinds of notification that the event may cause. Only the turn's config shows if an end is a run's."""
    if at.is_copy or at.thread.closed:
        return ()
    if isinstance(event, (InputRequested, TurnRestored)) and not is_echo(event):
        return ("input.pending",)
    if isinstance(event, ToolCallFailed) and effect_state(event) == "unknown":
        return ("effect.unknown",)
    if isinstance(event, TurnEnd) and at.thread.thread_class == "execution":
        return "turn.finished", "run.failed" if isinstance(event, TurnFailed) else "run.finished"
    return ("turn.finished",) if isinstance(event, TurnEnd) else ()


def add_for_written(config: Config, tx: Tx) -> None:
    """Add outbox rows for the transaction's events. It runs last, so both are stored together or not at all."""
    configured, public_url = NotificationsConfig.of(config).notifications, config.settings.server.public_url
    for at, event in tx.written:
        for kind in kinds_of(at, event):
            addresses = [name for name, one in configured.items() if one.subscribes_to(kind, at.thread.org_id)]
            try:
                data = _data_of(tx, kind, at, event, public_url) if addresses else None
            except StoreDamaged:
                continue  # the turn's message cannot be read, and the turn must still be able to end
            if data:
                body = encode({"type": kind, "timestamp": rfc3339(at.time_ms), "data": data})
                for address in addresses:
                    outbox.add(tx, address, at.thread.thread_key, body)


def _data_of(
    tx: Tx, kind: NotificationKind, at: EventPosition, event: EventData, public_url: str | None
) -> JsonObject | None:
    assert at.turn_id
    turn = turns.get(tx, at.turn_id)
    opening = history.event_at(tx, turn.thread_key, turn.first_seq)
    assert isinstance(opening, UserMessage) and opening.command
    command = opening.command
    own: JsonObject
    if isinstance(event, (InputRequested, TurnRestored)):
        # As in the inbox, a step's input is reported under the step's root turn.
        if command.root and step_links.get(tx, turn.thread_key):
            turn = turns.get(tx, command.root.turn_id)
        agent = event.agent if isinstance(event, InputRequested) else None
        page = f"inputs/{event.input_id}"
        own = {"input_id": event.input_id, **_input_fields(event), "agent": agent, "status": "pending"}
        own["approver"] = own["approver"] or outside_groups.staff_role_for(tx, at.thread.org_id, at.thread.user_id)
    elif isinstance(event, ToolCallFailed):
        if not call_index.left_unknown(tx, at, event):
            return None
        page, own = "inbox", {"call_id": event.call_id, "tool": event.tool}
    # Steps and deferred runs inherit the run's `source`, but are not runs.
    elif not command.root and (kind == "turn.finished" or (command.run_of and not opening.input_id)):
        page = f"chat/{turn.thread_id}"
        reason = event.error.code if isinstance(event, TurnFailed) else turn.partial_reason
        own = {"status": turn.status, "reason": reason, "unknown_outcomes": turn.unknown_outcomes}
        own |= {"source": command.source} if kind == "turn.finished" else {}
    else:
        return None
    return {
        "org_id": at.thread.org_id,
        "user_id": at.thread.user_id,
        "thread_id": turn.thread_id,
        "turn_id": turn.turn_id,
        "schedule_id": command.schedule_id,
        **({"trigger": command.trigger} if command.trigger else {}),
        **own,
        "url": public_url and f"{public_url}/#/{page}",
    }


def _input_fields(event: InputRequested | TurnRestored) -> JsonObject:
    if isinstance(event, TurnRestored):
        return {"kind": "restored", "tool": "", "expires_at": NEVER, "approver": None}
    fields = {"kind": event.kind, "tool": event.tool, "expires_at": event.expires_at, "approver": event.terms.approver}
    return fields | {"has_untrusted_value": True} if event.untrusted_values else fields
