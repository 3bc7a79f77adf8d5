"""Admits a user's message to a thread, as a new turn or as a steer.

It is one transaction under the thread's lock, so each idempotency key creates at most one turn, and the rate limit
holds across processes.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, false, insert, select

from turnlog.core.agents import NO_PARENT, Admission
from turnlog.core.errors import Problem, RateLimited, ResourceNotFound, StoreUnavailable
from turnlog.core.identity.caller import Caller
from turnlog.core.identity.rights import agent_right, allows
from turnlog.core.log.events import TurnRequeued, UserMessage
from turnlog.core.log.turn_config import SCHEDULE_SOURCE, ReplyRoute, TurnConfig
from turnlog.core.models.profiles import ModelSelection, ProfileRegistry
from turnlog.core.schemas.provenance import Origin
from turnlog.core.schemas.threads import Attachment, ThreadClass
from turnlog.core.store import (
    branch_agents,
    carried_keys,
    deleted_keys,
    history,
    profiles,
    tables,
    threads,
    turn_notes,
    turns,
)
from turnlog.core.store.append import append
from turnlog.core.store.calls import decisions
from turnlog.core.store.content import attachments
from turnlog.core.store.create_keys import KeyReused
from turnlog.core.store.identity import users
from turnlog.core.store.row_types import ThreadRow, TurnRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import admissions
from turnlog.core.store.tables import recent_messages as recent
from turnlog.util.ids import new_id
from turnlog.util.json_text import one_line
from turnlog.util.timestamps import now_ms

TITLE_CHARS = 80

_INSERT_KEY = insert(admissions).inline()
_FIND_KEY = (
    select(admissions.c.request_hash, admissions.c.turn_id)
    .join_from(admissions, tables.threads, admissions.c.thread_key == tables.threads.c.thread_key)
    .where(matching(tables.threads, "org_id", "user_id", "thread_id"), tables.threads.c.closed == false())
    .where(matching(admissions, "key"))
)
# Nearly every key is new, which this finds out in one statement.
_KEY_USES = select(_FIND_KEY.exists(), carried_keys.IS_CARRIED, deleted_keys.IS_KEPT)

MINUTE_MS = 60_000
_USERS_RECENT = matching(recent, "org_id", "user_id")
# Rows in the future were written before the clock was set back.
_DROP_OLD_RECENT = delete(recent).where(
    _USERS_RECENT, ~recent.c.time_ms.between(bindparam("from_ms"), bindparam("to_ms"))
)
_NTH_NEWEST = (
    select(recent.c.time_ms).where(_USERS_RECENT).order_by(recent.c.time_ms.desc()).limit(1).offset(bindparam("n"))
)
_ADD_RECENT = insert(recent).inline()


class IdempotencyKey(NamedTuple):
    """An idempotency key, and a hash of the request that it came with."""

    value: str
    request_hash: str


class ReplacedTurn(NamedTuple):
    """The turn that an edit or a regenerate replaces, as it was read before the admission."""

    turn_id: str
    opening: UserMessage
    keeps_effort: bool = True
    #: The thread's erasure count before the turn was read. Set if the new message copies from that turn.
    erasures: int | None = None
    #: When the turn was admitted. Set if the new message regenerates it.
    original_ms: int | None = None


class PostedBy(NamedTuple):
    """The schedule that posts a message as a follow-up."""

    schedule_id: str
    never_asks: bool
    text_origin: Origin
    origin_turn_id: str | None = None
    origin_source: str | None = None


class Admitted(NamedTuple):
    turn: TurnRow
    is_new: bool


def find_by_key(tx: Tx, caller: Caller, thread_id: str, key: IdempotencyKey) -> Admitted | None:
    """The turn that was already admitted with this key, if any."""
    named = {"thread_id": thread_id, "key": key.value, **carried_keys.parameters(caller, thread_id, key.value)}
    kept_hash = deleted_keys.hash_of(caller, thread_id, key.value)
    ((is_admitted, is_carried, is_kept),) = tx.all(_KEY_USES, **named, kept_hash=kept_hash)
    if not (is_admitted and (row := tx.one(_FIND_KEY, **named))):
        if is_carried:
            carried_keys.refuse_if_carried(tx, caller, thread_id, key.value)
        if is_kept:
            raise deleted_keys.refusal()
        return None
    request_hash, turn_id = row
    if request_hash != key.request_hash:
        raise KeyReused
    return Admitted(turns.get(tx, turn_id), is_new=False)


def turn_with_key(tx: Tx, caller: Caller, thread_id: str, key: str) -> TurnRow | None:
    """Like `find_by_key`, whatever request the key came with."""
    row = tx.one(_FIND_KEY, **threads.owned_by(caller), thread_id=thread_id, key=key)
    return turns.get(tx, row[1]) if row else None


def admit(
    tx: Tx,
    message: Admission,
    key: IdempotencyKey | None,
    registry: ProfileRegistry,
    replaced: ReplacedTurn | None = None,
    *,
    per_minute: int | None = None,
    posted_by: PostedBy | None = None,
    reply: ReplyRoute | None = None,
    handoff_targets: Collection[str] = (),
    checked_agent: str | None = None,
    model_only: bool = False,
) -> Admitted:
    """`checked_agent` is the agent for which `on_admit` accepted the message, on a server with handoffs.

    A `model_only` message is no chat, so it gets an `execution` thread.
    """
    users.lock_active(tx, message.caller)
    thread = _lock_or_create(tx, message, "execution" if model_only else "chat")
    if key and (earlier := find_by_key(tx, message.caller, message.thread_id, key)):
        return earlier
    if replaced and replaced.erasures is not None and replaced.erasures != history.erasures(tx, thread.thread_key):
        raise Problem(503, "erased_meanwhile", "Content of this thread was erased just now. Repeat the request.")
    count_message(tx, message.caller, per_minute)
    active = turns.active(tx, thread.thread_key) if thread.tip else None
    assigned, stored = profiles.for_thread(tx, thread)
    if assigned and message.profile not in (None, assigned):
        raise Problem(
            409, "profile_locked", f"This thread keeps the profile {assigned!r}. Start a new one for another."
        )
    base = event_for(message, key=key.value if key else None)

    if active and _steers(message, active):
        _require_agent(message.caller, active.agent)
        _check_queue_limit(tx, active.steers, "steering messages in one turn")
        turn_id, is_new = active.turn_id, False
        append(tx, thread, turn_id, [_steer(tx, active, message, base)])
    else:
        message = _with_current_parent(tx, message, replaced)
        agent = _agent_for(tx, thread, message, handoff_targets)
        if checked_agent not in (None, agent):
            raise Problem(503, "agent_changed", "The thread went to another agent just now. Repeat the request.")
        _require_agent(message.caller, agent)
        if assigned and assigned not in stored and assigned not in registry.configured:
            detail = (
                f"This thread's profile, {assigned!r}, was removed. Start a new thread, or have an admin restore it."
            )
            raise Problem(409, "profile_removed", detail)
        earlier_effort = replaced.opening.effort if replaced and replaced.keeps_effort else None
        is_new_thread = not assigned and profiles.takes_default(tx, thread, registry, stored)
        selection = registry.select(
            stored,
            assigned or message.profile,
            message.effort,
            earlier_effort,
            is_new_thread=is_new_thread,
            agent=agent,
        )
        if not assigned:
            profiles.assign(tx, thread, selection.name)
        # Nobody could send a follow-up again, so a full queue does not refuse it.
        if active and not posted_by:
            _apply_on_busy(tx, thread, active, message, replaced)
        if replaced:
            decisions.withdraw_deferred(tx, thread, replaced.turn_id)
        turn_id, is_new = new_id("turn"), True
        opening = _opening_message(tx, thread, message, base, selection, replaced)
        if handoff_targets:
            opening = _following_handoffs(opening, message, agent, is_checked=checked_agent is not None)
        if posted_by:
            opening, reply = _as_follow_up(opening, posted_by), _inherited_reply(tx, opening.parent_turn_id)
        opening = _with_reply(opening, reply)
        if active and message.on_busy == "interrupt":
            _open_ahead_of_queue(tx, thread, turn_id, opening)
        else:
            append(tx, thread, turn_id, [opening])

    if key:
        tx.queue(
            _INSERT_KEY, thread_key=thread.thread_key, key=key.value, request_hash=key.request_hash, turn_id=turn_id
        )
    tx.wakeups.append(thread.thread_key)
    return Admitted(turns.get(tx, turn_id), is_new)


def event_for(message: Admission, *, key: str | None = None, **fields: Any) -> UserMessage:
    """The event with the message's text, and with what marks it as outside content."""
    return UserMessage(text=message.text, untrusted=message.untrusted, quotes=message.quotes, key=key, **fields)


def title_from(text: str, files: tuple[Attachment, ...]) -> str:
    return one_line(text.lstrip() or (files[0].name if files else ""), TITLE_CHARS)


def _lock_or_create(tx: Tx, message: Admission, thread_class: ThreadClass) -> ThreadRow:
    thread = threads.lock(tx, message.caller, message.thread_id)
    if thread is None:
        files = tuple(attachments.find(tx, message.caller, file) for file in message.attachments[:1])
        title = title_from(message.text, files)
        threads.create(tx, message.caller, message.thread_id, title, thread_class, source=message.source)
        thread = threads.lock(tx, message.caller, message.thread_id)
    if thread is None:
        raise StoreUnavailable("the thread was deleted during this request")
    if thread.closed:
        raise Problem(409, "thread_deleting", "This thread is being deleted. Repeat the DELETE, or use another id.")
    if thread.thread_class != thread_class:
        raise Problem(403, "execution_thread", "This thread records unattended work, and takes no messages.")
    return thread


def answering_agent(tx: Tx, message: Admission, handoff_targets: Collection[str]) -> str:
    """The agent that would get the message if it were admitted now."""
    try:
        thread = threads.find(tx, message.caller, message.thread_id)
    except ResourceNotFound:
        return message.agent
    active = turns.active(tx, thread.thread_key)
    return active.agent if active and _steers(message, active) else _agent_for(tx, thread, message, handoff_targets)


def _steers(message: Admission, active: TurnRow) -> bool:
    """A turn that is being cancelled would never answer a steer, so the message then becomes a new turn."""
    return message.on_busy == "steer" and not active.cancelling


def _agent_for(tx: Tx, thread: ThreadRow, message: Admission, handoff_targets: Collection[str]) -> str:
    if not handoff_targets:
        return message.agent
    branch = branch_agents.after_turn(tx, _parent_of(tx, thread, message), message.caller, handoff_targets)
    return branch.after_message(message.named_agent, switches=message.agent_choice == "switch").answering


def _following_handoffs(opening: UserMessage, message: Admission, agent: str, *, is_checked: bool) -> UserMessage:
    assert opening.command
    choice = {"follows_handoffs": True, "switches_agent": message.agent_choice == "switch"}
    command = opening.command.model_copy(update=choice | {"agent_is_checked": is_checked})
    return opening.model_copy(update={"agent": agent, "named_agent": message.named_agent, "command": command})


def _require_agent(caller: Caller, agent: str) -> None:
    """Checked here, because a steer goes to the active turn's agent and not to the one that the request names."""
    if not allows(caller.rights, right := agent_right(agent)):
        raise Problem(403, "forbidden", f"This needs the right {right!r}, which you do not have.")


def _apply_on_busy(
    tx: Tx, thread: ThreadRow, active: TurnRow, message: Admission, replaced: ReplacedTurn | None
) -> None:
    """Apply `on_busy` to a thread that has an active turn."""
    if message.on_busy == "reject":
        raise Problem(409, "thread_busy", f"Turn {active.turn_id} has not ended. Wait for it, or cancel it.")
    if message.on_busy == "interrupt":
        # An earlier interrupt may still be waiting for the active turn to end. Unless stopped, it would run after this
        # one.
        _, *following = turns.unfinished(tx, thread.thread_key, limit=2)
        for turn in (active, *(turn for turn in following if _config_of(tx, turn).interrupts)):
            turns.stop(tx, thread, turn, "interrupted")
    if replaced:
        turns.stop_replaced(tx, thread, replaced.turn_id)
    _check_queue_limit(tx, turns.count_unfinished(tx, thread.thread_key) - 1, "queued turns in one thread")


def _as_follow_up(opening: UserMessage, posted_by: PostedBy) -> UserMessage:
    assert opening.command
    command = opening.command.model_copy(update={"source": SCHEDULE_SOURCE, **posted_by._asdict()})
    return opening.model_copy(update={"schedule_id": posted_by.schedule_id, "command": command})


def _inherited_reply(tx: Tx, parent_turn_id: str | None) -> ReplyRoute | None:
    reply = _config_of(tx, turns.get(tx, parent_turn_id)).reply if parent_turn_id else None
    return reply and reply.inherited()


def _with_reply(opening: UserMessage, reply: ReplyRoute | None) -> UserMessage:
    assert opening.command
    return (
        opening.model_copy(update={"command": opening.command.model_copy(update={"reply": reply})})
        if reply
        else opening
    )


def _open_ahead_of_queue(tx: Tx, thread: ThreadRow, turn_id: str, opening: UserMessage) -> None:
    """Insert the turn into its branch before any queued turns, so that branch order equals run order."""
    queued = [turn for turn in turns.unfinished(tx, thread.thread_key) if turn.status == "queued"]
    displaced, above = None, opening.parent_turn_id
    while queued and above and (turn := turns.get(tx, above)).status in ("queued", "cancelled"):
        displaced, above = turn if turn.status == "queued" else displaced, turn.parent_turn_id
    if displaced:
        assert opening.command
        parent_turn_id, index = displaced.parent_turn_id, history.state_of(tx, displaced).opening.sibling_index
        command = opening.command.model_copy(update={"notes": turn_notes.since(tx, thread.thread_key, parent_turn_id)})
        place = {"parent_turn_id": parent_turn_id, "sibling_index": index, "command": command}
        opening = opening.model_copy(update=place)
    append(tx, thread, turn_id, [opening])
    for turn in queued:
        is_displaced = displaced is not None and turn.turn_id == displaced.turn_id
        append(tx, thread, turn.turn_id, [TurnRequeued(parent_turn_id=turn_id if is_displaced else None)])


def _with_current_parent(tx: Tx, message: Admission, replaced: ReplacedTurn | None) -> Admission:
    """Update the message's parent, since an interrupt may have moved the replaced turn after it was read."""
    if replaced is None or message.parent_turn_id != (replaced.opening.parent_turn_id or NO_PARENT):
        return message
    return replace(message, parent_turn_id=turns.get(tx, replaced.turn_id).parent_turn_id or NO_PARENT)


def _config_of(tx: Tx, turn: TurnRow) -> TurnConfig:
    opening = history.event_at(tx, turn.thread_key, turn.first_seq)
    assert isinstance(opening, UserMessage)
    assert opening.command
    return opening.command


def _check_queue_limit(tx: Tx, count: int, what: str) -> None:
    if count >= tx.limits.queued_turns:
        detail = f"The limit of {tx.limits.queued_turns} {what} is reached (limits.queued_turns). Try again later."
        raise Problem(429, "queue_full", detail)


def _parent_of(tx: Tx, thread: ThreadRow, message: Admission) -> str | None:
    if message.parent_turn_id is None:
        return thread.head_turn_id
    if message.parent_turn_id == NO_PARENT:
        return None
    if turns.get(tx, message.parent_turn_id).thread_key != thread.thread_key:
        raise ResourceNotFound("turn", message.parent_turn_id)
    return message.parent_turn_id


def _steer(tx: Tx, active: TurnRow, message: Admission, base: UserMessage) -> UserMessage:
    files: tuple[Attachment, ...] = ()
    if message.attachments:
        model = history.state_of(tx, active).command.model
        files = attachments.for_message(tx, message.caller, message.attachments, model)
    return base.model_copy(update={"steer": True, "attachments": files})


def _opening_message(
    tx: Tx,
    thread: ThreadRow,
    message: Admission,
    base: UserMessage,
    selection: ModelSelection,
    replaced: ReplacedTurn | None,
) -> UserMessage:
    files = attachments.for_message(tx, message.caller, message.attachments, selection.model)
    parent_turn_id = _parent_of(tx, thread, message)
    original = replaced.opening.command if replaced and replaced.keeps_effort else None
    command = TurnConfig(
        caller=message.caller,
        model=selection.model,
        profile=selection.profile,
        named_effort=message.effort or (original.named_effort if original else None),
        context=message.context,
        output_schema=message.output_schema,
        timezone=message.timezone,
        source=message.source,
        skip_approvals=message.skip_approvals,
        model_only=thread.thread_class == "execution",
        interrupts=message.on_busy == "interrupt",
        original_ms=replaced.original_ms if replaced else None,
        text_origin=replaced.opening.text_origin if replaced else None,
        notes=turn_notes.since(tx, thread.thread_key, parent_turn_id),
    )
    # The head has no children.
    siblings = 0 if parent_turn_id == thread.head_turn_id else turns.count_children(tx, thread, parent_turn_id)
    place = {"parent_turn_id": parent_turn_id, "sibling_index": siblings}
    picked = {"agent": message.agent, "profile": selection.name, "effort": selection.effort}
    if replaced and replaced.original_ms:  # a regenerate does not make a follow-up the user's words
        picked["schedule_id"] = replaced.opening.schedule_id
    return base.model_copy(update={"attachments": files, "command": command, **picked, **place})


def count_message(tx: Tx, caller: Caller, per_minute: int | None) -> None:
    """Count a message against its user's rate limit, or raise RateLimited."""
    if per_minute is None:
        return
    user = {"org_id": caller.org_id, "user_id": caller.user_id}
    tx.lock("messages", *user.values())
    tx.flush()  # the clock is read under the lock
    now = now_ms()
    tx.queue(_DROP_OLD_RECENT, **user, from_ms=now - MINUTE_MS + 1, to_ms=now + MINUTE_MS)
    if (next_to_expire_ms := tx.value(_NTH_NEWEST, **user, n=per_minute - 1)) is not None:
        raise RateLimited("messages", per_minute, (next_to_expire_ms + MINUTE_MS - now) / 1000)
    tx.queue(_ADD_RECENT, **user, time_ms=now)
